#pragma once

#include <cstddef>
#include <memory>

#include "tiercel/device.h"

namespace tiercel::detail {

/// Of all that a device allocates.
constexpr std::size_t allocation_alignment(DeviceKind kind) { return kind == DeviceKind::cpu ? 64 : 256; }

bool has_users_allocator(Device device);
/// Memory from the allocator that the user has set for the device. Null where there is none.
std::shared_ptr<std::byte> allocate_from_user(Device device, std::size_t bytes);

}  // namespace tiercel::detail
