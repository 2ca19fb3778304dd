#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "ir/reference/ops.h"

namespace tiercel::ir::reference {
namespace {

/// Four running sums, since one would wait on each addition.
template <typename T>
T dot(const T* a, const T* b, std::int64_t count) {
  T s0 = 0;
  T s1 = 0;
  T s2 = 0;
  T s3 = 0;
  std::int64_t i = 0;
  for (; i + 4 <= count; i += 4) {
    s0 += a[i] * b[i];
    s1 += a[i + 1] * b[i + 1];
    s2 += a[i + 2] * b[i + 2];
    s3 += a[i + 3] * b[i + 3];
  }
  for (; i < count; ++i) s0 += a[i] * b[i];
  return (s0 + s1) + (s2 + s3);
}

/// Calls `run(a, b, zeroed result)` with doubles, or with unsigned integers so that overflow wraps.
template <typename Run>
Array contract_widely(const Call& call, Run run) {
  const DType wide = is_float(call.dtype) ? DType::float64 : DType::int64;
  Array result(wide, call.dims);
  if (result.size() > 0) {
    std::fill_n(result.data(), result.bytes(), std::byte{0});
    const Array a = call.operands[0].converted(wide);
    const Array b = call.operands[1].converted(wide);
    if (wide == DType::float64) {
      run(a.data<const double>(), b.data<const double>(), result.data<double>());
    } else {
      run(a.data<const std::uint64_t>(), b.data<const std::uint64_t>(), result.data<std::uint64_t>());
    }
  }
  return result.converted(call.dtype);
}

std::int64_t batch_count(const Dims& dims) { return element_count(std::span(dims).first(dims.size() - 2)); }

}  // namespace

Array compute(const MatMul& /*op*/, const Call& call) {
  return contract_widely(call, [&](const auto* a, const auto* b, auto* out) {
    constexpr std::int64_t kColumnsInCache = 32;
    const std::int64_t depth = call.operands[1].dims().back();
    const std::int64_t columns = call.dims.back();
    const std::int64_t batches = batch_count(call.operands[1].dims());
    const std::int64_t rows = element_count(call.dims) / columns / batches;
    for (std::int64_t batch = 0; batch < batches; ++batch) {
      for (std::int64_t left = 0; left < columns; left += kColumnsInCache) {
        for (std::int64_t row = batch * rows; row < (batch + 1) * rows; ++row) {
          InterruptScope::poll();
          for (std::int64_t column = left; column < std::min(left + kColumnsInCache, columns); ++column) {
            out[(row * columns) + column] = dot(a + (row * depth), b + (((batch * columns) + column) * depth), depth);
          }
        }
      }
    }
  });
}

Array compute(const PackedMatMul& op, const Call& call) {
  const Array& codes = call.operands[PackedMatMul::kCodes];
  const Array weights(DType::float32, {codes.dims()[0], call.operands[0].dims().back()});
  const bool has_zero_points = call.operands.size() > PackedMatMul::kZeroPoints;
  for (std::int64_t i = 0; i < weights.size(); ++i) {
    const int code = (codes.data<std::uint8_t>()[i * op.bits / 8] >> (i * op.bits % 8)) % (1 << op.bits);
    const float zero = has_zero_points ? call.operands[PackedMatMul::kZeroPoints].data<float>()[i / op.block]
                                       : static_cast<float>(1 << (op.bits - 1));
    weights.data<float>()[i] =
        (static_cast<float>(code) - zero) * call.operands[PackedMatMul::kScales].data<float>()[i / op.block];
  }
  const std::array operands{call.operands[0], weights};
  return compute(MatMul{}, {operands, call.sizes, call.dtype, call.dims});
}

Array compute(const Conv& op, const Call& call) {
  return contract_widely(call, [&](const auto* x, const auto* weights, auto* out) {
    const Dims& dims = call.operands[0].dims();
    const auto image = std::span(dims).subspan(1, op.windows.size());
    const Dims pads = window_pads(op.windows, call.sizes);
    const Dims taps = window_sizes(op.windows);
    const std::int64_t filters = call.dims.back();
    const std::int64_t depth = dims.back() / op.groups;
    const std::int64_t filter_size = element_count(taps) * depth;
    for_each_row(call.dims, [&](const Dims& output, std::int64_t start) {
      const auto* tap_weights = weights;
      for_each_index(taps, [&](const Dims& tap) {
        const std::int64_t pixel = window_position(op.windows, pads, image, std::span(output).subspan(1), tap);
        for (std::int64_t filter = 0; pixel >= 0 && filter < filters; ++filter) {
          const std::int64_t group = filter / (filters / op.groups);
          const auto* channels = x + (((output[0] * element_count(image)) + pixel) * dims.back()) + (group * depth);
          out[start + filter] += dot(channels, tap_weights + (filter * filter_size), depth);
        }
        tap_weights += depth;
      });
    });
  });
}

Array compute(const Attention& op, const Call& call) {
  const Array q = call.operands[0].converted(DType::float64);
  const Array k = call.operands[1].converted(DType::float64);
  const Array v = call.operands[2].converted(DType::float64);
  const std::int64_t queries = q.dims().end()[-2];
  const std::int64_t keys = k.dims().end()[-2];
  const std::int64_t depth = q.dims().back();
  const std::int64_t width = v.dims().back();
  Array result(DType::float64, call.dims);
  std::fill_n(result.data<double>(), result.size(), 0.0);
  constexpr double kHidden = -std::numeric_limits<double>::infinity();
  std::vector<double> weights(keys);
  for (std::int64_t row = 0; keys > 0 && row < batch_count(q.dims()) * queries; ++row) {
    const std::int64_t first_key = row / queries * keys;
    for (std::int64_t key = 0; key < keys; ++key) {
      const double bias = call.operands.size() > 3 ? call.operands[3].get((row * keys) + key).real() : 0;
      const double score = dot(q.data<double>() + (row * depth), k.data<double>() + ((first_key + key) * depth), depth);
      const double scaled = op.cap != 0 ? op.cap * std::tanh(op.scale * score / op.cap) : op.scale * score;
      weights[key] = op.hidden_score && bias == kHidden ? *op.hidden_score : scaled + bias;
      if (op.causal && key > (row % queries) + op.causal->evaluate(call.sizes)) weights[key] = kHidden;
    }
    if (op.zeroes != Attention::Zeroes::none && std::ranges::count(weights, kHidden) == keys) continue;
    const double greatest = std::ranges::max(weights);
    double sum = 0;
    for (double& weight : weights) {
      weight = std::exp(weight - greatest);
      sum += weight;
    }
    if (op.zeroes == Attention::Zeroes::nan_rows && std::isnan(sum)) continue;
    double* out = result.data<double>() + (row * width);
    for (std::int64_t key = 0; key < keys; ++key) {
      const double share = weights[key] / sum;
      const double* value = v.data<double>() + ((first_key + key) * width);
      for (std::int64_t i = 0; i < width; ++i) out[i] += share * value[i];
    }
  }
  return result.converted(call.dtype);
}

}  // namespace tiercel::ir::reference
