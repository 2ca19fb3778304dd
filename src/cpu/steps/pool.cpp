#include <algorithm>
#include <cstdlib>

#include "cpu/simd/codes.h"
#include "cpu/steps/sliding.h"
#include "cpu/steps/step.h"
#include "cpu/tile/tile_program.h"

namespace tiercel::cpu {
namespace {

/// A WindowReduce's axes in the order of its operand's memory: pixels, and then contiguous channels with no window.
struct PoolLayout {
  Axes pixel_axes;
  Axes channel_axes;
  std::vector<SlidingAxis> sliding;
  Index channels = 1;
  /// Where channels are few, the last pixel axis joins them, so that the epilogue has long rows.
  Index pixels_per_row = 1;

  PoolLayout(const StridedOperand& input, const std::vector<ir::Window>& windows) {
    const auto passes_through = [&](int axis) {
      const ir::Window& window = windows[axis];
      return window.size == 1 && window.stride == 1 && window.pad == 0 && window.output == input.dims[axis];
    };
    pixel_axes = axes_between(0, static_cast<int>(windows.size()));
    std::erase_if(pixel_axes, [&](int axis) { return passes_through(axis) && input.dims[axis] == 1; });
    std::ranges::stable_sort(pixel_axes, std::greater(), [&](int axis) { return std::abs(input.strides[axis]); });
    for (; !pixel_axes.empty(); pixel_axes.pop_back()) {
      const int axis = pixel_axes.back();
      if (!passes_through(axis) || input.strides[axis] != channels) break;
      channel_axes.insert(channel_axes.begin(), axis);
      channels *= input.dims[axis];
    }
    for (const int axis : pixel_axes) sliding.emplace_back(windows[axis], input.dims[axis], input.strides[axis]);
    if (sliding.empty()) sliding.emplace_back(1, 0);
    if (channels >= kMaxLanes / 2 || pixel_axes.empty()) return;
    pixels_per_row = sliding.back().output;
    channel_axes.insert(channel_axes.begin(), pixel_axes.back());
    pixel_axes.pop_back();
  }
};

/// Bytes are pooled into float lanes, which the epilogue then takes for codes again.
plan::ScalarProgram pool_epilogue(const plan::Kernel& kernel) {
  plan::ScalarProgram program = kernel.epilogue;
  if (!pools_bytes(kernel)) return program;
  for (plan::Instruction& instruction : program.instructions) {
    instruction.for_each_operand([](int& operand) { ++operand; });
    if (std::holds_alternative<plan::AnchorResult>(instruction.what))
      instruction.what = plan::Apply{ir::ScalarOp::round_cast, {0}};
  }
  for (plan::Store& store : program.stores) {
    ++store.value;
    for (plan::Lookup& lookup : store.address.lookups) ++lookup.value;
  }
  program.instructions.insert(program.instructions.begin(), {plan::AnchorResult{0}, DType::float32});
  return program;
}

class PoolStep final : public Step {
 public:
  PoolStep(const plan::Kernel& kernel, const Environment& environment)
      : PoolStep(kernel, environment, StridedOperand(kernel.operands[0]), *kernel.anchored_by<ir::WindowReduce>()) {}

  void run(Team& team) const override {
    const Index columns = epilogue_.columns();
    const Index block = divide_up(kBlockElements, columns);
    team.for_each(tasks_.parts(), [&](Worker& worker, Index task) {
      const Matrix staged(worker.scratch.take<std::byte>(block * columns * lane_size(dtype_)), columns);
      const Index end = tasks_.first(task + 1);
      const Tile all = {tasks_.first(task), tasks_.size(task), 0, columns};
      if (const std::optional<Matrix> out = epilogue_.destination(worker, all)) return pool_tile(worker, all, *out);
      for (Index first = all.row; first < end; first += block) {
        const Tile tile = {first, std::min(block, end - first), 0, columns};
        pool_tile(worker, tile, staged);
        epilogue_.run(worker, tile, staged);
      }
    });
  }

 private:
  static constexpr Index kBlockElements = 2048;

  PoolStep(const plan::Kernel& kernel, const Environment& environment, const StridedOperand& input,
           const ir::WindowReduce& op)
      : layout_(input, op.windows),
        sliding_(layout_.sliding, input.base),
        epilogue_(make_grid(pool_epilogue(kernel), layout_.pixel_axes, layout_.channel_axes), environment),
        routines_(environment.routines),
        buffer_(input.buffer),
        code_(pools_bytes(kernel) ? std::optional(dtype_of(kernel.operands[0])) : std::nullopt),
        dtype_(code_ ? DType::float32 : dtype_of(kernel.operands[0])),
        combine_(op.combine),
        lane_combine_(environment.routines, op.combine, lane_type(dtype_), lane_type(dtype_)) {
    const auto work =
        static_cast<double>(epilogue_.rows() * epilogue_.columns() * (sliding_.taps() + epilogue_.passes()));
    tasks_ = Partition(epilogue_.rows(), task_count(environment, work));
  }

  void pool_tile(Worker& worker, Tile tile, Matrix dense) const {
    const Matrix out(dense.data, layout_.channels);
    sliding_.for_each_run(worker.scratch, tile.row * layout_.pixels_per_row, tile.rows * layout_.pixels_per_row,
                          [&](Index done, Index pixels, std::span<const Tap> taps) {
                            pool(worker.buffers[buffer_], pixels, taps, out.from(done, 0, lane_size(dtype_)));
                          });
  }

  void pool(const std::byte* input, Index pixels, std::span<const Tap> taps, Matrix out) const {
    const Index step = sliding_.pixel_step();
    if (code_)
      return routines_.codes->pool(input, *code_, {nullptr, taps, pixels, step, out.stride}, out.row<float>(0));
    if (is_float(dtype_) && dtype_ != DType::float64) {
      routines_.pool(combine_, {reinterpret_cast<const float*>(input), taps, pixels, step, out.stride},
                     out.row<float>(0));
      return;
    }
    fill_lanes(dtype_, ir::identity_of(combine_, dtype_), pixels * out.stride, out.data);
    for (const Tap& tap : taps) {
      lane_combine_(pixels, out.stride, out, {out.data, out.stride}, {input + tap.offset * lane_size(dtype_), step});
    }
  }

  PoolLayout layout_;
  Sliding sliding_;
  TileProgram epilogue_;
  const Routines& routines_;
  int buffer_;
  std::optional<DType> code_;
  DType dtype_;
  ir::ScalarOp combine_;
  LaneOp lane_combine_;
  Partition tasks_;
};

}  // namespace

std::vector<Tactic> pool_tactics(const Request& /*request*/) { return {tactic_of<PoolStep>("sliding")}; }

}  // namespace tiercel::cpu
