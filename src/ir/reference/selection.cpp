#include <algorithm>
#include <array>
#include <cmath>

#include "ir/reference/ops.h"

namespace tiercel::ir::reference {
namespace {

using Corners = std::array<float, 4>;

Array all_missing(const Call& call) {
  Array result(call.dtype, call.dims);
  for (std::int64_t i = 0; i < result.size(); ++i) result.set(i, std::int64_t{-1});
  return result;
}

Corners corners_at(const Nms& op, const Array& boxes, std::int64_t position) {
  Corners box{};
  std::copy_n(boxes.data<float>() + (4 * position), 4, box.begin());
  for (int axis = 0; op.orders_corners && axis < 2; ++axis) {
    if (box.at(axis + 2) < box.at(axis)) std::swap(box.at(axis), box.at(axis + 2));
  }
  return box;
}

/// In float32, since its rounding decides which boxes stay.
bool overlap_exceeds(const Corners& a, const Corners& b, float limit) {
  const auto area = [](const Corners& box) { return (box[2] - box[0]) * (box[3] - box[1]); };
  const float width = std::min(a[2], b[2]) - std::max(a[0], b[0]);
  const float height = std::min(a[3], b[3]) - std::max(a[1], b[1]);
  const float shared = width * height;
  return width > 0 && height > 0 && shared / (area(a) + area(b) - shared) > limit;
}

/// Best first.
Dims candidates_in(const Nms& op, const Call& call, std::span<const float> scores) {
  const bool has_threshold = call.operands.size() > Nms::kThreshold;
  Dims numbers;
  for (std::int64_t i = 0; i < std::ssize(scores); ++i) {
    if (has_threshold ? scores[i] > call.operands[Nms::kThreshold].get(0).real() : !std::isnan(scores[i])) {
      numbers.push_back(i);
    }
  }
  std::ranges::stable_sort(numbers, std::greater(), [&](std::int64_t i) { return scores[i]; });
  numbers.resize(std::min<std::int64_t>(std::ssize(numbers), op.most_candidates));
  return numbers;
}

}  // namespace

std::vector<Array> compute(const Compact& /*op*/, const Call& call) {
  const Array& mask = call.operands[0];
  Array positions = all_missing(call);
  std::int64_t count = 0;
  for (std::int64_t i = 0; i < mask.size(); ++i) {
    if (mask.get(i).integer() != 0) positions.set(count++, i);
  }
  return {positions, Array::scalar(DType::int64, count)};
}

std::vector<Array> compute(const Nms& op, const Call& call) {
  const Array& scores = call.operands[Nms::kScores];
  const Array& boxes = call.operands[Nms::kBoxes];
  const std::int64_t classes = call.dims[1];
  const std::int64_t capacity = call.dims[2];
  const std::int64_t length = scores.dims()[2];
  const std::int64_t most = std::min({call.operands[Nms::kMostKept].get(0).integer(), op.enough, capacity});
  const float most_overlap = *call.operands[Nms::kMostOverlap].data<float>();
  Array numbers = all_missing(call);
  Array counts(DType::int64, {call.dims[0], classes});
  for (std::int64_t row = 0; row < counts.size(); ++row) {
    const std::int64_t first_box = (boxes.dims()[1] == 1 ? row / classes : row) * length;
    const std::span row_scores(scores.data<float>() + (row * length), static_cast<std::size_t>(length));
    std::vector<Corners> kept;
    for (const std::int64_t number : candidates_in(op, call, row_scores)) {
      if (std::ssize(kept) >= most) break;
      InterruptScope::poll();
      const Corners box = corners_at(op, boxes, first_box + number);
      if (std::ranges::any_of(kept, [&](const Corners& x) { return overlap_exceeds(x, box, most_overlap); })) continue;
      numbers.set((row * capacity) + std::ssize(kept), number);
      kept.push_back(box);
    }
    counts.set(row, std::int64_t{std::ssize(kept)});
  }
  return {numbers, counts};
}

}  // namespace tiercel::ir::reference
