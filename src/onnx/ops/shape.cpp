#include <algorithm>
#include <array>

#include "core/fail.h"
#include "onnx/ops/operators.h"

namespace tiercel::onnx {
namespace {

Results import_identity(Node& node) {
  check(node.input_count() == 1, "it needs one input");
  return Items{node.item(0)};
}

template <typename T>
Traced constant_list(ImportContext& context, DType dtype, const std::vector<T>& values, bool is_scalar) {
  check(!is_scalar || values.size() == 1, "its attribute must hold one value");
  const std::vector<Scalar> scalars(values.begin(), values.end());
  return constant(context, Array::of(dtype, is_scalar ? Dims{} : Dims{std::ssize(values)}, scalars));
}

Results import_constant(Node& node) {
  for (const std::string_view name :
       {"value", "sparse_value", "value_int", "value_ints", "value_float", "value_floats"}) {
    const proto::Attribute* given = node.attribute(name);
    if (given == nullptr) continue;
    if (given->tensor) return constant(node.context(), *given->tensor);
    const bool is_scalar = !name.ends_with('s');
    return name.starts_with("value_int") ? constant_list(node.context(), DType::int64, given->integers, is_scalar)
                                         : constant_list(node.context(), DType::float32, given->reals, is_scalar);
  }
  node.refuse_unread();
  fail(ErrorCode::invalid_model, "it has no value");
}

Results import_constant_of_shape(Node& node) {
  const proto::Attribute* given = node.attribute("value");
  const Traced value = given != nullptr && given->tensor ? constant(node.context(), *given->tensor)
                                                         : full(node.context(), DType::float32, {}, 0);
  return broadcast(as_scalar(value), to_sizes(node[0]));
}

Results import_shape(Node& node) {
  const Shape shape = node[0].shape();
  const std::int64_t rank = std::ssize(shape);
  const auto bound = [&](std::int64_t given) {
    return std::clamp<std::int64_t>(given < 0 ? given + rank : given, 0, rank);
  };
  const std::int64_t start = bound(node.integer("start", 0));
  const std::int64_t end = std::max(bound(node.integer("end", rank)), start);
  return from_sizes(node.context(), {shape.begin() + start, shape.begin() + end});
}

Results import_size(Node& node) { return from_size(node.context(), node[0].size()); }

/// Resolves 0 and -1 in a shape that only the run will tell.
Shape resolve_at_run_time(const Traced& x, Traced wanted, bool copies_zeros) {
  Shape own = x.shape();
  own.resize(known_count(wanted.size(), "the rank that Reshape gives"), 0);
  if (copies_zeros) wanted = select(equal(wanted, 0), from_sizes(x.context(), own), wanted);
  const Traced is_open = equal(wanted, -1);
  return to_sizes(select(is_open, x.size() / reduce(ScalarOp::mul, select(is_open, 1, wanted), {0}), wanted));
}

/// What is left of the product of `from` once the product of `to` is divided out. Equal factors cancel first, so that
/// the answer is plain, and right even where one of them is zero.
Expr remaining_size(Shape from, const Shape& to) {
  Expr divisor = 1;
  for (const Expr& dim : to) {
    if (const auto same = std::ranges::find(from, dim); same != from.end()) {
      from.erase(same);
    } else {
      divisor = divisor * dim;
    }
  }
  return product(from) / divisor;
}

/// Whether a computed entry of a shape is sure to mean itself: it is no -1, and is 0 only where the input is empty.
/// Exporters then mean an empty axis, and not the input's dimension.
bool is_plain_size(const Traced& x, const Expr& size, bool copies_zeros) {
  if (size.lower() > 0 || std::ranges::find(x.shape(), size) != x.shape().end()) return true;
  if (size.is_non_negative() && (!copies_zeros || (x.size() / size) * size == x.size())) return true;
  return x.context().assume(copies_zeros ? size - min(x.size(), 1) : size);
}

/// An expression that holds a copy of the last Reshape's, again and again, would double with every node.
Expr kept_short(ImportContext& context, const Expr& size) {
  constexpr std::size_t kLongestCode = 2000;
  if (encode_expr(size).size() <= kLongestCode) return size;
  return context.bind_size(from_size(context, size).value(), 0, size.upper(), size);
}

Results import_reshape(Node& node) {
  ImportContext& context = node.context();
  const Traced x = node[0];
  const Traced wanted = flattened(cast(node[1], DType::int64));
  const bool copies_zeros = !node.flag("allowzero");
  const std::optional<Shape> given = try_sizes(wanted);
  if (!given) return reshape(x, resolve_at_run_time(x, wanted, copies_zeros));

  // For each axis: its size, with 0 for -1, and 1 or 0 for whether it is -1.
  Shape shape = *given;
  Shape is_open(shape.size(), 0);
  Expr open_count = 0;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    Expr& size = shape[axis];
    if (size == 0 && copies_zeros) {
      size = x.dim(axis);
    } else if (size.is_constant() || !is_plain_size(x, size, copies_zeros && axis < x.rank())) {
      require(context, size + 1, {"the shape {} has an entry below -1", *given});
      is_open[axis] = is_negative(size);
      const Expr copies = size.is_constant() || !copies_zeros || axis >= x.rank()
                              ? 0
                              : is_negative(max(size, -size) - min(x.size(), 1));
      size = kept_short(context, max(size, copies == 0 ? 0 : copies * x.dim(axis)));
    }
    open_count = open_count + is_open[axis];
  }
  require(context, 1 - open_count, {"more than one dimension is -1 in {}", *given});
  if (open_count == 0) return reshape(x, shape);

