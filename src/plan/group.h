#pragma once

#include <map>
#include <set>

#include "plan/program_writer.h"

namespace tiercel::plan {

/// A kernel that is still growing.
struct Group {
  /// A value that the epilogue holds in a register: `position` gives its coordinates from the loop indices.
  struct Held {
    ir::IndexMap position;
    int instruction;
  };

  Group(Storage& storage, Shape space) : epilogue(storage, std::move(space)) {}

  std::optional<ir::Op> anchor;
  std::vector<ScalarProgram> operands;
  ProgramWriter epilogue;
  std::map<int, Held> held;  ///< By value.
  std::set<int> written;     ///< Buffers.
  bool swaps_neighbours = false;

  std::set<int> predecessors;
  std::set<int> successors;
  int depth = 0;  ///< Above that of every predecessor.
};

/// Follows a group's values forwards, through elementwise nodes and invertible views, to compute a later value in the
/// group's epilogue.
class EpilogueExtension {
 public:
  EpilogueExtension(Group& group, const Storage& storage) : group_(&group), storage_(&storage) {}

  /// Where the loop indices land in `value`, if each of its elements is reached exactly once.
  /// With `padding_is_filled`, `value` may be a view whose padding some other kernel writes.
  std::optional<ir::IndexMap> position_of(const ir::Value* value, bool padding_is_filled = false);
  /// The instruction for a value that has a position.
  int write(const ir::Value* value);

 private:
  bool reads_group(const ir::Value* value);
  /// A position at one member of each pair of neighbours, over the pairs.
  [[nodiscard]] ir::IndexMap at_member(const ir::IndexMap& position, int member) const;
  [[nodiscard]] bool are_equal(const ir::IndexMap& a, const ir::IndexMap& b) const;
  /// The position with neighbours exchanged, if that puts them back in the tensor's order.
  [[nodiscard]] std::optional<ir::IndexMap> unswapped(const ir::IndexMap& position, const Shape& shape) const;
  std::optional<ir::IndexMap> follow(const ir::Value* value, bool padding_is_filled);

  Group* group_;
  const Storage* storage_;
  std::map<int, bool> reads_group_;
  std::map<int, std::optional<ir::IndexMap>> positions_;
  std::map<int, int> instructions_;
  std::set<int> swapping_views_;
};

}  // namespace tiercel::plan
