#include <algorithm>

#include "ir/reference/ops.h"

namespace tiercel::ir::reference {
namespace {

struct SampledAxis {
  std::int64_t extent;
  std::int64_t stride;
  Array positions;
  Array weights;
};

struct Sampler {
  Array data;
  bool skips;
  std::int64_t results;

  [[nodiscard]] double sum(std::span<const SampledAxis> axes, std::int64_t result, std::int64_t offset) const {
    if (axes.empty()) return data.data<double>()[offset];
    const SampledAxis& axis = axes.front();
    double total = 0;
    for (std::int64_t tap = result; tap < axis.positions.size(); tap += results) {
      const std::int64_t position = axis.positions.get(tap).integer();
      if (skips && position < 0) continue;
      const std::int64_t step = std::clamp<std::int64_t>(position, 0, axis.extent - 1) * axis.stride;
      total += axis.weights.get(tap).real() * sum(axes.subspan(1), result, offset + step);
    }
    return total;
  }
};

}  // namespace

Array compute(const Resample& op, const Call& call) {
  Array result(call.dtype, call.dims);
  const Sampler sampler{call.operands[0].converted(DType::float64), op.skips, result.size()};
  if (sampler.data.size() == 0 || result.size() == 0) {
    std::fill_n(result.data(), result.bytes(), std::byte{0});
    return result;
  }
  const Dims strides = dense_strides(sampler.data.dims());
  Expr direct = 0;
  std::vector<SampledAxis> axes;
  for (std::size_t axis = 0; axis < strides.size(); ++axis) {
    if (const std::optional<Expr>& coordinate = op.addressing[axis]) {
      direct = direct + *coordinate * strides[axis];
    } else {
      const std::size_t first = 1 + (2 * axes.size());
      axes.push_back({sampler.data.dims()[axis], strides[axis], call.operands[first], call.operands[first + 1]});
    }
  }
  const IndexTable table(direct, call.dims, call.sizes);
  Dims row(row_length(call.dims));
  for_each_row(call.dims, [&](const Dims& outer, std::int64_t position) {
    table.fill_row(outer, row);
    for (const std::int64_t offset : row) {
      result.set(position, sampler.sum(axes, position, offset));
      ++position;
    }
  });
  return result;
}

}  // namespace tiercel::ir::reference
