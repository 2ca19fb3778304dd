// The shape rule of each op.
#include "ir/ops.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "core/fail.h"
#include "ir/graph.h"

namespace tiercel::ir {
namespace {

class ShapeRules {
 public:
  ShapeRules(std::string_view name, std::span<const Type> operands) : name_(name), operands_(operands) {}

  using Types = std::vector<Type>;

  Types operator()(const Input& /*op*/) const { refuse("made through Graph::add_input"); }
  Types operator()(const Constant& op) const { return {{op.data.dtype(), to_shape(op.data.dims())}}; }
  Types operator()(const Iota& op) const { return {{DType::int64, op.shape}}; }

  Types operator()(const Elementwise& op) const {
    count(arity(op.op));
    const Type& last = operands_.back();
    for (const Type& operand : operands_) need(operand.shape == last.shape, "operands of one shape");
    if (is_check(op.op)) {
      need(op.dtype == first().dtype && last.dtype == DType::boolean, "a value of its result's type, and a bool");
      return {first()};
    }
    if (op.op == ScalarOp::round_cast || is_quantization(op.op)) return code_conversion(op);
    const bool only_moves = op.op == ScalarOp::bitcast || op.op == ScalarOp::select;
    need(only_moves || (!is_8_bit_float(op.dtype) && (op.op == ScalarOp::cast || !is_8_bit_float(last.dtype))),
         "a type with arithmetic");
    const std::size_t first_value = op.op == ScalarOp::select ? 1 : 0;
    need(operands_[first_value].dtype == last.dtype, "operands of one type");
    need(op.op != ScalarOp::select || first().dtype == DType::boolean, "a bool condition");
    if (op.op == ScalarOp::bitcast) {
      need(item_size(op.dtype) == item_size(last.dtype), "types of one size");
    } else if (op.op != ScalarOp::cast) {
      const bool gives_bool = is_comparison(op.op) || op.op == ScalarOp::is_nan;
      need(op.dtype == (gives_bool ? DType::boolean : last.dtype), "the result type that its operands give");
    }
    const bool floats_only = (op.op >= ScalarOp::sqrt && op.op <= ScalarOp::gelu) || op.op == ScalarOp::pow;
    const bool bitwise = op.op == ScalarOp::bit_not || (op.op >= ScalarOp::bit_and && op.op <= ScalarOp::shift_right);
    need(!floats_only || is_float(last.dtype), "floats");
    need(!bitwise || !is_float(last.dtype), "integers or bool");
    return {{op.dtype, last.shape}};
  }

  Types operator()(const View& op) const {
    count(1);
    need(op.read.coordinates.size() == first().shape.size(), "a coordinate for each axis");
    need(!op.inverse || op.inverse->coordinates.size() == op.shape.size(), "an inverse of its own rank");
    need(std::ranges::all_of(op.shape, [](const Expr& dim) { return dim.upper() >= 0; }), "no negative dimension");
    return {{first().dtype, op.shape}};
  }

  Types operator()(const Concat& op) const {
    need(!operands_.empty(), "an operand");
    Type result = first();
    axis(op.axis);
    for (Type piece : operands_.subspan(1)) {
      need(piece.shape.size() == result.shape.size(), "operands of one rank");
      result.shape[op.axis] = piece.shape[op.axis] = result.shape[op.axis] + piece.shape[op.axis];
      need(piece == result, "operands of one type that differ along its axis alone");
    }
    return {result};
  }

  Types operator()(const Gather& op) const {
    addressing(op.addressing, 1);
    return {{first().dtype, operands_.back().shape}};
  }

  Types operator()(const Scatter& op) const {
    addressing(op.addressing, 2);
    need(operands_[1] == Type{first().dtype, operands_.back().shape}, "an update for each index");
    return {first()};
  }

  Types operator()(const Resample& op) const {
    const auto sampled = static_cast<std::size_t>(std::ranges::count(op.addressing, std::optional<Expr>()));
    count(1 + (2 * sampled));
    need(sampled > 0 && op.addressing.size() == first().shape.size(),
         "an address for each axis, one of them from taps");
    const Type& last = operands_.back();
    need(!last.shape.empty() && (last.dtype == DType::float32 || last.dtype == DType::float64), "float weights");
    const Shape result(last.shape.begin() + 1, last.shape.end());
    for (std::size_t i = 1; i < operands_.size(); i += 2) {
      const Type& positions = operands_[i];
      need(positions.dtype == DType::int32 || positions.dtype == DType::int64, "int32 or int64 positions");
      need(operands_[i + 1] == Type{last.dtype, positions.shape}, "a weight for each position");
      need(!positions.shape.empty() && std::ranges::equal(std::span(positions.shape).subspan(1), result),
           "taps for each result");
    }
    return {{last.dtype, result}};
  }

