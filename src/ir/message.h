#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/shape.h"

namespace tiercel::ir {

/// Text for the user with run-time sizes in it. They are shown as numbers, and never as the expressions that give them.
struct Message {
  Message() = default;
  Message(const char* text) : pieces{text} {}
  Message(std::string text) : pieces{std::move(text)} {}

  /// Each `{}` stands for the next of `parts`: a text, a size or a shape.
  template <typename First, typename... Rest>
  Message(std::string_view format, const First& first, const Rest&... rest) {
    append_to_next_place(format).append(first);
    (append_to_next_place(format).append(rest), ...);
    append(format);
  }

  void append(std::string_view text) { pieces.back() += text; }
  void append(const Expr& size);
  void append(std::span<const Expr> shape);
  void append(const std::vector<Expr>& shape) { append(std::span(shape)); }
  void append(const std::string& text) { pieces.back() += text; }
  void append(const char* text) { pieces.back() += text; }
  void append(const Message& other);

  /// Before any run, with "?" for each size.
  [[nodiscard]] std::string text() const;
  [[nodiscard]] std::string text(std::span<const std::int64_t> values) const;
  /// Puts "?" in the place of one of `sizes`.
  void hide(std::size_t position);

  /// The text before each size, and after the last.
  std::vector<std::string> pieces{""};
  Shape sizes;

 private:
  Message& append_to_next_place(std::string_view& format);
};

/// A shape in an error that is raised before any run: "[?, 3]".
inline std::string shown(std::span<const Expr> shape) { return Message("{}", shape).text(); }

}  // namespace tiercel::ir
