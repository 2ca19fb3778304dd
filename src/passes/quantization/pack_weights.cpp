#include <algorithm>
#include <array>

#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/quantization/codes.h"
#include "passes/rewriter.h"

namespace tiercel::passes {
namespace {

using ir::Value;

/// One column for each block of a matrix that is plainly the same throughout its blocks. Else null.
Value* first_of_blocks(ir::Builder& builder, Value* matrix, std::int64_t block) {
  if (const auto* concat = matrix->made_by<ir::Concat>(); concat != nullptr && concat->axis == 0) {
    std::vector<Value*> pieces = matrix->node->operands;
    for (Value*& piece : pieces) piece = first_of_blocks(builder, piece, block);
    return std::ranges::count(pieces, nullptr) == 0 ? builder.concat(pieces, 0) : nullptr;
  }
  const auto* view = matrix->made_by<ir::View>();
  if (view == nullptr) return nullptr;
  const Shape shape{matrix->shape[0], matrix->shape[1] / block, block};
  const std::vector<Expr> at = indices_of(shape);
  const ir::IndexMap read = view->read.after({{at[0], (at[1] * block) + at[2]}, {}});
  const auto varies = [](const Expr& coordinate) { return coordinate.uses_index(2); };
  if (!read.guards.empty() || std::ranges::any_of(read.coordinates, varies)) return nullptr;
  return builder.view(matrix->operand(0), {shape[0], shape[1]}, read);
}

/// `codes` holds int32.
Value* packed_product(ir::Builder& builder, Value* left, const Array& codes, const Array& scales,
                      const Array& zero_points) {
  const std::span values(codes.data<std::int32_t>(), codes.size());
  const auto [least, greatest] = std::ranges::minmax(values);
  const int bits = (least < 0 ? least >= -8 && greatest < 8 : greatest < 16) ? 4 : 8;
  const int middle = 1 << (bits - 1);
  const int shift = least < 0 ? middle : 0;

  const Array bytes(DType::uint8, {codes.dims()[0], codes.dims()[1] * bits / 8});
  for (std::int64_t i = 0; i < bytes.size(); ++i) {
    bytes.data<std::uint8_t>()[i] =
        bits == 8 ? values[i] + shift : values[2 * i] + shift + (16 * (values[(2 * i) + 1] + shift));
  }
  const Array shifted(DType::float32, zero_points.dims());
  const std::span zeros(shifted.data<float>(), shifted.size());
  std::transform(zero_points.data<float>(), zero_points.data<float>() + zeros.size(), zeros.begin(),
                 [&](float zero) { return zero + static_cast<float>(shift); });
  std::vector operands{left, builder.constant(bytes), builder.constant(scales)};
  if (std::ranges::count(zeros, static_cast<float>(middle)) != shifted.size()) {
    operands.push_back(builder.constant(shifted));
  }
  return builder.add(ir::PackedMatMul{bits, codes.dims()[1] / scales.dims()[1]}, std::move(operands));
}

Value* with_packed_weights(Rewriter& rewriter, Value* value) {
  ir::Builder& builder = rewriter.builder();
  if (value->made_by<ir::MatMul>() == nullptr || !has_constant_weights(value) || value->dtype == DType::float64) {
    return nullptr;
  }
  const Shape& shape = value->operand(1)->shape;
  const std::optional<Coded> weights = match_coded(builder, value->operand(1));
  if (!weights || !is_integer(weights->codes->dtype) || !is_static(shape) || product(shape) == 0 ||
      !shape[1].is_multiple_of(32)) {
    return nullptr;
  }
  for (const std::int64_t block : std::to_array<std::int64_t>({shape[1].constant(), 256, 128, 64, 32, 16})) {
    Value* scale = shape[1].is_multiple_of(block) ? first_of_blocks(builder, weights->scale, block) : nullptr;
    Value* zero_point = scale != nullptr ? first_of_blocks(builder, weights->zero_point, block) : nullptr;
    if (zero_point == nullptr) continue;
    const std::optional<Array> codes = constant_values(weights->codes);
    const std::optional<Array> scales = constant_values(scale);
    const std::optional<Array> zero_points = constant_values(zero_point);
    if (!codes || !scales || !zero_points) return nullptr;
    return packed_product(builder, value->operand(0), codes->converted(DType::int32), *scales, *zero_points);
  }
  return nullptr;
}

}  // namespace

ir::Graph pack_weights(const ir::Graph& graph) { return rewrite(graph, with_packed_weights); }

}  // namespace tiercel::passes
