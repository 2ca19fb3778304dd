#pragma once

#include <optional>
#include <vector>

#include "device/platform.h"
#include "engine/build/program.h"
#include "plugin/call.h"

namespace tiercel::detail {

/// One node's place in its graph, at the sizes to tune for.
struct PluginSite {
  Dims sizes;  ///< Those of the signature's inputs.
  /// For each input and then each output, the type in which its neighbours keep it.
  std::vector<DType> stored_as;
  std::vector<std::optional<Array>> constants;  ///< By input.
};

/// A program that holds only the call and its conversions.
Program compile_trial(const plugin::Call& call, const PluginSite& site, const CompileSegment& compile);

/// The microseconds of one run among others, on made-up inputs.
double time_trial(const Program& trial, const Platform& platform);

}  // namespace tiercel::detail
