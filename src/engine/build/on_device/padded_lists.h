#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "ir/graph.h"

namespace tiercel::detail {

/// A list whose capacity is less than the most that it could hold, and grows with what a context meets.
struct Room {
  int size = 0;  ///< In the padded graph, the size that is its count elsewhere stands for its capacity.
  Expr bound;
  std::int64_t first = 0;
  bool is_guessed = false;  ///< Whether the first is Tiercel's choice, and not the user's.
};

/// A graph that computes each list whose length depends on data at its capacity, so that no count is waited for.
struct PaddedLists {
  /// Each of its first outputs begins with the elements of the real one, packed. An int64 [1] follows for each count.
  ir::Graph graph;
  std::vector<int> counts;         ///< The run-time sizes that those give. One that has a room may exceed it.
  std::vector<Shape> real_shapes;  ///< The first outputs', in terms of these sizes.
  std::vector<Room> rooms;         ///< In order. The first counts are theirs.
};

struct PaddingOptions {
  Dims typical_sizes;
  std::map<int, std::int64_t> caps;  ///< By size. With any, the lists are padded whatever that costs.
  /// The CPU does not wait, but it plans a segment again for each new count. That is worth only a little padding.
  bool is_for_cpu = false;
};

/// Nothing unless counts are all that the host would wait for, and padding costs less than waiting.
std::optional<PaddedLists> pad_lists(const ir::Graph& graph, const PaddingOptions& options);

}  // namespace tiercel::detail
