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

}  // namespace tiercel::detail
