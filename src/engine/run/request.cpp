#include "engine/run/request.h"

#include <algorithm>
#include <atomic>

#include "core/errors.h"

namespace tiercel::detail {
namespace {

std::uint64_t next_id() {
  static std::atomic<std::uint64_t> count = 0;
  return ++count;
}

void check_output(const TensorInfo& info, const Binding& binding, const Dims& shape) {
  if (std::ranges::count(shape, -1) > 0) return;
  if (binding.shape && *binding.shape != shape) {
    fail(ErrorCode::invalid_argument, "{} has the shape {} for these inputs, but the tensor bound to it has {}",
         label(info), format_dims(shape), format_dims(*binding.shape));
  }
  check_room(info, binding, shape);
}

}  // namespace

Request::Request(Model& model, std::vector<Binding> input_bindings, std::vector<Binding> output_bindings)
    : id(next_id()), edition(model.edition()), inputs(std::move(input_bindings)), outputs(std::move(output_bindings)) {
  const Variant& general = *model.general();
  shapes.reserve(inputs.size());
  for (std::size_t position = 0; position < inputs.size(); ++position) {
    shapes.push_back(inputs[position].shape.value());
    check_room(general.inputs[position], inputs[position], shapes.back());
  }
  choice = model.choose(shapes, nullptr);
  if (!choice.variant) return;
  for (std::size_t position = 0; position < outputs.size(); ++position) {
    if (!outputs[position].is_bound) continue;
    check_output(general.outputs[position], outputs[position], choice.variant->predict_output(position, choice.sizes));
  }
}

void check_tensor(const TensorInfo& info, const TensorView& tensor, bool check_shapes) {
  if (tensor.dtype != info.dtype) {
    fail(ErrorCode::invalid_argument, "{} must have the type {}, not {}", label(info), to_string(info.dtype),
         to_string(tensor.dtype));
  }
  if (check_shapes) check_shape(info, tensor.shape);
  if (tensor.data == nullptr && tensor.bytes() > 0) {
    fail(ErrorCode::invalid_argument, "the address of {} is null", label(info));
  }
}

void check_room(const TensorInfo& info, const Binding& binding, const Dims& shape) {
  const std::size_t bytes = byte_count(info.dtype, shape);
  if (bytes <= binding.capacity) return;
  if (binding.address == nullptr) fail(ErrorCode::invalid_argument, "the address of {} is null", label(info));
  fail(ErrorCode::invalid_argument, "{} needs {} bytes for its shape {}, but the memory bound to it has {}",
       label(info), bytes, format_dims(shape), binding.capacity);
}

bool overlap(const void* a, std::size_t a_bytes, const void* b, std::size_t b_bytes) {
  const auto a_start = reinterpret_cast<std::uintptr_t>(a);
  const auto b_start = reinterpret_cast<std::uintptr_t>(b);
  return a_bytes > 0 && b_bytes > 0 && a_start < b_start + b_bytes && b_start < a_start + a_bytes;
}

}  // namespace tiercel::detail
