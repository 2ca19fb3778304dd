#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <variant>
#include <vector>

#include "core/array.h"
#include "core/shape.h"
#include "ir/builtin.h"
#include "ir/index_map.h"
#include "ir/scalar_op.h"

namespace tiercel::plugin {
struct Call;
}  // namespace tiercel::plugin

namespace tiercel::ir {

class Graph;

/// One of the graph's inputs.
struct Input {
  bool operator==(const Input&) const = default;
};

struct Constant {
  Array data;
  /// Constants up to this size compare by value, and larger ones by address.
  static constexpr std::size_t kComparedBytes = 256;
  bool operator==(const Constant& other) const;
};

/// An int64 tensor whose element is `value` at that element's indices. It also carries sizes into tensors.
struct Iota {
  Shape shape;
  Expr value;
  bool operator==(const Iota&) const = default;
};

/// Operands all have the result's shape: broadcasting is a View.
struct Elementwise {
  ScalarOp op;
  DType dtype;  ///< The result's.
  bool operator==(const Elementwise&) const = default;
};

/// The element at an index is the operand's at `read(index)`, or `fill` where `read` is undefined.
struct View {
  Shape shape;
  IndexMap read;
  /// Where each element of the operand lands, if none lands twice. It lets the view ride on its producer's store.
  std::optional<IndexMap> inverse;
  Scalar fill;
  bool operator==(const View&) const = default;
};

struct Concat {
  int axis;
  bool operator==(const Concat&) const = default;
};

/// One entry for each axis of the data: an expression over the loop indices, or nothing where the coordinate comes from
/// the next index operand. Index operands are int32 or int64, have the loop's shape, and are clamped into the axis.
using Addressing = std::vector<std::optional<Expr>>;

/// Operands: the data, then one or more index tensors. The result has the index tensors' shape.
struct Gather {
  Addressing addressing;
  bool operator==(const Gather&) const = default;
};

/// Operands: the data, the updates, then one or more index tensors with the updates' shape.
/// The result is the data with each update stored at its address, or combined with what is there.
struct Scatter {
  Addressing addressing;
  std::optional<ScalarOp> combine;  ///< add, mul, min or max.
  bool operator==(const Scatter&) const = default;
};

/// A weighted sum of neighbours: resizing, and sampling between pixels. Operands: the data, then for each axis that has
/// no address its taps' positions (int32 or int64) and their weights, both [taps, result...]. Each combination of one
/// tap for each such axis adds its element times its weights. The result has the weights' type, float32 or float64.
struct Resample {
  Addressing addressing;
  /// Whether a tap at a negative position is left out. Other positions are clamped into the axis.
  bool skips = false;
  bool operator==(const Resample&) const = default;
};

/// Reduced axes stay, with size 1. Reducing nothing gives the identity. Floats accumulate in float32 or wider.
struct Reduce {
  ScalarOp combine;       ///< add, mul, min or max.
  std::vector<int> axes;  ///< Sorted.
  bool operator==(const Reduce&) const = default;
};

/// The int64 position of the greatest or least element along an axis, which stays with size 1. NaN wins.
struct ArgReduce {
  int axis;
  bool largest;
  bool last;  ///< Which of equal elements wins.
  bool operator==(const ArgReduce&) const = default;
};

/// A sliding window along one axis: output `o` reads `o * stride - pad + k * dilation` for each `k` below `size`.
/// Positions outside the input are skipped, so the output's size alone decides the padding at the end.
struct Window {
  std::int64_t size = 1;
  std::int64_t stride = 1;
  std::int64_t dilation = 1;
  Expr pad = 0;
  Expr output;
  bool operator==(const Window&) const = default;
};

struct WindowReduce {
  ScalarOp combine;             ///< add or max.
  std::vector<Window> windows;  ///< One for every axis of the operand.
  bool operator==(const WindowReduce&) const = default;
};

/// An inclusive running sum or product.
struct Scan {
  ScalarOp combine;  ///< add or mul.
  int axis;
  bool operator==(const Scan&) const = default;
};

/// The `k` greatest or least elements along the last axis, sorted, and their int64 positions.
/// Of equal elements the earlier comes first; NaN counts as the greatest.
struct TopK {
  Expr k;
  bool largest;
  bool operator==(const TopK&) const = default;
};

/// The positions of the true elements of a bool vector, in order, and then -1 up to its length. The second result is
/// their count, an int64 scalar.
struct Compact {
  DType dtype;  ///< The positions': int32 or int64.
  bool operator==(const Compact&) const = default;
};

/// Greedy non-maximum suppression, for each image and class by itself. Candidates are taken best first, and the earlier
/// of equals first. One is dropped if it intersects a kept box, with an intersection over union above a limit.
/// Results: the kept boxes' numbers and then -1, as int32 [batch, classes, capacity], and how many each class has,
/// as int64 [batch, classes].
struct Nms {
  /// The scores are [batch, classes, boxes]. The boxes are [batch, 1 or classes, boxes, 4]: both low coordinates, and
  /// then both high ones. The rest are scalars. All are float32 but `kMostKept`, which is int64. A candidate's score is
  /// above the threshold, which may be left out. NaN is never a candidate.
  enum Operand : std::uint8_t { kScores, kBoxes, kMostKept, kMostOverlap, kThreshold };
  static constexpr std::int64_t kMostBoxes = 0x7FFF'FFFF;