  Shape factors = shape;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (is_open[axis] != 0) factors[axis] = max(shape[axis], is_open[axis]);
  }
  const Expr rest = remaining_size(x.shape(), factors);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (is_open[axis] == 0) continue;
    shape[axis] = is_open[axis] == 1 ? rest : kept_short(context, max(shape[axis], is_open[axis] * rest));
  }
  return reshape(x, shape);
}

Results import_flatten(Node& node) {
  const Traced x = node[0];
  const int axis = node.integer("axis", 1) == x.rank() ? x.rank() : node.axis(x.rank(), 1);
  return merge_axes(merge_axes(x, axis, x.rank() - axis), 0, axis);
}

Results import_squeeze(Node& node) {
  const Traced x = node[0];
  const Traced given = node.attribute_or_input("axes", 1);
  if (given && given.size() != 0) return squeeze(x, to_axes(known_integers(given, "Squeeze's axes"), x.rank()));
  Shape are_one;
  for (const Expr& dim : x.shape()) are_one.push_back(dim.lower() > 1 ? 0 : is_negative(max(dim - 1, 1 - dim) - 1));
  const Dims found = known_integers(from_sizes(node.context(), are_one), "which dimensions Squeeze finds to be 1");
  Axes axes = axis_range(0, x.rank());
  std::erase_if(axes, [&](int axis) { return found[axis] == 0; });
  return squeeze(x, axes);
}

Results import_unsqueeze(Node& node) {
  const Traced given = node.attribute_or_input("axes", 1);
  check(static_cast<bool>(given), "it names no axes");
  const Dims listed = known_integers(given, "Unsqueeze's axes");
  Axes axes = to_axes(listed, node[0].rank() + known_count(given.size(), "the number of axes"));
  std::ranges::sort(axes);
  Shape shape = node[0].shape();
  for (const int axis : axes) shape.insert(shape.begin() + axis, 1);
  return reshape(node[0], shape);
}

Results import_transpose(Node& node) {
  const Traced x = node[0];
  const Dims order = node.integers("perm").value_or(Dims());
  const Axes axes = axis_range(0, x.rank());
  return transpose(x, order.empty() ? Axes(axes.rbegin(), axes.rend()) : to_axes(order, x.rank()));
}

Results import_expand(Node& node) {
  return broadcast(node[0], broadcast_shapes(node.context(), node[0].shape(), to_sizes(node[1])));
}

Results import_tile(Node& node) {
  Traced x = node[0];
  const Shape repeats = to_sizes(node[1]);
  check(std::ssize(repeats) == x.rank(), "it needs a count for each axis");
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (repeats[axis] == 1) continue;
    Shape shape = x.shape();
    shape.insert(shape.begin() + axis, repeats[axis]);
    x = merge_axes(broadcast(unsqueeze(x, axis), shape), axis, 2);
  }
  return x;
}

