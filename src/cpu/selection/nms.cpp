// The inner loops have fixed lengths and no branches, so that the compiler vectorises them.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>

#include "cpu/steps/step.h"

namespace tiercel::cpu {
namespace {

constexpr Index kBoxesInGroup = 16;

/// A number that is less for a candidate that comes earlier. Its low half is the box's number.
std::uint64_t rank_key(float score, Index number) {
  constexpr std::uint32_t kSign = 0x8000'0000;
  const auto bits = std::bit_cast<std::uint32_t>(score == 0 ? 0.0F : score);
  const std::uint32_t falling = (bits & kSign) != 0 ? bits : ~bits & ~kSign;
  return (std::uint64_t{falling} << 32U) | static_cast<std::uint64_t>(number);
}

/// Writes a key for each score of at least `least`, and gives their count.
Index find_candidates(const float* scores, Index length, float least, std::uint64_t* keys) {
  constexpr Index kRun = 32;
  Index count = 0;
  for (Index first = 0; first < length; first += kRun) {
    if (first + kRun <= length) {
      int passing = 0;
      for (Index i = 0; i < kRun; ++i) passing += scores[first + i] >= least ? 1 : 0;
      if (passing == 0) continue;
    }
    for (Index i = first; i < std::min(first + kRun, length); ++i) {
      keys[count] = rank_key(scores[i], i);
      count += scores[i] >= least ? 1 : 0;
    }
  }
  return count;
}

struct Box {
  Box(const float* corners, bool orders) : left(corners[0]), top(corners[1]), right(corners[2]), bottom(corners[3]) {
    if (orders && right < left) std::swap(left, right);
    if (orders && bottom < top) std::swap(top, bottom);
  }
  [[nodiscard]] float area() const { return (right - left) * (bottom - top); }

  float left, top, right, bottom;
};

/// Kept boxes, a coordinate at a time. An unused place is all zeros, which intersects nothing.
struct BoxGroup {
  std::array<float, kBoxesInGroup> left, top, right, bottom, area;

  void put(Index place, const Box& box) {
    if (place == 0) *this = {};
    left[place] = box.left;
    top[place] = box.top;
    right[place] = box.right;
    bottom[place] = box.bottom;
    area[place] = box.area();
  }

  [[nodiscard]] bool suppresses(const Box box, float most_overlap) const {
    const auto lesser = [](float a, float b) { return a < b ? a : b; };
    const auto greater = [](float a, float b) { return a > b ? a : b; };
    const float own_area = box.area();
    int hits = 0;
    for (Index i = 0; i < kBoxesInGroup; ++i) {
      const float width = lesser(right[i], box.right) - greater(left[i], box.left);
      const float height = lesser(bottom[i], box.bottom) - greater(top[i], box.top);
      const float shared = width * height;
      const float overlap = shared / (area[i] + own_area - shared);
      hits |= static_cast<int>(width > 0) & static_cast<int>(height > 0) & static_cast<int>(overlap > most_overlap);
    }
    return hits != 0;
  }
};

class NmsStep final : public Step {
 public:
  NmsStep(const plan::Kernel& kernel, const Environment& environment)
      : op_(*kernel.anchored_by<ir::Nms>()),
        buffers_(kernel.arguments()),
        operands_(kernel.operands.size()),
        classes_(kernel.operands[ir::Nms::kScores].space[1].constant()),
        length_(kernel.operands[ir::Nms::kScores].space[2].constant()),
        capacity_(op_.capacity(length_).constant()),
        shares_boxes_(kernel.operands[ir::Nms::kBoxes].space[1] == 1) {
    const Index rows = kernel.operands[ir::Nms::kScores].space[0].constant() * classes_;
    rows_ = Partition(rows, task_count(environment, static_cast<double>(rows * length_)));
  }

  void run(Team& team) const override {
    team.for_each(rows_.parts(), [&](Worker& worker, Index task) {
      for (Index row = rows_.first(task); row < rows_.first(task + 1); ++row) {
        const Scratch::Scope scope(worker.scratch);
        std::int32_t* numbers = argument<std::int32_t>(worker, operands_) + (row * capacity_);
        const Index kept = suppress(worker, row, numbers);
        std::fill(numbers + kept, numbers + capacity_, -1);
        argument<std::int64_t>(worker, operands_ + 1)[row] = kept;
      }
    });
  }

 private:
  template <typename T>
  [[nodiscard]] T* argument(const Worker& worker, std::size_t position) const {
    return reinterpret_cast<T*>(worker.buffers[buffers_[position]]);
  }

  /// NaN where no score will do.
  [[nodiscard]] float least_score(const Worker& worker) const {
    constexpr float kEndless = std::numeric_limits<float>::infinity();
    if (operands_ <= ir::Nms::kThreshold) return -kEndless;
    const float threshold = *argument<float>(worker, ir::Nms::kThreshold);
    return threshold < kEndless ? std::nextafter(threshold, kEndless) : std::numeric_limits<float>::quiet_NaN();
  }

  /// Gives how many boxes it kept.
  Index suppress(Worker& worker, Index row, std::int32_t* numbers) const {
    const Index most = std::min({*argument<std::int64_t>(worker, ir::Nms::kMostKept), op_.enough, capacity_});
    if (most <= 0) return 0;
    const float most_overlap = *argument<float>(worker, ir::Nms::kMostOverlap);
    const float* scores = argument<float>(worker, ir::Nms::kScores) + (row * length_);
    const float* boxes =
        argument<float>(worker, ir::Nms::kBoxes) + ((shares_boxes_ ? row / classes_ : row) * length_ * 4);
    auto* keys = worker.scratch.take<std::uint64_t>(length_);
    auto* groups = worker.scratch.take<BoxGroup>(divide_up(most, kBoxesInGroup));
    const Index candidates = find_candidates(scores, length_, least_score(worker), keys);
    const Index considered = std::min(candidates, op_.most_candidates);

    Index kept = 0;
    for (Index i = 0, sorted = 0; i < considered && kept < most; ++i) {
      if (i == sorted) {
        // Only as many are sorted as seem to be needed, and twice as many each time that those were too few.
        sorted = std::min(considered, (2 * sorted) + most + (most / 4) + kBoxesInGroup);
        std::nth_element(keys + i, keys + sorted, keys + candidates);
        std::sort(keys + i, keys + sorted);
      }
      const auto number = static_cast<std::int32_t>(keys[i] & 0xFFFF'FFFFU);
      const Box box(boxes + (Index{4} * number), op_.orders_corners);
      const auto suppresses = [&](const BoxGroup& group) { return group.suppresses(box, most_overlap); };
      if (std::any_of(groups, groups + divide_up(kept, kBoxesInGroup), suppresses)) continue;
      groups[kept / kBoxesInGroup].put(kept % kBoxesInGroup, box);
      numbers[kept++] = number;
    }
    return kept;
  }

  ir::Nms op_;
  std::vector<int> buffers_;
  std::size_t operands_;
  Index classes_;
  Index length_;
  Index capacity_;
  bool shares_boxes_;
  Partition rows_;
};

}  // namespace

std::vector<Tactic> nms_tactics(const Request& /*request*/) { return {tactic_of<NmsStep>("nms")}; }

}  // namespace tiercel::cpu
