#include "onnx/ops/interpolation.h"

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
        extended.back().coordinates.emplace_back(cast(tap.position, DType::int32));
      }
    }
    neighbours = std::move(extended);
    if (neighbours.size() > kMostNeighbours) {
      fail(ErrorCode::unsupported, "interpolation between more than {} neighbours is not supported", kMostNeighbours);
    }
  }
  return neighbours;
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
