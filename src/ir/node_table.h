#pragma once

#include <bit>
#include <utility>
#include <vector>

#include "ir/graph.h"

namespace tiercel::ir {

/// Nodes by hash, in one block, so that neither a search nor freeing it jumps about the heap.
class NodeTable {
 public:
  /// Null where no node with this hash `matches`.
  [[nodiscard]] Node* find(std::size_t hash, const auto& matches) const {
    for (std::size_t slot = first_slot(hash); slots_[slot].node != nullptr; slot = next_slot(slot)) {
      if (slots_[slot].hash == hash && matches(*slots_[slot].node)) return slots_[slot].node;
    }
    return nullptr;
  }

  void insert(std::size_t hash, Node* node) {
    if (2 * ++count_ > slots_.size()) {
      for (const Slot& old : std::exchange(slots_, std::vector<Slot>(2 * slots_.size()))) {
        if (old.node != nullptr) place(old);
      }
    }
    place({hash, node});
  }

 private:
  struct Slot {
    std::size_t hash = 0;
    Node* node = nullptr;
  };

  [[nodiscard]] std::size_t first_slot(std::size_t hash) const {
    constexpr std::uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
    return hash * kGoldenRatio >> std::countl_zero(std::uint64_t{slots_.size() - 1});
  }
  [[nodiscard]] std::size_t next_slot(std::size_t slot) const { return (slot + 1) & (slots_.size() - 1); }

  void place(const Slot& entry) {
    std::size_t slot = first_slot(entry.hash);
    while (slots_[slot].node != nullptr) slot = next_slot(slot);
    slots_[slot] = entry;
  }

  std::vector<Slot> slots_ = std::vector<Slot>(16);  ///< A power of two, and at most half full.
  std::size_t count_ = 0;
};

}  // namespace tiercel::ir
