#pragma once

#include "NvInfer.h"

/// The importer reads TensorRT's standard plugin operators by itself, so there is nothing to register.
inline bool initLibNvInferPlugins(void* /*logger*/, const char* /*library_namespace*/) { return true; }
