#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>

#include "cpu/steps/row_functions.h"
#include "cpu/steps/step.h"
#include "cpu/tile/tile_program.h"

namespace tiercel::cpu {
namespace {

/// Attention's operands as matrices, whose rows count through all batches.
class AttentionStep : public Step {
 protected:
  AttentionStep(const plan::Kernel& kernel, const Environment& environment)
      : routines_(environment.routines),
        q_(make_grid(kernel.operands[0]), environment),
        k_(make_grid(kernel.operands[1]), environment),
        v_(make_grid(kernel.operands[2]), environment),
        epilogue_(make_grid(kernel.epilogue), environment),
        op_(*kernel.anchored_by<ir::Attention>()),
        batches_(extent_of(kernel.epilogue, axes_between(0, rank_of(kernel.epilogue) - 2))),
        queries_(epilogue_.rows() / batches_),
        keys_(extent_of(kernel.operands[1], {rank_of(kernel.operands[1]) - 2})),
        depth_(kernel.operands[0].space.back().constant()),
        width_(epilogue_.columns()) {
    if (kernel.operands.size() > 3) bias_.emplace(make_grid(kernel.operands[3]), environment);
  }

  const Routines& routines_;
  Access q_;
  Access k_;
  Access v_;
  std::optional<TileProgram> bias_;
  TileProgram epilogue_;
  ir::Attention op_;
  Index batches_;
  Index queries_;
  Index keys_;
  Index depth_;  ///< Of a query or key.
  Index width_;  ///< Of a value.
};

/// Takes a few panels of queries through the keys a block at a time, and never holds more than one block's scores.
class FlashAttentionStep final : public AttentionStep {
 public:
  FlashAttentionStep(const plan::Kernel& kernel, const Environment& environment)
      : AttentionStep(kernel, environment), panel_(routines_.panel_width) {
    const Index most_keys = std::max(kKeyBlockFloats / (panel_ + width_), 8 * kStripRows);
    key_blocks_ = Partition(keys_, divide_up(keys_, most_keys), kStripRows);

    const double products =
        static_cast<double>(epilogue_.rows() * (keys_ + kMaxLanes)) * static_cast<double>(depth_ + width_);
    const Index tasks = task_count(environment, products / 3);
    Index parts =
        std::max(divide_up(queries_, kMostQueries), divide_up(std::min(tasks, 2 * environment.threads), batches_));
    if (tasks > 1 && batches_ * parts < 16 * environment.threads && batches_ % environment.threads != 0) {
      parts = round_up(parts, environment.threads);
    }
    query_blocks_ = Partition(queries_, parts, panel_);
    tasks_ = Partition(batches_ * query_blocks_.parts(), tasks == 1 ? 1 : 8 * tasks);
  }

  void run(Team& team) const override {
    team.for_each(tasks_.parts(), [&](Worker& worker, Index task) {
      for (Index block = tasks_.first(task); block < tasks_.first(task + 1); ++block) {
        const Scratch::Scope scope(worker.scratch);
        // With few keys the heads take turns, since their queries and results tend to share pages and cache lines.
        const bool interleaves = key_blocks_.parts() <= 1 && keys_ <= 4 * kStripRows;
        const Index batch = interleaves ? block % batches_ : block / query_blocks_.parts();
        const Index part = interleaves ? block / batches_ : block % query_blocks_.parts();
        attend(worker, batch, {batch * queries_ + query_blocks_.first(part), query_blocks_.size(part), 0, width_});
      }
    });
  }

 private:
  /// Of scores and values. Longer blocks spread the cost of starting a register tile.
  static constexpr Index kKeyBlockFloats = 16 << 10;
  static constexpr Index kMostQueries = 512;

  /// Where many panels will read them, a dense copy keeps the rows from fighting over a few cache sets.
  static Matrix fetch(const Access& access, Worker& worker, Tile tile, bool copies) {
    if (!copies) return access.view(worker, tile);
    const Matrix copy(worker.scratch.take<float>(tile.rows * tile.columns), tile.columns);
    access.load(worker, tile, copy);
    return copy;
  }

  void finish(const QueryPanel& panel, float* out) const {
    using Zeroes = ir::Attention::Zeroes;
    const float* totals = routines_.attention.finish(panel, out, width_);
    for (Index query = 0; op_.zeroes != Zeroes::none && query < panel.queries; ++query) {
      if (totals[query] == 0 || (op_.zeroes == Zeroes::nan_rows && std::isnan(totals[query]))) {
        std::fill_n(out + (query * width_), width_, 0.0F);
      }
    }
  }

