#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "core/expr/expr.h"

namespace tiercel::plan {

/// Memory that some steps use.
struct Block {
  std::size_t bytes = 0;
  std::vector<int> steps;  ///< Sorted. A block that no step uses takes no room.
};

struct Placement {
  std::vector<std::size_t> offsets;  ///< By block, each a multiple of `kArenaAlignment`.
  std::size_t bytes = 0;
};

constexpr std::size_t kArenaAlignment = 256;

/// Packs blocks into one arena, largest first. Two blocks share memory only if every use of one precedes the other's.
/// `predecessors` lists, for each step, the earlier steps that it waits for; without it the steps run one by one.
/// With `guard_bytes`, nothing is shared and that many unused bytes stand before and after each block.
Placement place_blocks(std::span<const Block> blocks, std::span<const std::vector<int>> predecessors = {},
                       std::size_t guard_bytes = 0);

/// Whether a buffer is too large to be reserved at a bound that comes from data.
bool follows_count(const Expr& bytes, std::span<const int> counted_sizes);

}  // namespace tiercel::plan
