#include "capi/handles.h"

namespace tiercel::capi {

DType dtype_from_c(tiercel_dtype dtype) {
  // The gaps are ONNX's strings and complex numbers.
  if ((dtype >= TIERCEL_FLOAT32 && dtype <= TIERCEL_INT64) || (dtype >= TIERCEL_BOOL && dtype <= TIERCEL_UINT64) ||
      (dtype >= TIERCEL_BFLOAT16 && dtype <= TIERCEL_FLOAT6_E3M2FN)) {
    return static_cast<DType>(dtype);
  }
  refuse("{} is not an element type; use one such as TIERCEL_FLOAT32", dtype);
}

Dims dims_from_c(const std::int64_t* sizes, std::size_t rank, const char* name) {
  // A rank of -1, say, must not be read.
  constexpr std::size_t kMostAxes = 1024;
  if (rank > kMostAxes) refuse("'{}' cannot have {} axes; the most is {}", name, rank, kMostAxes);
  return rank == 0 ? Dims() : Dims(present(sizes, name), sizes + rank);
}

TensorView view_from_c(const tiercel_view* view, const char* name) {
  present(view, name);
  TensorView converted(view->data, dtype_from_c(view->dtype), dims_from_c(view->shape, view->rank, "shape"),
                       from_c(view->device));
  converted.read_only = view->read_only;
  if (view->owner != nullptr) converted.owner = view->owner->view.owner;
  return converted;
}

}  // namespace tiercel::capi

using namespace tiercel::capi;

tiercel_tensor::tiercel_tensor(tiercel::TensorView memory)
    : view(std::move(memory)),
      c_view{.data = view.data,
             .shape = view.shape.data(),
             .rank = view.shape.size(),
             .dtype = static_cast<tiercel_dtype>(view.dtype),
             .device = to_c(view.device),
             .read_only = view.read_only,
             .owner = this} {}

tiercel_error* tiercel_view_bytes(const tiercel_view* view, size_t* bytes) {
  return give(bytes, "bytes", [&] { return view_from_c(view, "view").bytes(); });
}

tiercel_error* tiercel_copy(const tiercel_view* to, const tiercel_view* from) {
  return guard([&] { tiercel::copy(view_from_c(to, "to"), view_from_c(from, "from")); });
}

tiercel_error* tiercel_tensor_create(tiercel_dtype dtype, const int64_t* shape, size_t rank, tiercel_device device,
                                     tiercel_tensor** tensor) {
  return make(tensor, "tensor", [&]() -> tiercel::TensorView {
    return tiercel::Tensor(dtype_from_c(dtype), dims_from_c(shape, rank, "shape"), from_c(device));
  });
}

tiercel_error* tiercel_tensor_create_pinned(tiercel_dtype dtype, const int64_t* shape, size_t rank,
                                            tiercel_device device, tiercel_tensor** tensor) {
  return make(tensor, "tensor", [&]() -> tiercel::TensorView {
    return tiercel::Tensor::pinned(dtype_from_c(dtype), dims_from_c(shape, rank, "shape"), from_c(device));
  });
}

tiercel_error* tiercel_tensor_wrap(const tiercel_view* view, void* user, tiercel_finalizer finalize,
                                   tiercel_tensor** tensor) {
  return guard([&] {
    if (tensor != nullptr) *tensor = nullptr;
    const auto held = adopt(user, finalize);
    present(tensor, "tensor");
    tiercel::TensorView memory = view_from_c(view, "view");
    if (memory.bytes() > 0) present(memory.data, "data");
    memory.owner = std::make_shared<std::pair<std::shared_ptr<const void>, std::shared_ptr<void>>>(memory.owner, held);
    *tensor = new tiercel_tensor(std::move(memory));
  });
}

const tiercel_view* tiercel_tensor_view(const tiercel_tensor* tensor) {
  return tensor != nullptr ? &tensor->c_view : nullptr;
}

void tiercel_tensor_destroy(tiercel_tensor* tensor) { delete tensor; }
