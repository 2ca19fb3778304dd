#pragma once

#include <memory>
#include <span>
#include <vector>

#include "ir/builtin.h"
#include "ir/ops.h"

namespace tiercel::plugin {

/// A perspective warp of NV12 frames, defined to the bit by its reference. It packs each frame as uint8
/// [1, 6, rows, columns]: four phases of luma, U and V. Operands for each camera: the frame's bytes (four or more), a
/// float32 [3, 3] matrix, an int32 [4] layout, and if it `stacks`, an earlier result. Results for each: the packed
/// frame, and if it `stacks`, the earlier result followed by that.
class Warp final : public ir::Builtin {
 public:
  static constexpr std::string_view kName = "Warp";
  static constexpr std::int64_t kChannels = 6;

  struct Settings {
    std::int64_t rows;
    std::int64_t columns;
    bool stacks = false;
    bool bilinear = false;
    std::vector<std::uint8_t> fill;  ///< Y, U and V outside the frame, or nothing to repeat the edge.

    [[nodiscard]] std::size_t operands_per_camera() const { return stacks ? 4 : 3; }
    [[nodiscard]] std::size_t results_per_camera() const { return stacks ? 2 : 1; }
    bool operator==(const Settings&) const = default;
  };

  /// One camera's buffers in a kernel. Those that only stacking needs are otherwise -1.
  struct Camera {
    Expr frame_bytes;
    int frame, matrix, layout, earlier, packed, stacked;
  };

  Warp(Settings settings, std::size_t cameras) : settings_(std::move(settings)), cameras_(cameras) {}

  static ir::Plugin op(const Settings& settings, std::size_t cameras);
  static const Warp& of(const ir::Plugin& op) { return dynamic_cast<const Warp&>(*op.builtin); }

  [[nodiscard]] const Settings& settings() const { return settings_; }
  /// Sorts a kernel's buffers, its operands' and then its results', by camera. `shapes` are the operands'.
  [[nodiscard]] std::vector<Camera> cameras(std::span<const int> buffers, std::span<const Shape> shapes) const;

  [[nodiscard]] std::string_view name() const override { return kName; }
  [[nodiscard]] Cost cost() const override;
  [[nodiscard]] std::vector<Array> evaluate(std::span<const Array> operands) const override;

 private:
  Settings settings_;
  std::size_t cameras_;
};

}  // namespace tiercel::plugin