Results import_depth_to_space(Node& node) {
  const Traced x = with_rank(node[0], 4, "the input");
  const Expr block = node.positive("blocksize");
  const Expr depth = x.dim(1) / (block * block);
  const Traced cells = node.choice("mode", {"DCR", "CRD"}) == "DCR"
                           ? transpose(split_axis(x, 1, {block, block, depth}), {0, 3, 4, 1, 5, 2})
                           : transpose(split_axis(x, 1, {depth, block, block}), {0, 1, 4, 2, 5, 3});
  return merge_axes(merge_axes(cells, 4, 2), 2, 2);
}

Results import_space_to_depth(Node& node) {
  const Traced x = with_rank(node[0], 4, "the input");
  const Expr block = node.positive("blocksize");
  const Traced cells = split_axis(split_axis(x, 3, {x.dim(3) / block, block}), 2, {x.dim(2) / block, block});
  const bool is_dcr = node.choice("mode", {"DCR", "CRD"}) == "DCR";
  return merge_axes(transpose(cells, is_dcr ? Axes{0, 3, 5, 1, 2, 4} : Axes{0, 1, 3, 5, 2, 4}), 1, 3);
}

Results import_range(Node& node) {
  const DType dtype = node[0].dtype();
  const DType stash = node.dtype("stash_type", DType::float32);
  const auto operand = [&](int position) {
    return cast(as_scalar(node[position]), is_integer(dtype) ? DType::int64 : (is_16_bit_float(dtype) ? stash : dtype));
  };
  const Traced start = operand(0);
  const Traced span = operand(1) - start;
  const Traced delta = node.optional(2) ? operand(2) : start.number(1);
  const std::optional<Shape> known_parts = try_sizes(stack({start, span, delta}, 0));
  if (known_parts && known_parts->back().is_constant()) {
    const std::int64_t step = known_parts->back().constant();
    check(step != 0, "its step is zero");
    const Expr count = max(ceil_div((*known_parts)[1] * (step < 0 ? -1 : 1), max(step, -Expr(step))), 0);
    return cast(iota(node.context(), count, [&](const Expr& i) { return known_parts->front() + (i * step); }), dtype);
  }
  const Traced steps = apply(ScalarOp::ceil, cast(span, DType::float64) / cast(checked_divisor(delta), DType::float64));
  return cast(start + (cast(iota(node.context(), to_size(maximum(steps, 0))), start.dtype()) * delta), dtype);
}

/// The column minus the row, for each element of the last two axes.
Traced diagonal_numbers(const Traced& x) {
  const Shape plane{x.dim(-2), x.dim(-1)};
  return {x.context(), x.builder().iota(plane, Expr::index(1, plane[1]) - Expr::index(0, plane[0]))};
}

Results import_eye_like(Node& node) {
  const Traced x = with_rank(node[0], 2, "the input");
  return cast(equal(diagonal_numbers(x), node.integer("k", 0)), node.dtype("dtype", x.dtype()));
}

Results import_trilu(Node& node) {
  const Traced diagonal = diagonal_numbers(node[0]);
  const Traced k = node.optional(1) ? as_scalar(node[1]) : diagonal.number(0);
  return select(node.flag("upper", true) ? less_equal(k, diagonal) : less_equal(diagonal, k), node[0], 0);
}

}  // namespace

std::span<const Operator> shape_operators() {
  static constexpr auto kOperators = std::to_array<Operator>({
      {"Constant", import_constant},
      {"ConstantOfShape", import_constant_of_shape},
      {"DepthToSpace", import_depth_to_space},
      {"Expand", import_expand},
      {"EyeLike", import_eye_like},
      {"Flatten", import_flatten},
      {"Identity", import_identity},
      {"Range", import_range},
      {"Reshape", import_reshape},
      {"Shape", import_shape},
      {"Size", import_size},
      {"SpaceToDepth", import_space_to_depth},
      {"Squeeze", import_squeeze},
      {"Tile", import_tile},
      {"Transpose", import_transpose},
      {"Trilu", import_trilu},
      {"Unsqueeze", import_unsqueeze},
      {"com.microsoft.ExpandDims", import_unsqueeze},
      {"com.microsoft.Range", import_range},
      {"com.microsoft.Trilu", import_trilu},
  });
  return kOperators;
}

}  // namespace tiercel::onnx
