#include <array>

#include "onnx/ops/operators.h"
#include "onnx/ops/shared.h"

namespace tiercel::onnx {
namespace {

using Reduction = Traced (*)(const Traced&, const Axes&);

template <Reduction Reduce>
Results import_reduction(Node& node) {
  const Traced x = node[0];
  const Traced given = node.attribute_or_input("axes", 1);
  Axes axes = given ? to_axes(known_integers(given, "the axes of a reduction"), x.rank()) : Axes();
  if (!node.flag("noop_with_empty_axes") && axes.empty()) axes = axis_range(0, x.rank());
  const Traced reduced = cast(Reduce(x, axes), x.dtype());
  return node.flag("keepdims", true) ? reduced : squeeze(reduced, axes);
}

Traced as_real(const Traced& x) { return is_float(x.dtype()) ? widened(x) : cast(x, DType::float64); }

template <ScalarOp Combine>
Traced plain(const Traced& x, const Axes& axes) {
  return reduce(Combine, x, axes);
}
Traced l1_norm(const Traced& x, const Axes& axes) { return sum(abs(x), axes); }
Traced sum_of_squares(const Traced& x, const Axes& axes) { return sum(widened(x) * widened(x), axes); }
Traced l2_norm(const Traced& x, const Axes& axes) { return sqrt(sum_of_squares(as_real(x), axes)); }
Traced log_sum(const Traced& x, const Axes& axes) { return log(sum(as_real(x), axes)); }

Traced log_sum_exp(const Traced& given, const Axes& axes) {
  const Traced x = as_real(given);
  const Traced greatest = reduce(ScalarOp::max, x, axes);
  const Traced shift = select(less(abs(greatest), kInfinity), greatest, 0);
  return log(sum(exp(x - shift), axes)) + shift;
}

template <bool Largest>
Results import_arg_reduction(Node& node) {
  const Traced x = node[0];
  const int axis = node.axis(x.rank(), 0);
  require_elements(x, axis);
  const Traced found(node.context(),
                     x.builder().add(ir::ArgReduce{axis, Largest, node.flag("select_last_index")}, {x.value()}));
  return node.flag("keepdims", true) ? found : squeeze(found, {axis});
}

template <ScalarOp Combine>
Results import_running(Node& node) {
  Traced x = node[0];
  const int axis = to_axis(known_scalar(node[1], "the axis of a running sum or product").integer(), x.rank());
  const bool is_reversed = node.flag("reverse");
  if (is_reversed) x = flip(x, axis);
  if (node.flag("exclusive")) x = pad(x, axis, 1, -1, ir::identity_of(Combine, x.dtype()));
  x = x.with(x.builder().add(ir::Scan{Combine, axis}, {x.value()}));
  return is_reversed ? flip(x, axis) : x;
}

/// Doubling steps, since one shift for the whole axis would lose the small early terms.
Results import_log_cum_sum_exp(Node& node) {
  Traced x = widened(node[0]);
  const int axis = node.axis(x.rank(), 0);
  const Expr& length = node[0].dim(axis);
  const std::int64_t longest =
      length.upper() < Expr::kUnbounded ? length.upper() : known(length, "LogCumSumExp's length");
  for (Expr distance = 1; distance.constant() < longest; distance = distance * 2) {
    const Traced earlier = pad(x, axis, distance, -distance, -kInfinity);
    const Traced greater = maximum(x, earlier);
    x = select(equal(abs(greater), kInfinity), greater, greater + log1p(exp(-abs(x - earlier))));
  }
  return cast(x, node[0].dtype());
}

}  // namespace

void require_elements(const Traced& x, int axis) {
  Shape others = x.shape();
  others.erase(others.begin() + axis);
  require(x.context(), x.dim(axis) - min(product(others), 1),
          {"axis {} of {} has no element to choose", Expr(axis), x.shape()});
}

std::span<const Operator> reduction_operators() {
  static constexpr auto kOperators = std::to_array<Operator>({
      {"ArgMax", import_arg_reduction<true>},
      {"ArgMin", import_arg_reduction<false>},
      {"CumProd", import_running<ScalarOp::mul>},
      {"CumSum", import_running<ScalarOp::add>},
      {"LogCumSumExp", import_log_cum_sum_exp},
      {"ReduceL1", import_reduction<l1_norm>},
      {"ReduceL2", import_reduction<l2_norm>},
      {"ReduceLogSum", import_reduction<log_sum>},
      {"ReduceLogSumExp", import_reduction<log_sum_exp>},
      {"ReduceMax", import_reduction<plain<ScalarOp::max>>},
      {"ReduceMean", import_reduction<mean>},
      {"ReduceMin", import_reduction<plain<ScalarOp::min>>},
      {"ReduceProd", import_reduction<plain<ScalarOp::mul>>},
      {"ReduceSum", import_reduction<sum>},
      {"ReduceSumSquare", import_reduction<sum_of_squares>},
  });
  return kOperators;
}

}  // namespace tiercel::onnx
