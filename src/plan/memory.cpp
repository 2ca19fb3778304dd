#include "plan/memory.h"

#include <algorithm>
#include <cstdint>
#include <numeric>

namespace tiercel::plan {
namespace {

std::size_t aligned(std::size_t bytes) { return (bytes + kArenaAlignment - 1) / kArenaAlignment * kArenaAlignment; }

/// Which steps have surely finished when another starts.
class Ordering {
 public:
  explicit Ordering(std::span<const std::vector<int>> predecessors)
      : words_((predecessors.size() + 63) / 64), ancestors_(words_ * predecessors.size()) {
    for (std::size_t step = 0; step < predecessors.size(); ++step) {
      for (const std::size_t earlier : predecessors[step]) {
        for (std::size_t i = 0; i < words_; ++i) ancestors_[(step * words_) + i] |= ancestors_[(earlier * words_) + i];
        ancestors_[(step * words_) + (earlier / 64)] |= std::uint64_t{1} << (earlier % 64);
      }
    }
  }

  [[nodiscard]] bool precedes(const Block& first, const Block& second) const {
    if (first.steps.back() >= second.steps.front()) return false;
    if (words_ == 0) return true;
    for (const std::size_t later : second.steps) {
      for (const std::size_t earlier : first.steps) {
        if (((ancestors_[(later * words_) + (earlier / 64)] >> (earlier % 64)) & 1U) == 0) return false;
      }
    }
    return true;
  }

 private:
  std::size_t words_;
  std::vector<std::uint64_t> ancestors_;
};

/// The blocks placed so far, filed by time, so that a long sequential graph is not compared pair by pair.
class Timeline {
 public:
  explicit Timeline(bool is_sequential) : is_sequential_(is_sequential) {}

  void add(int number, const Block& block) {
    spans_.resize(std::max(spans_.size(), span_of(block.steps.back()) + 1));
    for (std::size_t i = span_of(block.steps.front()); i <= span_of(block.steps.back()); ++i)
      spans_[i].push_back(number);
  }

  /// Every block that may be live with `block`, some more than once.
  [[nodiscard]] std::vector<int> near(const Block& block) const {
    std::vector<int> found;
    for (std::size_t i = span_of(block.steps.front()); i <= span_of(block.steps.back()) && i < spans_.size(); ++i) {
      found.insert(found.end(), spans_[i].begin(), spans_[i].end());
    }
    return found;
  }

 private:
  [[nodiscard]] std::size_t span_of(int step) const { return is_sequential_ ? step / 64 : 0; }

  bool is_sequential_;
  std::vector<std::vector<int>> spans_;
};

}  // namespace

Placement place_blocks(std::span<const Block> blocks, std::span<const std::vector<int>> predecessors,
                       std::size_t guard_bytes) {
  Placement placement{std::vector<std::size_t>(blocks.size()), aligned(guard_bytes)};
  std::vector<int> order(blocks.size());
  std::iota(order.begin(), order.end(), 0);
  std::erase_if(order, [&](int number) { return blocks[number].steps.empty(); });
  if (guard_bytes > 0) {
    for (const int number : order) {
      placement.offsets[number] = placement.bytes;
      placement.bytes += aligned(blocks[number].bytes + guard_bytes);
    }
    return placement;
  }

  std::ranges::stable_sort(order, std::greater{}, [&](int number) { return blocks[number].bytes; });
  const Ordering ordering(predecessors);
  Timeline timeline(predecessors.empty());
  for (const int number : order) {
    const Block& block = blocks[number];
    std::vector<int> live = timeline.near(block);
    std::erase_if(live, [&](int other) {
      return ordering.precedes(block, blocks[other]) || ordering.precedes(blocks[other], block);
    });
    std::ranges::sort(live, {}, [&](int other) { return placement.offsets[other]; });
    std::size_t offset = 0;
    for (const int other : live) {
      if (offset + block.bytes <= placement.offsets[other]) break;
      offset = std::max(offset, placement.offsets[other] + aligned(blocks[other].bytes));
    }
    placement.offsets[number] = offset;
    placement.bytes = std::max(placement.bytes, offset + aligned(block.bytes));
    timeline.add(number, block);
  }
  return placement;
}

bool follows_count(const Expr& bytes, std::span<const int> counted_sizes) {
  constexpr std::int64_t kSmallBytes = 1 << 20;
  bool is_counted = false;
  bytes.for_each_size([&](int size) { is_counted |= std::ranges::count(counted_sizes, size) > 0; });
  return is_counted && bytes.upper() > kSmallBytes;
}

}  // namespace tiercel::plan
