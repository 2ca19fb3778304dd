#pragma once

#include "cpu/steps/product_epilogue.h"
#include "cpu/steps/step.h"

namespace tiercel::cpu {

/// The right-hand side of a product: for each batch and group, a matrix of `depth` rows.
class Weights {
 public:
  /// The grid is one load. Its rows are the batches' depths, and its columns the groups' columns.
  Weights(const Grid& grid, Index batches, Index groups, const Environment& environment, const float* packed = nullptr);
  /// Writes a part of one panel.
  using Unpack = std::function<void(const Tile& part, float* out)>;
  /// One matrix that is kept in another form.
  Weights(Index depth, Index columns, const Routines& routines, Unpack unpack);

  /// Those whose panels these are.
  [[nodiscard]] const Routines& routines() const { return *routines_; }
  [[nodiscard]] Index batches() const { return batches_; }
  [[nodiscard]] Index groups() const { return groups_; }
  [[nodiscard]] Index depth() const { return depth_; }
  [[nodiscard]] Index columns() const { return columns_; }
  [[nodiscard]] bool is_packed() const { return packed_ != nullptr; }

  /// Lays everything out in panels, for a later constructor.
  const float* pack(Team& team, Scratch& memory) const;

  struct Panels {
    const float* data;
    Index stride;
  };
  /// A part of one matrix that starts at a panel's edge. Unless all is packed, it is packed into scratch memory.
  Panels panels(Worker& worker, Index batch, Index group, Tile part) const;

 private:
  void fill(Worker& worker, Index batch, Index group, Tile part, float* out) const;

  std::optional<Access> access_;
  Unpack unpack_;
  const Routines* routines_;
  Index panel_width_;
  Index batches_;
  Index groups_;
  Index depth_;
  Index columns_;
  const float* packed_;
};

/// Whether the second operand is the same at every run, given that only the axes in `axes` matter.
bool has_fixed_weights(const Request& request, const Axes& axes);

/// A blocked product of rows of floats and `Weights`. A row is `taps` runs of memory, which a subclass locates.
class ProductStep : public Step {
 public:
  void run(Team& team) const final;

 protected:
  ProductStep(const plan::Kernel& kernel, Weights weights, Index taps, const Environment& environment);

  /// Sets `pointers[tap * count + i]` for the rows from `first`, which counts through all batches.
  virtual void locate(Worker& worker, Index first, Index count, Index group, const float** pointers) const = 0;

  [[nodiscard]] const Routines& routines() const { return routines_; }
  /// A run of zeros as long as a tap.
  [[nodiscard]] float* zeros() const { return const_cast<float*>(zeros_.data()); }
  [[nodiscard]] Index tap_depth() const { return tap_depth_; }

  /// Where the elements of a tap lie, if they are not neighbours.
  std::vector<Index> gather_;
  /// Whether whole rows may be `zeros`, as where a picture is padded to whole windows. Needs a single tap.
  bool has_blank_rows_ = false;

 private:
  void choose_blocks(const Environment& environment);
  void run_task(Worker& worker, Index task) const;
  void drop_idle_rows(Worker& worker, ProductBlock& block, const float** pointers, const float* discarded) const;
  /// The rows of the weights that the sum's part with this number covers.
  [[nodiscard]] Tile weight_part(Index part, Index column_part) const;

  const Routines& routines_;
  Weights weights_;
  ProductEpilogue epilogue_;
  Index taps_;
  Index tap_depth_;
  std::vector<float> zeros_;
  bool streams_;
  Partition rows_;  ///< Of one batch.
  Partition columns_;
  Partition tap_parts_;
  Partition depth_parts_;
};

std::unique_ptr<Step> make_matmul_step(const plan::Kernel& kernel, Weights weights, const Environment& environment);

/// For doubles and integers: MatMul and Conv as plain dot products.
Tactic plain_matmul_tactic();
Tactic plain_conv_tactic();

}  // namespace tiercel::cpu
