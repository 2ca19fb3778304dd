#pragma once

#include <optional>

#include "ir/graph.h"

namespace tiercel::passes {

/// A tensor that is `inside` where an expression over its indices is zero or more, and `outside` elsewhere.
struct HalfPlane {
  Expr boundary;
  Scalar inside;
  Scalar outside;
};

/// Sees through comparisons of indices, views, arithmetic and constant triangles.
std::optional<HalfPlane> as_half_plane(const ir::Value* value);

}  // namespace tiercel::passes
