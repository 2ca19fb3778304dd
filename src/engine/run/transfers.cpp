#include "engine/run/transfers.h"

#include <algorithm>
#include <cstring>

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
      pinned_outputs_(general.outputs.size()) {}

std::byte* Transfers::PinnedBuffer::fit(const Platform& platform, std::size_t bytes) {
  if (!memory || bytes > capacity) {
    const std::size_t grown = std::max(bytes, capacity + capacity / 2);
    memory = platform.allocate_pinned(grown);
    capacity = grown;
  }
  return memory.get();
}

void* Transfers::upload(std::size_t position, const TensorView& input, StreamHandle stream) {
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
  for (std::size_t position = 0; position < outputs.size(); ++position) {
    const TensorView& output = outputs[position];
    platform_.copy(pinned_outputs_[position].fit(platform_, output.bytes()), output.data, output.bytes(), stream);
    tensors.emplace_back(output.dtype, output.shape);
  }
  platform_.finish(stream);
  for (std::size_t position = 0; position < outputs.size(); ++position) {
    std::memcpy(tensors[position].data(), pinned_outputs_[position].memory.get(), tensors[position].bytes());
  }
  return tensors;
}

}  // namespace tiercel::detail
