#pragma once

#include <set>
#include <string>

#include "cuda/tactics/tactic.h"

namespace tiercel::cuda {

/// The name of a type as it is stored, and as it is computed with.
std::string_view stored_type_name(DType dtype);
std::string_view value_type_name(DType dtype);
std::string literal_text(Scalar value, DType dtype);

/// Writes expressions and pointers as CUDA, and remembers what the kernel must be given for them.
class Symbols {
 public:
  explicit Symbols(Tactic& tactic) : tactic_(&tactic) {}

  /// The index along `lane_axis` is called `lane`, and the others `i0`, `i1` and so on.
  std::string text(const Expr& expr, int lane_axis = -1);
  std::string text(const ir::Guards& guards, int lane_axis = -1);
  std::string pointer(int slot);
  [[nodiscard]] const Slot& slot(int number) const { return tactic_->slots[number]; }
  /// The number under which a kernel reports the fault.
  int fault(const ir::Fault& fault) { return tactic_->add_fault(fault); }
  /// Makes sure that the type `Index` can hold the expression.
  void note_range(const Expr& expr);

  std::set<int> slots;
  std::set<int> sizes;
  bool needs_wide_index = false;
  bool packs_codes = false;          ///< Whether it needs `codes.cuh`.
  bool anchor_fits_float16 = false;  ///< Whether its results are known to.

 private:
  std::string text(const Atom& atom, int lane_axis);

  Tactic* tactic_;
};

}  // namespace tiercel::cuda
