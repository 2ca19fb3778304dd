// Compiled with no fused multiply-add: every operation here rounds to float32.
#include "plugin/builtins/warp.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

namespace tiercel::plugin {
namespace {

/// Y, U or V of one frame. No layout leads outside the frame's bytes.
class Plane {
 public:
  Plane(const Warp::Settings& op, std::span<const Array> camera, int component)
      : op_(op), bytes_(camera[0].data<std::uint8_t>()), component_(component), step_(component == 0 ? 1 : 2) {
    constexpr std::array<float, 9> kToChroma{1, 1, 0.5F, 1, 1, 0.5F, 2, 2, 1};
    constexpr int kLargestSide = 1 << 23;
    for (std::size_t i = 0; i < m_.size(); ++i) m_[i] = camera[1].data<float>()[i] * (step_ == 1 ? 1 : kToChroma[i]);
    const auto* layout = camera[2].data<std::int32_t>();
    const auto last = [&](int side) { return std::clamp(side, 2, kLargestSide) / step_ - 1; };
    last_x_ = static_cast<float>(last(layout[0]));
    last_y_ = static_cast<float>(last(layout[1]));
    stride_ = layout[2];
    start_ = component == 0 ? 0 : layout[3];
    last_offset_ = std::min<std::int64_t>(camera[0].size(), std::numeric_limits<std::int32_t>::max()) - step_;
  }

  [[nodiscard]] std::uint8_t sample(std::int64_t column, std::int64_t row) const {
    const auto along = [&](int i) {
      return (m_[i] * static_cast<float>(column) + m_[i + 1] * static_cast<float>(row)) + m_[i + 2];
    };
    // With a fill, the frame has a border of it, one sample wide.
    const float border = op_.fill.empty() ? 0 : 1;
    const auto clamped = [&](float x, float last) { return x > -border ? std::min(x, last + border) : -border; };
    const float x = clamped(along(0) / along(6), last_x_);
    const float y = clamped(along(3) / along(6), last_y_);
    if (!op_.bilinear) return static_cast<std::uint8_t>(at(std::nearbyint(x), std::nearbyint(y)));

    const float left = std::floor(x);
    const float top = std::floor(y);
    const auto mix = [](float a, float b, float share) { return a + (b - a) * share; };
    const auto line = [&](float level) { return mix(at(left, level), at(left + 1, level), x - left); };
    return static_cast<std::uint8_t>(std::nearbyint(mix(line(top), line(top + 1), y - top)));
  }

 private:
  [[nodiscard]] float at(float x, float y) const {
    if (!op_.fill.empty() && (x < 0 || y < 0 || x > last_x_ || y > last_y_)) return op_.fill[component_];
    const auto column = static_cast<std::uint32_t>(std::min(x, last_x_));
    const auto row = static_cast<std::uint32_t>(std::min(y, last_y_));
    return bytes_[std::min(start_ + row * stride_ + column * step_, last_offset_) + (component_ == 2 ? 1 : 0)];
  }

  const Warp::Settings& op_;
  const std::uint8_t* bytes_;
  int component_;
  int step_;
  std::array<float, 9> m_{};
  float last_x_, last_y_;
  std::uint32_t stride_, start_, last_offset_;
};

}  // namespace

ir::Plugin Warp::op(const Settings& settings, std::size_t cameras) {
  ir::Plugin op{.is_kernel = true, .builtin = std::make_shared<const Warp>(settings, cameras)};
  for (std::size_t camera = 0; camera < cameras; ++camera) {
    op.results.push_back({{DType::uint8, {1, kChannels, settings.rows, settings.columns}}});
    if (settings.stacks) op.results.push_back({{DType::uint8, {1, 2 * kChannels, settings.rows, settings.columns}}});
  }
  return op;
}

std::vector<Warp::Camera> Warp::cameras(std::span<const int> buffers, std::span<const Shape> shapes) const {
  std::vector<Camera> cameras;
  for (std::size_t camera = 0; camera < cameras_; ++camera) {
    const std::size_t first = camera * settings_.operands_per_camera();
    const auto operands = buffers.subspan(first);
    const auto results = buffers.subspan(shapes.size() + camera * settings_.results_per_camera());
    cameras.push_back({shapes[first][0], operands[0], operands[1], operands[2], settings_.stacks ? operands[3] : -1,
                       results[0], settings_.stacks ? results[1] : -1});
  }
  return cameras;
}

Warp::Cost Warp::cost() const {
  constexpr std::int64_t kPerSample = 14;  // A projection: three rows of a matrix, and two divisions.
  const std::int64_t samples = kChannels * settings_.rows * settings_.columns * static_cast<std::int64_t>(cameras_);
  // Each is read and written. Stacking writes it again, and copies the earlier one.
  return {samples * kPerSample, samples * (settings_.stacks ? 5 : 2)};
}

std::vector<Array> Warp::evaluate(std::span<const Array> operands) const {
  const auto& [rows, columns, stacks, bilinear, fill] = settings_;
  std::vector<Array> results;
  for (auto camera = operands; !camera.empty(); camera = camera.subspan(settings_.operands_per_camera())) {
    const std::array planes{Plane(settings_, camera, 0), Plane(settings_, camera, 1), Plane(settings_, camera, 2)};
    const Array packed = results.emplace_back(DType::uint8, Dims{1, kChannels, rows, columns});
    for (std::int64_t i = 0; i < packed.size(); ++i) {
      const std::int64_t channel = i / (rows * columns);
      const std::int64_t row = i / columns % rows;
      const std::int64_t column = i % columns;
      packed.data<std::uint8_t>()[i] = channel < 4 ? planes[0].sample(2 * column + channel / 2, 2 * row + channel % 2)
                                                   : planes[channel - 3].sample(column, row);
    }
    if (!stacks) continue;
    const Array& stacked = results.emplace_back(DType::uint8, Dims{1, 2 * kChannels, rows, columns});
    std::copy_n(packed.data(), packed.bytes(), std::copy_n(camera[3].data(), packed.bytes(), stacked.data()));
  }
  return results;
}

}  // namespace tiercel::plugin
