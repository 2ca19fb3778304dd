#include "cpu/steps/builtins.h"

#include <map>

#include "plugin/builtins/warp.h"

namespace tiercel::cpu {

// A user's plugin is never a kernel on the CPU: the engine calls it between segments.
std::vector<Tactic> builtin_tactics(const Request& request) {
  static const std::map<std::string_view, Tactic (*)()> kBuiltins{{plugin::Warp::kName, warp_tactic}};
  return {kBuiltins.at(request.general.anchored_by<ir::Plugin>()->builtin->name())()};
}

}  // namespace tiercel::cpu
