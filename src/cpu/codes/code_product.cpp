// A task copies some rows of the left operand, or a convolution's patches, and takes them across panels of weights.
#include <algorithm>
#include <cstring>

#include "cpu/codes/code_epilogue.h"
#include "cpu/codes/code_weights.h"
#include "cpu/codes/tactics.h"
#include "cpu/steps/conv.h"
#include "cpu/steps/product.h"
#include "cpu/steps/sliding.h"

namespace tiercel::cpu {
namespace {

/// The second operand, with a row for each column of each matrix.
struct RightCodes {
  RightCodes(const plan::Kernel& kernel, const Environment& environment)
      : RightCodes(kernel, grid_of(kernel), environment) {}

  const CodeWeights& pack(bool is_kept, const Routines& routines, Team& team, Scratch& memory) const {
    return CodeWeights::pack(access, whole, batches * groups, left_type, is_kept, routines, team, memory);
  }

  Access access;
  Tile whole;
  Index batches = 1;
  Index groups = 1;
  DType left_type;

 private:
  static Grid grid_of(const plan::Kernel& kernel) {
    const plan::ScalarProgram& operand = kernel.operands[1];
    const int rank = rank_of(operand);
    if (kernel.anchored_by<ir::Conv>()) return make_grid(operand, {0}, axes_between(1, rank));
    return make_grid(operand);
  }

  RightCodes(const plan::Kernel& kernel, const Grid& grid, const Environment& environment)
      : access(grid, environment), whole{0, grid.rows, 0, grid.columns}, left_type(dtype_of(kernel.operands[0])) {
    if (const auto* conv = kernel.anchored_by<ir::Conv>()) {
      groups = conv->groups;
    } else {
      batches = extent_of(kernel.operands[1], axes_between(0, rank_of(kernel.operands[1]) - 2));
    }
  }
};

/// The fastest way that is exact for one block of rows.
class PanelMultiplier {
 public:
  PanelMultiplier(const Routines& routines, const CodeWeights& weights, Scratch& scratch, const CodePanel& rows,
                  bool has_large_codes)
      : codes_(*routines.codes),
        weights_(weights),
        lanes_(routines.lanes),
        panel_(rows),
        multiply_(codes_.multiply_bytes) {
    if (!codes_.saturates) return;
    const Index words = rows.rows * rows.depth;
    auto* plans = scratch.take<StripPlan>(rows.rows);
    const double cost = has_large_codes ? weights.cost : std::min(weights.cost, 1.0);
    if (codes_.plan_strips(rows, cost, plans, scratch.take<Word>(CodeRoutines::kPlanWords * words))) {
      panel_.plans = plans;
      multiply_ = codes_.multiply_planned;
      return;
    }
    // Two codes below 128 never saturate.
    if (!has_large_codes && weights.cost >= 1) return;
    if (weights.safety == CodeWeights::Safety::in_pairs) multiply_ = codes_.multiply_small_weights;
    if (weights.safety == CodeWeights::Safety::as_shorts) {
      auto* wide = scratch.take<Word>(2 * words);
      codes_.widen_left(rows.a, words, wide);
      panel_.a = wide;
      panel_.depth *= 2;
      multiply_ = codes_.multiply_shorts;
    } else if (!weights.extras) {
      return;
    }
    copy_ = scratch.take<Word>(panel_.depth * CodeRoutines::kVectors * lanes_);
  }

  void run(Index number, std::int32_t* sums) {
    const Index size = weights_.depth * CodeRoutines::kVectors * lanes_;
    const Word* whole = weights_.panels + number * size;
    panel_.b = copy_ ? copy_ : whole;
    panel_.next_b = whole + size;
    panel_.c = sums;
    if (copy_ && weights_.extras) {
      weights_.copy_without_extras(number, lanes_, copy_);
      panel_.extras = weights_.extras + number * CodeRoutines::kVectors;
    } else if (copy_) {
      codes_.widen_panel(whole, weights_.depth, copy_);
    }
    multiply_(panel_);
  }

