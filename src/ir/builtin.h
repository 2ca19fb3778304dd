#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "core/array.h"
#include "core/expr/expr.h"

namespace tiercel::ir {

/// A plugin that comes with Tiercel. Passes and the fuser know no more of it than of a user's, but it needs no tuning,
/// and each back end has a kernel for it under its name.
class Builtin {
 public:
  struct Cost {
    Expr operations, bytes;
  };

  virtual ~Builtin() = default;

  [[nodiscard]] virtual std::string_view name() const = 0;
  [[nodiscard]] virtual Cost cost() const = 0;
  /// The reference, which those kernels must match.
  [[nodiscard]] virtual std::vector<Array> evaluate(std::span<const Array> operands) const = 0;
};

}  // namespace tiercel::ir
