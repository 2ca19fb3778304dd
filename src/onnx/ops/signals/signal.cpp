#include <array>
#include <numbers>

#include "onnx/ops/operators.h"
#include "onnx/ops/shared.h"
#include "onnx/ops/signals/fourier.h"

namespace tiercel::onnx {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

/// `a0 - a1 cos(t) + a2 cos(2t)`.
Traced cosine_window(Node& node, double a0, double a1, double a2) {
  const Expr size = to_size(node[0]);
  const Traced angle =
      cast(iota(node.context(), size), DType::float64) * kTurn / (node.flag("periodic", true) ? size : size - 1);
  Traced window = a0 - (apply(ScalarOp::cos, angle) * a1);
  if (a2 != 0) window = window + (apply(ScalarOp::cos, angle * 2) * a2);
  return cast(window, node.dtype("output_datatype", DType::float32));
}

Results import_hann_window(Node& node) { return cosine_window(node, 0.5, 0.5, 0); }
Results import_blackman_window(Node& node) { return cosine_window(node, 0.42, 0.5, 0.08); }

Results import_hamming_window(Node& node) {
  if (node.opset() < 29) return cosine_window(node, 25.0 / 46, 21.0 / 46, 0);
  return cosine_window(node, node.real("alpha", 0.54), node.real("beta", 0.46), 0);
}

Results import_dft(Node& node) {
  const Traced x = node[0];
  const std::int64_t given = node.optional(2) ? known_scalar(node[2], "DFT's axis").integer()
                                              : node.integer("axis", node.opset() < 20 ? 1 : -2);
  const int axis = to_axis(given, x.rank());
  check(axis < x.rank() - 1, "the last axis holds the real and imaginary parts, and cannot be transformed");
  const bool is_inverse = node.flag("inverse");
  const bool is_one_sided = node.flag("onesided");
  const Expr own_length = is_inverse && is_one_sided ? (x.dim(axis) - 1) * 2 : x.dim(axis);
  const Expr length = node.optional(1) ? to_size(node[1]) : own_length;
  return move_axis(fourier_transform(move_axis(x, axis, x.rank() - 2), length, is_inverse, is_one_sided), x.rank() - 2,
                   axis);
}

Results import_stft(Node& node) {
  const Traced signal = node[0].rank() == 2 ? unsqueeze(node[0], 2) : with_rank(node[0], 3, "the signal");
  const std::int64_t hop = known_scalar(node[1], "STFT's frame step").integer();
  check(hop > 0, "the frame step must be positive");
  const Traced window = node.optional(2);
  const Expr own_length = window ? window.size() : signal.dim(1);
  const Expr length = node.optional(3) ? known_scalar(node[3], "STFT's frame length").integer() : own_length;
  require(node.context(), min(length, signal.dim(1) - length),
          {"the signal is shorter than a frame: it has {} samples, and a frame {}", signal.dim(1), length});

  const Shape shape{signal.dim(0), ((signal.dim(1) - length) / hop) + 1, length, signal.dim(2)};
  const Shape loop = indices_of(shape);
  const Traced frames =
      signal.with(signal.builder().view(signal.value(), shape, {{loop[0], (loop[1] * hop) + loop[2], loop[3]}, {}}));
  return fourier_transform(window ? frames * along(window, 2, 4) : frames, length, false, node.flag("onesided", true));
}

Results import_mel_weight_matrix(Node& node) {
  const auto real = [&](int position) { return cast(as_scalar(node[position]), DType::float64); };
  const auto numbers = [&](const Expr& count) { return cast(iota(node.context(), count), DType::float64); };
  const Expr bands = to_size(node[0]);
  // The mel scale is this logarithm times a constant, which cancels.
  const Traced lowest = log(1 + (real(3) / 700));
  const Traced step = (log(1 + (real(4) / 700)) - lowest) / (bands + 2);
  const Traced hertz = (exp(lowest + (numbers(bands + 2) * step)) - 1) * 700;
  const Traced edges = floor((real(1) + 1) * hertz / real(2));

  const Traced left = slice(edges, 0, 0, bands);
  const Traced centre = slice(edges, 0, 1, bands);
  const Traced right = slice(edges, 0, 2, bands);
  const Traced bin = unsqueeze(numbers((to_size(node[1]) / 2) + 1), 1);
  const Traced slope = select(less(bin, centre), (bin - left) / (centre - left), (right - bin) / (right - centre));
  return cast(select(equal(bin, centre), 1, maximum(slope, 0)), node.dtype("output_datatype", DType::float32));
}

}  // namespace

std::span<const Operator> signal_operators() {
  static constexpr auto kOperators = std::to_array<Operator>({
      {"BlackmanWindow", import_blackman_window},
      {"DFT", import_dft},
      {"HammingWindow", import_hamming_window},
      {"HannWindow", import_hann_window},
      {"MelWeightMatrix", import_mel_weight_matrix},
      {"STFT", import_stft},
  });
  return kOperators;
}

}  // namespace tiercel::onnx
