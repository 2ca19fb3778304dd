#pragma once

#include <string>

#include "cuda/codegen/symbols.h"
#include "cuda/tactics/arithmetic.h"

namespace tiercel::cuda {

/// Writes the definitions that one of the templates in `kernels/` is "given", and adds its launch to a tactic.
/// Only numbers and Tiercel's own names go into the text, never a string from the model.
class KernelSource {
 public:
  KernelSource(const Problem& problem, Tactic& tactic);

  KernelSource& constant(std::string_view name, std::int64_t value);
  KernelSource& truth(std::string_view name, bool value) { return constant(name, value ? 1 : 0); }
  /// A macro, for a part of a template that needs definitions of its own.
  KernelSource& flag(std::string_view name);
  KernelSource& real(std::string_view name, double value);
  KernelSource& type(std::string_view name, DType stored);
  /// `Element` and `kCompensates`, for `operands.cuh`.
  KernelSource& arithmetic(const Arithmetic& arithmetic);
  /// The number of the fault for `check_range`, or -1 where this conversion cannot overflow.
  KernelSource& narrowing(std::string_view name, DType from, DType to, const ir::Fault& fault);
  /// `name(args)` gives the size, the slot's pointer, or the map.
  KernelSource& size(std::string_view name, const Expr& value);
  KernelSource& pointer(std::string_view name, int slot);
  KernelSource& tensor_map(std::string_view name, TensorMap map);
  /// `name(args, i)` gives one of several. A slot of -1 gives null.
  KernelSource& sizes(std::string_view name, std::span<const Expr> values);
  KernelSource& pointers(std::string_view name, DType stored, std::span<const int> slots);
  /// `name(args, indices...)` gives up to five coordinates.
  KernelSource& coordinates(std::string_view name, int indices, std::span<const Expr> values);
  /// `identity()` and `combine(a, b)`.
  KernelSource& reduction(ir::ScalarOp combine, DType dtype);

  /// See `functor.h`.
  KernelSource& loader(std::string_view name, const plan::ScalarProgram& program, int width = 1);
  KernelSource& locator(std::string_view name, const plan::ScalarProgram& program);
  KernelSource& epilogue(const plan::ScalarProgram& program, int width, int results = 1,
                         std::string_view name = "Epilogue");

  /// `name(sums, a, b, adds)`: a warpgroup's product of 64 rows by `columns`, 32 bytes deep, both in shared memory.
  KernelSource& shared_product(std::string_view name, const Arithmetic& arithmetic, int columns);
  /// The same with `a` in registers. Only 16-bit elements can be transposed.
  KernelSource& register_product(std::string_view name, const Arithmetic& arithmetic, int columns, bool transposes_b);
  /// The attribute `CLUSTER`.
  KernelSource& cluster(int blocks);

  /// The template is `kernels/ENTRY.cuh`.
  void launch(std::string entry, const Expr& blocks, int threads, int shared_bytes = 0);

 private:
  const Problem* problem_;
  Tactic* tactic_;
  Symbols symbols_;
  std::vector<TensorMap> maps_;
  std::string text_;
};

}  // namespace tiercel::cuda
