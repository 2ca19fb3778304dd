#pragma once

#include <vector>

#include "onnx/lang/traced.h"

/// Sampling between the elements of a tensor, for Resize, GridSample, RoiAlign and DeformConv.
namespace tiercel::onnx {

/// One neighbour along one axis.
struct Tap {
  Traced position;  ///< A whole number, as a float.
  Traced weight;    ///< Left out where it is 1.
  Traced is_read;   ///< Left out where it always is. A tap that is not read counts as zero.
};
using Taps = std::vector<Tap>;

/// The type in which coordinates into `x` are computed.
DType coordinate_type(const Traced& x);

Taps linear_taps(const Traced& coordinate);
Taps cubic_taps(const Traced& coordinate, double a);
/// Keys' kernel, at a distance that is not negative.
Traced cubic_kernel(const Traced& distance, double a);
/// Leaves out the taps that lie outside the axis. Otherwise they read its edge.
Taps only_inside(Taps taps, const Expr& extent);

/// All the taps of an axis, along the first axis of tensors that broadcast to [taps, space...].
struct Filter {
  Tap taps;
};

/// For each axis of the data: a coordinate as `gather` takes it, or taps that broadcast to `space`.
using Sampling = std::variant<Coordinate, Taps, Filter>;
/// Combines the weighted neighbours. Filters can only be added up.
Traced interpolate(const Traced& data, const Shape& space, const std::vector<Sampling>& axes,
                   ScalarOp combine = ScalarOp::add);

}  // namespace tiercel::onnx
