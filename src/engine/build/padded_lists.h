#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "ir/graph.h"

namespace tiercel::detail {

/// A graph that computes each list whose length depends on data at its capacity, so that no count is waited for.
struct PaddedLists {
  /// Each of its first outputs begins with the elements of the real one, packed. An int64 [1] follows for each count.
  ir::Graph graph;
  std::vector<int> counts;         ///< The run-time sizes that those give.
  std::vector<Shape> real_shapes;  ///< The first outputs', in terms of these sizes.
};

/// Nothing unless the counts of Compact and NMS are all that the host would wait for, they only set how many entries
/// are computed one by one, and no tensor then has more than `most_elements`.
std::optional<PaddedLists> pad_lists(const ir::Graph& graph, std::int64_t most_elements);

}  // namespace tiercel::detail