  Types operator()(const Reduce& op) const { return {{first().dtype, reduced(op.axes)}}; }
  Types operator()(const ArgReduce& op) const { return {{DType::int64, reduced({op.axis})}}; }
  Types operator()(const Scan& op) const { return along({op.axis}); }

  Types operator()(const Softmax& op) const {
    need(is_float(first().dtype), "floats");
    return along({op.axis});
  }

  Types operator()(const Norm& op) const {
    need(is_float(first().dtype), "floats");
    return along(op.axes);
  }

  Types operator()(const WindowReduce& op) const {
    count(1);
    need(op.windows.size() == first().shape.size(), "a window for each axis");
    return {{first().dtype, outputs_of(op.windows)}};
  }

  Types operator()(const TopK& op) const {
    count(1);
    Shape shape = first().shape;
    need(!shape.empty() && op.k.upper() >= 0 && (shape.back() - op.k).upper() >= 0, "a K within its last axis");
    shape.back() = op.k;
    return {{first().dtype, shape}, {DType::int64, shape}};
  }

  Types operator()(const Compact& op) const {
    count(1);
    need(first().dtype == DType::boolean && first().shape.size() == 1, "a bool vector");
    need(op.dtype == DType::int64 ||
             (op.dtype == DType::int32 && first().shape[0].upper() <= highest(op.dtype).integer()),
         "a type that holds its positions");
    return {{op.dtype, first().shape}, {DType::int64, {}}};
  }

  Types operator()(const Nms& op) const {
    count(operands_.size() == Nms::kThreshold ? Nms::kThreshold : Nms::kThreshold + 1);
    const Shape& scores = operands_[Nms::kScores].shape;
    need(first().dtype == DType::float32 && scores.size() == 3, "float32 scores by image, class and box");
    const auto has_boxes = [&](const Expr& classes) {
      return operands_[Nms::kBoxes] == Type{DType::float32, {scores[0], classes, scores[2], 4}};
    };
    need(has_boxes(1) || has_boxes(scores[1]), "a float32 box for each score");
    need(operands_[Nms::kMostKept] == Type{DType::int64, {}}, "an int64 scalar for the most to keep");
    for (const Type& limit : operands_.subspan(Nms::kMostOverlap)) {
      need(limit == Type{DType::float32, {}}, "float32 scalars for its thresholds");
    }
    for (const std::int64_t limit : {op.room, op.most_candidates, op.enough}) {
      need(limit >= 0 && limit <= Nms::kMostBoxes, "limits that fit int32");
    }
    return {{DType::int32, {scores[0], scores[1], op.capacity(scores[2])}}, {DType::int64, {scores[0], scores[1]}}};
  }

  Types operator()(const MatMul& /*op*/) const {
    const DType dtype = product_type();
    Shape shape = first().shape;
    const Shape& right = operands_[1].shape;
    need(right.size() >= 2 && shape.size() >= right.size(), "matrices");
    need(std::equal(right.begin(), right.end() - 2, shape.begin()), "equal batch dimensions");
    need(shape.back() == right.back(), "equal inner dimensions");
    shape.back() = right[right.size() - 2];
    return {{dtype, shape}};
  }

  Types operator()(const PackedMatMul& op) const {
    count(operands_.size() == PackedMatMul::kZeroPoints ? PackedMatMul::kZeroPoints : PackedMatMul::kZeroPoints + 1);
    Shape shape = first().shape;
    const Type& codes = operands_[PackedMatMul::kCodes];
    need(is_float(first().dtype) && first().dtype != DType::float64 && shape.size() >= 2 && codes.shape.size() == 2,
         "a matrix of floats and one of codes");
    const Expr depth = shape.back();
    need((op.bits == 4 || op.bits == 8) && op.block > 0 && op.block % 16 == 0 && depth.is_multiple_of(op.block) &&
             depth.is_multiple_of(32),
         "whole blocks of 4 or 8 bits");
    shape.back() = codes.shape[0];
    need(codes == Type{DType::uint8, {shape.back(), depth * op.bits / 8}}, "a code for each weight");
    for (const Type& parameter : operands_.subspan(PackedMatMul::kScales)) {
      need(parameter == Type{DType::float32, {shape.back(), depth / op.block}}, "float32 parameters for each block");
    }
    return {{first().dtype, shape}};
  }

