#pragma once

#include "cuda/tactics/blocks.h"
#include "cuda/tactics/products/product.h"

/// Tactics for two kernels at once. `problem` is the pair, and `second` its second kernel alone.
namespace tiercel::cuda {

/// Whether one warp's registers hold a row of so many sums.
inline bool fits_one_tile(const Expr& columns) {
  constexpr int kWidestRow = 256;
  return columns.is_constant() && columns.is_multiple_of(kPatchColumns) && columns.constant() <= kWidestRow;
}

/// The first kernel's epilogue over its channels alone, with its result left in registers. Nothing unless it treats
/// all pixels alike, and only the second kernel reads it, whole and as it is stored.
std::optional<plan::ScalarProgram> passed_by_channel(const Problem& problem, const Problem& second);

/// Whether a convolution over two axes is neither grouped, dilated nor pooled, and its weights are one whole constant.
bool is_ordinary_convolution(const Problem& problem);

void add_two_products(const Problem& problem, const Product& first, const Product& second, Candidates& candidates);
void add_halo_after_stem(const Problem& problem, const Problem& second, Candidates& candidates);
void add_pooled_stem(const Problem& problem, const Problem& second, Candidates& candidates);

}  // namespace tiercel::cuda
