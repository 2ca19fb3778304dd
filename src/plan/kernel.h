#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ir/fault.h"
#include "ir/graph.h"

namespace tiercel::plan {

/// A flat run of elements that kernels read or write.
struct KernelBuffer {
  enum class Kind : std::uint8_t { input, output, constant, temporary };

  Kind kind;
  int position;  ///< Which input or output of the graph it is.
  DType dtype;   ///< As stored, which may be narrower than the values that are loaded from it.
  Expr elements;
  Array data;          ///< A constant's contents, of type `dtype`.
  ir::Fault overflow;  ///< What to report where a float32 value does not fit it.
};

/// A coordinate that comes from data: `clamp(value, 0, extent - 1) * stride` is added to an address.
struct Lookup {
  int value;  ///< An earlier instruction.
  Expr extent;
  Expr stride;
  bool operator==(const Lookup&) const = default;
};

/// An element of a buffer, as a function of the loop indices. Where the guards fail, nothing may be touched.
struct Address {
  int buffer;
  Expr offset;  ///< In elements.
  ir::Guards guards;
  std::vector<Lookup> lookups;
  bool operator==(const Address&) const = default;
};

inline Address dense_address(int buffer, const Shape& space) {
  return {buffer, flatten(indices_of(space), space), {}, {}};
}
inline bool is_dense(const Address& address, const Shape& space) {
  return address == dense_address(address.buffer, space);
}

struct Literal {
  Scalar value;
  bool operator==(const Literal&) const = default;
};
/// The value of an expression over the loop indices.
struct IndexValue {
  Expr value;
  bool operator==(const IndexValue&) const = default;
};
/// Whether the guards hold.
struct GuardTest {
  ir::Guards guards;
  bool operator==(const GuardTest&) const = default;
};
/// Converts from the buffer's type. Gives zero where the guards fail.
struct Load {
  Address address;
  bool operator==(const Load&) const = default;
};
/// What the kernel's anchor computed at the loop indices.
struct AnchorResult {
  int result;
  bool operator==(const AnchorResult&) const = default;
};
struct Apply {
  ir::ScalarOp op;
  std::vector<int> operands;  ///< Earlier instructions.
  bool operator==(const Apply&) const = default;
};

/// An earlier instruction's value at the other index of its pair along the last axis, which has an even length.
/// Only in the epilogue of a MatMul, and only for a back end that `swaps_neighbours`.
struct Neighbour {
  int value;
  bool operator==(const Neighbour&) const = default;
};

/// Gives `value`, and reports the fault where the guards hold and `holds` is false.
struct Check {
  int value;
  int holds;
  ir::Guards guards;
  ir::Fault fault;
  bool operator==(const Check&) const = default;
};

struct Instruction {
  std::variant<Literal, IndexValue, GuardTest, Load, AnchorResult, Apply, Neighbour, Check> what;
  DType dtype;

  /// Visits the number of each earlier instruction that it reads.
  void for_each_operand(const std::function<void(int&)>& visit);
  bool operator==(const Instruction&) const = default;
};

/// Converts to the buffer's type. Does nothing where the guards fail.
struct Store {
  Address address;
  int value;
  /// Set by Scatter: the value is combined with what is there. Only stores with lookups can collide.
  std::optional<ir::ScalarOp> combine;
  /// The id of the graph's value that the buffer holds, row-major, where this has written. Negative where there is
  /// none.
  int tensor = -1;
};

/// Straight-line scalar code that runs once for every index of `space`.
struct ScalarProgram {
  Shape space;
  std::vector<Instruction> instructions;
  /// Empty for an anchor's operand, whose value is the last instruction.
  std::vector<Store> stores;

  /// The address, where the whole program is one load with no lookups.
  [[nodiscard]] const Address* as_load() const;
  /// The same program with `indices`, which are expressions over `new_space`, in place of its own.
  [[nodiscard]] ScalarProgram reindexed(Shape new_space, std::span<const Expr> indices) const;
  [[nodiscard]] ScalarProgram with_sizes(std::span<const std::int64_t> sizes) const;
  /// Keeps only the instructions that a store needs.
  void remove_dead_instructions();
};

/// Mapped loads and a scalar prologue for each operand, one anchor or none, then a scalar epilogue with mapped stores.
struct Kernel {
  /// Reduce, ArgReduce, WindowReduce, Scan, TopK, MatMul, PackedMatMul, Conv, Softmax, Norm, Attention, Resample,
  /// or an op that `stands_alone`.
  std::optional<ir::Op> anchor;
  /// The operands of MatMul, PackedMatMul and Conv, and Q, K and V, are always plain loads (`as_load`).
  std::vector<ScalarProgram> operands;
  /// Runs over the anchor's results. It never loads what this kernel stores.
  ScalarProgram epilogue;
  ir::Origins origins;
  /// For a 2-D convolution: its epilogue runs over the maxima of 2×2 squares of its result.
  bool pools_result = false;

  template <typename T>
  [[nodiscard]] const T* anchored_by() const {
    return anchor ? std::get_if<T>(&*anchor) : nullptr;
  }
  void for_each_address(const std::function<void(Address&)>& visit);
  /// Sorted buffer numbers. A scatter counts as reading the buffer that it updates.
  [[nodiscard]] std::vector<int> reads() const;
  [[nodiscard]] std::vector<int> writes() const;
  [[nodiscard]] Kernel with_sizes(std::span<const std::int64_t> sizes) const;
  /// For an op that `stands_alone`: the buffers of its operands and then of its results, and the operands' shapes.
  [[nodiscard]] std::vector<int> arguments() const;
  [[nodiscard]] std::vector<Shape> operand_shapes() const;
};

/// The fault of a product, with these origins, whose operands do not fit the type in which it multiplies.
inline ir::Fault overflow_of_operands(const ir::Origins& origins) {
  return {ir::Fault::Kind::overflow, origins.empty() ? "" : *origins.front(), true};
}

/// Two kernels in a row that a back end may run as one, if it finds that faster.
struct KernelPair {
  std::size_t first;
  int passed;       ///< The buffer through which the second reads the first's result.
  bool is_private;  ///< Whether nothing else reads that.
};

/// A whole graph as kernels, in an order in which they can run. Several kernels may write parts of one buffer.
struct Schedule {
  std::vector<KernelBuffer> buffers;
  std::vector<Kernel> kernels;
  std::vector<KernelPair> pairs;

  /// A plugin's kernel keeps its expressions.
  [[nodiscard]] Schedule with_sizes(std::span<const std::int64_t> sizes) const;
  [[nodiscard]] std::string to_string() const;
};

}  // namespace tiercel::plan
