#include "engine/run/input_copies.h"

#include <algorithm>
#include <cstring>

#include "engine/run/request.h"

namespace tiercel::detail {

InputCopies::InputCopies(std::shared_ptr<const Model> model)
    : model_(std::move(model)), platform_(*model_->target().platform) {
  if (platform_.device().kind != DeviceKind::cpu) stream_ = platform_.create_stream();
}

std::shared_ptr<std::byte> InputCopies::borrow(std::size_t input, DeviceKind place, std::size_t bytes) const {
  Spare spare;
  {
    const std::lock_guard lock(shelves_->mutex);
    std::vector<Spare>& shelf = shelves_->by_input[{input, place}];
    if (!shelf.empty()) {
      spare = std::move(shelf.back());
      shelf.pop_back();
    }
  }
  if (!spare.memory || spare.bytes < bytes) {
    spare = {place == DeviceKind::cpu ? platform_.allocate_pinned(bytes) : platform_.allocate(bytes), bytes};
  }
  std::byte* address = spare.memory.get();
  return {address, [shelves = shelves_, input, place, spare](std::byte* /*address*/) {
            const std::lock_guard lock(shelves->mutex);
            shelves->by_input[{input, place}].push_back(spare);
          }};
}

Inputs InputCopies::of(const Inputs& inputs) const {
  const Variant& general = *model_->general();
  Inputs copies = inputs;
  bool is_queued = false;
  for (std::size_t position = 0; position < general.inputs.size(); ++position) {
    const auto given = copies.find(general.inputs[position].name);
    if (given == copies.end() || general.program.updates_input(position)) continue;
    TensorView& tensor = given->second;
    const bool is_on_host = tensor.device.kind == DeviceKind::cpu;
    // The request's own failure says what is wrong with these.
    if (tensor.data == nullptr || (!is_on_host && tensor.device != platform_.device())) continue;
    const std::shared_ptr<std::byte> memory = borrow(position, tensor.device.kind, tensor.bytes());
    if (is_on_host) {
      std::memcpy(memory.get(), tensor.data, tensor.bytes());
    } else {
      platform_.copy(memory.get(), tensor.data, tensor.bytes(), stream_.handle);
      is_queued = true;
    }
    tensor.data = memory.get();
    tensor.owner = memory;
  }
  if (is_queued) platform_.finish(stream_.handle);
  return copies;
}

}  // namespace tiercel::detail
