#pragma once

#include <span>
#include <string>
#include <vector>

#include "core/array.h"
#include "core/expr/expr.h"

namespace tiercel {

/// Dimensions that may depend on run-time sizes. The rank is static.
using Shape = std::vector<Expr>;

Shape to_shape(std::span<const std::int64_t> dims);
Dims evaluate(std::span<const Expr> shape, std::span<const std::int64_t> sizes);
bool is_static(std::span<const Expr> shape);
Expr product(std::span<const Expr> shape);
std::string to_string(std::span<const Expr> shape);

/// The loop index of each axis.
std::vector<Expr> indices_of(std::span<const Expr> shape);
/// The row-major position of `coordinates`, and the reverse.
Expr flatten(std::span<const Expr> coordinates, std::span<const Expr> shape);
std::vector<Expr> unflatten(const Expr& position, std::span<const Expr> shape);

}  // namespace tiercel