  std::int64_t room = kMostBoxes;             ///< For results, in each class.
  std::int64_t most_candidates = kMostBoxes;  ///< Only so many of a class's best are looked at.
  std::int64_t enough = kMostBoxes;           ///< It keeps no more than this, whatever its room.
  bool orders_corners = false;                ///< Whether a box may be any two opposite corners.

  [[nodiscard]] Expr capacity(const Expr& boxes) const { return room < kMostBoxes ? min(boxes, room) : boxes; }
  bool operator==(const Nms&) const = default;
};

/// [batch..., rows..., K] times [batch..., N, K] gives [batch..., rows..., N]: both are contracted on their last axis.
/// The operands and the result share a type: a float, int32 or int64. Or the operands are codes: int8 or uint8 times
/// int8 gives int32, and 8-bit floats give float32.
struct MatMul {
  bool operator==(const MatMul&) const = default;
};

/// A MatMul of floats [rows..., K] and a matrix [N, K] that stays narrow in memory. The other operands are constants:
/// unsigned codes as uint8 [N, K * bits / 8], the earlier in the low bits; then float32 scales, and optionally float32
/// zero points, both [N, K / block]. A weight is `(code - zero point) * scale`. The usual zero point is 2^(bits - 1).
struct PackedMatMul {
  enum Operand : std::uint8_t { kLeft, kCodes, kScales, kZeroPoints };

  int bits;            ///< 4 or 8.
  std::int64_t block;  ///< A multiple of 16 that divides K, which is a multiple of 32.
  bool operator==(const PackedMatMul&) const = default;
};

/// Channels last: [N, spatial..., C] with weights [O, kernel..., C / groups] gives [N, spatial..., O]. Types as MatMul.
/// Padding is zeros, for codes too.
struct Conv {
  std::vector<Window> windows;  ///< One for each spatial axis.
  std::int64_t groups = 1;
  bool operator==(const Conv&) const = default;
};

struct Softmax {
  int axis;
  bool log = false;
  bool operator==(const Softmax&) const = default;
};

/// `(x - mean) / sqrt(variance + epsilon)` over some axes; the mean is taken as zero unless `centred`.
/// Scale and bias are ordinary elementwise nodes after it.
struct Norm {
  std::vector<int> axes;  ///< Sorted.
  double epsilon;
  bool centred = true;
  bool operator==(const Norm&) const = default;
};

/// `softmax(scale * Q Kᵀ + bias) V`. Operands: Q [batch..., queries, D], K [batch..., keys, D],
/// V [batch..., keys, E], and optionally the bias [batch..., queries, keys]. No keys give zeros.
struct Attention {
  /// Which rows give zeros where the softmax would give NaN.
  enum class Zeroes : std::uint8_t { none, blind_rows, nan_rows };

  double scale;
  double cap = 0;  ///< Unless it is zero, each score becomes `cap * tanh(score / cap)` before the bias is added.
  std::optional<Expr> causal;  ///< A query sees only the keys up to its own position plus this.
  /// The score wherever the bias is -inf, for a mask that replaces scores instead of adding to them.
  std::optional<double> hidden_score;
  Zeroes zeroes = Zeroes::none;  ///< A blind row is one whose every score is -inf.

  [[nodiscard]] bool is_plain() const { return cap == 0 && !causal && !hidden_score; }
  bool operator==(const Attention&) const = default;
};

/// Every step of an RNN, a GRU or an LSTM, in float32. The gates are in ONNX's order, with its default activations.
/// Results: each step's hidden state, as [steps, batch, directions, hidden], and the last states.
struct Recurrent {
  /// The inputs are each gate's share from outside, [steps, batch, directions, gates, hidden]. The weights are
  /// [directions, gates, hidden, hidden], contracted on their last axis, and the bias, [directions, gates, hidden], is
  /// added to their product. The states are [states, directions, batch, hidden], the hidden one first. The lengths may
  /// be left out. They are int64 [batch], and clamped to the steps. Beyond its length a row's results are zeros.
  enum Operand : std::uint8_t { kInputs, kWeights, kBias, kStates, kLengths };
  /// `gru` resets the hidden state before its product, and `linear_gru` resets the product.
  enum class Cell : std::uint8_t { tanh, relu, gru, linear_gru, lstm };

