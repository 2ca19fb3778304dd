// Operators of the default domain that are not in the standard: the experimental ones of its first years, which old
// models still hold, and the copies that ONNX Runtime adds between devices.
#include <array>

#include "onnx/ops/operators.h"
#include "onnx/ops/shared.h"

namespace tiercel::onnx {
namespace {

Results import_copy(Node& node) { return Items{node.item(0)}; }
Results import_scale(Node& node) { return scaled(node[0], node.real("scale", 1)); }

Results import_image_scaler(Node& node) {
  const Traced y = scaled(with_rank(node[0], 4, "the input"), node.real("scale", 1));
  const std::vector<double> listed = node.reals("bias");
  if (listed.empty()) return y;
  const std::vector<Scalar> values(listed.begin(), listed.end());
  const Traced bias = constant(node.context(), Array::of(y.value()->dtype, {std::ssize(values)}, values));
  return y + along(assume_shape(bias, {y.dim(1)}), 1, 4);
}

Results import_crop(Node& node) {
  Traced x = with_rank(node[0], 4, "the input");
  // Left, top, right and bottom; then the height and the width.
  const Dims border = node.integers("border", 4, 0);
  const Dims size = node.integers("scale", 2, 0);
  for (int i = 0; i < 2; ++i) {
    const Expr extent = x.dim(2 + i);
    const Expr start = border[1 - i];
    const Expr length = node.has("scale") ? size[i] : extent - start - border[3 - i];
    require(node.context(), min(min(start, length), extent - start - length),
            {"an axis of size {} has no {} elements from position {}", extent, length, start});
    x = slice(x, 2 + i, start, length);
  }
  return x;
}

Results import_constant_fill(Node& node) {
  const bool input_is_shape = node.flag("input_as_shape");
  Shape shape = to_shape(node.integers("shape").value_or(Dims()));
  if (const Traced given = node.optional(0)) shape = input_is_shape ? to_sizes(given) : given.shape();
  for (const std::int64_t dim : node.integers("extra_shape").value_or(Dims())) shape.emplace_back(dim);
  for (const Expr& dim : shape) require(node.context(), dim, "a dimension is negative");
  return full(node.context(), node.dtype("dtype", DType::float32), shape, node.real("value", 0));
}

}  // namespace

std::span<const Operator> retired_operators() {
  static constexpr auto kOperators = std::to_array<Operator>({
      {"Affine", import_activation},
      {"ConstantFill", import_constant_fill},
      {"Crop", import_crop},
      {"DynamicSlice", import_slice},
      {"ImageScaler", import_image_scaler},
      {"MemcpyFromHost", import_copy},
      {"MemcpyToHost", import_copy},
      {"ParametricSoftplus", import_activation},
      {"Scale", import_scale},
      {"ScaledTanh", import_activation},
  });
  return kOperators;
}

}  // namespace tiercel::onnx
