#include "engine/run/transfers.h"

#include <algorithm>
#include <cstring>

#include "core/errors.h"

namespace tiercel::detail {
namespace {

/// A large input goes in pieces, so that the host fills one while the one before it crosses the bus.
constexpr std::size_t kPieceBytes = std::size_t{1} << 20;

}  // namespace

Transfers::Transfers(const Platform& platform, const Variant& general)
    : platform_(platform),
      general_(general),
      device_inputs_(general.inputs.size()),
      pinned_inputs_(general.inputs.size()),
      pinned_outputs_(general.outputs.size()),
      shared_outputs_(general.outputs.size()) {}

std::byte* Transfers::PinnedBuffer::fit(const Platform& platform, std::size_t bytes) {
  if (!memory || bytes > capacity) {
    const std::size_t grown = std::max(bytes, capacity + capacity / 2);
    memory = platform.allocate_pinned(grown);
    capacity = grown;
  }
  return memory.get();
}

void* Transfers::share_input(std::size_t position, const TensorView& input) {
  // A plugin that changes an input gets a copy, since the run may have to be repeated.
  const bool stays_as_it_is = general_.needs.empty() && !general_.program.updates_input(position);
  if (stays_as_it_is && reinterpret_cast<std::uintptr_t>(input.data) % kDeviceAlignment == 0) {
    if (void* shared = platform_.shared_address(input.data)) return shared;
  }
  std::byte* pinned = pinned_inputs_[position].fit(platform_, input.bytes());
  std::memcpy(pinned, input.data, input.bytes());
  return pinned;
}

void Transfers::share_outputs(Request& request) {
  if (!platform_.is_integrated() || !request.choice.variant) return;
  for (std::size_t position = 0; position < request.outputs.size(); ++position) {
    const Dims shape = request.choice.variant->predict_output(position, request.choice.sizes);
    if (request.outputs[position].is_bound || std::ranges::count(shape, -1) > 0) continue;
    const std::size_t bytes = byte_count(request.choice.variant->outputs[position].dtype, shape);
    request.outputs[position] = {true, shared_outputs_[position].fit(platform_, bytes), bytes};
  }
}

void* Transfers::upload(std::size_t position, const TensorView& input, StreamHandle stream) {
  if (platform_.is_integrated() && input.bytes() > 0) return share_input(position, input);
  const std::size_t bytes = input.bytes();
  const std::size_t largest = general_.needs.empty() ? general_.largest_bytes(general_.program.slots[position]) : 0;
  std::byte* on_device = device_inputs_[position].fit(platform_, stream, bytes, largest);
  if (bytes == 0) return on_device;
  if (platform_.is_pinned(input.data)) {
    platform_.copy(on_device, input.data, bytes, stream);
    return on_device;
  }
  std::byte* pinned = pinned_inputs_[position].fit(platform_, bytes);
  for (std::size_t offset = 0; offset < bytes; offset += kPieceBytes) {
    const std::size_t piece = std::min(kPieceBytes, bytes - offset);
    std::memcpy(pinned + offset, static_cast<const std::byte*>(input.data) + offset, piece);
    platform_.copy(on_device + offset, pinned + offset, piece, stream);
  }
  return on_device;
}

std::vector<Tensor> Transfers::download(const std::vector<TensorView>& outputs, StreamHandle stream) {
  std::vector<Tensor> tensors;
  tensors.reserve(outputs.size());
  const auto on_host = [&](std::size_t position) -> void* {
    void* address = outputs[position].data;
    const auto holds_it = [&](const PinnedBuffer& buffer) { return buffer.memory && buffer.memory.get() == address; };
    if (platform_.is_integrated() && std::ranges::any_of(shared_outputs_, holds_it)) return address;
    return pinned_outputs_[position].fit(platform_, outputs[position].bytes());
  };
  for (std::size_t position = 0; position < outputs.size(); ++position) {
    const TensorView& output = outputs[position];
    if (void* host = on_host(position); host != output.data) platform_.copy(host, output.data, output.bytes(), stream);
    tensors.emplace_back(output.dtype, output.shape);
  }
  platform_.finish(stream);
  for (std::size_t position = 0; position < outputs.size(); ++position) {
    std::memcpy(tensors[position].data(), on_host(position), tensors[position].bytes());
  }
  return tensors;
}

}  // namespace tiercel::detail
