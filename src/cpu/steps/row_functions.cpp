#include "cpu/steps/row_functions.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <type_traits>

#include "core/fail.h"

namespace tiercel::cpu {
namespace {

using ir::ScalarOp;

template <typename T>
bool is_nan(T value) {
  if constexpr (std::is_floating_point_v<T>) return std::isnan(value);
  return false;
}

/// A total order in which NaN is the greatest.
template <typename T>
bool is_greater(T a, T b) {
  return a > b || (is_nan(a) && !is_nan(b));
}

template <typename In, typename Out, typename Function>
RowFunction row_by_row(Function function) {
  return [function](Scratch& /*scratch*/, Matrix in, Index rows, std::span<const Matrix> results) {
    for (Index row = 0; row < rows; ++row) function(in.row<In>(row), results[0].row<Out>(row));
  };
}

RowFunction make(const ir::Softmax& softmax, DType dtype, Index length, const Routines& routines) {
  const bool log = softmax.log;
  if (dtype != DType::float64) {
    return
        [=, routine = routines.softmax](Scratch& /*scratch*/, Matrix in, Index rows, std::span<const Matrix> results) {
          routine({in.row<float>(0), in.stride, rows, length}, log, results[0].row<float>(0));
        };
  }
  return row_by_row<double, double>([=](const double* in, double* out) {
    const double greatest = *std::max_element(in, in + length);
    // The weights beside the greatest's 1 are summed on their own, so that the logarithm keeps their digits.
    double lesser = 0;
    double ties = -1;
    for (Index i = 0; i < length; ++i) {
      const double shifted = in[i] - greatest;
      const double weight = std::exp(shifted);
      (shifted == 0 ? ties : lesser) += weight;
      out[i] = log ? shifted : weight;
    }
    const double rest = lesser + ties;
    const double shift = std::log1p(rest);
    for (Index i = 0; i < length; ++i) out[i] = log ? out[i] - shift : out[i] / (1 + rest);
  });
}

RowFunction make(const ir::Norm& norm, DType dtype, Index length, const Routines& routines) {
  const double epsilon = norm.epsilon;
  const bool centred = norm.centred;
  if (dtype != DType::float64) {
    return [=, routine = routines.normalize](Scratch& /*scratch*/, Matrix in, Index rows,
                                             std::span<const Matrix> results) {
      routine({in.row<float>(0), in.stride, rows, length}, static_cast<float>(epsilon), centred,
              results[0].row<float>(0));
    };
  }
  return row_by_row<double, double>([=](const double* in, double* out) {
    const auto count = static_cast<double>(length);
    const double mean = centred ? std::accumulate(in, in + length, 0.0) / count : 0.0;
    double squares = 0;
    for (Index i = 0; i < length; ++i) squares += (in[i] - mean) * (in[i] - mean);
    for (Index i = 0; i < length; ++i) out[i] = (in[i] - mean) / std::sqrt(squares / count + epsilon);
  });
}

RowFunction make(const ir::Scan& scan, DType dtype, Index length, const Routines& /*routines*/) {
  return visit_lane(dtype, [&]<typename T>(T) {
    return row_by_row<T, T>([=, adds = scan.combine == ScalarOp::add](const T* in, T* out) {
      std::conditional_t<std::is_floating_point_v<T>, double, T> running = adds ? 0 : 1;
      for (Index i = 0; i < length; ++i) out[i] = static_cast<T>(running = adds ? running + in[i] : running * in[i]);
    });
  });
}

RowFunction make(const ir::Reduce& reduce, DType dtype, Index length, const Routines& routines) {
  const ScalarOp combine = reduce.combine;
  if (length == 0) {
    return [=](Scratch& /*scratch*/, Matrix /*in*/, Index rows, std::span<const Matrix> results) {
      fill_lanes(dtype, ir::identity_of(combine, dtype), rows, results[0].data);
    };
  }
  if (lane_type(dtype) == DType::float32) {
    return row_by_row<float, float>(
        [=, routine = routines.reduce](const float* in, float* out) { *out = routine(combine, in, length); });
  }
  return visit_lane(dtype, [&]<typename T>(T) {
    return row_by_row<T, T>([=](const T* in, T* out) {
      *out = std::accumulate(in + 1, in + length, in[0], [=](T a, T b) {
        if (combine == ScalarOp::add) return a + b;
        if (combine == ScalarOp::mul) return a * b;
        return is_nan(b) || (combine == ScalarOp::max ? b > a : b < a) ? b : a;
      });
    });
  });
}

/// For short rows, such as a pixel's classes: one pass, with no branch that depends on the data.
template <typename T, bool kLargest>
RowFunction find_in_short_rows(Index length, bool prefers_last) {
  return row_by_row<T, Index>([=](const T* in, Index* out) {
    const Index step = prefers_last ? -1 : 1;
    Index found = prefers_last ? length - 1 : 0;
    T best = in[found];
    bool has_nan = is_nan(best);
    for (Index left = length - 1, i = found + step; left > 0; --left, i += step) {
      const Index wins = -static_cast<Index>(kLargest ? in[i] > best : in[i] < best);
      found += (i - found) & wins;
      best = kLargest ? std::max(best, in[i]) : std::min(best, in[i]);
      has_nan |= is_nan(in[i]);
    }
    if (has_nan) found = prefers_last ? length - 1 : 0;
    while (has_nan && !is_nan(in[found])) found += step;
    *out = found;
  });
}

RowFunction make(const ir::ArgReduce& arg, DType dtype, Index length, const Routines& routines) {
  return visit_lane(dtype, [&]<typename T>(T) {
    if (length > 0 && length <= 2 * kMaxLanes) {
      return (arg.largest ? find_in_short_rows<T, true> : find_in_short_rows<T, false>)(length, arg.last);
    }
    return row_by_row<T, Index>([=, reduce = routines.reduce](const T* in, Index* out) {
      *out = 0;
      if (length == 0) return;
      T best = in[0];
      if constexpr (std::is_same_v<T, float>) {
        best = reduce(arg.largest ? ScalarOp::max : ScalarOp::min, in, length);
      } else {
        for (Index i = 1; i < length; ++i)
          best = is_nan(in[i]) || (arg.largest ? in[i] > best : in[i] < best) ? in[i] : best;
      }
      Index position = arg.last ? length - 1 : 0;
      while (in[position] != best && !is_nan(in[position])) position += arg.last ? -1 : 1;
      *out = position;
    });
  });
}

/// Keeps up to twice as many candidates as are wanted, and halves them when the list is full. The worst of those kept
/// then turns nearly all later elements away with one comparison.
template <typename T, bool kLargest>
void select_top(Scratch& scratch, const T* in, Index length, Index k, T* values, Index* positions) {
  struct Candidate {
    T value;
    Index position;
  };
  const auto beats = [](T a, T b) { return kLargest ? is_greater(a, b) : is_greater(b, a); };
  const auto precedes = [&](const Candidate& a, const Candidate& b) {
    return beats(a.value, b.value) || (!beats(b.value, a.value) && a.position < b.position);
  };

  const Scratch::Scope scope(scratch);
  const Index capacity = std::min(length, 2 * k + 32);
  auto* kept = scratch.take<Candidate>(capacity);
  for (Index i = 0; i < capacity; ++i) kept[i] = {in[i], i};
  Index count = capacity;
  for (Index next = capacity;;) {
    std::nth_element(kept, kept + k - 1, kept + count, precedes);
    if (next == length) break;
    const T worst = kept[k - 1].value;
    for (count = k; next < length && count < capacity; ++next) {
      if (kLargest ? in[next] <= worst : in[next] >= worst) continue;
      if (beats(in[next], worst)) kept[count++] = {in[next], next};
    }
  }
  std::sort(kept, kept + k, precedes);
  for (Index i = 0; i < k; ++i) {
    values[i] = kept[i].value;
    positions[i] = kept[i].position;
  }
}

/// The results' strides are `k`.
RowFunction make(const ir::TopK& top, DType dtype, Index length, const Routines& /*routines*/) {
  return visit_lane(dtype, [&]<typename T>(T) -> RowFunction {
    const auto select = top.largest ? select_top<T, true> : select_top<T, false>;
    return [=](Scratch& scratch, Matrix in, Index rows, std::span<const Matrix> results) {
      for (Index row = 0; row < rows; ++row) {
        select(scratch, in.row<T>(row), length, results[0].stride, results[0].row<T>(row), results[1].row<Index>(row));
      }
    };
  });
}

}  // namespace

RowFunction make_row_function(const ir::Op& anchor, DType dtype, Index length, const Routines& routines) {
  return std::visit(
      [&](const auto& op) -> RowFunction {
        if constexpr (requires { make(op, dtype, length, routines); }) return make(op, dtype, length, routines);
        fail(ErrorCode::internal, "internal error, please report it: {} does not work on rows", ir::name_of(anchor));
      },
      anchor);
}

}  // namespace tiercel::cpu
