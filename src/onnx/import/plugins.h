#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>

#include "onnx/import/node.h"

namespace tiercel::onnx {

/// The calls that an engine file holds, which stand in for plugins that are not registered.
using StoredCalls = std::span<const std::shared_ptr<const plugin::Call>>;

/// Whether the node has the attribute that makes it a plugin, whatever its operator is called.
bool names_plugin(const proto::Node& node);
/// Why a node that is no operator and no function cannot be a plugin either, or nothing where it can.
std::optional<std::string> why_not_plugin(const proto::Node& node, StoredCalls stored);

Results import_plugin(Node& node, const proto::Node& source, StoredCalls stored);

}  // namespace tiercel::onnx
