// Many rows share blocks of weights that are unpacked into the cache. A few rows multiply the codes in registers.
#include <algorithm>
#include <cstring>

#include "cpu/codes/tactics.h"
#include "cpu/simd/codes.h"
#include "cpu/steps/product.h"

namespace tiercel::cpu {
namespace {

/// Each panel is its codes and then its parameters.
struct PackedLayout {
  PackedLayout(const plan::Kernel& kernel, const Routines& routines)
      : op(*kernel.anchored_by<ir::PackedMatMul>()),
        depth(kernel.operands[0].space.back().constant()),
        columns(kernel.operands[1].space[0].constant()),
        width(routines.panel_width),
        blocks(depth / op.block),
        words(depth * op.bits / 32),
        panel_size((words + 2 * blocks) * width) {}

  [[nodiscard]] PackedPanel panel(const float* packed, Index column, Index first, Index count) const {
    const float* start = packed + column / width * panel_size;
    return {reinterpret_cast<const std::uint32_t*>(start), start + words * width, op.bits, op.block, first, count};
  }

  ir::PackedMatMul op;
  Index depth;
  Index columns;
  Index width;
  Index blocks;
  Index words;
  Index panel_size;
};

const float* pack_panels(const plan::Kernel& kernel, const Environment& environment, Team& team, Scratch& memory) {
  const PackedLayout layout(kernel, environment.routines);
  std::vector<Access> sources;
  for (const plan::ScalarProgram& operand : std::span(kernel.operands).subspan(1)) {
    sources.emplace_back(make_grid(operand), environment);
  }
  auto* packed = memory.take<float>(divide_up(layout.columns, layout.width) * layout.panel_size);
  team.for_each(divide_up(layout.columns, layout.width), [&](Worker& worker, Index panel) {
    const Index first = panel * layout.width;
    const Index count = std::min(layout.width, layout.columns - first);
    float* start = packed + panel * layout.panel_size;
    std::fill_n(start, layout.panel_size, 0.0F);
    const Matrix codes(worker.scratch.take<Word>(count * layout.words), layout.words);
    sources[0].load_bytes(worker, {first, count, 0, layout.words * 4}, {codes.data, layout.words * 4});
    const Matrix scales = sources[1].view(worker, {first, count, 0, layout.blocks});
    const Matrix zeros = sources.back().view(worker, {first, count, 0, layout.blocks});
    const auto usual_zero = static_cast<float>(1 << (layout.op.bits - 1));
    for (Index column = 0; column < count; ++column) {
      for (Index k = 0; k < layout.words; ++k) {
        std::memcpy(start + k * layout.width + column, codes.row<Word>(column) + k, sizeof(Word));
      }
      for (Index block = 0; block < layout.blocks; ++block) {
        float* parameters = start + (layout.words + 2 * block) * layout.width + column;
        parameters[0] = scales.row<float>(column)[block];
        parameters[layout.width] = sources.size() > 2 ? zeros.row<float>(column)[block] : usual_zero;
      }
    }
  });
  return packed;
}

class FewPackedRowsStep final : public Step {
 public:
  static constexpr Index kMostRows = 2;

  FewPackedRowsStep(const plan::Kernel& kernel, const Environment& environment, const float* packed)
      : routines_(*environment.routines.codes),
        layout_(kernel, environment.routines),
        packed_(packed),
        left_(make_grid(kernel.operands[0]), environment),
        epilogue_(make_grid(kernel.epilogue), environment),
        tasks_(layout_.columns,
               task_count(environment, static_cast<double>(epilogue_.rows() * layout_.columns * layout_.depth)),
               layout_.width) {}

  void run(Team& team) const override {
    team.for_each(tasks_.parts(), [&](Worker& worker, Index task) {
      const Tile tile = {0, epilogue_.rows(), tasks_.first(task), tasks_.size(task)};
      const Matrix left = left_.view(worker, {0, tile.rows, 0, layout_.depth});
      const Index stride = round_up(tile.columns, layout_.width);
      const Matrix sums(worker.scratch.take<float>(tile.rows * stride), stride);
      for (Index done = 0; done < tile.columns; done += layout_.width) {
        for (Index row = 0; row < tile.rows; ++row) {
          routines_.multiply_packed(layout_.panel(packed_, tile.column + done, 0, layout_.depth), left.row<float>(row),
                                    sums.row<float>(row) + done);
        }
      }
      epilogue_.run(worker, tile, sums);
    });
  }

 private:
  const CodeRoutines& routines_;
  PackedLayout layout_;
  const float* packed_;
  Access left_;
  TileProgram epilogue_;
  Partition tasks_;
};

std::unique_ptr<Step> make_packed_step(const plan::Kernel& kernel, const Environment& environment,
                                       const float* packed) {
  if (extent_of(kernel.epilogue, axes_between(0, rank_of(kernel.epilogue) - 1)) <= FewPackedRowsStep::kMostRows) {
    return std::make_unique<FewPackedRowsStep>(kernel, environment, packed);
  }
  const PackedLayout layout(kernel, environment.routines);
  const auto unpack = [layout, packed, codes = environment.routines.codes](const Tile& part, float* out) {
    codes->unpack(layout.panel(packed, part.column, part.row, part.rows), out);
  };
  return make_matmul_step(kernel, Weights(layout.depth, layout.columns, environment.routines, unpack), environment);
}

}  // namespace

std::vector<Tactic> packed_product_tactics(const Request& /*request*/) {
  return {{"gemm of narrow weights", 0, make_packed_step, pack_panels}};
}

}  // namespace tiercel::cpu
