#include <array>
#include <bit>
#include <cmath>
#include <functional>
#include <type_traits>

#include "cpu/simd/codes.h"
#include "cpu/tile/lanes.h"

namespace tiercel::cpu {
namespace {

using ir::ScalarOp;
using std::int64_t;

template <typename T>
T element(const MapOperand& operand, Index row, Index column) {
  return static_cast<const T*>(operand.data)[row * operand.stride + (column & operand.column_mask)];
}

template <typename Out, typename Compute>
void for_each_element(const Map& map, const Compute& compute) {
  for (Index row = 0; row < map.rows; ++row) {
    Out* out = static_cast<Out*>(map.out) + row * map.out_stride;
    for (Index column = 0; column < map.columns; ++column) out[column] = static_cast<Out>(compute(row, column));
  }
}

template <typename In, typename Out, auto kFunction>
void unary(const Map& map) {
  for_each_element<Out>(map,
                        [a = map.in[0]](Index row, Index column) { return kFunction(element<In>(a, row, column)); });
}

template <typename In, typename Out, auto kFunction>
void binary(const Map& map) {
  for_each_element<Out>(map, [a = map.in[0], b = map.in[1]](Index row, Index column) {
    return kFunction(element<In>(a, row, column), element<In>(b, row, column));
  });
}

/// Brings int64 lanes into the range of a narrower integer type.
void wrap(const Map& map) {
  const int unused = 64 - 8 * static_cast<int>(item_size(map.to));
  const bool is_signed = is_signed_integer(map.to);
  for_each_element<int64_t>(map, [&](Index row, Index column) {
    const std::uint64_t high = element<std::uint64_t>(map.in[0], row, column) << unused;
    return is_signed ? static_cast<int64_t>(high) >> unused : static_cast<int64_t>(high >> unused);
  });
}

template <auto kFunction>
void wrapping(const Map& map) {
  binary<int64_t, int64_t, kFunction>(map);
  if (lane_type(map.to) == map.to) return;
  Map result = map;
  result.in[0] = {map.out, map.out_stride};
  wrap(result);
}

void saturate(const Map& map) {
  const int64_t least = lowest(map.to).integer();
  const int64_t greatest = highest(map.to).integer();
  for_each_element<int64_t>(map, [&](Index row, Index column) -> int64_t {
    const auto value = element<float>(map.in[0], row, column);
    if (value >= static_cast<float>(greatest)) return greatest;
    if (value <= static_cast<float>(least)) return least;
    return std::isnan(value) ? 0 : static_cast<int64_t>(value);
  });
}

Scalar scalar_at(const MapOperand& operand, DType dtype, Index row, Index column) {
  if (dtype == DType::float64) return element<double>(operand, row, column);
  if (is_integer(dtype)) return element<int64_t>(operand, row, column);
  const auto value = element<float>(operand, row, column);
  return dtype == DType::boolean ? Scalar(value != 0 ? 1 : 0) : Scalar(double{value});
}

/// The rare ops and types go through their definition.
void by_definition(const Map& map) {
  const auto arity = static_cast<std::size_t>(ir::arity(map.op));
  for (Index row = 0; row < map.rows; ++row) {
    for (Index column = 0; column < map.columns; ++column) {
      std::array<Scalar, 2> operands;
      for (std::size_t i = 0; i < arity; ++i) operands[i] = scalar_at(map.in[i], map.from, row, column);
      fill_lanes(map.to, ir::apply(map.op, map.from, map.to, std::span(operands).first(arity)), 1,
                 Matrix(map.out, map.out_stride).from(row, column, lane_size(map.to)).data);
    }
  }
}

constexpr auto kSame = [](auto x) { return x; };

MapRoutine find_cast(const Routines& routines, DType from, DType to) {
  if (lane_type(from) == DType::float32) {
    if (to == DType::boolean) return routines.float_map(ScalarOp::cast);
    if (to == DType::float32) return unary<float, float, kSame>;
    if (to == DType::float64) return unary<float, double, kSame>;
    if (to == DType::float16) return unary<float, float, [](float x) { return from_float16(to_float16(x)); }>;
    if (to == DType::bfloat16) return unary<float, float, [](float x) { return from_bfloat16(to_bfloat16(x)); }>;
    if (const MapRoutine routine = routines.integer_map(ScalarOp::cast, from, to)) return routine;
    if (to != DType::uint64) return saturate;
  }
  if (from == DType::float64 && to == DType::float32) return unary<double, float, kSame>;
  if (is_integer(from) && (is_integer(to) || (from != DType::uint64 && to == DType::float32))) {
    return routines.integer_map(ScalarOp::cast, from, to);
  }
  return nullptr;
}

template <typename T>
MapRoutine find_comparison(ScalarOp op) {
  if (op == ScalarOp::equal) return binary<T, float, std::equal_to<T>{}>;
  return op == ScalarOp::less ? binary<T, float, std::less<T>{}> : binary<T, float, std::less_equal<T>{}>;
}

MapRoutine find_integer(const Routines& routines, ScalarOp op, DType dtype) {
  if (op == ScalarOp::div) return wrapping<[](int64_t a, int64_t b) { return b == 0 || b == -1 ? a * b : a / b; }>;
  if (op == ScalarOp::rem) return wrapping<[](int64_t a, int64_t b) { return b == 0 || b == -1 ? 0 : a % b; }>;
  return routines.integer_map(op, dtype, dtype);
}

MapRoutine find_double(ScalarOp op) {
  switch (op) {
    case ScalarOp::add: return binary<double, double, std::plus<double>{}>;
    case ScalarOp::sub: return binary<double, double, std::minus<double>{}>;
    case ScalarOp::mul: return binary<double, double, std::multiplies<double>{}>;
    case ScalarOp::div: return binary<double, double, std::divides<double>{}>;
    default: return ir::is_comparison(op) ? find_comparison<double>(op) : nullptr;
  }
}

MapRoutine find_routine(const Routines& routines, ScalarOp op, DType from, DType to) {
  if (op == ScalarOp::cast) return find_cast(routines, from, to);
  if (op == ScalarOp::select)
    return lane_size(to) == sizeof(float) ? routines.float_map(op) : routines.integer_map(op, from, to);
  // A round trip through double would quieten a signalling NaN.
  if (op == ScalarOp::bitcast && from == DType::float32 && to == DType::int32) {
    return unary<float, int64_t, [](float x) { return std::bit_cast<std::int32_t>(x); }>;
  }
  if (op == ScalarOp::bitcast && is_integer(from) && to == DType::float32) {
    return unary<int64_t, float, [](int64_t x) { return std::bit_cast<float>(static_cast<std::int32_t>(x)); }>;
  }
  if (op == ScalarOp::bitcast) return nullptr;
  if (from == DType::boolean && op >= ScalarOp::add && op <= ScalarOp::pow) return nullptr;
  switch (lane_type(from)) {
    case DType::float32:
      if (op == ScalarOp::pow) return binary<float, float, [](float a, float b) { return std::pow(a, b); }>;
      return routines.float_map(op);
    case DType::float64: return find_double(op);
    case DType::int64: return find_integer(routines, op, from);
    default: return nullptr;
  }
}

}  // namespace

LaneOp::LaneOp(const Routines& routines, ScalarOp op, DType from, DType to)
    : routine_(find_routine(routines, op, from, to)), op_(op), from_(from), to_(to) {
  if (!routine_) routine_ = by_definition;
}

LaneOp LaneOp::swish(const Routines& routines) {
  LaneOp op(routines, ScalarOp::sigmoid, DType::float32, DType::float32);
  op.routine_ = routines.map_swish;
  return op;
}

LaneOp LaneOp::rounding(const Routines& routines, DType code) {
  LaneOp op(routines, ScalarOp::round_cast, DType::float32, code);
  op.routine_ = routines.codes->round;
  return op;
}

void LaneOp::operator()(Index rows, Index columns, Matrix out, MapOperand a, MapOperand b, MapOperand c) const {
  const auto is_dense = [&](const MapOperand& in) { return !in.data || in.column_mask == 0 || in.stride == columns; };
  if (out.stride == columns && is_dense(a) && is_dense(b) && is_dense(c) && rows > 1) {
    columns *= rows;
    rows = 1;
  }
  routine_({{a, b, c}, out.data, out.stride, rows, columns, op_, from_, to_});
}

}  // namespace tiercel::cpu
