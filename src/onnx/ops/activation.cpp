#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>
#include <numbers>

#include "core/fail.h"
#include "onnx/ops/operators.h"
#include "onnx/ops/shared.h"

namespace tiercel::onnx {
namespace {

struct Activation {
  std::string_view name;
  int parameters;
  float alpha;
  float beta;
  Traced (*compute)(const Traced& x, double alpha, double beta);
};

/// Those that recurrent and fused operators also name.
constexpr auto kActivations = std::to_array<Activation>({
    {"Affine", 2, 1, 0, [](const Traced& x, double alpha, double beta) { return (x * alpha) + beta; }},
    {"Celu", 1, 1, 0,
     [](const Traced& x, double alpha, double) {
       const Traced wide = widened(x);
       return cast(maximum(wide, 0) + minimum((exp(wide / alpha) - 1) * alpha, 0), x.dtype());
     }},
    {"Clip", 2, 0, 0, [](const Traced& x, double low, double high) { return clamp(x, low, high); }},
    {"Elu", 1, 1, 0,
     [](const Traced& x, double alpha, double) { return select(less(x, 0), scaled(exp(x) - 1, alpha), x); }},
    {"HardSigmoid", 2, 0.2F, 0.5F,
     [](const Traced& x, double alpha, double beta) { return clamp((x * alpha) + beta, 0, 1); }},
    {"HardSwish", 0, 0, 0,
     [](const Traced& x, double, double) { return x * activation("HardSigmoid", x, 1.0 / 6, 0.5); }},
    {"LeakyRelu", 1, 0.01F, 0, [](const Traced& x, double alpha, double) { return select(less(x, 0), x * alpha, x); }},
    {"ParametricSoftplus", 2, 1, 1,
     [](const Traced& x, double alpha, double beta) { return apply(ScalarOp::softplus, x * beta) * alpha; }},
    {"Relu", 0, 0, 0, [](const Traced& x, double, double) { return maximum(x, 0); }},
    {"ScaledTanh", 2, 1, 1, [](const Traced& x, double alpha, double beta) { return tanh(x * beta) * alpha; }},
    {"Selu", 2, 1.67326319217681884765625F, 1.05070102214813232421875F,
     [](const Traced& x, double alpha, double gamma) { return activation("Elu", x, alpha) * gamma; }},
    {"Sigmoid", 0, 0, 0, [](const Traced& x, double, double) { return sigmoid(x); }},
    {"Softplus", 0, 0, 0, [](const Traced& x, double, double) { return apply(ScalarOp::softplus, x); }},
    {"Softsign", 0, 0, 0, [](const Traced& x, double, double) { return x / (1 + abs(x)); }},
    {"Tanh", 0, 0, 0, [](const Traced& x, double, double) { return tanh(x); }},
    {"ThresholdedRelu", 1, 1, 0, [](const Traced& x, double alpha, double) { return select(less(alpha, x), x, 0); }},
});

const Activation& find_activation(std::string_view name) {
  const auto lower = [](unsigned char letter) { return std::tolower(letter); };
  for (const Activation& entry : kActivations) {
    if (std::ranges::equal(entry.name, name, {}, lower, lower)) return entry;
  }
  fail(ErrorCode::unsupported, "the activation '{}' is not supported", name);
}

Results import_prelu(Node& node) {
  const Traced x = node[0];
  const Traced slope = node.opset() < 7 && node[1].rank() == 1 && x.rank() > 2 ? along(node[1], 1, x.rank()) : node[1];
  return select(less(x, 0), x * slope, x);
}

Results import_shrink(Node& node) {
  const Traced x = is_float(node[0].dtype()) ? node[0] : cast(node[0], DType::float64);
  const double bias = node.real("bias", 0);
  const double lambda = node.real("lambd", 0.5);
  return cast(select(less(x, -lambda), x + bias, select(less(lambda, x), x - bias, 0)), node[0].dtype());
}

Traced gelu_of(Node& node, const Traced& x) { return gelu(x, node.choice("approximate", {"none", "tanh"}) == "tanh"); }
Traced swish_of(Node& node, const Traced& x) { return x * sigmoid(scaled(x, node.real("alpha", 1))); }

Results import_gelu(Node& node) { return gelu_of(node, node[0]); }
Results import_geglu(Node& node) { return cast(gelu_of(node, widened(node[0])) * widened(node[1]), node[0].dtype()); }
Results import_swish(Node& node) { return swish_of(node, node[0]); }
Results import_swiglu(Node& node) { return swish_of(node, node[0]) * node[1]; }
Results import_mish(Node& node) { return node[0] * tanh(apply(ScalarOp::softplus, node[0])); }

/// Before opset 13, everything from the axis on is one row.
Traced along_rows(Node& node, const std::function<Traced(const Traced&, int)>& compute) {
  const Traced x = node[0];
  if (node.opset() >= 13) return compute(x, node.axis(x.rank(), -1));
  const int axis = node.axis(x.rank(), 1);
  return reshape(compute(merge_axes(x, axis, x.rank() - axis), axis), x.shape());
}

Results import_softmax(Node& node) { return along_rows(node, softmax); }
Results import_log_softmax(Node& node) { return along_rows(node, log_softmax); }

Results import_hardmax(Node& node) {
  return along_rows(node, [](const Traced& x, int axis) {
    return cast(equal(arg_max(x, axis), along(iota(x.context(), x.dim(axis)), axis, x.rank())), x.dtype());
  });
}

}  // namespace

Traced gelu(const Traced& x, bool with_tanh) {
  if (!with_tanh) return apply(ScalarOp::gelu, x);
  // 1 + tanh(y) is 2 * sigmoid(2y), which does not cancel for negative y.
  const double slope = 2 * std::sqrt(2 / std::numbers::pi);
  const Traced wide = widened(x);
  return cast(wide * sigmoid(wide * (slope + (wide * wide * (slope * 0.044715)))), x.dtype());
}

Traced activation(std::string_view name, const Traced& x, std::optional<double> alpha, std::optional<double> beta) {
  const Activation& entry = find_activation(name);
  return entry.compute(x, alpha.value_or(entry.alpha), beta.value_or(entry.beta));
}

Traced activation(Node& node, std::string_view name, const Traced& x, const std::string& prefix) {
  const Activation& entry = find_activation(name);
  const double alpha = entry.parameters > 0 ? node.real(prefix + "alpha", entry.alpha) : 0;
  const std::string second = prefix + (entry.name == "Selu" ? "gamma" : "beta");
  return entry.compute(x, alpha, entry.parameters > 1 ? node.real(second, entry.beta) : 0);
}

Results import_activation(Node& node) { return activation(node, node.op_type(), node[0], ""); }

int activation_parameters(std::string_view name) { return find_activation(name).parameters; }

std::span<const Operator> activation_operators() {
  static constexpr auto kOperators = std::to_array<Operator>({
      {"Celu", import_activation},
      {"Elu", import_activation},
      {"GeGLU", import_geglu},
      {"Gelu", import_gelu},
      {"HardSigmoid", import_activation},
      {"HardSwish", import_activation},
      {"Hardmax", import_hardmax},
      {"LeakyRelu", import_activation},
      {"LogSoftmax", import_log_softmax},
      {"Mish", import_mish},
      {"PRelu", import_prelu},
      {"Relu", import_activation},
      {"Selu", import_activation},
      {"Shrink", import_shrink},
      {"Softmax", import_softmax},
      {"Softsign", import_activation},
      {"SwiGLU", import_swiglu},
      {"Swish", import_swish},
      {"ThresholdedRelu", import_activation},
  });
  return kOperators;
}

}  // namespace tiercel::onnx
