#pragma once

#include "cpu/simd/codes.h"
#include "cpu/tile/access.h"

namespace tiercel::cpu {

/// Matrices of int8 in panels. It lies in the memory that it points into.
///
/// Where the processor's products of bytes saturate, a weight that could make them do so gets an extra step of its own.
/// Trained weights have few such. The panels hold them too, for rows whose codes are too small to need that.
struct CodeWeights {
  /// How the panels, less their extra steps, can be multiplied by any codes.
  enum class Safety : std::uint8_t { as_shorts, as_bytes, in_pairs };

  const Word* panels;
  const ExtraSteps* extras;  ///< For each vector of each panel, or null.
  /// For each column, what undoes flipping the left operand's top bits. Null where those are not flipped.
  const std::int32_t* corrections;
  Index depth;  ///< In words.
  Index panels_each;
  Safety safety;
  double cost;  ///< Of that way, where `multiply_bytes` alone costs 1.

  /// Copies a panel without the weights of its extra steps.
  void copy_without_extras(Index panel, Index lanes, Word* out) const;

  /// `source` has a row for each column of each matrix. `is_kept` says whether it is worth more time to pack.
  static const CodeWeights& pack(const Access& source, const Tile& whole, Index matrices, DType left_type, bool is_kept,
                                 const Routines& routines, Team& team, Scratch& memory);
};

}  // namespace tiercel::cpu
