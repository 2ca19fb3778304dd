#include "cpu/codes/code_weights.h"

#include <algorithm>
#include <functional>
#include <numeric>

namespace tiercel::cpu {
namespace {

constexpr double kCostAsShorts = 1.35;
constexpr double kCostInPairs = 0.89;
/// Weights of one sign that add up to no more than this cannot saturate, whatever their codes.
constexpr int kLargestSafeWeights = 128;

int byte_of(Word word, int number) { return static_cast<std::int8_t>(word >> (8 * number)); }

/// The second of each two weights that could saturate together.
Word excess_of(Word word) {
  const std::uint32_t mask = (std::abs(byte_of(word, 0) + byte_of(word, 1)) > kLargestSafeWeights ? 0xFF00U : 0) |
                             (std::abs(byte_of(word, 2) + byte_of(word, 3)) > kLargestSafeWeights ? 0xFF000000U : 0);
  return word & static_cast<Word>(mask);
}

bool saturate_together(Word first, Word second) {
  for (const int half : {0, 2}) {
    int sum = 0;
    int magnitudes = 0;
    for (const int weight :
         {byte_of(first, half), byte_of(first, half + 1), byte_of(second, half), byte_of(second, half + 1)}) {
      sum += weight;
      magnitudes += std::abs(weight);
    }
    if (magnitudes + std::abs(sum) > 2 * kLargestSafeWeights) return true;
  }
  return false;
}

/// Finds the extra steps that make the panels safe in the cheapest way.
class ExcessFinder {
 public:
  ExcessFinder(CodeWeights& weights, Index panels, Index lanes)
      : weights_(weights), vectors_(panels * CodeRoutines::kVectors), lanes_(lanes) {}

  void run(Scratch& memory) {
    const auto excess = [](const Word* word, Index /*k*/) { return excess_of(*word); };
    consider(CodeWeights::Safety::as_bytes, 1, excess, memory);
    if (weights_.cost > 1) return;
    // The second word of a pair moves out whole.
    const auto second_words = [width = lanes_ * CodeRoutines::kVectors](const Word* word, Index k) {
      return k % 2 == 1 && saturate_together(word[-width], *word) ? *word : 0;
    };
    consider(CodeWeights::Safety::in_pairs, kCostInPairs, second_words, memory);
  }

 private:
  [[nodiscard]] const Word* vector_at(Index number, Index k) const {
    constexpr Index kVectors = CodeRoutines::kVectors;
    return weights_.panels + ((number / kVectors * weights_.depth + k) * kVectors + number % kVectors) * lanes_;
  }

  template <typename Excess>
  void consider(CodeWeights::Safety safety, double least_cost, const Excess& excess, Scratch& memory) {
    constexpr double kExtraCost = 1.2;
    std::vector<std::vector<std::int32_t>> positions(vectors_);
    Index total = 0;
    for (Index number = 0; number < vectors_; ++number) {
      for (std::int32_t k = 0; k < weights_.depth; ++k) {
        Word any = 0;
        for (const Word& word : std::span(vector_at(number, k), lanes_)) any |= excess(&word, k);
        if (any != 0) positions[number].push_back(k);
      }
      total += std::ssize(positions[number]);
    }
    const double cost = least_cost + kExtraCost * static_cast<double>(total) /
                                         static_cast<double>(std::max<Index>(vectors_ * weights_.depth, 1));
    if (cost >= weights_.cost) return;
    weights_.safety = safety;
    weights_.cost = cost;
    if (total == 0) return;

    auto* extras = memory.take<ExtraSteps>(vectors_);
    auto* places = memory.take<std::int32_t>(total);
    auto* moved = memory.take<Word>(total * lanes_);
    for (Index number = 0; number < vectors_; ++number) {
      extras[number] = {std::ssize(positions[number]), places, moved};
      for (const std::int32_t k : positions[number]) {
        *places++ = k;
        for (const Word& word : std::span(vector_at(number, k), lanes_)) *moved++ = excess(&word, k);
      }
    }
    weights_.extras = extras;
  }

  CodeWeights& weights_;
  Index vectors_;
  Index lanes_;
};

}  // namespace

void CodeWeights::copy_without_extras(Index panel, Index lanes, Word* out) const {
  const Index width = CodeRoutines::kVectors * lanes;
  std::copy_n(panels + panel * depth * width, depth * width, out);
  for (Index vector = 0; vector < CodeRoutines::kVectors; ++vector) {
    const ExtraSteps& extra = extras[panel * CodeRoutines::kVectors + vector];
    for (Index i = 0; i < extra.count; ++i) {
      Word* words = out + extra.positions[i] * width + vector * lanes;
      std::transform(words, words + lanes, extra.weights + i * lanes, words, std::bit_xor{});
    }
  }
}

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
  const bool saturates = routines.codes->saturates;
  weights = {panels,
             nullptr,
             corrections,
             depth,
             panels_each,
             saturates ? Safety::as_shorts : Safety::as_bytes,
             saturates ? kCostAsShorts : 1};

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
  if (saturates && is_kept) ExcessFinder(weights, count, routines.lanes).run(memory);
  return weights;
}

}  // namespace tiercel::cpu
