#pragma once

#include <memory>
#include <vector>

#include "engine/build/model.h"

namespace tiercel::detail {

struct TunedPlugins {
  ir::Graph graph;
  std::vector<InputUpdate> updates;
  /// For the engine's portable part: the calls chosen here, and those stored for the other kind of device.
  std::vector<std::shared_ptr<const plugin::Call>> calls;
};

/// Chooses the types, layouts and tactic of each plugin in an imported graph, and puts in the conversions.
/// A choice among `stored` is kept where it fits.
TunedPlugins tune_plugins(const ir::Graph& graph, const Target& target, plan::Backend& backend,
                          const plan::CompileOptions& options,
                          const std::vector<std::shared_ptr<const plugin::Call>>& stored);

}  // namespace tiercel::detail
