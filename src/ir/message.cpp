#include "ir/message.h"

#include "core/fail.h"

namespace tiercel::ir {

void Message::append(const Expr& size) {
  if (size.is_constant()) return append(std::to_string(size.constant()));
  sizes.push_back(size);
  pieces.emplace_back();
}

void Message::append(std::span<const Expr> shape) {
  append("[");
  for (const Expr& dim : shape) {
    if (&dim != shape.data()) append(", ");
    append(dim);
  }
  append("]");
}

void Message::append(const Message& other) {
  append(other.pieces.front());
  pieces.insert(pieces.end(), other.pieces.begin() + 1, other.pieces.end());
  sizes.insert(sizes.end(), other.sizes.begin(), other.sizes.end());
}

Message& Message::append_to_next_place(std::string_view& format) {
  const std::size_t place = format.find("{}");
  expect(place != std::string_view::npos, "a place for each part of a message");
  append(format.substr(0, place));
  format.remove_prefix(place + 2);
  return *this;
}

std::string Message::text() const {
  std::string result = pieces.front();
  for (const std::string& piece : std::span(pieces).subspan(1)) result += "?" + piece;
  return result;
}

std::string Message::text(std::span<const std::int64_t> values) const {
  std::string result = pieces.front();
  for (std::size_t i = 0; i < sizes.size(); ++i) result += std::to_string(sizes[i].evaluate(values)) + pieces[i + 1];
  return result;
}

void Message::hide(std::size_t position) {
  const auto offset = static_cast<std::ptrdiff_t>(position);
  pieces[position] += "?" + pieces[position + 1];
  pieces.erase(pieces.begin() + offset + 1);
  sizes.erase(sizes.begin() + offset);
}

}  // namespace tiercel::ir
