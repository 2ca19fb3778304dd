// What ONNX Runtime's quantisers write, and what its optimiser fuses that into.
#include <array>

#include "core/fail.h"
#include "onnx/contrib/microsoft.h"
#include "onnx/file/element_type.h"
#include "onnx/ops/operators.h"
#include "onnx/ops/quantized/quantization.h"
#include "onnx/ops/shared.h"

namespace tiercel::onnx {
namespace {

/// One scale for a whole tensor, and the zero point that follows it.
Quantization whole_at(Node& node, int position) {
  return {as_scalar(node[position]), node.optional(position + 1) ? as_scalar(node[position + 1]) : Traced()};
}

/// The input that a scale and a zero point follow.
Traced real_at(Node& node, int position) { return dequantize(node[position], whole_at(node, position + 1)); }

/// A QLinear operator with one input.
Results on_reals(Node& node, const std::function<Traced(const Traced&)>& compute) {
  const bool is_last = node.flag("channels_last");
  const Traced y = compute(is_last ? channels_first(real_at(node, 0)) : real_at(node, 0));
  return quantize(is_last ? channels_last(y) : y, whole_at(node, 3), node[0].dtype());
}

template <ScalarOp Op>
Results import_qlinear_binary(Node& node) {
  return quantize(apply(Op, real_at(node, 0), real_at(node, 3)), whole_at(node, 6), node[0].dtype());
}

Results import_qlinear_activation(Node& node) {
  const std::string_view name = node.op_type().substr(std::string_view("QLinear").size());
  return on_reals(node, [&](const Traced& x) { return activation(node, name, x, ""); });
}

Results import_qlinear_average_pool(Node& node) {
  return on_reals(node, [&](const Traced& x) { return average_pool(node, x); });
}

Results import_qlinear_global_average_pool(Node& node) {
  return on_reals(node, [](const Traced& x) { return mean(x, axis_range(2, x.rank())); });
}

Results import_qlinear_reduce_mean(Node& node) {
  return on_reals(node, [&](const Traced& x) {
    const Dims listed = node.integers("axes").value_or(Dims());
    const Axes axes = listed.empty() ? axis_range(0, x.rank()) : to_axes(listed, x.rank());
    return node.flag("keepdims", true) ? mean(x, axes) : squeeze(mean(x, axes), axes);
  });
}

Results import_qlinear_softmax(Node& node) {
  return on_reals(node, [&](const Traced& x) {
    const int axis = node.axis(x.rank(), -1);
    if (node.integer("opset") >= 13) return softmax(x, axis);
    return reshape(softmax(merge_axes(x, axis, x.rank() - axis), axis), x.shape());
  });
}

Results import_qlinear_concat(Node& node) {
  TracedList pieces;
  for (int position = 2; position < node.input_count(); position += 3) pieces.push_back(real_at(node, position));
  return quantize(concat(pieces, node.axis(node[2].rank())), whole_at(node, 0), node[2].dtype());
}

Results import_qlinear_where(Node& node) {
  return quantize(select(node[0], real_at(node, 1), real_at(node, 4)), whole_at(node, 7), node[1].dtype());
}

Results import_microsoft_qlinear_conv(Node& node) {
  if (!node.flag("channels_last")) return quantized_convolution(node, node[0]);
  return channels_last(quantized_convolution(node, channels_first(node[0])));
}

Results import_qgemm(Node& node) {
  const auto operand = [&](int position, std::string_view flag) {
    return node.flag(flag) ? transposed(with_rank(node[position], 2, "A and B")) : node[position];
  };
  const Traced y = dequantized_product(operand(0, "transA"), {scaled(node[1], node.real("alpha", 1)), node.optional(2)},
                                       operand(3, "transB"), {node[4], node.optional(5)}, node.optional(6));
  if (!node.optional(7)) return y;
  return quantize(y, whole_at(node, 7), node.optional(8) ? node[8].dtype() : node[0].dtype());
}

Results import_dynamic_quantize_matmul(Node& node) {
  return plus_optional(product_with_quantized(node[0], node[1], {node[2], node.optional(3)}), node.optional(4));
}

Results import_matmul_integer_to_float(Node& node) {
  // The optimiser may have found the two scales in either order, so they broadcast as they did in its Mul.
  const Traced total = cast(integer_product(node[0], node.optional(4), node[1], node.optional(5)), DType::float32);
  const Traced y = total * (cast(node[2], DType::float32) * cast(node[3], DType::float32));
  return plus_optional(cast(y, node[2].dtype()), node.optional(6));
}

Results import_matmul_integer16(Node& node) { return integer_product(node[0], {}, node[1], {}); }

Results import_qattention(Node& node) {
  const Traced projected =
      dequantized_product(node[0], {node[3], node.optional(6)}, node[1], {node[4], node.optional(7)});
  if (node.flag("past_present_share_buffer"))
    fail(ErrorCode::unsupported, "the attribute 'past_present_share_buffer' is not supported");
  return attend_projected(node, cast(projected, node[2].dtype()) + node[2], node.optional(5), node.optional(8));
}

Results import_qembed_layer_normalization(Node& node) {
  // Inputs 2 to 6 have their scales six places on, and their zero points eleven.
  const auto real = [&](int position, const Traced& codes) {
    return dequantize(codes, {as_scalar(node[position + 6]), as_scalar(node[position + 11])});
  };
  const auto rows = [&](int table, const Traced& indices) { return real(table, take(node[table], 0, indices)); };
  return embed_and_normalize(node, rows, {}, real(5, node[5]), real(6, node[6]));
}

std::int64_t bits_of(Node& node) {
  const std::int64_t bits = node.integer("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8) fail(ErrorCode::unsupported, "the attribute 'bits' must be 2, 4 or 8");
  return bits;
}

/// The first `count` codes in the bytes of the last axis, low bits first.
Traced codes_in(const Traced& bytes, std::int64_t bits, const Expr& count) {
  check(bytes.dtype() == DType::uint8, "packed codes must be uint8");
  const int last = bytes.rank() - 1;
  const Traced shifts = cast(iota(bytes.context(), 8 / bits) * bits, DType::uint8);
  const Traced codes = apply(ScalarOp::shift_right, unsqueeze(bytes, last + 1), shifts) & ((1 << bits) - 1);
  return slice(bits == 8 ? bytes : merge_axes(codes, last, 2), last, 0, count);
}

Results import_matmul_nbits(Node& node) {
  // It allows less accuracy, and does not ask for it.
  node.disregard("accuracy_level");
  if (node.flag("weight_prepacked"))
    fail(ErrorCode::unsupported, "weights that are packed for one GPU are not supported");
  const std::int64_t bits = bits_of(node);
  const std::int64_t block = node.positive("block_size");
  const Expr depth = node.positive("K");
  const Expr columns = node.positive("N");
  const Expr blocks = ceil_div(depth, block);
  const auto rows_of = [&](const Traced& x) { return reshape(x, {columns, x.size() / columns}); };
  const Traced codes = codes_in(rows_of(node[1]), bits, depth);
  const auto by_weight = [&](const Traced& x) {
    const Traced by_block = assume_shape(x, {columns, blocks});
    if (!node.optional(4)) return spread(by_block, codes, 1, block);
    return take(by_block, 1, checked(slice(flattened(node[4]), 0, 0, depth), blocks));
  };
  Quantization by{by_weight(rows_of(node[2])), codes.number(1 << (bits - 1))};
  if (const Traced given = node.optional(3)) {
    by.zero_point = by_weight(is_float(given.dtype()) ? rows_of(given) : codes_in(rows_of(given), bits, blocks));
  }
  return plus_optional(matrix_product(node[0], transposed(cast(dequantize(codes, by), node[0].dtype()))),
                       node.optional(5));
}

/// The two code books of bitsandbytes: a 4-bit float, and quantiles of the normal distribution.
Traced code_book(ImportContext& context, bool is_normal) {
  static constexpr auto kFloat = std::to_array<Scalar>({0.0, 1.0 / 192, 2.0 / 3, 1.0, 1.0 / 3, 0.5, 1.0 / 6, 0.25, -0.0,
                                                        -1.0 / 192, -2.0 / 3, -1.0, -1.0 / 3, -0.5, -1.0 / 6, -0.25});
  static constexpr auto kNormal = std::to_array<Scalar>(
      {-1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453, -0.28444138169288635, -0.18477343022823334,
       -0.09105003625154495, 0.0, 0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224,
       0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0});
  return constant(context, Array::of(DType::float32, {16}, is_normal ? kNormal : kFloat));
}

Results import_matmul_bnb4(Node& node) {
  // It only keeps ONNX Runtime from packing the weights.
  node.disregard("training_mode");
  const Shape shape{node.positive("N"), node.positive("K")};
  const Traced bytes = flattened(node[1]);
  const Traced pairs = stack({apply(ScalarOp::shift_right, bytes, 4), bytes & 15}, 1);
  const Traced values =
      take(code_book(node.context(), node.flag("quant_type")), 0, slice(flattened(pairs), 0, 0, product(shape)));
  const Traced real = dequantize(values, {spread(flattened(node[2]), values, 0, node.positive("block_size"))});
  const Traced weights = cast(reshape(real, shape), node[0].dtype());
  return matrix_product(node[0], node.flag("transB", true) ? transposed(weights) : weights);
}

Results import_gather_block_quantized(Node& node) {
  const Traced data = node[0];
  const int axis = to_axis(node.integer("gather_axis", 0), data.rank());
  const int blocked_axis = to_axis(node.integer("quantize_axis", 1), data.rank());
  const std::int64_t bits = bits_of(node);
  const bool is_packed = data.dtype() == DType::uint8;
  const Traced codes = is_packed ? codes_in(data, bits, data.dim(-1) * (8 / bits)) : data;
  const std::int64_t stated = node.integer("block_size", 128);
  const std::int64_t block = stated > 0 ? stated : known(codes.dim(blocked_axis), "the size of a block");
  const Traced indices = from_end(node[1], codes.dim(axis));
  // Gathering comes first, so that the table is never held as floats.
  const auto chosen = [&](const Traced& parameter) {
    return take(broadcast(spread(parameter, codes, blocked_axis, block), codes.shape()), axis, indices);
  };
  Quantization by{chosen(node[2]), is_packed ? codes.number(1 << (bits - 1)) : Traced()};
  if (node.optional(3)) by.zero_point = chosen(is_packed ? codes_in(node[3], bits, node[2].dim(-1)) : node[3]);
  return cast(dequantize(take(codes, axis, indices), by), node[2].dtype());
}

}  // namespace

std::span<const Operator> microsoft_quantized_operators() {
  static constexpr auto kOperators = std::to_array<Operator>({
      {"com.microsoft.DynamicQuantizeMatMul", import_dynamic_quantize_matmul},
      {"com.microsoft.GatherBlockQuantized", import_gather_block_quantized},
      {"com.microsoft.MatMulBnb4", import_matmul_bnb4},
      {"com.microsoft.MatMulInteger16", import_matmul_integer16},
      {"com.microsoft.MatMulIntegerToFloat", import_matmul_integer_to_float},
      {"com.microsoft.MatMulNBits", import_matmul_nbits},
      {"com.microsoft.QAttention", import_qattention},
      {"com.microsoft.QEmbedLayerNormalization", import_qembed_layer_normalization},
      {"com.microsoft.QGemm", import_qgemm},
      {"com.microsoft.QLinearAdd", import_qlinear_binary<ScalarOp::add>},
      {"com.microsoft.QLinearAveragePool", import_qlinear_average_pool},
      {"com.microsoft.QLinearConcat", import_qlinear_concat},
      {"com.microsoft.QLinearConv", import_microsoft_qlinear_conv},
      {"com.microsoft.QLinearGlobalAveragePool", import_qlinear_global_average_pool},
      {"com.microsoft.QLinearLeakyRelu", import_qlinear_activation},
      {"com.microsoft.QLinearMul", import_qlinear_binary<ScalarOp::mul>},
      {"com.microsoft.QLinearReduceMean", import_qlinear_reduce_mean},
      {"com.microsoft.QLinearSigmoid", import_qlinear_activation},
      {"com.microsoft.QLinearSoftmax", import_qlinear_softmax},
      {"com.microsoft.QLinearWhere", import_qlinear_where},
  });
  return kOperators;
}

}  // namespace tiercel::onnx
