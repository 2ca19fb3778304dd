#pragma once

#include <memory_resource>
#include <unordered_map>
#include <unordered_set>

namespace tiercel {

struct OwnedBlocks {
  std::pmr::monotonic_buffer_resource blocks;
};

/// A hash table with an entry for each node or name of a graph, in blocks of its own. A plain one frees its entries in
/// the hashes' order, which scatters the next graph over the heap and makes every pass over a large one miss the cache.
template <typename Table>
struct InBlocks : private OwnedBlocks, Table {
  InBlocks() : Table(&blocks) {}
};

template <typename Key, typename Value>
using BlockMap = InBlocks<std::pmr::unordered_map<Key, Value>>;
template <typename Key>
using BlockSet = InBlocks<std::pmr::unordered_set<Key>>;

}  // namespace tiercel