  Types operator()(const Conv& op) const {
    const DType dtype = product_type();
    const Shape& image = first().shape;
    const Shape& weights = operands_[1].shape;
    need(image.size() == op.windows.size() + 2 && weights.size() == image.size(), "a window for each spatial axis");
    need(op.groups > 0 && image.back() == weights.back() * op.groups && weights[0] % op.groups == 0,
         "channels that match the weights and the groups");
    for (std::size_t i = 0; i < op.windows.size(); ++i) {
      need(weights[i + 1] == op.windows[i].size, "weights of the kernel's size");
    }
    // Back ends keep a table of the taps.
    constexpr std::int64_t kMostTaps = std::int64_t{1} << 24U;
    need(product(std::span(weights).subspan(1, op.windows.size())).upper() <= kMostTaps,
         "a kernel of 2^24 taps at most");
    Shape shape = outputs_of(op.windows);
    shape.insert(shape.begin(), image[0]);
    shape.push_back(weights[0]);
    return {{dtype, shape}};
  }

  Types operator()(const Attention& /*op*/) const {
    products(operands_.size() == 4 ? 4 : 3);
    const std::size_t rank = first().shape.size();
    for (const Type& operand : operands_) {
      need(rank >= 2 && operand.shape.size() == rank, "operands of one rank");
      need(std::equal(operand.shape.begin(), operand.shape.end() - 2, first().shape.begin()), "equal batches");
    }
    Shape shape = first().shape;
    const Expr& keys = operands_[1].shape[rank - 2];
    need(is_float(first().dtype), "floats");
    need(operands_[1].shape.back() == shape.back() && operands_[2].shape[rank - 2] == keys, "Q, K and V that match");
    shape.back() = keys;
    need(operands_.size() == 3 || operands_[3].shape == shape, "a bias for each query and key");
    shape.back() = operands_[2].shape.back();
    return {{first().dtype, shape}};
  }

  Types operator()(const Recurrent& op) const {
    count(operands_.size() == Recurrent::kLengths ? Recurrent::kLengths : Recurrent::kLengths + 1);
    const Shape& inputs = first().shape;
    need(inputs.size() == 5 && (inputs[2] == 1 || inputs[2] == 2) && inputs[4].is_constant() && inputs[4] != 0,
         "inputs by step, row, direction, gate and unit");
    const Expr& directions = inputs[2];
    const Expr& hidden = inputs[4];
    const std::array<Type, 5> wanted{{{DType::float32, {inputs[0], inputs[1], directions, op.gates(), hidden}},
                                      {DType::float32, {directions, op.gates(), hidden, hidden}},
                                      {DType::float32, {directions, op.gates(), hidden}},
                                      {DType::float32, {op.states(), directions, inputs[1], hidden}},
                                      {DType::int64, {inputs[1]}}}};
    need(std::ranges::equal(operands_, std::span(wanted).first(operands_.size())), "operands that match its cell");
    return {{DType::float32, {inputs[0], inputs[1], directions, hidden}}, operands_[Recurrent::kStates]};
  }

  Types operator()(const BindSize& /*op*/) const {
    count(1);
    need(first() == Type{DType::int64, {}}, "an int64 scalar");
    return {};
  }

  Types operator()(const Nonce& /*op*/) const { return {{DType::int64, {}}}; }

  Types operator()(const Plugin& op) const {
    Types types;
    for (const Plugin::Result& result : op.results) {
      need(result.alias < std::ssize(operands_), "an operand for each alias");
      types.push_back(result.type);
    }
    return types;
  }

  Types operator()(const If& op) const {
    need(first() == Type{DType::boolean, {}}, "a bool scalar");
    Types types = nested(*op.then_branch, op.shapes, 0);
    need(types == nested(*op.else_branch, op.shapes, 0), "branches whose results have the same types");
    return types;
  }

  Types operator()(const Loop& op) const {
    need(operands_.size() >= 2U + op.states && first() == Type{DType::int64, {}} &&
             operands_[1] == Type{DType::boolean, {}},
         "an int64 scalar, a bool scalar and its states");
    return nested(*op.body, op.shapes, 1);
  }

 private:
  /// The types of a nested graph's outputs from `first_output` on, under the given shapes.
  [[nodiscard]] Types nested(const Graph& graph, const std::vector<Shape>& shapes, std::size_t first_output) const {
    count(graph.inputs().size() + 1);
    need(graph.outputs.size() == first_output + shapes.size(), "a shape for each result");
    Types types;
    for (const Shape& shape : shapes) types.push_back({graph.outputs[first_output + types.size()]->dtype, shape});
    return types;
  }

  [[noreturn]] void refuse(std::string_view what) const {
    Message given;
    for (const Type& type : operands_) {
      if (&type != operands_.data()) given.append(", ");
      given.append(to_string(type.dtype));
      given.append(type.shape);
    }
    fail(ErrorCode::invalid_model, "{} needs {}, but was given {}", name_, what, given.text());
  }
  void need(bool holds, std::string_view what) const {
    if (!holds) refuse(what);
  }
  void count(std::size_t operands) const { need(operands_.size() == operands, "another number of operands"); }
  [[nodiscard]] const Type& first() const {
    need(!operands_.empty(), "an operand");
    return operands_[0];
  }
  void axis(int number) const { need(number >= 0 && number < std::ssize(first().shape), "an axis within the rank"); }

