#pragma once

#include "cuda/codegen/kernel_source.h"
#include "cuda/tactics/arithmetic.h"
#include "cuda/tactics/tactics.h"

namespace tiercel::cuda {

/// A MatMul or a Conv as a batch of matrix products. A convolution's rows are its pixels, its depth runs over taps
/// and then channels, and its batch is its groups. Where it is pooled, the four pixels of each square are neighbouring
/// rows.
struct Product {
  explicit Product(const Problem& problem);

  plan::ScalarProgram left;      ///< Over (batch, row, k).
  plan::ScalarProgram right;     ///< Over (batch, column, k). It is one load, unless it unpacks weights.
  plan::ScalarProgram epilogue;  ///< Over (batch, row, column).
  Arithmetic arithmetic;

  /// A norm of each row that the epilogue leaves in registers, with an epilogue of its own.
  std::optional<std::pair<ir::Norm, plan::ScalarProgram>> norm;
  /// A norm of each row of the left operand, which gives the epilogue a second result. See `left_norm.cuh`.
  std::optional<ir::Norm> left_norm;

  [[nodiscard]] int results() const { return left_norm ? 2 : 1; }
  [[nodiscard]] const Expr& batch() const { return epilogue.space[0]; }
  [[nodiscard]] const Expr& rows() const { return epilogue.space[1]; }
  [[nodiscard]] const Expr& columns() const { return epilogue.space[2]; }
  [[nodiscard]] const Expr& depth() const { return left.space[2]; }
};

/// Whether an operand over (batch, line, k) can be copied in aligned runs of 16 bytes of the given type.
bool is_copyable(const std::vector<Slot>& slots, const plan::ScalarProgram& operand, DType element);

/// The right operand with its depth and its columns rounded up, as a new constant that is zero there, and holds only
/// `part` of each element. Nothing where it is not a dense constant, or where a batch's columns would need rounding.
std::optional<plan::ScalarProgram> derived_weights(const plan::ScalarProgram& weights, Tactic& tactic,
                                                   int depth_multiple, int column_multiple,
                                                   Slot::Part part = Slot::Part::whole);

/// A convolution's input for TMA, without its box, if TMA can read it.
std::optional<TensorMap> describe_image(const Problem& problem, const Product& product);

/// What `row_norm.cuh` and `left_norm.cuh` are given, if the product has those norms.
void add_norms(const Product& product, int width, KernelSource& source);

/// A PackedMatMul's weights as float32, over (column, k).
plan::ScalarProgram unpacked_weights(const plan::Kernel& kernel);
void add_packed_products(const Problem& problem, const Product& product, Candidates& candidates);
void add_plain_product(const Problem& problem, const Product& product, Candidates& candidates);
/// Adds none where tensor cores are sure to be faster.
void add_simt_products(const Problem& problem, const Product& product, Candidates& candidates);
void add_halo_convolutions(const Problem& problem, const Product& product, Candidates& candidates);
void add_stem_convolutions(const Problem& problem, const Product& product, Candidates& candidates);
void add_direct_convolution(const Problem& problem, const Product& product, Candidates& candidates);
void add_mma_products(const Problem& problem, const Product& product, bool has_wgmma, Candidates& candidates);
/// False where it has none to add.
bool add_wgmma_products(const Problem& problem, const Product& product, Candidates& candidates);

}  // namespace tiercel::cuda
