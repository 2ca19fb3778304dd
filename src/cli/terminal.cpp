#include "cli/terminal.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <numeric>

#include "tiercel/log.h"

namespace tiercel::cli {
namespace {

constexpr std::string_view kEraseLine = "\r\033[K";

struct Console {
  std::mutex mutex;
  Verbosity verbosity = Verbosity::normal;
  std::string bar;  ///< What stands on the last line now.
};

Console& console() {
  static Console instance;
  return instance;
}

void write_error(const std::string& text) { std::fputs(text.c_str(), stderr); }

std::size_t terminal_width(int descriptor) {
  winsize size{};
  return ::ioctl(descriptor, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

std::string replace_controls(std::string_view text, std::string_view allowed) {
  std::string safe;
  for (const char letter : text) {
    const auto code = static_cast<unsigned char>(letter);
    const bool is_control = (code < 0x20 || code == 0x7F) && allowed.find(letter) == std::string_view::npos;
    safe += is_control ? fmt::format("\\x{:02x}", code) : std::string(1, letter);
  }
  return safe;
}

std::vector<std::size_t> column_widths(const std::vector<std::vector<std::string>>& rows) {
  std::vector<std::size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t column = 0; column < row.size(); ++column) {
      widths[column] = std::max(widths[column], printable(row[column]).size());
    }
  }
  return widths;
}

/// Keeps the start or, as suits paths and names, the end. It splits no UTF-8 character.
std::string shortened(const std::string& text, std::size_t width, bool keeps_end) {
  if (text.size() <= width) return text;
  const auto continues = [&](std::size_t at) { return (static_cast<unsigned char>(text[at]) & 0xC0U) == 0x80; };
  std::size_t cut = keeps_end ? text.size() - (width - 2) : width - 2;
  while (cut > 0 && cut < text.size() && continues(cut)) cut = keeps_end ? cut + 1 : cut - 1;
  return keeps_end ? ".." + text.substr(cut) : text.substr(0, cut) + "..";
}

}  // namespace

void start_logging(Verbosity verbosity) {
  console().verbosity = verbosity;
  set_log_handler([verbosity](LogLevel level, std::string_view message) {
    if (level == LogLevel::warning) warn(message);
    if (level == LogLevel::info && verbosity == Verbosity::verbose) report("note", message);
  });
}

void report(std::string_view kind, std::string_view message) {
  clear_progress();
  write_error(fmt::format("tiercel: {}: {}\n", kind, replace_controls(message, "\n")));
}

void warn(std::string_view message) {
  if (console().verbosity != Verbosity::quiet) report("warning", message);
}

void note(std::string_view message) {
  if (console().verbosity != Verbosity::quiet) report("note", message);
}

void show_progress(std::string_view phase, std::size_t done, std::size_t total) {
  if (console().verbosity == Verbosity::quiet || ::isatty(STDERR_FILENO) == 0) return;
  constexpr std::size_t kWidth = 30;
  const std::size_t filled = total == 0 ? kWidth : kWidth * std::min(done, total) / total;
  std::string bar = fmt::format("{:<10} [{:<{}}] {}/{}", phase, std::string(filled, '='), kWidth, done, total);
  bar.resize(std::min(bar.size(), terminal_width(STDERR_FILENO) - 1));
  const std::lock_guard lock(console().mutex);
  if (bar == console().bar) return;
  console().bar = bar;
  write_error(fmt::format("{}{}", kEraseLine, bar));
}

void clear_progress() {
  const std::lock_guard lock(console().mutex);
  if (!console().bar.empty()) write_error(std::string(kEraseLine));
  console().bar.clear();
}

std::string printable(std::string_view text) { return replace_controls(text, ""); }

std::string format_shape(const Dims& shape) {
  std::string text;
  for (const std::int64_t dim : shape) text += (text.empty() ? "" : "x") + (dim < 0 ? "?" : std::to_string(dim));
  return shape.empty() ? "scalar" : text;
}

std::string format_bytes(std::size_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  auto amount = static_cast<double>(bytes) / 1024;
  std::string_view prefixes = "KMGT";
  for (; amount >= 1024 && prefixes.size() > 1; prefixes.remove_prefix(1)) amount /= 1024;
  return fmt::format("{:.1f} {}iB", amount, prefixes.front());
}

std::string list_nodes(const std::vector<std::string>& nodes, std::size_t most) {
  std::string text;
  for (std::size_t i = 0; i < std::min(nodes.size(), most); ++i) text += (i == 0 ? "" : ", ") + nodes[i];
  return nodes.size() > most ? fmt::format("{} and {} more", text, nodes.size() - most) : text;
}

void print_fitted_table(std::vector<std::vector<std::string>> rows) {
  const char* columns = std::getenv("COLUMNS");
  std::size_t room = columns != nullptr ? std::strtoul(columns, nullptr, 10) : 0;
  if (room == 0 && ::isatty(STDOUT_FILENO) == 0) return print_table(rows);
  if (room == 0) room = terminal_width(STDOUT_FILENO);

  constexpr std::size_t kNarrowest = 8;
  std::vector<std::size_t> widths = column_widths(rows);
  for (std::size_t total = std::reduce(widths.begin(), widths.end(), 2 * (widths.size() - 1)); total > room; --total) {
    std::size_t& widest = *std::ranges::max_element(widths);
    if (widest <= kNarrowest) break;
    --widest;
  }
  for (auto& row : rows) {
    for (std::size_t column = 0; column < row.size(); ++column)
      row[column] = shortened(printable(row[column]), widths[column], column + 1 == widths.size());
  }
  print_table(rows);
}

void print_table(const std::vector<std::vector<std::string>>& rows) {
  const std::vector<std::size_t> widths = column_widths(rows);
  for (const auto& row : rows) {
    std::string line;
    for (std::size_t column = 0; column < row.size(); ++column) {
      line += fmt::format("{:<{}}", printable(row[column]), widths[column] + 2);
    }
    line.erase(line.find_last_not_of(' ') + 1);
    fmt::print("{}\n", line);
  }
}

}  // namespace tiercel::cli
