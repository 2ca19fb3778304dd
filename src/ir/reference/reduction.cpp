#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "ir/reference/ops.h"

namespace tiercel::ir::reference {
namespace {

/// Combines elements, floats in double.
class Accumulator {
 public:
  Accumulator(ScalarOp combine, DType dtype)
      : combine_(combine), dtype_(is_float(dtype) ? DType::float64 : dtype), total_(identity_of(combine, dtype_)) {}

  void take(Scalar value) { total_ = ir::apply(combine_, dtype_, dtype_, std::array{total_, value}); }
  [[nodiscard]] Scalar total() const { return total_; }

 private:
  ScalarOp combine_;
  DType dtype_;
  Scalar total_;
};

/// The positions of all elements whose index is zero outside the chosen axes.
Dims positions_along(const Dims& dims, const std::vector<bool>& chosen) {
  const Dims strides = dense_strides(dims);
  Dims space = dims;
  for (std::size_t axis = 0; axis < dims.size(); ++axis) {
    if (!chosen[axis]) space[axis] = 1;
  }
  Dims positions;
  for_each_index(space, [&](const Dims& index) {
    positions.push_back(std::inner_product(index.begin(), index.end(), strides.begin(), std::int64_t{0}));
  });
  return positions;
}

/// Calls `visit(number, positions)` for each group of elements that differ only along `axes`.
template <typename Visit>
void for_each_group(const Dims& dims, const std::vector<int>& axes, Visit visit) {
  std::vector<bool> chosen(dims.size());
  for (const int axis : axes) chosen[axis] = true;
  const Dims members = positions_along(dims, chosen);
  chosen.flip();
  Dims positions(members.size());
  std::int64_t number = 0;
  for (const std::int64_t start : positions_along(dims, chosen)) {
    for (std::size_t i = 0; i < members.size(); ++i) positions[i] = start + members[i];
    visit(number++, positions);
  }
}

bool is_nan(Scalar value) { return std::isnan(value.real()); }

bool is_less(Scalar a, Scalar b, DType dtype) {
  return ir::apply(ScalarOp::less, dtype, DType::boolean, std::array{a, b}).integer() != 0;
}

}  // namespace

Array compute(const Reduce& op, const Call& call) {
  const Array& x = call.operands[0];
  Array result(call.dtype, call.dims);
  for_each_group(x.dims(), op.axes, [&](std::int64_t group, const Dims& positions) {
    Accumulator accumulator(op.combine, call.dtype);
    for (const std::int64_t position : positions) accumulator.take(x.get(position));
    result.set(group, accumulator.total());
  });
  return result;
}

Array compute(const ArgReduce& op, const Call& call) {
  const Array& x = call.operands[0];
  const auto beats = [&](Scalar a, Scalar b) {
    if (is_nan(a) || is_nan(b)) return !is_nan(b);
    return op.largest ? is_less(b, a, x.dtype()) : is_less(a, b, x.dtype());
  };
  Array result(DType::int64, call.dims);
  for_each_group(x.dims(), {op.axis}, [&](std::int64_t group, const Dims& positions) {
    std::int64_t best = 0;
    for (std::int64_t i = 1; i < std::ssize(positions); ++i) {
      const Scalar holder = x.get(positions[best]);
      const Scalar challenger = x.get(positions[i]);
      if (op.last ? !beats(holder, challenger) : beats(challenger, holder)) best = i;
    }
    result.set(group, best);
  });
  return result;
}

Array compute(const WindowReduce& op, const Call& call) {
  const Array& x = call.operands[0];
  const Dims pads = window_pads(op.windows, call.sizes);
  const Dims taps = window_sizes(op.windows);
  Array result(call.dtype, call.dims);
  std::int64_t next = 0;
  for_each_index(call.dims, [&](const Dims& output) {
    Accumulator accumulator(op.combine, call.dtype);
    for_each_index(taps, [&](const Dims& tap) {
      const std::int64_t position = window_position(op.windows, pads, x.dims(), output, tap);
      if (position >= 0) accumulator.take(x.get(position));
    });
    result.set(next++, accumulator.total());
  });
  return result;
}

Array compute(const Scan& op, const Call& call) {
  Array result(call.dtype, call.dims);
  for_each_group(call.dims, {op.axis}, [&](std::int64_t, const Dims& positions) {
    Accumulator accumulator(op.combine, call.dtype);
    for (const std::int64_t position : positions) {
      accumulator.take(call.operands[0].get(position));
      result.set(position, accumulator.total());
    }
  });
  return result;
}

std::vector<Array> compute(const TopK& op, const Call& call) {
  const Array& x = call.operands[0];
  const auto sorts_below = [&](Scalar a, Scalar b) { return is_nan(b) ? !is_nan(a) : is_less(a, b, x.dtype()); };
  const std::int64_t k = call.dims.back();
  Array values(call.dtype, call.dims);
  Array indices(DType::int64, call.dims);
  for_each_group(x.dims(), {static_cast<int>(call.dims.size()) - 1}, [&](std::int64_t row, Dims positions) {
    std::ranges::stable_sort(positions, [&](std::int64_t a, std::int64_t b) {
      return op.largest ? sorts_below(x.get(b), x.get(a)) : sorts_below(x.get(a), x.get(b));
    });
    for (std::int64_t i = 0; i < k; ++i) {
      values.set((row * k) + i, x.get(positions.at(i)));
      indices.set((row * k) + i, positions[i] % x.dims().back());
    }
  });
  return {values, indices};
}

Array compute(const Softmax& op, const Call& call) {
  const Array& x = call.operands[0];
  Array result(call.dtype, call.dims);
  for_each_group(call.dims, {op.axis}, [&](std::int64_t, const Dims& positions) {
    double greatest = lowest(DType::float64).real();
    for (const std::int64_t position : positions) greatest = std::max(greatest, x.get(position).real());
    // The weights beside the greatest's 1 are summed on their own, so that the logarithm keeps their digits.
    double lesser = 0;
    double ties = -1;
    for (const std::int64_t position : positions) {
      const double shifted = x.get(position).real() - greatest;
      (shifted == 0 ? ties : lesser) += std::exp(shifted);
    }
    const double rest = lesser + ties;
    for (const std::int64_t position : positions) {
      const double shifted = x.get(position).real() - greatest;
      result.set(position, op.log ? shifted - std::log1p(rest) : std::exp(shifted) / (1 + rest));
    }
  });
  return result;
}

Array compute(const Norm& op, const Call& call) {
  const Array& x = call.operands[0];
  Array result(call.dtype, call.dims);
  for_each_group(call.dims, op.axes, [&](std::int64_t, const Dims& positions) {
    const auto count = static_cast<double>(positions.size());
    double sum = 0;
    for (const std::int64_t position : positions) sum += x.get(position).real();
    const double mean = op.centred ? sum / count : 0;
    double squares = 0;
    for (const std::int64_t position : positions) squares += std::pow(x.get(position).real() - mean, 2);
    const double deviation = std::sqrt((squares / count) + op.epsilon);
    for (const std::int64_t position : positions) result.set(position, (x.get(position).real() - mean) / deviation);
  });
  return result;
}

}  // namespace tiercel::ir::reference
