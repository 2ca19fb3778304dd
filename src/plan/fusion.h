#pragma once

#include <functional>

#include "ir/graph.h"
#include "plan/kernel.h"
#include "plan/precision/pins.h"

namespace tiercel::plan {

/// How an operand of MatMul, Conv or Attention would be read, if the views in front of it rode on the load.
struct OperandAccess {
  const ir::Node* anchor;
  int operand;
  DType stored_as;
  DType dense_type;  ///< The type that a dense copy would have.
  bool from_input;   ///< It lies in one of the graph's inputs, so a dense copy would be a kernel of its own.
  Expr offset;       ///< Over the operand's indices.
  ir::Guards guards;
};

/// What a back end tells the planner.
struct FusionPolicy {
  /// The type in which float32 tensors are stored between kernels, where the precision policy allows it.
  DType storage = DType::float32;
  /// False asks for a dense row-major copy, which the operand's producer then writes where it can.
  /// It is not asked about an operand that is dense and of the dense type already.
  std::function<bool(const OperandAccess&)> reads_in_place;
  /// Whether a MatMul's epilogue can hold a `Neighbour`, as a rotary embedding needs.
  bool swaps_neighbours = false;
  /// False leaves the arithmetic in front of a WindowReduce to its producer, even where no windows overlap.
  bool computes_in_pools = true;
  /// Whether a product takes its own bias and clamp, even where the kernel that reads it could.
  bool finishes_products = false;
  /// Whether it has a fast kernel for a convolution that `pools_result`. Empty where it has none.
  std::function<bool(const Schedule&, const Kernel&)> takes_pooled;
  /// Whether it wants `Schedule::pairs`.
  bool runs_pairs = false;
  Pins pins;
};

/// The type in which a GPU stores float32 tensors.
DType storage_type(Precision precision);

/// Groups an optimised graph's nodes into kernels, and gives a buffer to each tensor that passes between them.
Schedule fuse(const ir::Graph& graph, const FusionPolicy& policy);

}  // namespace tiercel::plan
