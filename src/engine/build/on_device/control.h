#pragma once

#include "ir/graph.h"

/// Branches, loops and random numbers that need no help from the host.
namespace tiercel::detail {

/// Whether the node is an If or a Loop whose shapes are all known before it runs, with nothing inside that needs the
/// host.
bool can_stay_on_device(const ir::Node& node);
/// Whether that holds for every node of the graph that the engine carries out, but for a Nonce.
bool can_stay_on_device(const ir::Graph& graph);

/// For a GPU, where a decision costs as much as a few small kernels. Small branches become selections, and a short body
/// with a known number of steps takes several at a time.
ir::Graph with_fewer_decisions(const ir::Graph& graph);

/// Each Nonce in turn becomes a further input, and its next value a further output.
ir::Graph with_nonces_as_inputs(const ir::Graph& graph);

}  // namespace tiercel::detail
