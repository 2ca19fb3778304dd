#include "cuda/tactics/tactic.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>

namespace tiercel::cuda {

namespace {

/// Next to the end of the range it cuts off instead.
float nearest_tf32(float value) {
  constexpr std::uint32_t kHighBits = 0xFFFFE000;
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const auto rounded = std::bit_cast<float>((bits + 0x1000) & kHighBits);
  if (!std::isfinite(value)) return value;
  return std::isfinite(rounded) ? rounded : std::bit_cast<float>(bits & kHighBits);
}

/// Tensor cores take one 4-byte word from each of four threads in turn.
void shuffle_words(Array& array) {
  const std::size_t each = 2 * item_size(array.dtype());
  std::vector<std::uint32_t> held(4 * each);
  for (std::size_t start = 0; start < array.bytes() / 4; start += held.size()) {
    std::uint32_t* words = array.data<std::uint32_t>() + start;
    std::copy_n(words, held.size(), held.begin());
    for (std::size_t i = 0; i < held.size(); ++i) words[i] = held[(i % 4 * each) + (i / 4)];
  }
}

}  // namespace

Array derive(const Slot& slot, const Array& source) {
  const Array converted = source.converted(slot.dtype);
  Array result(slot.dtype, {slot.elements.constant()});
  std::memset(result.data(), 0, result.bytes());
  if (slot.part == Slot::Part::row_total) {
    for (std::int64_t row = 0; row < result.size(); ++row) {
      const float* first = converted.data<float>() + (row * slot.row_length);
      result.data<float>()[row] = static_cast<float>(std::accumulate(first, first + slot.row_length, 0.0));
    }
    return result;
  }
  const std::size_t item = item_size(slot.dtype);
  const std::int64_t run = slot.step == 1 ? slot.row_length : 1;
  for (std::int64_t i = 0; i < converted.size(); i += run) {
    const std::int64_t place = (i / slot.row_length * slot.pitch) + (i % slot.row_length * slot.step);
    std::memcpy(result.data() + (place * item), converted.data() + (i * item), run * item);
  }
  if (slot.part == Slot::Part::shuffled) shuffle_words(result);
  if (slot.part == Slot::Part::whole || slot.part == Slot::Part::shuffled) return result;
  for (float& value : std::span(result.data<float>(), result.size())) {
    const float high = nearest_tf32(value);
    value = slot.part == Slot::Part::high ? high : (std::isfinite(value) ? nearest_tf32(value - high) : 0);
  }
  return result;
}

std::string Problem::kind() const {
  const auto name = [](const plan::Kernel& x) {
    return std::string(x.anchor ? ir::name_of(*x.anchor) : "Elementwise");
  };
  return next ? name(kernel) + "+" + name(*next) : name(kernel);
}

std::vector<int> Problem::reads() const {
  std::vector<int> all = kernel.reads();
  if (next) std::ranges::copy(next->reads(), std::back_inserter(all));
  return all;
}

std::vector<int> Problem::writes() const {
  std::vector<int> all = kernel.writes();
  if (next) std::ranges::copy(next->writes(), std::back_inserter(all));
  if (passes_privately) std::erase(all, passed);
  return all;
}

std::vector<bool> Tactic::used_slots() const {
  std::vector<bool> used(slots.size());
  for (const Launch& launch : launches) {
    if (const auto* kernel = std::get_if<KernelLaunch>(&launch)) {
      for (const int slot : kernel->slots) used[slot] = true;
      for (const TensorMap& map : kernel->maps) used[map.slot] = true;
      continue;
    }
    const auto& call = std::get<LibraryCall>(launch);
    for (const LibraryTensor& operand : call.operands) used[operand.slot] = true;
    for (const int slot : {call.bias.slot, call.residual.slot, call.result.slot, call.workspace}) {
      if (slot >= 0) used[slot] = true;
    }
  }
  return used;
}

bool Tactic::calls_library() const {
  return std::ranges::any_of(launches, [](const Launch& x) { return std::holds_alternative<LibraryCall>(x); });
}

}  // namespace tiercel::cuda
