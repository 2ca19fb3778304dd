#pragma once

#include <optional>
#include <span>
#include <vector>

#include "ir/graph.h"

/// The values of small tensors in terms of run-time sizes, which is how shape computations vanish.
namespace tiercel::onnx {

/// One element. Integers and bool have a denominator of 1; exporters also scale sizes in floats, and round them.
struct Ratio {
  Expr numerator;
  std::int64_t denominator = 1;
};

/// A tensor's elements in row-major order, each of which may be unknown.
using Elements = std::vector<std::optional<Ratio>>;

/// Whether the shape is static, and small enough to follow element by element.
bool is_small(const Shape& shape);

Elements elements_of(const Array& array);

/// The elements of a node's first result, given those of its operands. All of them are small.
Elements evaluate_symbolically(const ir::Node& node, std::span<const Elements> operands);

/// 1 where `x` is below zero, and 0 elsewhere.
Expr is_negative(const Expr& x);

}  // namespace tiercel::onnx
