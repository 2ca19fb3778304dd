// What importers learn about tensors, and what they demand of them.
#include <algorithm>

#include "core/fail.h"
#include "onnx/file/import_limits.h"
#include "onnx/lang/traced.h"

namespace tiercel::onnx {
namespace {

/// What kernels are tuned for where only the data tells a size.
constexpr std::int64_t kTypicalSize = 64;
constexpr std::int64_t kTypicalCount = 1024;
/// Offsets are clamped to this, so that "to the end", which models write as the limit of int64, cannot overflow.
constexpr std::int64_t kFarthestOffset = std::int64_t{1} << 48U;

Shape to_expressions(const Traced& x, const std::function<Expr(const Traced&)>& bind) {
  const Traced values = flattened(cast(x, DType::int64));
  known_count(values.dim(0), "the length of a list of sizes");
  // Expressions over hundreds of run-time sizes would be slow to simplify.
  if (!is_small(values.shape()) || try_known(values)) return to_shape(known_integers(values, "a long list of sizes"));
  const Elements elements = x.context().facts().elements(values.value());
  Shape result;
  for (const std::optional<Ratio>& element : elements) {
    result.push_back(element ? element->numerator : bind(at(values, 0, std::ssize(result))));
  }
  return result;
}

}  // namespace

std::optional<Array> try_known(const Traced& x) {
  Facts& facts = x.context().facts();
  if (std::optional<Array> answer = facts.taken_as_known(x.value())) return answer;
  return facts.evaluate(settled(x).value());
}

std::optional<Shape> try_sizes(const Traced& x) {
  if (is_float(x.dtype()) || !is_small(x.shape())) return std::nullopt;
  Shape values;
  for (const std::optional<Ratio>& element : x.context().facts().elements(x.value())) {
    if (!element) return std::nullopt;
    values.push_back(element->numerator);
  }
  return values;
}

Traced settled(const Traced& x) {
  if (x.dtype() != x.value()->dtype) return x;
  if (x.size() == 0 && is_static(x.shape())) return constant(x.context(), Array(x.dtype(), evaluate(x.shape(), {})));
  if (!x.context().facts().is_symbolic(x.value())) return x;
  const std::optional<Shape> values = try_sizes(x);
  if (!values || (values->size() > 1 && !is_static(*values))) return x;
  return cast(reshape(from_sizes(x.context(), *values), x.shape()), x.dtype());
}

Array known(const Traced& x, std::string_view what) {
  std::optional<Array> array = try_known(x);
  if (!array) throw Undecided(std::string(what), x.value());
  return *std::move(array);
}

Dims known_integers(const Traced& x, std::string_view what) {
  const Array array = known(x, what).converted(DType::int64);
  return {array.data<std::int64_t>(), array.data<std::int64_t>() + array.size()};
}

Scalar known_scalar(const Traced& x, std::string_view what) { return known(as_scalar(x), what).get(0); }

std::int64_t known(const Expr& size, std::string_view what) {
  if (!size.is_constant()) throw Undecided(std::string(what), {}, {size});
  return size.constant();
}

int known_count(const Expr& size, std::string_view what) {
  const std::int64_t count = known(size, what);
  if (count < 0) fail(ErrorCode::invalid_model, "{} is negative", what);
  if (count > kMostPieces) fail(ErrorCode::unsupported, "{} is {}, above the limit of {}", what, count, kMostPieces);
  return static_cast<int>(count);
}

Shape to_sizes(const Traced& x) {
  ImportContext& context = x.context();
  Shape sizes = to_expressions(
      x, [&](const Traced& value) { return context.bind_size(value.value(), 0, Expr::kUnbounded, kTypicalSize); });
  for (const Expr& size : sizes) require(context, size, {"the size {} is negative", size});
  return sizes;
}

Shape to_offsets(const Traced& x) {
  Shape offsets = to_expressions(x, [&](const Traced& value) {
    const Traced near = clamp(value, -kFarthestOffset, kFarthestOffset);
    return x.context().bind_size(near.value(), -Expr::kUnbounded, Expr::kUnbounded, 0);
  });
  for (Expr& offset : offsets) {
    if (offset.is_constant()) offset = std::clamp(offset.constant(), -kFarthestOffset, kFarthestOffset);
  }
  return offsets;
}

Expr to_size(const Traced& x) { return to_sizes(as_scalar(x)).front(); }

Expr to_count(const Traced& x, const Expr& limit) {
  const auto bind = [&](const Traced& value) {
    return x.context().bind_size(value.value(), 0, limit.upper(), min(limit, kTypicalCount));
  };
  return limit == 0 ? limit : to_expressions(as_scalar(x), bind).front();
}

void check(bool holds, std::string_view message) {
  if (!holds) fail(ErrorCode::invalid_model, "{}", message);
}

void require(ImportContext& context, const Expr& non_negative, const ir::Message& message) {
  context.builder().require(non_negative, message);
}

void require_equal(ImportContext& context, const Expr& a, const Expr& b, const ir::Message& message) {
  context.builder().require_equal(a, b, message);
}

Traced with_rank(const Traced& x, int rank, std::string_view what) {
  if (x.rank() != rank) {
    fail(ErrorCode::invalid_model, "{} must have {} axes, but has the shape {}", what, rank, ir::shown(x.shape()));
  }
  return x;
}

Traced as_scalar(const Traced& x) { return squeeze(x, axis_range(0, x.rank())); }

int to_axis(std::int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) fail(ErrorCode::invalid_model, "a tensor of rank {} has no axis {}", rank, axis);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Axes to_axes(const Dims& axes, int rank) {
  Axes result;
  for (const std::int64_t axis : axes) {
    const int counted = to_axis(axis, rank);
    if (std::ranges::find(result, counted) != result.end())
      fail(ErrorCode::invalid_model, "axis {} is named twice", axis);
    result.push_back(counted);
  }
  return result;
}

}  // namespace tiercel::onnx
