#pragma once

#include <string>
#include <vector>

#include "engine/file/blob.h"
#include "engine/file/portable.h"

namespace tiercel::detail {

struct StoredPlan {
  std::string format;
  std::string device;       ///< "cpu" or "cuda".
  std::vector<Blob> blobs;  ///< None where compiling again is as quick as reading them.
};

/// The container that docs/engine-files.md describes.
struct EngineFile {
  Portable portable;
  StoredPlan plan;
};

/// The file's bytes, in pieces.
std::vector<Bytes> write_engine_file(const EngineFile& file);

/// Checks the header and the index. A blob is read and checked when it is first called for, and one of the plan
/// then gets back the weights that it shares with the model.
EngineFile read_engine_file(const std::string& path);
EngineFile read_engine_file(const Bytes& bytes);

}  // namespace tiercel::detail
