#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/rows.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tiercel::cpu::HWY_NAMESPACE {
namespace {

/// Combines `term(column, Whole or Part)` over a row, in four chains that hide the latency of `combine`.
template <typename Term, typename Combine>
HWY_INLINE Vector fold(Index first, Index last, Vector identity, const Term& term, const Combine& combine) {
  Vector chains[4] = {identity, identity, identity, identity};
  for (; first + 4 * kLanes <= last; first += 4 * kLanes) {
    TIERCEL_UNROLLED
    for (int i = 0; i < 4; ++i) chains[i] = combine(chains[i], term(first + i * kLanes, Whole()));
  }
  for_each_vector(last - first, [&](Index column, auto part) HWY_ATTR {
    chains[0] = combine(chains[0], part.pad(term(first + column, part), identity));
  });
  return combine(combine(chains[0], chains[1]), combine(chains[2], chains[3]));
}

/// Long rows are summed in pieces, so that the rounding error does not grow with the length.
template <typename Term>
HWY_INLINE float sum_of(Index count, const Term& term) {
  constexpr Index kPiece = 256 * kLanes;
  double sum = 0;
  for (Index first = 0; first < count; first += kPiece) {
    const Vector sums = fold(first, std::min(first + kPiece, count), zero(), term,
                             [](Vector a, Vector b) HWY_ATTR { return hn::Add(a, b); });
    sum += hn::GetLane(hn::SumOfLanes(Floats(), sums));
  }
  return static_cast<float>(sum);
}

struct Elements {
  const float* in;
  template <typename Columns>
  HWY_INLINE Vector operator()(Index column, Columns part) const {
    return part.load(in + column);
  }
};

float reduce(ir::ScalarOp combine, const float* in, Index count) {
  if (combine == ir::ScalarOp::add) return sum_of(count, Elements{in});
  if (combine == ir::ScalarOp::mul) {
    double product = 1;
    for (Index i = 0; i < count; ++i) product *= in[i];
    return static_cast<float>(product);
  }
  const bool greatest = combine == ir::ScalarOp::max;
  const Vector best = greatest ? fold(0, count, splat(-kInfinity), Elements{in},
                                      [](Vector a, Vector b) HWY_ATTR { return greater_of(a, b); })
                               : fold(0, count, splat(kInfinity), Elements{in},
                                      [](Vector a, Vector b) HWY_ATTR { return lesser_of(a, b); });
  if (!hn::AllFalse(Floats(), hn::IsNaN(best))) return std::numeric_limits<float>::quiet_NaN();
  return hn::GetLane(greatest ? hn::MaxOfLanes(Floats(), best) : hn::MinOfLanes(Floats(), best));
}

/// A NaN that this drops still reaches every result of a softmax through the sum.
HWY_INLINE Vector greatest_of(const float* in, Index count) {
  return hn::MaxOfLanes(Floats(), fold(0, count, splat(-kInfinity), Elements{in},
                                       [](Vector a, Vector b) HWY_ATTR { return hn::Max(a, b); }));
}

void softmax_row(const float* in, Index count, float* out) {
  const Vector greatest = greatest_of(in, count);
  const float sum = sum_of(count, [&](Index column, auto part) HWY_ATTR {
    const Vector weight = weight_of(hn::Sub(part.load(in + column), greatest));
    part.store(weight, out + column);
    return weight;
  });
  const Vector scale = splat(1.0F / sum);
  for_each_vector(count, [&](Index column, auto part)
                             HWY_ATTR { part.store(hn::Mul(part.load(out + column), scale), out + column); });
}

/// The weights beside the greatest's 1 are summed on their own, so that the logarithm keeps their digits.
void log_softmax_row(const float* in, Index count, float* out) {
  const Vector greatest = greatest_of(in, count);
  const float lesser = sum_of(count, [&](Index column, auto part) HWY_ATTR {
    const Vector shifted = hn::Sub(part.load(in + column), greatest);
    part.store(shifted, out + column);
    return hn::IfThenZeroElse(hn::Eq(shifted, zero()), weight_of(shifted));
  });
  const float ties = sum_of(count, [&](Index column, auto part) HWY_ATTR {
    return hn::IfThenElseZero(hn::Eq(part.load(out + column), zero()), splat(1.0F));
  });
  const Vector shift = splat(std::log1p(lesser + (ties - 1)));
  for_each_vector(count, [&](Index column, auto part)
                             HWY_ATTR { part.store(hn::Sub(part.load(out + column), shift), out + column); });
}

void normalize_row(const float* in, Index count, float epsilon, bool centred, float* out) {
  const auto length = static_cast<float>(count);
  const Vector mean = splat(centred ? sum_of(count, Elements{in}) / length : 0.0F);
  const float squares = sum_of(count, [&](Index column, auto part) HWY_ATTR {
    const Vector deviation = hn::Sub(part.load(in + column), mean);
    return hn::Mul(deviation, deviation);
  });
  const Vector scale = splat(1.0F / std::sqrt(squares / length + epsilon));
  for_each_vector(count, [&](Index column, auto part) HWY_ATTR {
    part.store(hn::Mul(hn::Sub(part.load(in + column), mean), scale), out + column);
  });
}

/// Rows this short are transposed, so that each lane has a row of its own.
constexpr Index kLongestShortRow = 16;

/// Calls `body(change_each)` for each vector of rows. `change_each(f)` replaces every element `x` of them with `f(x)`.
template <typename Body>
HWY_INLINE void for_short_rows(const Rows& in, float* out, const Body& body) {
  constexpr Index kBatch = 128;
  HWY_ALIGN float columns[kLongestShortRow][kBatch];
  for (Index first = 0; first < in.count; first += kBatch) {
    const Index count = std::min(kBatch, in.count - first);
    for (Index i = 0; i < in.length; ++i) store(zero(), columns[i] + (count - 1) / kLanes * kLanes);
    transpose_matrix(in.data + first * in.stride, in.stride, count, in.length, columns[0], kBatch);
    for (Index row = 0; row < count; row += kLanes) {
      body([&](const auto& change) HWY_ATTR {
        for (Index i = 0; i < in.length; ++i) store(change(load(columns[i] + row)), columns[i] + row);
      });
    }
    transpose_matrix(columns[0], kBatch, in.length, count, out + first * in.length, in.length);
  }
}

void softmax(const Rows& in, bool log, float* out) {
  if (in.length > kLongestShortRow || log) {
    for (Index row = 0; row < in.count; ++row)
      (log ? log_softmax_row : softmax_row)(in.data + row * in.stride, in.length, out + row * in.length);
    return;
  }
  for_short_rows(in, out, [](const auto& change_each) HWY_ATTR {
    Vector greatest = splat(-kInfinity);
    Vector sum = zero();
    change_each([&](Vector x) HWY_ATTR {
      greatest = hn::Max(greatest, x);
      return x;
    });
    change_each([&](Vector x) HWY_ATTR {
      const Vector weight = weight_of(hn::Sub(x, greatest));
      sum = hn::Add(sum, weight);
      return weight;
    });
    const Vector scale = hn::Div(splat(1.0F), sum);
    change_each([&](Vector x) HWY_ATTR { return hn::Mul(x, scale); });
  });
}

void normalize(const Rows& in, float epsilon, bool centred, float* out) {
  if (in.length > kLongestShortRow || kLanes == 1) {
    for (Index row = 0; row < in.count; ++row)
      normalize_row(in.data + row * in.stride, in.length, epsilon, centred, out + row * in.length);
    return;
  }
  const Vector length = splat(static_cast<float>(in.length));
  for_short_rows(in, out, [&](const auto& change_each) HWY_ATTR {
    Vector sum = zero();
    Vector squares = zero();
    change_each([&](Vector x) HWY_ATTR {
      sum = hn::Add(sum, x);
      return x;
    });
    const Vector mean = centred ? hn::Div(sum, length) : zero();
    change_each([&](Vector x) HWY_ATTR {
      const Vector deviation = hn::Sub(x, mean);
      squares = hn::MulAdd(deviation, deviation, squares);
      return deviation;
    });
    const Vector scale = hn::Div(splat(1.0F), hn::Sqrt(hn::Add(hn::Div(squares, length), splat(epsilon))));
    change_each([&](Vector x) HWY_ATTR { return hn::Mul(x, scale); });
  });
}

void measure_columns(const Rows& in, bool centred, float* means, float* squares) {
  for_each_vector(in.length, [&](Index column, auto part) HWY_ATTR {
    const auto sum_down = [&](const auto& term) HWY_ATTR {
      Vector sums[2] = {zero(), zero()};
      for (Index row = 0; row < in.count; ++row) {
        sums[1] = hn::Add(std::exchange(sums[0], sums[1]), term(part.load(in.data + row * in.stride + column)));
      }
      return hn::Add(sums[0], sums[1]);
    };
    const Vector count = splat(static_cast<float>(in.count));
    const Vector mean = centred ? hn::Div(sum_down([](Vector x) HWY_ATTR { return x; }), count) : zero();
    part.store(mean, means + column);
    part.store(sum_down([&](Vector x) HWY_ATTR { return hn::Mul(hn::Sub(x, mean), hn::Sub(x, mean)); }),
               squares + column);
  });
}

}  // namespace

void add_row_routines(Routines& routines) {
  routines.reduce = reduce;
  routines.softmax = softmax;
  routines.normalize = normalize;
  routines.measure_columns = measure_columns;
}

}  // namespace tiercel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