  void products(std::size_t operands) const {
    count(operands);
    const DType dtype = first().dtype;
    need(is_float(dtype) || dtype == DType::int32 || dtype == DType::int64, "floats, int32 or int64");
    for (const Type& operand : operands_) need(operand.dtype == dtype, "operands of one type");
  }

  [[nodiscard]] DType product_type() const {
    count(2);
    if (is_8_bit_integer(first().dtype) && operands_[1].dtype == DType::int8) return DType::int32;
    if (is_8_bit_float(first().dtype) && is_8_bit_float(operands_[1].dtype)) return DType::float32;
    products(2);
    return first().dtype;
  }

  [[nodiscard]] Types code_conversion(const Elementwise& op) const {
    const Type& last = operands_.back();
    if (op.op == ScalarOp::dequantize) {
      const bool is_exact = op.dtype == DType::int32 && is_8_bit_integer(first().dtype);
      need(is_code(first().dtype) && (is_exact || op.dtype == DType::float32), "8-bit codes, for float32 or int32");
      need(operands_[1] == last && last.dtype == op.dtype, "a scale and a zero point of its result's type");
    } else {
      const bool takes_16_bits = op.op == ScalarOp::quantize && is_16_bit_float(last.dtype);
      need(is_code(op.dtype) && (takes_16_bits || last.dtype == DType::float32), "floats, for an 8-bit type");
      for (const Type& operand : operands_) need(operand == last, "operands of one type");
    }
    return {{op.dtype, last.shape}};
  }

  void addressing(const Addressing& axes, std::size_t first_index) const {
    const auto indexed = static_cast<std::size_t>(std::ranges::count(axes, std::optional<Expr>()));
    count(first_index + indexed);
    need(indexed > 0 && axes.size() == first().shape.size(), "an address for each axis, one of them from a tensor");
    for (const Type& index : operands_.subspan(first_index)) {
      need(index.dtype == DType::int32 || index.dtype == DType::int64, "int32 or int64 indices");
      need(index.shape == operands_.back().shape, "indices of one shape");
    }
  }

  [[nodiscard]] Types along(const std::vector<int>& axes) const {
    count(1);
    for (const int number : axes) axis(number);
    need(std::ranges::adjacent_find(axes, std::greater_equal{}) == axes.end(), "distinct axes in order");
    return {first()};
  }

  [[nodiscard]] Shape reduced(const std::vector<int>& axes) const {
    Shape shape = along(axes)[0].shape;
    for (const int number : axes) shape[number] = 1;
    return shape;
  }

  [[nodiscard]] Shape outputs_of(const std::vector<Window>& windows) const {
    Shape shape;
    for (const Window& window : windows) {
      need(window.size > 0 && window.stride > 0 && window.dilation > 0, "a positive size, stride and dilation");
      need(window.output.upper() >= 0, "a window that fits");
      shape.push_back(window.output);
    }
    return shape;
  }

  std::string_view name_;
  std::span<const Type> operands_;
};

}  // namespace

bool Constant::operator==(const Constant& other) const {
  if (data.dtype() != other.data.dtype() || data.dims() != other.data.dims()) return false;
  if (data.data() == other.data.data() || data.size() == 0) return true;
  return data.bytes() <= kComparedBytes && std::memcmp(data.data(), other.data.data(), data.bytes()) == 0;
}

std::string_view name_of(const Op& op) {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"Input",   "Constant", "Iota",      "Elementwise",  "View",     "Concat",       "Gather",
       "Scatter", "Reduce",   "ArgReduce", "WindowReduce", "Scan",     "TopK",         "MatMul",
       "Conv",    "Softmax",  "Norm",      "Attention",    "BindSize", "If",           "Loop",
       "Nonce",   "Plugin",   "Resample",  "Compact",      "NMS",      "PackedMatMul", "Recurrent"});
  static_assert(kNames.size() == std::variant_size_v<Op>);
  const auto* plugin = std::get_if<Plugin>(&op);
  return plugin != nullptr && plugin->builtin ? plugin->builtin->name() : kNames[op.index()];
}

std::vector<Type> infer_types(const Op& op, std::span<const Type> operands) {
  return std::visit(ShapeRules(name_of(op), operands), op);
}

Scalar identity_of(ScalarOp combine, DType dtype) {
  if (combine == ScalarOp::min) return highest(dtype);
  if (combine == ScalarOp::max) return lowest(dtype);
  return convert(combine == ScalarOp::mul ? 1 : 0, DType::int64, dtype);
}

}  // namespace tiercel::ir
