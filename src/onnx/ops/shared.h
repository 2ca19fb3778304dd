#pragma once

#include <limits>
#include <vector>

#include "onnx/import/node.h"

/// What one family of importers lends to another.
namespace tiercel::onnx {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// activation.cpp
Tensor gelu(const Tensor& x, bool with_tanh);
/// By its operator's name. Parameters that are not given take that operator's defaults.
Tensor activation(std::string_view name, const Tensor& x, std::optional<double> alpha = {},
                  std::optional<double> beta = {});
/// How many of alpha and beta it has.
int activation_parameters(std::string_view name);

// elementwise.cpp
Tensor log1p(const Tensor& x);
/// The remainder that has the divisor's sign.
Tensor floored_remainder(const Tensor& a, const Tensor& b);

// cast.cpp
/// Between any two supported types.
Tensor convert(const Tensor& x, DType dtype, bool saturate = true, std::string_view round_mode = "up");

// linear.cpp
/// NumPy's matmul in full, with vectors.
Tensor matrix_product(const Tensor& a, const Tensor& b);
Tensor gemm(Node& node);
/// `x * factor`, with no node where that is 1.
Tensor scaled(const Tensor& x, double factor);

// normalization.cpp
Tensor normalized(const Tensor& x, const Axes& axes, double epsilon, bool centred = true);
Results layer_normalization(Node& node, bool centred);

// windows.cpp
/// The sliding windows of a node over the spatial axes of an [N, C, spatial...] tensor.
struct Sliding {
  std::vector<ir::Window> windows;
  Shape end_pads;
};
/// Reads `strides`, `dilations`, `pads` and `auto_pad`.
Sliding sliding_windows(Node& node, const Shape& image, const Dims& kernel, bool ceil_mode = false);
/// A list with a positive entry for each spatial axis.
Dims positive_list(Node& node, std::string_view name, int count);
Shape spatial_shape(const Tensor& x);
/// The coordinate that each [output, tap] reads.
Expr window_coordinate(const ir::Window& window, const Expr& output, const Expr& tap);

// convolution.cpp
/// Channels first, as ONNX has it. The bias may be left out.
Tensor convolve(const Tensor& x, const Tensor& weights, const Tensor& bias, const std::vector<ir::Window>& windows,
                std::int64_t groups);
Tensor convolve(Node& node, const Tensor& x, const Tensor& weights, const Tensor& bias);
/// The weights' spatial dimensions, checked against `kernel_shape`.
Dims kernel_of(Node& node, const Tensor& weights);

// slicing.cpp
Tensors split_into(const Tensor& x, int axis, const Shape& lengths);

// indexing.cpp
/// Reverses the first `lengths[b]` steps of a [time, batch, ...] tensor.
Tensor reverse_steps(const Tensor& x, const Tensor& lengths);

// attention.cpp
/// [batch, steps, heads * size] as [batch, heads, steps, size], and the reverse.
Tensor split_heads(const Tensor& x, std::int64_t heads);
Tensor merge_heads(const Tensor& x);
/// Over [batch, heads, steps, size]. The bias may be left out.
Tensor attend(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& bias, double scale);
double default_scale(const Tensor& q);

}  // namespace tiercel::onnx
