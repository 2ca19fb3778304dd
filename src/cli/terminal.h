#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "tiercel/types.h"

namespace tiercel::cli {

enum class Verbosity : std::uint8_t { quiet, normal, verbose };

/// Sends the library's log to stderr.
void start_logging(Verbosity verbosity);
/// Writes "tiercel: KIND: message" to stderr, in place of any progress bar.
void report(std::string_view kind, std::string_view message);
void warn(std::string_view message);
/// Says on stderr what was chosen for the user, unless they asked for quiet.
void note(std::string_view message);

/// Draws a bar on stderr if that is a terminal.
void show_progress(std::string_view phase, std::size_t done, std::size_t total);
void clear_progress();
/// Takes the bar away again however its scope ends.
struct ProgressBar {
  ~ProgressBar() { clear_progress(); }
};

/// Replaces control characters, with which a model's names could steer the terminal.
std::string printable(std::string_view text);
/// "1x3x?x?", or "scalar".
std::string format_shape(const Dims& shape);
std::string format_bytes(std::size_t bytes);
/// "a, b, c and 2 more".
std::string list_nodes(const std::vector<std::string>& nodes, std::size_t most = 3);
/// Writes rows to stdout in aligned columns.
void print_table(const std::vector<std::vector<std::string>>& rows);
/// The same within the width of $COLUMNS or of the terminal, by shortening the widest columns. The last, which
/// holds names, keeps its end. A pipe gets the table whole.
void print_fitted_table(std::vector<std::vector<std::string>> rows);

}  // namespace tiercel::cli
