#pragma once

#include <map>

#include "plan/kernel.h"
#include "plan/precision/storage.h"

namespace tiercel::plan {

/// Turns the graph's values into scalar instructions, down to the values that have a home.
class ProgramWriter {
 public:
  ProgramWriter(Storage& storage, Shape space) : program{std::move(space), {}, {}}, storage_(&storage) {}

  /// Appends an instruction, or finds its equal.
  int add(Instruction instruction);
  /// The element of `value` at `position`. Where the position is undefined, it is some value, safely got.
  int element(const ir::Value* value, const ir::IndexMap& position);
  /// An elementwise node on the given operands, which mean something only where the guards hold.
  int apply(const ir::Value* value, std::vector<int> operands, const ir::Guards& guards);
  /// The address in `data` that a Gather or a Scatter takes at `position`.
  Address indexed_address(const Access& data, const Shape& data_shape, const ir::Addressing& addressing,
                          std::span<ir::Value* const> indices, const ir::IndexMap& position);

  ScalarProgram program;
  ir::Origins origins;

 private:
  int compute(const ir::Value* value, const ir::IndexMap& position);
  int through_view(const ir::Value* value, const ir::View& view, const ir::IndexMap& position);
  int through_concat(const ir::Value* value, int axis, const ir::IndexMap& position);
  /// `inside` where the guards hold, else `outside`.
  int guarded(const ir::Guards& guards, int inside, int outside);

  Storage* storage_;
  std::multimap<int, std::pair<ir::IndexMap, int>> written_;  ///< By value.
};

/// The stride of `offset` along an axis, where it is linear in that index.
std::optional<Expr> stride_along(const Expr& offset, const Shape& shape, int axis);

}  // namespace tiercel::plan
