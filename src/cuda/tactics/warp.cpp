#include "plugin/builtins/warp.h"
#include "cuda/codegen/kernel_source.h"
#include "cuda/tactics/tactics.h"

namespace tiercel::cuda {

void add_warp(const Problem& problem, Candidates& candidates) {
  constexpr int kThreads = 512;
  using Camera = plugin::Warp::Camera;
  const plugin::Warp& builtin = plugin::Warp::of(*problem.kernel.anchored_by<ir::Plugin>());
  const plugin::Warp::Settings& warp = builtin.settings();
  const std::vector<Camera> cameras = builtin.cameras(problem.kernel.arguments(), problem.kernel.operand_shapes());
  const auto each = [&]<typename T>(T Camera::* member) {
    std::vector<T> values;
    for (const Camera& camera : cameras) values.push_back(camera.*member);
    return values;
  };
  const std::int64_t blocks = (warp.rows * warp.columns + kThreads - 1) / kThreads;
  KernelSource(problem, candidates.add(problem, "warp"))
      .constant("kThreads", kThreads)
      .constant("kBlocksPerCamera", blocks)
      .constant("kRows", warp.rows)
      .constant("kColumns", warp.columns)
      .constant("kBilinear", warp.bilinear ? 1 : 0)
      .constant("kFill", warp.fill.empty() ? -1 : warp.fill[0] + (warp.fill[1] << 8U) + (warp.fill[2] << 16U))
      .sizes("frame_bytes", each(&Camera::frame_bytes))
      .pointers("frame", DType::uint8, each(&Camera::frame))
      .pointers("matrix", DType::float32, each(&Camera::matrix))
      .pointers("layout", DType::int32, each(&Camera::layout))
      .pointers("earlier", DType::uint8, each(&Camera::earlier))
      .pointers("packed", DType::uint8, each(&Camera::packed))
      .pointers("stacked", DType::uint8, each(&Camera::stacked))
      .launch("warp_nv12", blocks * std::ssize(cameras), kThreads);
}

}  // namespace tiercel::cuda