  Cell cell;
  bool reverses = false;  ///< Whether the first direction runs from the last step. A second always does.

  [[nodiscard]] int gates() const { return cell == Cell::lstm ? 4 : (cell >= Cell::gru ? 3 : 1); }
  [[nodiscard]] int states() const { return cell == Cell::lstm ? 2 : 1; }
  bool operator==(const Recurrent&) const = default;
};

/// Gives the run-time size numbered `id` the value of an int64 scalar. Nodes that use the size come later in the graph.
/// Like If and Loop, it is carried out by the engine, between the segments that back ends compile.
struct BindSize {
  int id;
  bool operator==(const BindSize&) const = default;
};

/// Operands: a bool scalar, then the inputs of both branches. Nested graphs share the run-time sizes of the graph
/// around them. In If and Loop, a size that is a whole dimension of a result, or of a nested graph's input, takes that
/// tensor's real dimension: that is how branches may differ in shape, and states may grow.
struct If {
  std::shared_ptr<const Graph> then_branch;
  std::shared_ptr<const Graph> else_branch;
  std::vector<Shape> shapes;  ///< The results'.
  bool operator==(const If&) const = default;
};

/// Operands: the most steps (an int64 scalar), whether to start (a bool scalar), the states, then other inputs.
/// The body takes the step's number, the states and the other inputs. It gives whether to go on, the states, then rows.
/// Results: the last states, then each row of every step stacked along a new first axis.
struct Loop {
  std::shared_ptr<const Graph> body;
  int states;
  std::vector<Shape> shapes;  ///< The results'. After no steps, a dimension of a row that only a step would set is 0.
  bool operator==(const Loop&) const = default;
};

/// An int64 scalar that differs each time the engine comes to it, from which random numbers are hashed.
/// In each context it counts up from `first`, or from an unpredictable number where there is none.
struct Nonce {
  std::optional<std::int64_t> first;
  bool operator==(const Nonce&) const = default;
};

struct Type {
  DType dtype;
  Shape shape;
  bool operator==(const Type&) const = default;
};

/// A user's operator or a built-in one, on dense operands. The engine calls it between two segments, unless it is a
/// kernel.
struct Plugin {
  struct Result {
    Type type;
    int alias = -1;  ///< The operand whose contents it begins with, if any.
    /// Whether it takes that operand's memory, which nothing else reads, instead of a copy.
    bool overwrites = false;
    bool operator==(const Result&) const = default;
  };

  std::shared_ptr<const plugin::Call> call;
  Shape sizes;  ///< What each size in the call's own expressions stands for.
  std::vector<Result> results;
  bool is_kernel = false;
  /// Whether it changes one of the model's inputs, and so must run even where no result is used.
  bool updates_input = false;
  std::shared_ptr<const Builtin> builtin;  ///< In the place of `call`. It is always a kernel.
  bool operator==(const Plugin&) const = default;
};

using Op = std::variant<Input, Constant, Iota, Elementwise, View, Concat, Gather, Scatter, Reduce, ArgReduce,
                        WindowReduce, Scan, TopK, MatMul, Conv, Softmax, Norm, Attention, BindSize, If, Loop, Nonce,
                        Plugin, Resample, Compact, Nms, PackedMatMul, Recurrent>;

/// Whether the engine carries it out, between the segments that back ends compile. Such a node may define sizes.
inline bool is_control(const Op& op) {
  if (const auto* plugin = std::get_if<Plugin>(&op)) return !plugin->is_kernel;
  return std::holds_alternative<BindSize>(op) || std::holds_alternative<If>(op) || std::holds_alternative<Loop>(op) ||
         std::holds_alternative<Nonce>(op);
}

/// Whether its kernel takes dense operands in their own types and writes whole results, so that nothing fuses with it.
inline bool stands_alone(const Op& op) {
  return std::holds_alternative<Plugin>(op) || std::holds_alternative<Compact>(op) || std::holds_alternative<Nms>(op) ||
         std::holds_alternative<Recurrent>(op);
}

inline bool updates_input(const Op& op) {
  return std::holds_alternative<Plugin>(op) && std::get<Plugin>(op).updates_input;
}

std::string_view name_of(const Op& op);

/// The shape rules: checks the operands against the op, and gives the types of its results.
std::vector<Type> infer_types(const Op& op, std::span<const Type> operands);

/// The value that leaves the other operand of add, mul, min or max as it is.
Scalar identity_of(ScalarOp combine, DType dtype);

/// Builds a visitor from lambdas.
template <typename... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};

}  // namespace tiercel::ir
