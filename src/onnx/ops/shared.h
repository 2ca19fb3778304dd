#pragma once

#include <limits>
#include <vector>

#include "onnx/import/node.h"

/// What one family of importers lends to another.
namespace tiercel::onnx {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// activation.cpp
Traced gelu(const Traced& x, bool with_tanh);
/// By its operator's name. Parameters that are not given take that operator's defaults.
Traced activation(std::string_view name, const Traced& x, std::optional<double> alpha = {},
                  std::optional<double> beta = {});
/// How many of alpha and beta it has.
int activation_parameters(std::string_view name);

// elementwise.cpp
Traced log1p(const Traced& x);
/// The remainder that has the divisor's sign.
Traced floored_remainder(const Traced& a, const Traced& b);

// cast.cpp
/// Between any two supported types.
Traced convert(const Traced& x, DType dtype, bool saturate = true, std::string_view round_mode = "up");

// linear.cpp
/// NumPy's matmul in full, with vectors.
Traced matrix_product(const Traced& a, const Traced& b);
Traced gemm(Node& node);
/// `x * factor`, with no node where that is 1.
Traced scaled(const Traced& x, double factor);

// normalization.cpp
Traced normalized(const Traced& x, const Axes& axes, double epsilon, bool centred = true);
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
Shape spatial_shape(const Traced& x);
/// The coordinate that each [output, tap] reads.
Expr window_coordinate(const ir::Window& window, const Expr& output, const Expr& tap);

// convolution.cpp
/// Channels first, as ONNX has it. The bias may be left out.
Traced convolve(const Traced& x, const Traced& weights, const Traced& bias, const std::vector<ir::Window>& windows,
                std::int64_t groups);
Traced convolve(Node& node, const Traced& x, const Traced& weights, const Traced& bias);
/// The weights' spatial dimensions, checked against `kernel_shape`.
Dims kernel_of(Node& node, const Traced& weights);

// slicing.cpp
TracedList split_into(const Traced& x, int axis, const Shape& lengths);

// indexing.cpp
/// Reverses the first `lengths[b]` steps of a [time, batch, ...] tensor.
Traced reverse_steps(const Traced& x, const Traced& lengths);

// attention.cpp
/// [batch, steps, heads * size] as [batch, heads, steps, size], and the reverse.
Traced split_heads(const Traced& x, std::int64_t heads);
Traced merge_heads(const Traced& x);
/// Over [batch, heads, steps, size]. The bias may be left out.
Traced attend(const Traced& q, const Traced& k, const Traced& v, const Traced& bias, double scale);
double default_scale(const Traced& q);

}  // namespace tiercel::onnx
