#include "quantize/rewrite.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <tuple>

#include "onnx/file/element_type.h"
#include "quantize/exposed.h"

namespace tiercel::quantizer {
namespace {

/// It is rounded to the model's type before any code is worked out from it.
Array scales_for(std::span<const float> limits, DType code, DType dtype) {
  const float least = dtype == DType::float16 ? 0x1p-24F : 0x1p-100F;
  Array scales(DType::float32, {std::ssize(limits)});
  std::ranges::transform(limits, scales.data<float>(), [&](float limit) {
    return limit == 0 ? 1 : std::max(limit / static_cast<float>(greatest_of(code)), least);
  });
  return scales.converted(dtype);
}

/// To the nearest, with ties to even. `value` is in the type's range.
std::uint8_t code_of(float value, DType code) {
  if (code == DType::int8) return static_cast<std::uint8_t>(std::lrint(value));
  // Counting in units of the last place makes rounding carry into the exponent.
  constexpr int kLeastExponent = -6;
  constexpr int kMantissaBits = 3;
  const float magnitude = std::abs(value);
  const int exponent = std::max((std::bit_cast<int>(magnitude) >> 23) - 127, kLeastExponent);
  const auto units = std::lrint(magnitude * std::bit_cast<float>((127 + kMantissaBits - exponent) << 23));
  return static_cast<std::uint8_t>((((exponent - kLeastExponent) << kMantissaBits) + units) | (value < 0 ? 0x80 : 0));
}

/// Calls `visit` with each position, its channel along `axis`, and for a matrix its place along the other axis.
void for_each_weight(const Dims& dims, int axis, const auto& visit) {
  const std::int64_t outer = element_count(std::span(dims).first(axis));
  const std::int64_t inner = element_count(std::span(dims).subspan(axis + 1));
  std::int64_t position = 0;
  for (std::int64_t before = 0; before < outer; ++before) {
    for (std::int64_t channel = 0; channel < dims[axis]; ++channel) {
      for (std::int64_t after = 0; after < inner; ++after) visit(position++, channel, before + after);
    }
  }
}

Rewriter::Weights quantized_weights(const Layer& layer, const Encoding& input) {
  const DType code = input.code == DType::uint8 ? DType::int8 : input.code;
  const Array floats = layer.weights.converted(DType::float32);
  const auto value_at = [&, data = floats.data<float>()](std::int64_t position, std::int64_t input_channel) {
    return input.smoothing.empty() ? data[position] : data[position] / input.smoothing[input_channel];
  };
  std::vector<float> limits(floats.dims()[layer.axis]);
  for_each_weight(floats.dims(), layer.axis, [&](std::int64_t position, std::int64_t channel, std::int64_t other) {
    limits[channel] = std::max(limits[channel], std::abs(value_at(position, other)));
  });
  Rewriter::Weights weights{code, Array(DType::uint8, floats.dims()), scales_for(limits, code, layer.weights.dtype()),
                            layer.axis};
  const Array scales = weights.scales.converted(DType::float32);
  const auto greatest = static_cast<float>(greatest_of(code));
  for_each_weight(floats.dims(), layer.axis, [&](std::int64_t position, std::int64_t channel, std::int64_t other) {
    const float scaled = value_at(position, other) / scales.data<float>()[channel];
    weights.codes.data<std::uint8_t>()[position] = code_of(std::clamp(scaled, -greatest, greatest), code);
  });
  return weights;
}

Array rounded_weights(const Rewriter::Weights& weights) {
  const onnx::NarrowType* narrow = onnx::as_narrow(weights.code);
  std::array<float, 256> values{};
  for (unsigned code = 0; code < values.size(); ++code) {
    values[code] = static_cast<float>(narrow != nullptr ? narrow->decode(code) : static_cast<std::int8_t>(code));
  }
  const Array scales = weights.scales.converted(DType::float32);
  const Array floats(DType::float32, weights.codes.dims());
  for_each_weight(floats.dims(), weights.axis, [&](std::int64_t position, std::int64_t channel, std::int64_t) {
    floats.data<float>()[position] =
        values[weights.codes.data<std::uint8_t>()[position]] * scales.data<float>()[channel];
  });
  return floats.converted(weights.scales.dtype());
}

/// Adds nodes in front of one layer.
struct Inserter {
  onnx::Draft* draft;
  const Layer* layer;

  [[nodiscard]] std::string constant(const std::string& stem, const TensorView& values) const {
    std::string name = draft->new_name(stem);
    draft->add_initializer(name, values);
    return name;
  }

