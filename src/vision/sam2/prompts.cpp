#include "vision/sam2/prompts.h"

#include <algorithm>
#include <cmath>

namespace tiercel::vision {
namespace {

constexpr std::int64_t kMostPoints = 256;

}  // namespace

void check_prompt(const Prompt& prompt, const Dims& logits_shape) {
  if (prompt.points.empty() && prompt.background.empty() && !prompt.box && !prompt.logits) {
    fail(ErrorCode::invalid_argument, "a prompt needs a point, a box or an earlier mask");
  }
  const auto is_finite = [](const Point& point) { return std::isfinite(point.x) && std::isfinite(point.y); };
  const auto [first, last] = prompt.box.value_or(std::array<Point, 2>{});
  if (!std::ranges::all_of(prompt.points, is_finite) || !std::ranges::all_of(prompt.background, is_finite) ||
      !is_finite(first) || !is_finite(last)) {
    fail(ErrorCode::invalid_argument, "a prompt's coordinates must be finite");
  }
  if (first.x > last.x || first.y > last.y) {
    fail(ErrorCode::invalid_argument, "a box is left, top, right, bottom, so {}, {}, {}, {} is inside out", first.x,
         first.y, last.x, last.y);
  }
  if (const std::int64_t count = std::ssize(prompt.points) + std::ssize(prompt.background) + (prompt.box ? 2 : 0);
      count > kMostPoints) {
    fail(ErrorCode::invalid_argument, "a prompt has {} points, counting two for a box, and may have at most {}", count,
         kMostPoints);
  }
  if (prompt.logits && (prompt.logits->dtype() != DType::float32 || prompt.logits->shape() != logits_shape)) {
    fail(ErrorCode::invalid_argument, "an earlier mask is given as its logits, float32 {}, not as {} {}",
         format_dims(logits_shape), to_string(prompt.logits->dtype()), format_dims(prompt.logits->shape()));
  }
}

std::vector<LabelledPoint> points_of(const Prompt& prompt, Size picture, const Dims& image_shape) {
  std::vector<LabelledPoint> points;
  const auto add = [&](const Point& point, Label label) {
    points.push_back({double{point.x} * static_cast<double>(image_shape[3]) / picture.width,
                      double{point.y} * static_cast<double>(image_shape[2]) / picture.height, label});
  };
  if (prompt.box) {
    add((*prompt.box)[0], Label::top_left);
    add((*prompt.box)[1], Label::bottom_right);
  }
  for (const Point& point : prompt.points) add(point, Label::object);
  for (const Point& point : prompt.background) add(point, Label::background);
  if (points.empty()) points.emplace_back();
  return points;
}

Dims with_open_axes(Dims shape, std::int64_t first, std::int64_t others) {
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] < 0) shape[axis] = axis == 0 ? first : others;
  }
  return shape;
}

std::optional<Profile> click_profile(const TensorInfo& input) {
  const auto with = [&](std::int64_t others) { return with_open_axes(input.shape, 1, others); };
  if (input.name.starts_with("point_")) return Profile{with(1), with(1), with(kMostPoints)};
  return std::ranges::count(with(-1), -1) == 0 ? std::optional(Profile::fixed(with(-1))) : std::nullopt;
}

}  // namespace tiercel::vision
