#include <algorithm>
#include <array>

#include "onnx/ops/operators.h"
#include "onnx/ops/shared.h"

namespace tiercel::onnx {
namespace {

Results import_gather(Node& node) {
  const Traced x = node[0];
  const int axis = node.axis(x.rank(), 0);
  return take(x, axis, from_end(node[1], x.dim(axis)));
}

Results import_gather_elements(Node& node) {
  const Traced x = node[0];
  const int axis = node.axis(x.rank(), 0);
  return take_along(x, axis, from_end(node[1], x.dim(axis)));
}

/// What GatherND reads and ScatterND writes: the space of the slices, and each one's coordinates in the data.
struct Slices {
  Shape space;
  std::vector<Coordinate> coordinates;
};

Slices slices_of(const Traced& data, const Traced& indices, int batch_axes) {
  const int depth = known_count(indices.dim(-1), "the length of an index tuple");
  const int list_axes = indices.rank() - 1;
  check(batch_axes >= 0 && batch_axes <= list_axes && depth >= 1 && batch_axes + depth <= data.rank(),
        "the index tuples do not fit the data's rank");
  Slices slices{{indices.shape().begin(), indices.shape().end() - 1}, {}};
  Shape index_shape = slices.space;
  slices.space.insert(slices.space.end(), data.shape().begin() + batch_axes + depth, data.shape().end());
  index_shape.resize(slices.space.size(), 1);
  const Shape loop = indices_of(slices.space);
  for (int axis = 0; axis < data.rank(); ++axis) {
    if (axis < batch_axes) {
      require_equal(data.context(), data.dim(axis), indices.dim(axis),
                    {"the data {} and the indices {} differ in their batch", data.shape(), indices.shape()});
      slices.coordinates.emplace_back(loop[axis]);
    } else if (axis < batch_axes + depth) {
      slices.coordinates.emplace_back(
          reshape(from_end(at(indices, list_axes, axis - batch_axes), data.dim(axis)), index_shape));
    } else {
      slices.coordinates.emplace_back(loop[list_axes + axis - batch_axes - depth]);
    }
  }
  return slices;
}

Results import_gather_nd(Node& node) {
  const Slices slices = slices_of(node[0], node[1], to_axis(node.integer("batch_dims", 0), node[0].rank()));
  return gather(node[0], slices.space, slices.coordinates);
}

std::string_view reduction_of(Node& node) {
  return node.choice("reduction", {"none", "add", "mul", "min", "max", "mean"});
}

Traced scatter_reduced(const Traced& data, const Traced& updates, const std::vector<Coordinate>& coordinates,
                       std::string_view reduction) {
  if (reduction == "none") return scatter(data, updates, coordinates);
  if (data.dtype() == DType::boolean) {
    const std::string_view logical = reduction == "add" || reduction == "max" ? "max" : "min";
    return cast(scatter_reduced(cast(data, DType::int32), cast(updates, DType::int32), coordinates, logical),
                DType::boolean);
  }
  if (reduction == "mul") return scatter(data, updates, coordinates, ScalarOp::mul);
  if (reduction == "min") return scatter(data, updates, coordinates, ScalarOp::min);
  if (reduction == "max") return scatter(data, updates, coordinates, ScalarOp::max);
  if (reduction == "add") return scatter(data, updates, coordinates, ScalarOp::add);

  const DType wide =
      is_float(data.dtype()) ? widened(data).dtype() : (data.dtype() == DType::uint64 ? DType::uint64 : DType::int64);
  const auto ones = [&](const Traced& like) { return full(data.context(), wide, like.shape(), 1); };
  const Traced total = scatter(cast(data, wide), cast(updates, wide), coordinates, ScalarOp::add);
  const Traced count = scatter(ones(data), ones(updates), coordinates, ScalarOp::add);
  return cast((is_float(wide) ? total : total - floored_remainder(total, count)) / count, data.dtype());
}

Results import_scatter_elements(Node& node) {
  const Traced data = node[0];
  const Traced updates = assume_shape(node[2], with_rank(node[1], data.rank(), "the indices").shape());
  const int axis = node.axis(data.rank(), 0);
  std::vector<Coordinate> coordinates;
  for (int other = 0; other < data.rank(); ++other) {
    if (other != axis)
      require(node.context(), data.dim(other) - updates.dim(other),
              {"the updates {} are larger than the data {}", updates.shape(), data.shape()});
    coordinates.emplace_back(Expr::index(other, updates.dim(other)));
  }
  coordinates[axis] = from_end(node[1], data.dim(axis));
  return scatter_reduced(data, updates, coordinates, reduction_of(node));
}

struct Box {
  Dims corner;
  Dims extent;
};

/// The box that index tuples fill in row-major order, as those of a write to a slice do.
std::optional<Box> box_of(const Array& tuples, const Shape& shape) {
  const std::int64_t depth = tuples.dims().back();
  if (tuples.size() == 0 || !is_static(std::span(shape).first(depth))) return std::nullopt;
  const auto coordinate = [&](std::int64_t position) {
    const std::int64_t index = tuples.get(position).integer();
    return index < 0 ? index + shape[position % depth].constant() : index;
  };
  Box box;
  for (std::int64_t axis = 0; axis < depth; ++axis) {
    box.corner.push_back(coordinate(axis));
    box.extent.push_back(coordinate(tuples.size() - depth + axis) - box.corner[axis] + 1);
    if (box.extent[axis] <= 0) return std::nullopt;
  }
  if (element_count(box.extent) != tuples.size() / depth) return std::nullopt;
  for (std::int64_t tuple = 0; tuple < tuples.size() / depth; ++tuple) {
    std::int64_t rest = tuple;
    for (std::int64_t axis = depth - 1; axis >= 0; rest /= box.extent[axis--]) {
      if (coordinate((tuple * depth) + axis) != box.corner[axis] + (rest % box.extent[axis])) return std::nullopt;
    }
  }
  return box;
}

/// Joins the updates with the data around them, one axis at a time.
Traced write_box(const Traced& data, const Traced& updates, const Box& box, int axis) {
  if (axis == std::ssize(box.corner)) return reshape(updates, data.shape());
  const Expr end = box.corner[axis] + box.extent[axis];
  TracedList pieces = split_into(data, axis, {box.corner[axis], box.extent[axis], data.dim(axis) - end});
  pieces[1] = write_box(pieces[1], updates, box, axis + 1);
  return concat(pieces, axis);
}

Results import_scatter_nd(Node& node) {
  const Traced data = node[0];
  const Slices slices = slices_of(data, node[1], 0);
  const Traced updates = assume_shape(node[2], slices.space);
  const std::string_view reduction = reduction_of(node);
  if (const std::optional<Array> tuples = reduction == "none" ? try_known(node[1]) : std::nullopt) {
    if (const std::optional<Box> box = box_of(*tuples, data.shape())) return write_box(data, updates, *box, 0);
  }
  return scatter_reduced(data, updates, slices.coordinates, reduction);
}

Results import_tensor_scatter(Node& node) {
  const Traced cache = node[0];
  const int axis = node.axis(cache.rank(), -2);
  Shape shape = cache.shape();
  shape[axis] = node[1].dim(axis);
  Traced positions = along(iota(node.context(), shape[axis]), axis, cache.rank());
  if (const Traced starts = node.optional(2)) positions = positions + along(starts, 0, cache.rank());
  if (node.choice("mode", {"linear", "circular"}) == "circular")
    positions = apply(ScalarOp::rem, positions, cache.dim(axis));
  const Shape loop = indices_of(shape);
  std::vector<Coordinate> coordinates(loop.begin(), loop.end());
  coordinates[axis] = checked(positions, cache.dim(axis));
  return scatter(cache, assume_shape(node[1], shape), coordinates);
}

Results import_one_hot(Node& node) {
  const int rank = node[0].rank() + 1;
  const int axis = node.axis(rank, -1);
  const Expr depth = to_size(node[1]);
  const Traced indices = unsqueeze(cast(node[0], DType::int64), axis);
  const Traced chosen = node.opset() < 11 ? indices : select(less(indices, 0), indices + depth, indices);
  const Traced values = reshape(node[2], {2});
  return select(equal(chosen, along(iota(node.context(), depth), axis, rank)), at(values, 0, 1), at(values, 0, 0));
}

Results import_reverse_sequence(Node& node) {
  const std::int64_t time_axis = node.integer("time_axis", 0);
  check((time_axis == 0 || time_axis == 1) && node.integer("batch_axis", 1) == 1 - time_axis,
        "its axes must be 0 and 1");
  const Traced x = move_axis(node[0], static_cast<int>(time_axis), 0);
  return move_axis(reverse_steps(x, checked_lengths(node[1], x)), 0, static_cast<int>(time_axis));
}

}  // namespace

Traced checked_lengths(const Traced& lengths, const Traced& x) {
  return checked(assume_shape(flattened(lengths), {x.dim(1)}), x.dim(0) + 1);
}

Traced reverse_steps(const Traced& x, const Traced& lengths) {
  const Traced step = along(iota(x.context(), x.dim(0)), 0, x.rank());
  const Traced length = along(cast(lengths, DType::int64), 1, x.rank());
  return take_along(x, 0, broadcast(select(less(step, length), length - 1 - step, step), x.shape()));
}

std::span<const Operator> indexing_operators() {
  static constexpr auto kOperators = std::to_array<Operator>({
      {"Gather", import_gather},
      {"GatherElements", import_gather_elements},
      {"GatherND", import_gather_nd},
      {"OneHot", import_one_hot},
      {"ReverseSequence", import_reverse_sequence},
      {"Scatter", import_scatter_elements},
      {"ScatterElements", import_scatter_elements},
      {"ScatterND", import_scatter_nd},
      {"TensorScatter", import_tensor_scatter},
      {"com.microsoft.GatherND", import_gather_nd},
  });
  return kOperators;
}

}  // namespace tiercel::onnx
