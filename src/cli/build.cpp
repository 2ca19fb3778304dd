#include <fmt/core.h>

#include <chrono>

#include "cli/commands.h"
#include "cli/diagnostics.h"
#include "cli/open.h"
#include "cli/quantize.h"
#include "cli/terminal.h"
#include "core/precision.h"

namespace tiercel::cli {

void build_command(const EngineFlags& flags, const std::string& output) {
  refuse_to_overwrite(flags.file, output);
  for (const std::string& file : flags.calibration) refuse_to_overwrite(file, output);
  check_writable(output);
  const auto start = std::chrono::steady_clock::now();
  const Engine engine = build_engine(flags);
  engine.save(output);
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  fmt::print("{}: {}, for {} in {}, built in {:.1f} s\n", output, format_bytes(std::filesystem::file_size(output)),
             flags.architecture.empty() ? to_string(engine.device()) : flags.architecture,
             to_string(engine.precision()), elapsed.count());
  if (flags.calibration.empty() && flags.fp32_nodes.empty()) return;
  if (is_8_bit(engine.precision())) return print_quantization(engine.metadata());
  if (!print_pins(engine)) fmt::print("No tensor needs fp32 on these inputs.\n");
}

void extract_command(const std::string& engine, const std::string& output) {
  check_writable(output);
  std::vector<std::vector<std::string>> rows;
  for (const std::filesystem::path& file : extract(engine, output)) {
    rows.push_back({file, format_bytes(std::filesystem::file_size(file))});
  }
  print_table(rows);
}

}  // namespace tiercel::cli
