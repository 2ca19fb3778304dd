#pragma once

#include <memory>
#include <span>

#include "engine/run/runner.h"

namespace tiercel::detail {

/// Memory on the engine's device. The owner is there wherever the engine knows one.
struct PluginMemory {
  void* address;
  std::shared_ptr<const void> owner;
};

/// Calls a JIT plugin on its operands and results.
void invoke_plugin(const ir::Plugin& op, std::span<const PluginMemory> operands, std::span<const PluginMemory> results,
                   const Sizes& sizes, Device device, StreamHandle stream);

}  // namespace tiercel::detail
