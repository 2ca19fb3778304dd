// A short transform is one matrix product. A long one is factored into a few (Cooley and Tukey), and a length with no
// small factor becomes a convolution of a length that has them (Bluestein).
// In here a signal is [..., parts, samples]: a plane of real parts, and perhaps one of imaginary parts.
#include "onnx/ops/signals/fourier.h"

#include <bit>
#include <cmath>
#include <numbers>

#include "onnx/ops/shared.h"

namespace tiercel::onnx {
namespace {

/// Up to here one product costs less than the passes between two.
constexpr std::int64_t kLongestDirect = 512;
constexpr std::int64_t kLargestUsualRadix = 64;
/// A length that may vary up to this is served by one matrix. A longer one decides the factors, and so the structure.
constexpr std::int64_t kLongestVarying = 2048;

struct Transform {
  Expr length;
  Expr outputs;
  bool is_inverse = false;
  /// The result is divided by the length to this power. Each factor takes its share, which keeps 16 bits in range.
  double damping = 0;
  int output_parts = 2;
};

/// The cosines and sines of `steps` in `period` of a turn, in float64.
std::pair<Traced, Traced> rotations(const Traced& steps, const Expr& period, bool is_inverse) {
  const double turn = (is_inverse ? 2 : -2) * std::numbers::pi;
  const Traced angle = cast(apply(ScalarOp::rem, steps, period), DType::float64) * turn / period;
  return {apply(ScalarOp::cos, angle), apply(ScalarOp::sin, angle)};
}

Traced outer_product(ImportContext& context, const Expr& rows, const Expr& columns) {
  return unsqueeze(iota(context, rows), 1) * iota(context, columns);
}

/// `x` times complex numbers, whose parts have the shape of one plane.
Traced times(const Traced& x, const Traced& real, const Traced& imaginary) {
  const auto planes = [&](const TracedList& parts) { return cast(stack(parts, real.rank() - 1), x.dtype()); };
  if (x.dim(-2) == 1) return x * planes({real, imaginary});
  return (x * planes({real})) + (flip(x, x.rank() - 2) * planes({-imaginary, imaginary}));
}

Traced by_matrix(const Traced& x, const Transform& transform) {
  const int axis = x.rank() - 2;
  const auto [cosine, sine] =
      rotations(outer_product(x.context(), x.dim(-1), transform.outputs), transform.length, transform.is_inverse);
  Traced matrix = stack({stack({cosine, sine}, 1), stack({-sine, cosine}, 1)}, 0);
  matrix = slice(slice(matrix, 0, 0, x.dim(axis)), 2, 0, transform.output_parts);
  if (transform.damping != 0) {
    matrix = matrix /
             apply(ScalarOp::pow, cast(from_size(x.context(), transform.length), DType::float64), transform.damping);
  }
  const Traced y = matrix_product(merge_axes(x, axis, 2), merge_axes(merge_axes(cast(matrix, x.dtype()), 2, 2), 0, 2));
  return split_axis(y, axis, {transform.output_parts, transform.outputs});
}

/// The divisor nearest to an even share of the fewest passes. 1 where every divisor is too large.
std::int64_t first_radix(std::int64_t length) {
  const double bits = std::log2(length);
  const double share = bits / std::ceil(bits / std::log2(kLargestUsualRadix));
  const auto misfit = [&](std::int64_t radix) { return std::abs(std::log2(radix) - share); };
  std::int64_t best = 1;
  for (std::int64_t radix = 2; radix <= kLongestDirect && radix < length; ++radix) {
    if (length % radix == 0 && (best == 1 || misfit(radix) < misfit(best))) best = radix;
  }
  return best;
}

Traced by_factors(const Traced& x, const Transform& transform);

Traced by_convolution(const Traced& x, const Transform& transform) {
  const std::int64_t length = transform.length.constant();
  const auto padded = static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>((2 * length) - 1)));
  const auto chirp = [&](const Traced& positions) {
    return rotations(positions * positions, 2 * length, transform.is_inverse);
  };
  const Traced place = iota(x.context(), padded);
  const auto [filter_real, filter_imaginary] = chirp(minimum(place, padded - place));
  const Traced filter =
      by_factors(stack({filter_real, -filter_imaginary}, 0), {padded, padded}) * std::pow(length, -transform.damping);

