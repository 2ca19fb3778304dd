#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace tiercel::detail {

/// A small graph for the self-test, with its inputs.
struct Specimen {
  std::string name;
  ir::Graph graph;
  std::vector<Array> inputs;
  /// A specimen is planned for large sizes and run at small ones, so that the tactics for large tensors are on offer.
  std::vector<std::int64_t> typical_sizes;
  std::vector<std::int64_t> sizes;
};

/// Between them they have each kind of kernel, in each shape of problem that draws other tactics.
std::vector<Specimen> make_specimens();

}  // namespace tiercel::detail
