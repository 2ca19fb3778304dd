#include "engine/run/states.h"

#include <algorithm>

#include "core/errors.h"

namespace tiercel::detail {

States::States(const Model& model, std::vector<Binding>& inputs, std::vector<Binding>& outputs)
    : model_(model), inputs_(inputs), outputs_(outputs) {
  constexpr std::size_t kAlignment = 256;
  for (const StateLink& link : model.interface().links) {
    const TensorInfo& info = model.general()->inputs[link.input];
    const std::size_t most = byte_count(info.dtype, info.profile ? info.profile->max : info.shape);
    const std::size_t slot_bytes = (most + kAlignment - 1) / kAlignment * kAlignment;
    const std::size_t bytes = byte_count(DType::uint8, {link.slots, static_cast<std::int64_t>(slot_bytes)});
    kept_.push_back({link, slot_bytes, model.target().platform->allocate(bytes)});
  }
  reset();
}

bool States::holds(const TensorInfo& tensor) const {
  const Variant& general = *model_.general();
  return std::ranges::any_of(kept_, [&](const Kept& kept) {
    return &tensor == &general.inputs[kept.link.input] || &tensor == &general.outputs[kept.link.output];
  });
}

bool States::has_rings() const {
  return std::ranges::any_of(kept_, [](const Kept& kept) { return kept.link.slots > 1; });
}

// With one slot, the input and the output overlap, and the executor writes the output only after a whole run.
void States::bind(const Kept& kept, const Dims& shape) {
  const auto slot = [&](int number) { return kept.memory.get() + number % kept.link.slots * kept.slot_bytes; };
  inputs_[kept.link.input] = {true, slot(kept.newest + 1), kept.slot_bytes, shape, kept.memory};
  outputs_[kept.link.output] = {true, slot(kept.newest), kept.slot_bytes, std::nullopt, kept.memory};
}

std::vector<Dims> States::shapes_after(const Request& request) const {
  std::vector<Dims> shapes;
  shapes.reserve(kept_.size());
  for (const Kept& kept : kept_) {
    Dims& shape = shapes.emplace_back(request.shapes[kept.link.input]);
    if (!request.choice.variant) continue;
    const Dims predicted = request.choice.variant->predict_output(kept.link.output, request.choice.sizes);
    if (predicted == shape || std::ranges::count(predicted, -1) > 0) continue;
    check_shape(model_.general()->inputs[kept.link.input], predicted);
    shape = predicted;
  }
  return shapes;
}

void States::check_results(const Model& model, const Request& request, const std::vector<Dims>& shapes) {
  for (std::size_t i = 0; i < shapes.size(); ++i) {
    const Dims& found = request.results[model.interface().links[i].output].shape;
    if (found == shapes[i]) continue;
    fail(ErrorCode::unsupported,
         "the data changed the shape of the state '{}' from {} to {}; feed such a tensor back yourself",
         model.interface().state[i].name, format_dims(shapes[i]), format_dims(found));
  }
}

bool States::advance(const std::vector<Dims>& shapes) {
  bool changed = false;
  for (std::size_t i = 0; i < kept_.size(); ++i) {
    Kept& kept = kept_[i];
    if (kept.link.slots == 1 && inputs_[kept.link.input].shape == shapes[i]) continue;
    kept.newest = (kept.newest + 1) % kept.link.slots;
    bind(kept, shapes[i]);
    changed = true;
  }
  return changed;
}

void States::reset() {
  const Platform& platform = *model_.target().platform;
  for (const Kept& kept : kept_) {
    const TensorInfo& info = model_.general()->inputs[kept.link.input];
    const Dims& shape = info.profile ? info.profile->min : info.shape;
    const std::vector<std::byte> zeros(byte_count(info.dtype, shape));
    for (int slot = 0; slot < kept.link.slots; ++slot) {
      platform.copy(kept.memory.get() + slot * kept.slot_bytes, zeros.data(), zeros.size(), 0);
    }
    platform.finish(0);
    bind(kept, shape);
  }
}

TensorView States::current(std::size_t number) const {
  const Binding& binding = inputs_[kept_[number].link.input];
  TensorView view(binding.address, model_.interface().state[number].dtype, binding.shape.value(),
                  model_.target().device());
  view.owner = binding.owner;
  return view;
}

}  // namespace tiercel::detail