  const auto [real, imaginary] = chirp(iota(x.context(), x.dim(-1)));
  const Traced spectrum = by_factors(times(x, real, imaginary), {padded, padded, false, 0.5});
  const Traced y =
      by_factors(times(spectrum, at(filter, 0, 0), at(filter, 0, 1)), {padded, transform.outputs, true, 0.5});
  const auto [last_real, last_imaginary] = chirp(iota(x.context(), transform.outputs));
  return slice(times(y, last_real, last_imaginary), y.rank() - 2, 0, transform.output_parts);
}

/// Sample `a * rest + b` reaches frequency `c + radix * d` by a transform from a to c, a rotation, and one from b to d.
Traced by_factors(const Traced& x, const Transform& transform) {
  const std::int64_t length = transform.length.constant();
  const std::int64_t radix = length <= kLargestUsualRadix ? 1 : first_radix(length);
  if (radix == 1) return length <= kLongestDirect ? by_matrix(x, transform) : by_convolution(x, transform);
  const std::int64_t rest = length / radix;
  const int parts = x.rank() - 2;
  const Expr used = ceil_div(x.dim(-1), rest);
  const Traced whole = split_axis(pad(x, parts + 1, 0, (used * rest) - x.dim(-1)), parts + 1, {used, rest});
  // [..., b, parts, c]
  const Traced first =
      by_matrix(move_axis(whole, parts + 2, parts), {radix, radix, transform.is_inverse, transform.damping});
  const auto [real, imaginary] = rotations(outer_product(x.context(), rest, radix), length, transform.is_inverse);
  const Traced rotated = move_axis(move_axis(times(first, real, imaginary), parts + 2, parts), parts + 1, parts + 2);
  Transform next = transform;
  next.length = rest;
  next.outputs = ceil_div(transform.outputs, radix);
  // [..., c, parts, d]
  const Traced second = by_factors(rotated, next);
  return slice(merge_axes(move_axis(second, parts, parts + 2), parts + 1, 2), parts + 1, 0, transform.outputs);
}

}  // namespace

Traced fourier_transform(const Traced& signal, const Expr& length, bool is_inverse, bool is_one_sided) {
  const int axis = to_axis(-2, signal.rank());
  const std::int64_t parts = known(signal.dim(-1), "whether a signal is complex");
  check(parts == 1 || parts == 2, "the last dimension must be 1 or 2");
  const Expr half = (length / 2) + 1;
  const bool gives_real = is_inverse && is_one_sided;
  const Expr inputs = min(signal.dim(axis), gives_real ? half : length);
  const Transform transform{length, is_one_sided && !is_inverse ? half : length, is_inverse, is_inverse ? 1.0 : 0.0,
                            gives_real ? 1 : 2};

  Traced x = transposed(slice(widened(signal), axis, 0, inputs));
  if (gives_real) {
    // Each frequency also stands for its mirror image, unless it is its own.
    const Traced frequency = iota(signal.context(), inputs);
    x = x * select(equal(frequency, 0) | equal(frequency * 2, length), x.number(1), 2);
  }
  if (length.upper() <= (length.is_constant() ? kLongestDirect : kLongestVarying) || inputs == 0) {
    return cast(transposed(by_matrix(x, transform)), signal.dtype());
  }
  // Squares of positions must fit int64.
  constexpr std::int64_t kLongest = std::int64_t{1} << 30U;
  check(known(length, "the length of a long Fourier transform") <= kLongest, "the length is above the limit of 2^30");
  // The factors want a fixed number of samples.
  if (!inputs.is_constant()) x = pad(x, axis + 1, 0, length - inputs);
  return cast(transposed(by_factors(x, transform)), signal.dtype());
}

}  // namespace tiercel::onnx
