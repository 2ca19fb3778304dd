#pragma once

#include <array>
#include <functional>
#include <limits>
#include <string>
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
/// The same with the node's attributes for parameters, whose names start with `prefix`.
Traced activation(Node& node, std::string_view name, const Traced& x, const std::string& prefix);
/// For a node that is named after its activation.
Results import_activation(Node& node);
/// How many of alpha and beta it has.
int activation_parameters(std::string_view name);

// elementwise.cpp
double greatest_finite(DType dtype);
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
Traced variance(const Traced& x, const Axes& axes);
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

// pooling.cpp
/// With the node's attributes.
Traced average_pool(Node& node, const Traced& x);
Traced max_pool(Node& node, const Traced& x);

// convolution.cpp
Traced channels_last(const Traced& x);
Traced channels_first(const Traced& x);
/// Channels first, as ONNX has it. The bias may be left out.
Traced convolve(const Traced& x, const Traced& weights, const Traced& bias, const std::vector<ir::Window>& windows,
                std::int64_t groups);
Traced convolve(Node& node, const Traced& x, const Traced& weights, const Traced& bias);
/// The weights' spatial dimensions, checked against `kernel_shape`.
Dims kernel_of(Node& node, const Traced& weights);

// sampling.cpp
/// The modes have GridSample's names.
Traced grid_sample(const Traced& x, const Traced& grid, std::string_view mode, std::string_view padding,
                   bool aligns_corners);

// reduction.cpp
/// For choosing one element along an axis: an empty axis is an error, unless the result is empty too.
void require_elements(const Traced& x, int axis);

// selection.cpp
struct Sorted {
  Traced values;
  Traced positions;
};
/// Along the last axis. Equal elements keep their order.
Sorted top(const Traced& x, const Expr& k, bool largest);

/// Boxes lie along the last axis. These give both least coordinates and then both greatest, from any two opposite
/// corners, and from a centre and a size.
Traced ordered_corners(const Traced& boxes);
Traced corners_from_centres(const Traced& boxes);

/// As in `ir::Nms`, but the floats may have any type.
struct Suppression {
  Traced boxes;         ///< [batch, 1 or classes, boxes, 4]
  Traced scores;        ///< [batch, classes, boxes]
  Traced most_kept;     ///< An integer scalar, for each class.
  Traced most_overlap;  ///< A scalar.
  Traced threshold;     ///< A scalar, or left out.
  ir::Nms op;           ///< Its room follows from `most_kept`.
};
struct Kept {
  Traced numbers;  ///< int32 [batch, classes, a capacity]: the kept boxes, best first, and then -1.
  Traced counts;   ///< int64 [batch, classes]
};
/// Every operator's non-maximum suppression. No shape depends on the data.
Kept non_max_suppression(const Suppression& task);

// control_flow.cpp
/// Takes the step's number and the states. It gives whether to go on, the states, and then rows.
using ItemStep = std::function<Items(const Traced& number, const Items& states)>;
/// A run-time loop whose states may be sequences. It gives the last states and the stacked rows.
Items loop_with_items(const Traced& most_steps, const Traced& starts, const Items& states, const ItemStep& step);

// slicing.cpp
Results import_slice(Node& node);
TracedList split_into(const Traced& x, int axis, const Shape& lengths);

// indexing.cpp
/// A length for each sequence of a [time, batch, ...] tensor. One outside [0, time] is an error.
Traced checked_lengths(const Traced& lengths, const Traced& x);
/// Reverses the first `lengths[b]` steps of a [time, batch, ...] tensor.
Traced reverse_steps(const Traced& x, const Traced& lengths);

// attention.cpp
/// [batch, steps, heads * size] as [batch, heads, steps, size], and the reverse.
Traced split_heads(const Traced& x, std::int64_t heads);
Traced merge_heads(const Traced& x);
/// Over [batch, heads, steps, size]. The bias may be left out.
Traced attend(const Traced& q, const Traced& k, const Traced& v, const Traced& bias, double scale);
Traced attend(const Traced& q, const Traced& k, const Traced& v, const Traced& bias, const ir::Attention& op);
/// The same written out, in float32 or wider: the scaled scores, those after a soft cap if it is positive, those with
/// the bias, and the softmax.
std::array<Traced, 4> attention_stages(const Traced& q, const Traced& k, const Traced& bias, double scale, double cap);
double default_scale(const Traced& q);
/// Repeats grouped key or value heads until there is one for each of `heads`.
Traced for_each_head(const Traced& x, const Expr& heads);
/// A rotary embedding of each head's first pairs: as many as the cosines and sines have along their last axis.
Traced rotated(const Traced& x, const Traced& cosine, const Traced& sine, bool is_interleaved);

}  // namespace tiercel::onnx
