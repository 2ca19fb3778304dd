#pragma once

#include <cstddef>
#include <iterator>
#include <type_traits>
#include <utility>

#if __cplusplus >= 202002L
#include <span>
#endif

namespace tiercel {

/// Elements that lie in a row and belong to someone else. It stands in for `std::span`, which C++17 lacks, and converts
/// from that as from a vector or an array.
template <typename T>
class Span {
 public:
  constexpr Span() = default;
  constexpr Span(T* first, std::size_t count) : data_(first), size_(count) {}
  template <typename Range, typename Element = std::remove_pointer_t<decltype(std::data(std::declval<Range&>()))>,
            typename = std::enable_if_t<std::is_convertible_v<Element (*)[], T (*)[]>>>
  constexpr Span(Range&& range) : Span(std::data(range), std::size(range)) {}

  [[nodiscard]] constexpr T* data() const { return data_; }
  [[nodiscard]] constexpr std::size_t size() const { return size_; }
  [[nodiscard]] constexpr bool empty() const { return size_ == 0; }
  [[nodiscard]] constexpr T* begin() const { return data_; }
  [[nodiscard]] constexpr T* end() const { return data_ + size_; }
  [[nodiscard]] constexpr T& operator[](std::size_t position) const { return data_[position]; }

 private:
  T* data_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace tiercel
