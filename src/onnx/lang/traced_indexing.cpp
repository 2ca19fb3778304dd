#include <algorithm>
#include <numeric>

#include "core/fail.h"
#include "onnx/lang/traced.h"

namespace tiercel::onnx {
namespace {

/// Constant indices above this many are left for the passes to fold, and are not inspected.
constexpr std::int64_t kMostInspectedIndices = std::int64_t{1} << 20U;

std::optional<Array> known_indices(const Traced& indices) {
  check(is_integer(indices.dtype()), "indices must be integers");
  return indices.size().upper() <= kMostInspectedIndices ? try_known(indices) : std::nullopt;
}

/// Splits coordinates into the op's addressing and its index operands.
ir::Addressing address(const std::vector<Coordinate>& coordinates, const Shape& space,
                       std::vector<ir::Value*>& operands) {
  ir::Addressing addressing;
  for (const Coordinate& coordinate : coordinates) {
    if (const auto* indices = std::get_if<Traced>(&coordinate)) {
      addressing.emplace_back();
      operands.push_back(
          broadcast(indices->dtype() == DType::int32 ? *indices : cast(*indices, DType::int64), space).value());
    } else {
      addressing.emplace_back(std::get<Expr>(coordinate));
    }
  }
  return addressing;
}

/// Indices `start`, `start + step` and so on.
struct Progression {
  Expr start;
  std::int64_t step = 1;
};

std::optional<Progression> as_progression(const Traced& indices) {
  if (indices.size() == 1) {
    if (const std::optional<Shape> value = try_sizes(indices)) return Progression{value->front()};
  }
  if (const auto* iota = flattened(indices).value()->made_by<ir::Iota>()) {
    const std::optional<Affine> line = as_affine(iota->value, 1);
    if (line && line->strides[0].is_constant() && line->strides[0] != 0) {
      return Progression{line->base, line->strides[0].constant()};
    }
  }
  const std::optional<Array> values = known_indices(indices);
  if (!values || values->size() < 2) return std::nullopt;
  const auto value = [&](std::int64_t i) { return Expr(values->get(i).integer()); };
  const Expr step = value(1) - value(0);
  for (std::int64_t i = 2; i < values->size(); ++i) {
    if (value(i) - value(i - 1) != step) return std::nullopt;
  }
  return step == 0 ? std::nullopt : std::optional(Progression{value(0), step.constant()});
}

/// Indices that are as low and as high as any, where the import can tell: a range's ends, or the elements themselves.
std::optional<Shape> extremes_of(const Traced& indices) {
  if (const std::optional<Array> values = known_indices(indices)) {
    std::int64_t least = Expr::kUnbounded;
    std::int64_t greatest = -Expr::kUnbounded;
    for (std::int64_t i = 0; i < values->size(); ++i) {
      least = std::min(least, values->get(i).integer());
      greatest = std::max(greatest, values->get(i).integer());
    }
    return values->size() == 0 ? Shape() : Shape{least, greatest};
  }
  if (std::optional<Shape> values = try_sizes(indices)) return values;
  const std::optional<Progression> line = as_progression(indices);
  if (!line) return std::nullopt;
  return Shape{line->start, line->start + (max(indices.size() - 1, 0) * line->step)};
}

/// Whether they are valid by the way they were made.
bool lie_within(const ir::Value* indices, const Expr& extent) {
  if (const auto* iota = indices->made_by<ir::Iota>()) {
    return iota->value.is_non_negative() && (extent - 1 - iota->value).is_non_negative();
  }
  if (const auto* view = indices->made_by<ir::View>()) {
    return view->read.guards.empty() && lie_within(indices->operand(0), extent);
  }
  if (const auto* arg = indices->made_by<ir::ArgReduce>()) {
    return (extent - indices->operand(0)->shape[arg->axis]).is_non_negative();
  }
  const bool are_ranks = indices->made_by<ir::TopK>() != nullptr && indices->result == 1;
  return are_ranks && (extent - indices->operand(0)->shape.back()).is_non_negative();
}

Traced checked_from(const Traced& given, const Expr& lowest, const Expr& extent) {
  ImportContext& context = given.context();
  const std::optional<Shape> extremes = extremes_of(given);
  const Traced indices = given.dtype() == DType::int32 ? given : cast(given, DType::int64);
  const auto counted = [&] { return lowest == 0 ? indices : select(less(indices, 0), indices + extent, indices); };
  if (extremes) {
    for (const Expr& index : *extremes) {
      const ir::Message problem("the index {} is outside an axis of size {}", index, extent);
      check(index.lower() < extent.upper() || indices.size().lower() == 0, problem.text());
      const Expr margin = min(index - lowest, extent - 1 - index);
      require(context, indices.size().lower() > 0 ? margin : max(margin, -indices.size()), problem);
    }
    return std::ranges::all_of(*extremes, &Expr::is_non_negative) ? indices : counted();
  }
  if (lie_within(indices.value(), extent)) return indices;
  // An empty tensor is never read, so no kernel would come to check the indices into it.
  require(context, extent - min(indices.size(), 1), "an index is outside an axis of size 0");
  const Traced positions = counted();
  const Traced is_valid = less_equal(0, positions) & less(positions, extent);
  return apply(ScalarOp::check_index, positions, is_valid);
}

}  // namespace

Traced gather(const Traced& data, const Shape& space, const std::vector<Coordinate>& coordinates) {
  std::vector operands{data.value()};
  ir::Gather op{address(coordinates, space, operands)};
  if (data.size() == 0) return full(data.context(), data.dtype(), space, 0);
  return data.with(data.builder().add(std::move(op), std::move(operands)));
}

Traced scatter(const Traced& data, const Traced& updates, const std::vector<Coordinate>& coordinates,
               std::optional<ScalarOp> combine) {
  check(data.dtype() == updates.dtype(), "the data and the updates differ in type");
  std::vector operands{data.value(), updates.value()};
  ir::Scatter op{address(coordinates, updates.shape(), operands), combine};
  if (data.size() == 0 || updates.size() == 0) return data;
  return data.with(data.builder().add(std::move(op), std::move(operands)));
}

Traced take(const Traced& x, int axis, const Traced& indices) {
  const Expr& extent = x.dim(axis);
  if (const std::optional<Progression> line = as_progression(indices)) {
    const Expr count = indices.size();
    const Expr last = line->start + ((count - 1) * line->step);
    const Expr margin = min(min(line->start, last), extent - 1 - max(line->start, last));
    if (margin.upper() >= 0) {
      require(x.context(), count.lower() > 0 ? margin : max(margin, -count),
              {"the indices {} to {} do not lie within an axis of size {}", line->start, last, extent});
      return split_axis(slice(x, axis, line->start, count, line->step), axis, indices.shape());
    }
  }
  Shape space(x.shape().begin(), x.shape().begin() + axis);
  space.insert(space.end(), indices.shape().begin(), indices.shape().end());
  space.insert(space.end(), x.shape().begin() + axis + 1, x.shape().end());
  Shape index_shape = indices.shape();
  index_shape.resize(space.size() - axis, 1);

  const Shape loop = indices_of(space);
  std::vector<Coordinate> coordinates(loop.begin(), loop.begin() + axis);
  coordinates.emplace_back(reshape(indices, index_shape));
  coordinates.insert(coordinates.end(), loop.begin() + axis + indices.rank(), loop.end());
  return gather(x, space, coordinates);
}

Traced take_along(const Traced& x, int axis, const Traced& indices) {
  check(indices.rank() == x.rank(), "the data and the indices differ in rank");
  std::vector<Coordinate> coordinates;
  for (int other = 0; other < x.rank(); ++other) {
    if (other != axis)
      require(x.context(), x.dim(other) - indices.dim(other),
              {"the indices {} are larger than the data {}", indices.shape(), x.shape()});
    coordinates.emplace_back(Expr::index(other, indices.dim(other)));
  }
  coordinates.at(axis) = indices;
  return gather(x, indices.shape(), coordinates);
}

Traced checked(const Traced& indices, const Expr& extent) { return checked_from(indices, 0, extent); }
Traced from_end(const Traced& indices, const Expr& extent) { return checked_from(indices, -extent, extent); }

Traced positions_of(const Traced& mask) {
  ImportContext& context = mask.context();
  const Expr& length = mask.dim(0);
  const DType dtype = length.upper() <= highest(DType::int32).integer() ? DType::int32 : DType::int64;
  const std::vector<ir::Value*> results = mask.builder().add_multiple(ir::Compact{dtype}, {mask.value()});
  // A mask that follows from shapes has a count that does too.
  const std::optional<Shape> flags = try_sizes(mask);
  const Expr count =
      flags ? std::accumulate(flags->begin(), flags->end(), Expr()) : to_count({context, results[1]}, length);
  return cast(slice({context, results[0]}, 0, 0, count), DType::int64);
}

}  // namespace tiercel::onnx
