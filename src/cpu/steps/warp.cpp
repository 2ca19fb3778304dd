#include "cpu/simd/warp.h"

#include <algorithm>

#include "cpu/steps/builtins.h"
#include "plugin/builtins/warp.h"

namespace tiercel::cpu {
namespace {

class WarpStep final : public Step {
 public:
  WarpStep(const plan::Kernel& kernel, const Environment& environment)
      : warp_(plugin_of(kernel).settings()),
        cameras_(plugin_of(kernel).cameras(kernel.arguments(), kernel.operand_shapes())),
        routine_(environment.routines.warp),
        rows_(warp_.rows, task_count(environment, static_cast<double>(kChannels * warp_.rows * warp_.columns))) {}

  void run(Team& team) const override {
    team.for_each(std::ssize(cameras_) * rows_.parts(), [&](Worker& worker, Index task) {
      run_part(worker, cameras_[task / rows_.parts()], task % rows_.parts());
    });
  }

 private:
  static constexpr Index kChannels = plugin::Warp::kChannels;

  static const plugin::Warp& plugin_of(const plan::Kernel& kernel) {
    return plugin::Warp::of(*kernel.anchored_by<ir::Plugin>());
  }

  void run_part(const Worker& worker, const plugin::Warp::Camera& camera, Index part) const {
    const auto bytes = [&](int buffer) { return reinterpret_cast<std::uint8_t*>(worker.buffers[buffer]); };
    const Index channel_bytes = warp_.rows * warp_.columns;
    std::uint8_t* packed =
        camera.stacked >= 0 ? bytes(camera.stacked) + kChannels * channel_bytes : bytes(camera.packed);
    routine_({.frame = bytes(camera.frame),
              .frame_bytes = camera.frame_bytes.constant(),
              .matrix = reinterpret_cast<const float*>(worker.buffers[camera.matrix]),
              .layout = reinterpret_cast<const std::int32_t*>(worker.buffers[camera.layout]),
              .fill = warp_.fill.empty() ? nullptr : warp_.fill.data(),
              .bilinear = warp_.bilinear,
              .first_row = rows_.first(part),
              .end_row = rows_.first(part + 1),
              .columns = warp_.columns,
              .packed = packed,
              .channel_bytes = channel_bytes});
    for (Index channel = 0; camera.stacked >= 0 && channel < kChannels; ++channel) {
      const Index start = channel * channel_bytes + rows_.first(part) * warp_.columns;
      const Index count = rows_.size(part) * warp_.columns;
      std::copy_n(bytes(camera.earlier) + start, count, bytes(camera.stacked) + start);
      std::copy_n(packed + start, count, bytes(camera.packed) + start);
    }
  }

  plugin::Warp::Settings warp_;
  std::vector<plugin::Warp::Camera> cameras_;
  void (*routine_)(const WarpRows&);
  Partition rows_;
};

}  // namespace

Tactic warp_tactic() { return tactic_of<WarpStep>("warp"); }

}  // namespace tiercel::cpu
