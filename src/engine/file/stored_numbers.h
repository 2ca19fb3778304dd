#pragma once

#include <flatbuffers/flatbuffers.h>

#include <cstring>
#include <vector>

namespace tiercel::detail {

/// The verifier checks only a vector's length for alignment, so elements of eight bytes are copied and not loaded.
template <typename Number>
std::vector<Number> numbers_in(const flatbuffers::Vector<Number>* stored) {
  std::vector<Number> numbers(stored->size());
  if (!numbers.empty()) std::memcpy(numbers.data(), stored->Data(), numbers.size() * sizeof(Number));
  return numbers;
}

}  // namespace tiercel::detail
