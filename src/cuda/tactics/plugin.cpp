#include <map>

#include "core/fail.h"
#include "cuda/run/kernel_code.h"
#include "cuda/tactics/tactics.h"
#include "plugin/builtins/warp.h"
#include "plugin/call.h"
#include "plugin/expressions.h"

namespace tiercel::cuda {

// There is one way only: a plugin's choices change the graph around it, so they were timed before it was planned.
void add_plugin(const Problem& problem, Candidates& candidates) {
  const plan::Kernel& kernel = problem.kernel;
  const ir::Plugin& op = *kernel.anchored_by<ir::Plugin>();
  if (op.builtin) {
    static const std::map<std::string_view, decltype(&add_plugin)> kBuiltins{{plugin::Warp::kName, add_warp}};
    return kBuiltins.at(op.builtin->name())(problem, candidates);
  }
  const plugin::Call& call = *op.call;
  const plugin::Launch& given = call.kernel.value();
  KernelLaunch launch{.entry = given.name, .source = given.code};
  launch.plugin = {call.signature.id, is_cuda_source(given.code), static_cast<int>(kernel.operands.size()),
                   plugin::substitute(given.geometry, op.sizes), plugin::substitute(given.arguments, op.sizes)};
  launch.slots = kernel.arguments();
  const std::string name = fmt::format("{} {}", call.signature.id, call.choice.to_string());
  candidates.add(problem, name).launches.emplace_back(std::move(launch));
}

}  // namespace tiercel::cuda
