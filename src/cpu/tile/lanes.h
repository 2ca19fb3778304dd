#pragma once

#include <cstddef>
#include <cstdint>

#include "cpu/simd/routines.h"

namespace tiercel::cpu {

/// The type in which values are held while they are computed: bools and 16-bit floats as float32, and narrow integers
/// as int64.
constexpr DType lane_type(DType dtype) {
  if (dtype == DType::float64 || dtype == DType::uint64) return dtype;
  return is_integer(dtype) ? DType::int64 : DType::float32;
}
constexpr Index lane_size(DType dtype) { return lane_type(dtype) == DType::float32 ? 4 : 8; }

/// Calls `visit` with a zero of the lane's C++ type.
template <typename Visit>
auto visit_lane(DType dtype, const Visit& visit) {
  switch (lane_type(dtype)) {
    case DType::float32: return visit(float{});
    case DType::float64: return visit(double{});
    case DType::uint64: return visit(std::uint64_t{});
    default: return visit(std::int64_t{});
  }
}

/// Rows of lanes in memory.
struct Matrix {
  std::byte* data = nullptr;
  Index stride = 0;

  Matrix() = default;
  Matrix(void* start, Index row_stride) : data(static_cast<std::byte*>(start)), stride(row_stride) {}

  template <typename T>
  [[nodiscard]] T* row(Index number) const {
    return reinterpret_cast<T*>(data) + number * stride;
  }
  [[nodiscard]] Matrix from(Index first_row, Index first_column, Index size) const {
    return {data + (first_row * stride + first_column) * size, stride};
  }
};

/// Moves between a buffer of some type and lanes. Negative offsets are skipped, and read as zero.
struct Converter {
  void (*read)(const std::byte* buffer, Index offset, Index count, void* lanes);
  void (*write)(std::byte* buffer, Index offset, Index count, const void* lanes);
  void (*gather)(const std::byte* buffer, Index base, const Index* offsets, Index count, void* lanes);
  void (*scatter)(std::byte* buffer, Index base, const Index* offsets, Index count, const void* lanes);
  /// As `scatter`, in order, with add, mul, min or max of what is there.
  void (*combine)(ir::ScalarOp op, std::byte* buffer, Index base, const Index* offsets, Index count, const void* lanes);
};
Converter converter_for(DType stored);
/// Between int8 or uint8 and float lanes. Writing rounds and saturates.
Converter code_converter(const Routines& routines, DType stored);

void fill_lanes(DType dtype, Scalar value, Index count, void* lanes);

/// One scalar op on lanes, with the best routine there is for it.
class LaneOp {
 public:
  LaneOp() = default;
  /// `from` is the last operand's type.
  LaneOp(const Routines& routines, ir::ScalarOp op, DType from, DType to);
  /// `x * sigmoid(x)` on floats, which counts as a sigmoid.
  static LaneOp swish(const Routines& routines);
  /// A `round_cast` whose results stay in float lanes.
  static LaneOp rounding(const Routines& routines, DType code);

  /// The result may take the place of an operand of its own size.
  void operator()(Index rows, Index columns, Matrix out, MapOperand a, MapOperand b = {}, MapOperand c = {}) const;
  [[nodiscard]] ir::ScalarOp op() const { return op_; }

 private:
  MapRoutine routine_ = nullptr;
  ir::ScalarOp op_ = ir::ScalarOp::cast;
  DType from_ = DType::float32;
  DType to_ = DType::float32;
};

}  // namespace tiercel::cpu