  void attend(Worker& worker, Index batch, Tile tile) const {
    const Matrix out(worker.scratch.take<float>(tile.rows * width_), width_);
    if (keys_ == 0) {
      std::fill_n(out.row<float>(0), tile.rows * width_, 0.0F);
      epilogue_.run(worker, tile, out);
      return;
    }

    // With one block of keys each panel is done at once, and they can all use the same memory.
    const Index parts = key_blocks_.parts();
    const Index state_rows = depth_ + width_ + 2;
    auto* states = worker.scratch.take<float>(state_rows * (parts == 1 ? panel_ : round_up(tile.rows, panel_)));
    const Matrix queries = q_.view(worker, {tile.row, tile.rows, 0, depth_});
    for (Index part = 0; part < parts; ++part) {
      const Scratch::Scope scope(worker.scratch);
      const Index first = key_blocks_.first(part);
      const Index count = key_blocks_.size(part);
      const bool copies = tile.rows > panel_;
      const Matrix keys = fetch(k_, worker, {batch * keys_ + first, count, 0, depth_}, copies);
      const Matrix values = fetch(v_, worker, {batch * keys_ + first, count, 0, width_}, copies);
      KeyBlock block = {keys.row<float>(0), keys.stride, values.row<float>(0), values.stride, count, part == 0};
      const auto hidden_score = static_cast<float>(op_.hidden_score.value_or(0));
      if (op_.hidden_score && bias_) block.hidden_score = &hidden_score;
      block.scores = worker.scratch.take<float>((op_.hidden_score ? 2 : 1) * count * panel_);
      for (Index done = 0; done < tile.rows; done += panel_) {
        const Scratch::Scope bias_scope(worker.scratch);
        const QueryPanel panel = {std::min(panel_, tile.rows - done), depth_, width_,
                                  states + (parts == 1 ? 0 : done * state_rows)};
        if (bias_) {
          const Matrix bias = bias_->view(worker, {tile.row + done, panel.queries, first, count});
          block.bias = bias.row<float>(0);
          block.bias_stride = bias.stride;
        }
        if (part == 0)
          routines_.attention.start(panel, queries.row<float>(done), queries.stride, static_cast<float>(op_.scale));
        routines_.attention.advance(panel, block);
        if (part + 1 == parts) finish(panel, out.row<float>(done));
      }
    }
    epilogue_.run(worker, tile, out);
  }

  Index panel_;
  Partition key_blocks_;
  Partition query_blocks_;
  Partition tasks_;
};

/// For doubles: one query at a time.
class PlainAttentionStep final : public AttentionStep {
 public:
  PlainAttentionStep(const plan::Kernel& kernel, const Environment& environment)
      : AttentionStep(kernel, environment),
        softmax_(make_row_function(ir::Softmax{}, DType::float64, keys_, routines_)) {}

  void run(Team& team) const override {
    team.for_each(batches_, [&](Worker& worker, Index batch) {
      const Matrix keys = k_.view(worker, {batch * keys_, keys_, 0, depth_});
      const Matrix values = v_.view(worker, {batch * keys_, keys_, 0, width_});
      auto* scores = worker.scratch.take<double>(keys_);
      auto* out = worker.scratch.take<double>(width_);
      const Matrix weights(worker.scratch.take<double>(keys_), keys_);
      for (Index row = batch * queries_; row < (batch + 1) * queries_; ++row) {
        const Scratch::Scope scope(worker.scratch);
        const auto* query = q_.view(worker, {row, 1, 0, depth_}).row<double>(0);
        const double* bias = bias_ ? bias_->view(worker, {row, 1, 0, keys_}).row<double>(0) : nullptr;
        for (Index key = 0; key < keys_; ++key) {
          scores[key] = op_.scale * std::inner_product(query, query + depth_, keys.row<double>(key), 0.0) +
                        (bias ? bias[key] : 0);
        }
        if (keys_ > 0) softmax_(worker.scratch, {scores, keys_}, 1, {&weights, 1});
        std::fill_n(out, width_, 0.0);
        for (Index key = 0; key < keys_; ++key) {
          for (Index i = 0; i < width_; ++i) out[i] += weights.row<double>(0)[key] * values.row<double>(key)[i];
        }
        epilogue_.run(worker, {row, 1, 0, width_}, Matrix(out, width_));
      }
    });
  }

 private:
  RowFunction softmax_;
};

}  // namespace

std::vector<Tactic> attention_tactics(const Request& request) {
  if (dtype_of(request.general.operands[0]) == DType::float64) return {tactic_of<PlainAttentionStep>("dot products")};
  return {tactic_of<FlashAttentionStep>("flash")};
}

}  // namespace tiercel::cpu
