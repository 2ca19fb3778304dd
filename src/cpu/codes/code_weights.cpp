#include "cpu/codes/code_weights.h"

#include <algorithm>
#include <cstring>
#include <numeric>

namespace tiercel::cpu {
namespace {

/// With more extra steps than this share, multiplying int16 is faster.
constexpr double kMostExtraSteps = 0.3;

/// The second of each pair of weights whose products with 255 do not fit int16 together.
Word excess_of(Word word) {
  const auto byte = [&](int number) { return static_cast<std::int8_t>(word >> (8 * number)); };
  constexpr int kLargestSafeSum = 128;
  const std::uint32_t mask = (std::abs(byte(0) + byte(1)) > kLargestSafeSum ? 0xFF00U : 0) |
                             (std::abs(byte(2) + byte(3)) > kLargestSafeSum ? 0xFF000000U : 0);
  return word & static_cast<Word>(mask);
}

bool has_excess(const Word* vector, Index lanes) {
  Word any = 0;
  for (Index i = 0; i < lanes; ++i) any |= excess_of(vector[i]);
  return any != 0;
}

void separate_excess(CodeWeights& weights, Word* panels, Index count, Index lanes, Scratch& memory) {
  constexpr Index kVectors = CodeRoutines::kVectors;
  std::vector<std::vector<std::int32_t>> positions(count * kVectors);
  const auto vector_at = [&](Index number, Index k) {
    return panels + ((number / kVectors * weights.depth + k) * kVectors + number % kVectors) * lanes;
  };
  Index total = 0;
  for (Index number = 0; number < std::ssize(positions); ++number) {
    for (std::int32_t k = 0; k < weights.depth; ++k) {
      if (has_excess(vector_at(number, k), lanes)) positions[number].push_back(k);
    }
    total += std::ssize(positions[number]);
  }
  weights.unsafe = static_cast<double>(total) > kMostExtraSteps * static_cast<double>(count * kVectors * weights.depth);
  if (weights.unsafe || total == 0) return;

  auto* extras = memory.take<ExtraSteps>(std::ssize(positions));
  auto* places = memory.take<std::int32_t>(total);
  auto* excess = memory.take<Word>(total * lanes);
  for (Index number = 0; number < std::ssize(positions); ++number) {
    extras[number] = {std::ssize(positions[number]), places, excess};
    for (const std::int32_t k : positions[number]) {
      *places++ = k;
      for (Word& word : std::span(vector_at(number, k), lanes)) word ^= * excess++ = excess_of(word);
    }
  }
  weights.extras = extras;
}

}  // namespace

const CodeWeights& CodeWeights::pack(const Access& source, const Tile& whole, Index matrices, DType left_type,
                                     bool is_kept, const Routines& routines, Team& team, Scratch& memory) {
  const Index width = CodeRoutines::kVectors * routines.lanes;
  const Index columns = matrices == 0 ? 0 : whole.rows / matrices;
  const Index depth = divide_up(whole.columns, sizeof(Word));
  const Index panels_each = divide_up(columns, width);
  const Index count = matrices * panels_each;
  auto* panels = memory.take<Word>(count * depth * width);
  auto* corrections = left_type != routines.codes->left_type ? memory.take<std::int32_t>(count * width) : nullptr;
  const std::int32_t shift = left_type == DType::uint8 ? 128 : -128;
  CodeWeights& weights = *memory.take<CodeWeights>(1);
  weights = {panels, nullptr, corrections, depth, panels_each, routines.codes->saturates};

  team.for_each(count, [&](Worker& worker, Index panel) {
    const Index first = panel % panels_each * width;
    auto* rows = worker.scratch.take<Word>(width * depth);
    std::fill_n(rows, width * depth, 0);
    source.load_bytes(worker,
                      {panel / panels_each * columns + first, std::min(width, columns - first), 0, whole.columns},
                      {rows, depth * 4});
    Word* out = panels + panel * depth * width;
    for (Index column = 0; column < width; ++column, rows += depth) {
      for (Index k = 0; k < depth; ++k) out[k * width + column] = rows[k];
      const auto* bytes = reinterpret_cast<const std::int8_t*>(rows);
      if (corrections) corrections[panel * width + column] = shift * std::accumulate(bytes, bytes + depth * 4, 0);
    }
  });
  if (weights.unsafe && is_kept) separate_excess(weights, panels, count, routines.lanes, memory);
  return weights;
}

}  // namespace tiercel::cpu