 private:
  const CodeRoutines& codes_;
  const CodeWeights& weights_;
  Index lanes_;
  CodePanel panel_;
  void (*multiply_)(const CodePanel&);
  Word* copy_ = nullptr;  ///< For a panel that is changed before it is multiplied.
};

class CodeProductStep final : public Step {
 public:
  CodeProductStep(const plan::Kernel& kernel, const Environment& environment, const CodeWeights* packed)
      : routines_(environment.routines),
        right_(kernel, environment),
        packed_(packed),
        epilogue_(kernel.epilogue, environment),
        width_(CodeRoutines::kVectors * routines_.lanes) {
    if (kernel.anchored_by<ir::Conv>()) {
      sliding_ = Sliding::of_conv(kernel);
      buffer_ = kernel.operands[0].as_load()->buffer;
    } else {
      left_.emplace(make_grid(kernel.operands[0]), environment);
    }
    choose_blocks(environment);
  }

  void run(Team& team) const override {
    const Scratch::Scope scope(team.scratch());
    const CodeWeights& weights = packed_ ? *packed_ : right_.pack(false, routines_, team, team.scratch());
    team.for_each(right_.batches * right_.groups * rows_.parts() * columns_.parts(),
                  [&](Worker& worker, Index task) { run_task(worker, weights, task); });
  }

 private:
  /// Weights that stay in the second-level cache can be read often, which lets the sums stay in the first.
  void choose_blocks(const Environment& environment) {
    constexpr Index kCachedWeights = 128 << 10;
    const Index rows = epilogue_.rows() / right_.batches;
    const Index columns = epilogue_.columns() / right_.groups;
    const Index depth = right_.whole.columns;
    const bool is_small = depth * columns <= kCachedWeights;
    chunk_ = is_small ? 128 : 64;
    Index row_parts = divide_up(rows, is_small ? (columns <= 32 ? 128 : 48) : 128);
    const double work =
        static_cast<double>(epilogue_.rows() * epilogue_.columns()) * static_cast<double>(depth + 32) / 8;
    const Index wanted = divide_up(std::min<Index>(task_count(environment, work), 4 * environment.threads),
                                   right_.batches * right_.groups);
    if (rows > columns) row_parts = std::max(row_parts, wanted);
    rows_ = Partition(rows, row_parts, 8);
    columns_ = Partition(columns, divide_up(wanted, rows_.parts()), width_);
  }

  void copy_patches(Worker& worker, const Sliding& sliding, const Tile& tile, Index group, Matrix out) const {
    struct Piece {
      Index from;
      Index to;
      Index count;
    };
    const Index channels = right_.whole.columns / sliding.taps();
    const std::byte* input = worker.buffers[buffer_] + group * channels;
    auto* pieces = worker.scratch.take<Piece>(sliding.taps());
    sliding.for_each_run(worker.scratch, tile.row, tile.rows, [&](Index done, Index pixels, std::span<const Tap> taps) {
      Piece* end = pieces;
      for (const Tap& tap : taps) {
        const Index to = tap.number * channels;
        if (end != pieces && end[-1].from + end[-1].count == tap.offset && end[-1].to + end[-1].count == to) {
          end[-1].count += channels;
        } else {
          *end++ = {tap.offset, to, channels};
        }
      }
      if (std::ssize(taps) < sliding.taps()) std::memset(out.row<std::byte>(done), 0, pixels * out.stride);
      for (Index pixel = 0; pixel < pixels; ++pixel) {
        for (const Piece& piece : std::span(pieces, end)) {
          std::memcpy(out.row<std::byte>(done + pixel) + piece.to, input + piece.from + pixel * sliding.pixel_step(),
                      piece.count);
        }
      }
    });
  }

