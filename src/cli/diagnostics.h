#pragma once

#include <optional>
#include <string>

#include "cli/commands.h"
#include "tiercel/engine.h"

namespace tiercel::cli {

/// The flags of `profile` and `verify`.
struct DiagnosticFlags {
  int runs = 20;
  std::string trace;
  std::optional<double> tolerance;
  std::string expected;  ///< An .npz file, or empty.
};

/// Lists the nodes that the engine keeps in fp32. False where there are none.
bool print_pins(const Engine& engine);

void profile_command(const EngineFlags& flags, const InputFlags& inputs, const DiagnosticFlags& diagnostic, bool json);
/// Fails, after its report, where an output differs.
void verify_command(const EngineFlags& flags, const InputFlags& inputs, const DiagnosticFlags& diagnostic, bool json);

}  // namespace tiercel::cli
