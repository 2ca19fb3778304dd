#include <array>
#include <bit>
#include <numbers>

#include "onnx/ops/operators.h"

namespace tiercel::onnx {
namespace {

/// SplitMix64's finaliser, in which every input bit changes half of the output bits.
Traced scrambled(Traced bits) {
  const auto fold = [&](int shift) {
    return apply(ScalarOp::bit_xor, bits, apply(ScalarOp::shift_right, bits, shift));
  };
  bits = fold(30) * std::bit_cast<std::int64_t>(0xBF58476D1CE4E5B9ULL);
  bits = fold(27) * std::bit_cast<std::int64_t>(0x94D049BB133111EBULL);
  return fold(31);
}

/// 64 random bits for each element, hashed from its position and a number that is new for each run.
Traced random_bits(Node& node, const Shape& shape, std::optional<std::int64_t> seed) {
  ImportContext& context = node.context();
  // Seeds that are neighbours must not give the same runs, one step apart.
  const ir::Nonce op{seed ? std::optional(static_cast<std::int64_t>(static_cast<std::uint64_t>(*seed) << 32U)) : seed};
  const Traced key = scrambled(cast({context, context.add_control(op, {})[0]}, DType::uint64));
  const Traced position = cast(reshape(iota(context, product(shape)), shape), DType::uint64);
  return scrambled(key + (position * std::bit_cast<std::int64_t>(0x9E3779B97F4A7C15ULL)));
}

Traced random_bits(Node& node, const Shape& shape) {
  if (!node.has("seed")) return random_bits(node, shape, std::nullopt);
  return random_bits(node, shape, std::bit_cast<std::int32_t>(static_cast<float>(node.real("seed"))));
}

/// A float in [0, 1) from one of the two halves of the bits.
Traced fraction(const Traced& bits, int half = 0) {
  constexpr int kLevels = 1 << 24;
  return cast(apply(ScalarOp::shift_right, bits, 32 * half) & (kLevels - 1), DType::float32) / kLevels;
}

/// The shape and type come from the input where there is one, and else from attributes.
template <bool IsLike, bool IsNormal>
Results import_random(Node& node) {
  check(IsLike || node.has("shape"), "the attribute 'shape' is missing");
  const Shape shape = IsLike ? node[0].shape() : to_shape(node.integers("shape").value_or(Dims()));
  const DType dtype = node.dtype("dtype", IsLike ? node[0].dtype() : DType::float32);
  const Traced bits = random_bits(node, shape);
  if (!IsNormal)
    return cast((fraction(bits) * (node.real("high", 1) - node.real("low", 0))) + node.real("low", 0), dtype);
  // Box and Muller's transform.
  const Traced normal =
      sqrt(log(1 - fraction(bits)) * -2) * apply(ScalarOp::cos, fraction(bits, 1) * (2 * std::numbers::pi));
  return cast((normal * node.real("scale", 1)) + node.real("mean", 0), dtype);
}

Results import_bernoulli(Node& node) {
  const Traced chance = cast(node[0], DType::float32);
  return cast(less(fraction(random_bits(node, chance.shape())), chance), node.dtype("dtype", node[0].dtype()));
}

/// The class that wins once Gumbel noise is added to the logits has their softmax for its distribution.
Results import_multinomial(Node& node) {
  const Traced logits = cast(with_rank(node[0], 2, "the input"), DType::float32);
  const Traced bits = random_bits(node, {logits.dim(0), node.positive("sample_size", 1), logits.dim(1)});
  const Traced noisy = unsqueeze(logits, 1) - log(-log(maximum(fraction(bits), 1e-9)));
  return cast(squeeze(arg_max(noisy, 2), {2}), node.dtype("dtype", DType::int32));
}

Results import_dropout(Node& node) {
  const Traced x = node[0];
  // Opsets that have it as an attribute leave training to the runtime, and this one does not train.
  node.disregard("ratio");
  const std::optional<std::int64_t> seed = node.has("seed") ? std::optional(node.integer("seed")) : std::nullopt;
  const Traced ratio =
      node.optional(1) ? cast(as_scalar(node[1]), DType::float32) : full(node.context(), DType::float32, {}, 0.5);
  if (!node.optional(2) || known_scalar(node[2], "Dropout's training mode").integer() == 0) {
    return {x, full(node.context(), node.opset() < 10 ? x.dtype() : DType::boolean, x.shape(), 1)};
  }
  const Traced is_kept = less_equal(ratio, fraction(random_bits(node, x.shape(), seed)));
  return {select(is_kept, x * cast(1 / (1 - ratio), x.dtype()), 0), is_kept};
}

}  // namespace

std::span<const Operator> random_operators() {
  static constexpr auto kOperators = std::to_array<Operator>({
      {"Bernoulli", import_bernoulli},
      {"Dropout", import_dropout},
      {"Multinomial", import_multinomial},
      {"RandomNormal", import_random<false, true>},
      {"RandomNormalLike", import_random<true, true>},
      {"RandomUniform", import_random<false, false>},
      {"RandomUniformLike", import_random<true, false>},
  });
  return kOperators;
}

}  // namespace tiercel::onnx