  void run_task(Worker& worker, const CodeWeights& weights, Index task) const {
    const CodeRoutines& codes = *routines_.codes;
    const Index column_part = task % columns_.parts();
    const Index group = task / columns_.parts() % right_.groups;
    const Index row_part = task / columns_.parts() / right_.groups % rows_.parts();
    const Index batch = task / columns_.parts() / right_.groups / rows_.parts();
    Tile tile = {batch * (epilogue_.rows() / right_.batches) + rows_.first(row_part), rows_.size(row_part), 0,
                 right_.whole.columns};

    const Index words = tile.rows * weights.depth;
    auto* left = worker.scratch.take<Word>(words);
    for (Index end = weights.depth; tile.columns % 4 != 0 && end <= words; end += weights.depth) left[end - 1] = 0;
    if (left_) left_->load_bytes(worker, tile, {left, weights.depth * 4});
    if (sliding_) copy_patches(worker, *sliding_, tile, group, {left, weights.depth * 4});
    // Codes below 128 mean the same in both types.
    const bool has_top_bit = (codes.saturates || weights.corrections) && codes.has_top_bit(left, words);
    const bool flips = has_top_bit && weights.corrections;
    if (flips) codes.flip_top_bits(left, words);
    PanelMultiplier multiplier(routines_, weights, worker.scratch,
                               {.a = left, .rows = tile.rows, .depth = weights.depth, .c_stride = chunk_}, has_top_bit);

    auto* sums = worker.scratch.take<std::int32_t>(tile.rows * chunk_);
    const Index first_panel = (batch * right_.groups + group) * weights.panels_each;
    for (Index column = columns_.first(column_part), end = columns_.first(column_part + 1); column < end;
         column += chunk_) {
      tile.column = group * (epilogue_.columns() / right_.groups) + column;
      tile.columns = std::min(chunk_, end - column);
      for (Index done = 0; done < tile.columns; done += width_) {
        multiplier.run(first_panel + (column + done) / width_, sums + done);
      }
      epilogue_.run(worker, tile, {sums, chunk_},
                    flips ? weights.corrections + first_panel * width_ + column : nullptr);
    }
  }

  const Routines& routines_;
  RightCodes right_;
  const CodeWeights* packed_;
  CodeEpilogue epilogue_;
  std::optional<Access> left_;
  std::optional<Sliding> sliding_;
  int buffer_ = -1;
  Index width_;
  Index chunk_ = 0;  ///< How many columns are summed before the epilogue runs.
  Partition rows_;   ///< Of one batch.
  Partition columns_;
};

}  // namespace

std::vector<Tactic> code_product_tactics(const Request& request) {
  const plan::ScalarProgram& weights = request.general.operands[1];
  const auto* conv = request.general.anchored_by<ir::Conv>();
  const bool fixed = has_fixed_weights(request, axes_between(0, rank_of(weights)));
  if (conv && is_depthwise(*conv, weights.space)) return {code_depthwise_tactic(fixed)};

  const plan::ScalarProgram& result = request.typical.epilogue;
  const auto rows = static_cast<double>(extent_of(result, axes_between(0, rank_of(result) - 1)));
  const auto count = static_cast<double>(product(request.typical.operands[1].space).constant());
  std::vector<Tactic> tactics = {{"8-bit gemm", code_product_cost(request.environment.routines, rows * count, count),
                                  [](const plan::Kernel& kernel, const Environment& environment, const float* packed) {
                                    return std::make_unique<CodeProductStep>(
                                        kernel, environment, reinterpret_cast<const CodeWeights*>(packed));
                                  }}};
  if (!fixed) return tactics;
  tactics[0].pack = [](const plan::Kernel& kernel, const Environment& environment, Team& team, Scratch& memory) {
    return reinterpret_cast<const float*>(
        &RightCodes(kernel, environment).pack(true, environment.routines, team, memory));
  };
  if (conv) std::ranges::move(code_winograd_tactics(request), std::back_inserter(tactics));
  return tactics;
}

}  // namespace tiercel::cpu
