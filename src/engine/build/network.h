#pragma once

#include <filesystem>
#include <optional>

#include "engine/file/blob.h"
#include "tiercel/network.h"

namespace tiercel::detail {

/// A network as it stands now, for building.
struct NetworkFile {
  Bytes model;
  /// The model that it was loaded from, beside which its external data lies.
  std::optional<std::filesystem::path> path;
};

struct NetworkAccess {
  static NetworkFile file_of(const Network& network);
};

}  // namespace tiercel::detail
