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

/// A program that holds only the call and its conversions. With `gives_results`, its outputs are the call's of fixed
/// size.
Program compile_trial(const plugin::Call& call, const PluginSite& site, const CompileSegment& compile,
                      bool gives_results);

/// Its outputs on one set of made-up inputs, and then on another, which what was left in memory cannot both match.
std::vector<Array> results_of_trial(const Program& trial, const Platform& platform);

/// The microseconds of one run among others, on made-up inputs.
double time_trial(const Program& trial, const Platform& platform);

}  // namespace tiercel::detail
