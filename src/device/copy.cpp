#include "device/copy.h"

#include "core/errors.h"

namespace tiercel::detail {

CopyWork::CopyWork(std::shared_ptr<const Platform> platform, TensorView to, TensorView from)
    : platform_(std::move(platform)), to_(std::move(to)), from_(std::move(from)) {
  if (to_.dtype != from_.dtype || to_.shape != from_.shape) {
    fail(ErrorCode::invalid_argument, "cannot copy {} {} into {} {}: the types and shapes must be the same",
         to_string(from_.dtype), format_dims(from_.shape), to_string(to_.dtype), format_dims(to_.shape));
  }
  if (to_.read_only) fail(ErrorCode::invalid_argument, "cannot copy into read-only memory");
  for (const TensorView* side : {&to_, &from_}) {
    if (side->data == nullptr && side->bytes() > 0) fail(ErrorCode::invalid_argument, "cannot copy at a null address");
    if (side->device.kind == DeviceKind::cuda && platform_->device().kind == DeviceKind::cpu) {
      fail(ErrorCode::invalid_argument, "a stream of the CPU cannot copy memory of {}; use a stream of that device",
           to_string(side->device));
    }
  }
}

void CopyWork::keep_columns(std::int64_t first, std::int64_t count) {
  if (to_.shape.size() != 2 || first < 0 || count < 0 || count > to_.shape[1] - first) {
    fail(ErrorCode::invalid_argument, "a tensor of the shape {} is no matrix with {} columns from column {} on",
         format_dims(to_.shape), count, first);
  }
  const std::size_t item = item_size(to_.dtype);
  for (TensorView* side : {&to_, &from_}) side->data = static_cast<std::byte*>(side->data) + (first * item);
  rows_ = {static_cast<std::size_t>(to_.shape[0]), count * item, to_.shape[1] * item};
}

void CopyWork::run(StreamHandle stream) {
  if (rows_) return platform_->copy_rows(to_.data, from_.data, *rows_, stream);
  platform_->copy(to_.data, from_.data, to_.bytes(), stream);
}

}  // namespace tiercel::detail