  [[nodiscard]] std::string zeros(const std::string& stem, DType code, const Dims& shape) const {
    const std::vector<std::byte> bytes(element_count(shape));
    return constant(stem + "_zero_point", {bytes.data(), code, shape});
  }

  [[nodiscard]] std::string node(const char* op_type, const std::vector<std::string>& inputs, const std::string& stem,
                                 const Attributes& attributes = {}) const {
    std::string output = draft->new_name(stem);
    draft->add_node("", op_type, inputs, {output}, attributes);
    draft->move_last_node_before(layer->output);
    return output;
  }

  [[nodiscard]] std::string input(const Encoding& encoding) const {
    const std::string& name = layer->input;
    const DType dtype = layer->weights.dtype();
    std::string source = name;
    if (!encoding.smoothing.empty()) {
      const Array factors(DType::float32, {std::ssize(encoding.smoothing)});
      std::ranges::copy(encoding.smoothing, factors.data<float>());
      source =
          node("Mul", {name, constant(name + "_smoothing", view_of(factors.converted(dtype)))}, name + "_smoothed");
    }
    const Array step = scales_for({&encoding.limit, 1}, encoding.code, dtype).reshaped({});
    // ONNX Runtime drops a Relu, and fails on a Clip, that leads straight to FP8. This Max changes no code.
    if (encoding.code == DType::float8_e4m3fn && layer->follows_clamp) {
      const Array least = Array::scalar(dtype, -greatest_of(encoding.code) * step.get(0).real());
      source = node("Max", {source, constant(name + "_least", view_of(least))}, name + "_saturated");
    }
    const std::string scale = constant(name + "_scale", view_of(step));
    const std::string zero = zeros(name, encoding.code, {});
    const std::string codes = node("QuantizeLinear", {source, scale, zero}, name + "_quantized");
    return node("DequantizeLinear", {codes, scale, zero}, name + "_dequantized");
  }

  [[nodiscard]] std::string weights(const Rewriter::Weights& weights, WeightForm form) const {
    const std::string& name = layer->weight;
    if (form == WeightForm::rounded) return constant(name, view_of(rounded_weights(weights)));
    const std::vector<std::string> inputs{
        constant(name + "_quantized", {weights.codes.data<const void>(), weights.code, weights.codes.dims()}),
        constant(name + "_scale", view_of(weights.scales)), zeros(name, weights.code, weights.scales.dims())};
    return node("DequantizeLinear", inputs, name + "_dequantized", {{"axis", std::int64_t{weights.axis}}});
  }
};

}  // namespace

Rewriter::Rewriter(onnx::Draft model, std::span<const Layer> layers, const std::map<std::string, Encoding>& encodings)
    : model_(std::move(model)), layers_(layers), encodings_(&encodings) {
  std::map<std::tuple<std::string, int, std::string>, std::size_t> known;
  for (const Layer& layer : layers) {
    const Encoding& input = encodings.at(layer.input);
    const auto [entry, is_new] =
        known.try_emplace({layer.weight, layer.axis, input.smoothing.empty() ? "" : layer.input}, weights_.size());
    if (is_new) weights_.push_back(quantized_weights(layer, input));
    weights_of_.push_back(entry->second);
  }
}

onnx::Draft Rewriter::with(const std::vector<bool>& chosen, WeightForm form) const {
  onnx::Draft draft = model_;
  std::map<std::string, std::string> inputs;
  std::vector<std::string> weights(weights_.size());
  for (std::size_t i = 0; i < layers_.size(); ++i) {
    if (!chosen[i]) continue;
    const Layer& layer = layers_[i];
    const Inserter insert{&draft, &layer};
    if (!inputs.contains(layer.input)) inputs[layer.input] = insert.input(encodings_->at(layer.input));
    std::string& weight = weights[weights_of_[i]];
    if (weight.empty()) weight = insert.weights(weights_[weights_of_[i]], form);
    draft.set_node_input(layer.output, 0, inputs[layer.input]);
    draft.set_node_input(layer.output, 1, weight);
    // Otherwise the tensor would have to be stored as floats too.
    for (const auto& [sum, position, tensor] : layer.shortcuts) {
      if (inputs.contains(tensor) && encodings_->at(tensor).smoothing.empty()) {
        draft.set_node_input(sum, position, inputs[tensor]);
      }
    }
  }
  draft.prune(true);
  draft.drop_unused_initializers();
  return draft;
}

}  // namespace tiercel::quantizer
