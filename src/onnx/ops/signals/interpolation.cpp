#include "onnx/ops/signals/interpolation.h"

#include "core/fail.h"

namespace tiercel::onnx {
namespace {

/// Cubic interpolation in three dimensions, or linear in six.
constexpr std::size_t kMostNeighbours = 64;

/// One neighbour over all axes.
struct Neighbour {
  std::vector<Coordinate> coordinates;
  Traced weight;
  Traced is_read;
};

Traced both(ScalarOp op, const Traced& a, const Traced& b) {
  if (a && b) return apply(op, a, b);
  return a ? a : b;
}

Traced whole(const Traced& position) { return is_float(position.dtype()) ? cast(position, DType::int32) : position; }

std::vector<Neighbour> neighbours_of(const std::vector<Sampling>& axes) {
  std::vector<Neighbour> neighbours(1);
  for (const Sampling& axis : axes) {
    std::vector<Neighbour> extended;
    for (const Neighbour& neighbour : neighbours) {
      if (const auto* coordinate = std::get_if<Coordinate>(&axis)) {
        extended.emplace_back(neighbour).coordinates.push_back(*coordinate);
        continue;
      }
      for (const Tap& tap : std::get<Taps>(axis)) {
        extended.push_back({neighbour.coordinates, both(ScalarOp::mul, neighbour.weight, tap.weight),
                            both(ScalarOp::bit_and, neighbour.is_read, tap.is_read)});
        extended.back().coordinates.emplace_back(whole(tap.position));
      }
    }
    neighbours = std::move(extended);
    if (neighbours.size() > kMostNeighbours) {
      fail(ErrorCode::unsupported, "interpolation between more than {} neighbours is not supported", kMostNeighbours);
    }
  }
  return neighbours;
}

/// The taps as they are given, and none for an expression. A tensor of coordinates is one tap.
Taps taps_of(const Sampling& axis) {
  if (const auto* filter = std::get_if<Filter>(&axis)) return {filter->taps};
  if (const auto* taps = std::get_if<Taps>(&axis)) return *taps;
  const auto* coordinates = std::get_if<Traced>(&std::get<Coordinate>(axis));
  return coordinates != nullptr ? Taps{{*coordinates}} : Taps{};
}

/// Joins tensors that broadcast to a space of that rank along a new first axis.
Traced stacked(TracedList pieces, int rank) {
  Shape shape(rank, 1);
  for (const Traced& piece : pieces) shape = broadcast_shapes(piece.context(), shape, piece.shape());
  for (Traced& piece : pieces) piece = broadcast(piece, shape);
  return stack(pieces, 0);
}

Traced weighted_sum(const Traced& data, const Shape& space, const std::vector<Sampling>& axes, DType dtype,
                    bool skips) {
  ImportContext& context = data.context();
  if (data.size() == 0) return full(context, dtype, space, 0);
  ir::Resample op{{}, skips};
  std::vector operands{data.value()};
  for (const Sampling& axis : axes) {
    TracedList positions;
    TracedList weights;
    for (const Tap& tap : taps_of(axis)) {
      const Traced position = skips ? maximum(whole(tap.position), 0) : whole(tap.position);
      positions.push_back(tap.is_read ? select(tap.is_read, position, -1) : position);
      weights.push_back(tap.weight ? tap.weight : full(context, dtype, {}, 1));
    }
    op.addressing.push_back(positions.empty() ? std::optional(std::get<Expr>(std::get<Coordinate>(axis)))
                                              : std::nullopt);
    if (positions.empty()) continue;
    const bool is_stacked = std::holds_alternative<Filter>(axis);
    Shape shape = space;
    shape.insert(shape.begin(), is_stacked ? positions[0].dim(0) : Expr(std::ssize(positions)));
    for (const TracedList& pieces : {positions, weights}) {
      operands.push_back(
          broadcast(is_stacked ? pieces[0] : stacked(pieces, static_cast<int>(space.size())), shape).value());
    }
  }
  return {context, data.builder().add(std::move(op), std::move(operands))};
}

}  // namespace

DType coordinate_type(const Traced& x) { return x.dtype() == DType::float64 ? DType::float64 : DType::float32; }

Taps linear_taps(const Traced& coordinate) {
  const Traced below = floor(coordinate);
  const Traced fraction = coordinate - below;
  return {{below, 1 - fraction}, {below + 1, fraction}};
}

Traced cubic_kernel(const Traced& distance, double a) {
  const Traced near = (((distance * (a + 2)) - (a + 3)) * distance * distance) + 1;
  const Traced far = (((((distance - 5) * distance) + 8) * distance) - 4) * a;
  return select(less_equal(distance, 1), near, select(less(distance, 2), far, 0));
}

Taps cubic_taps(const Traced& coordinate, double a) {
  Taps taps;
  for (int offset = -1; offset <= 2; ++offset) {
    const Traced position = floor(coordinate) + offset;
    taps.push_back({position, cubic_kernel(abs(position - coordinate), a)});
  }
  return taps;
}

Taps only_inside(Taps taps, const Expr& extent) {
  for (Tap& tap : taps) tap.is_read = less_equal(0, tap.position) & less(tap.position, extent);
  return taps;
}

Traced interpolate(const Traced& data, const Shape& space, const std::vector<Sampling>& axes, ScalarOp combine) {
  Traced weight;
  bool skips = false;
  for (const Sampling& axis : axes) {
    for (const Tap& tap : taps_of(axis)) {
      if (tap.weight) weight = tap.weight;
      skips = skips || tap.is_read;
    }
  }
  if (weight && combine == ScalarOp::add) return weighted_sum(data, space, axes, weight.dtype(), skips);

  Traced total;
  for (const Neighbour& neighbour : neighbours_of(axes)) {
    Traced value = gather(data, space, neighbour.coordinates);
    if (neighbour.weight) value = cast(value, neighbour.weight.dtype()) * neighbour.weight;
    if (neighbour.is_read) value = select(neighbour.is_read, value, 0);
    total = both(combine, total, value);
  }
  return total;
}

}  // namespace tiercel::onnx
