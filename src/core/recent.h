#pragma once

#include <algorithm>
#include <cstddef>
#include <list>

namespace tiercel {

/// The few entries that were used last. Their addresses hold for as long as they stay.
template <typename T>
class Recent {
 public:
  explicit Recent(std::size_t capacity) : capacity_(capacity) {}

  /// The entry that `matches`, which becomes the latest, or null.
  template <typename Predicate>
  T* find(const Predicate& matches) {
    const auto found = std::ranges::find_if(entries_, matches);
    if (found == entries_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found);
    return &entries_.front();
  }

  /// Drops the oldest entry where there is no room.
  T& add(T entry) {
    if (is_full()) entries_.pop_back();
    return entries_.emplace_front(std::move(entry));
  }

  template <typename Predicate>
  void erase_if(const Predicate& matches) {
    entries_.remove_if(matches);
  }
  /// The entry that `add` would drop, or null.
  T* next_to_go() { return is_full() ? &entries_.back() : nullptr; }
  void clear() { entries_.clear(); }
  [[nodiscard]] bool is_full() const { return entries_.size() == capacity_; }

 private:
  std::size_t capacity_;
  std::list<T> entries_;
};

}  // namespace tiercel
