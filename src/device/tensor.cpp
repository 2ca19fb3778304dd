#include "tiercel/tensor.h"

#include "core/errors.h"
#include "device/copy.h"
#include "device/platform.h"

namespace tiercel {
namespace {

TensorView owning_view(const std::shared_ptr<std::byte>& memory, DType dtype, Dims shape, Device device) {
  TensorView view(static_cast<void*>(memory.get()), dtype, std::move(shape), device);
  view.owner = memory;
  return view;
}

}  // namespace

std::size_t TensorView::bytes() const { return detail::byte_count(dtype, shape); }

Tensor::Tensor(DType dtype, Dims shape, Device device) {
  const auto memory = detail::open_platform(device)->allocate(detail::byte_count(dtype, shape));
  view_ = owning_view(memory, dtype, std::move(shape), device);
}

Tensor Tensor::pinned(DType dtype, Dims shape, Device device) {
  const auto memory = detail::open_platform(device)->allocate_pinned(detail::byte_count(dtype, shape));
  return Tensor(owning_view(memory, dtype, std::move(shape), {}));
}

Tensor Tensor::to(Device device) const {
  Tensor result(dtype(), shape(), device);
  copy(result, *this);
  return result;
}

void copy(const TensorView& to, const TensorView& from) {
  const auto platform = detail::open_platform(from.device.kind == DeviceKind::cuda ? from.device : to.device);
  detail::CopyWork(platform, to, from).run(0);
  platform->finish(0);
}

}  // namespace tiercel
