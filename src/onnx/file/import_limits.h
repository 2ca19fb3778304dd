#pragma once

#include <cstdint>

#include "core/shape.h"

/// What keeps a hostile or damaged model from exhausting the stack, the memory or the user's patience.
namespace tiercel::onnx {

constexpr std::int64_t kNewestOpset = 29;
constexpr int kMostAxes = 32;
/// Subgraphs and function calls within one another.
constexpr int kDeepestNesting = 64;
/// Nodes imported, after functions are inlined and loops unrolled.
constexpr std::int64_t kMostNodes = 2'000'000;
/// Pieces that one node may split a tensor into, and steps that it may be unrolled to.
constexpr std::int64_t kMostPieces = 65'536;
/// Elements of a tensor that is computed during import.
constexpr std::int64_t kMostEvaluatedElements = std::int64_t{1} << 26U;
/// A model's tensors may unpack to the first of these, and its nodes may make the second of constants, beyond
/// `kMostExpansion` times the bytes in its files.
constexpr double kMostUnpackedBytes = 1U << 29U;
constexpr double kMostGeneratedBytes = 1U << 31U;
constexpr double kMostExpansion = 64;
/// Of any tensor.
constexpr double kMostElements = std::uint64_t{1} << 56U;

/// The size of a tensor at its smallest. One with too many elements is an error.
double least_bytes(DType dtype, const Shape& shape);

}  // namespace tiercel::onnx
