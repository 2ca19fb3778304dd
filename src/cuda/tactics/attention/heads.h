#pragma once

#include "cuda/codegen/kernel_source.h"
#include "cuda/tactics/tactics.h"

namespace tiercel::cuda {

/// Attention with every program over (batch, row, column). Values too wide for a thread's registers are cut into
/// slices, each of which counts as a head of its own.
struct Heads {
  explicit Heads(const Problem& problem);

  ir::Attention op;
  Arithmetic arithmetic;
  std::vector<plan::ScalarProgram> operands;
  plan::ScalarProgram epilogue;

  [[nodiscard]] const Expr& batch() const { return epilogue.space[0]; }
  [[nodiscard]] const Expr& queries() const { return epilogue.space[1]; }
  [[nodiscard]] const Expr& keys() const { return operands[1].space[1]; }
  [[nodiscard]] int head_size() const { return static_cast<int>(operands[0].space[2].constant()); }
  [[nodiscard]] int value_size() const { return static_cast<int>(epilogue.space[2].constant()); }
  [[nodiscard]] bool has_bias() const { return operands.size() > 3; }
  /// Whether every query has the same bias.
  [[nodiscard]] bool has_bias_by_key() const;

  /// What `online_softmax.cuh` is given, where `split` blocks share out the keys. Those leave their sums in the slot.
  [[nodiscard]] KernelSource source(const Problem& problem, Tactic& tactic, int split, int partial_sums) const;
  [[nodiscard]] int add_partial_sums(Tactic& tactic, int split) const;
  /// Does nothing unless the keys were shared out.
  void launch_merge(const Problem& problem, Tactic& tactic, int split, int partial_sums) const;
};

/// Tiles of equal size, a multiple of `unit` up to `most`, that leave the least padding.
int even_tile(const Expr& keys, int most, int unit = 16);

void add_mma_attention(const Problem& problem, const Heads& heads, Candidates& candidates);
void add_wgmma_attention(const Problem& problem, const Heads& heads, Candidates& candidates);

}  // namespace tiercel::cuda
