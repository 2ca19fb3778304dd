#include "engine/build/describe.h"

#include <sched.h>

#include <algorithm>
#include "core/fail.h"
#include "device/system_check.h"
#include "engine/build/report.h"
#include "plugin/call.h"
#include "tiercel/tiercel.h"

namespace tiercel {
namespace {

using detail::Json;
using detail::to_text;

Json describe_tensors(const std::vector<TensorInfo>& tensors) {
  Json list = Json::array();
  for (const TensorInfo& tensor : tensors) {
    Json& entry = list.emplace_back();
    entry["name"] = tensor.name;
    entry["dtype"] = to_string(tensor.dtype);
    entry["shape"] = tensor.has_rank ? Json(tensor.shape) : Json();
    if (const auto& profile = tensor.profile) {
      entry["profile"] = {{"min", profile->min}, {"opt", profile->opt}, {"max", profile->max}};
    }
  }
  return list;
}

/// Null where nothing bounds it.
Json most_bytes(const ir::Type& type) {
  auto bytes = static_cast<std::int64_t>(item_size(type.dtype));
  for (const Expr& dim : type.shape) {
    if (dim.upper() == Expr::kUnbounded || __builtin_mul_overflow(bytes, dim.upper(), &bytes)) return {};
  }
  return bytes;
}

Json describe_outputs(const detail::Variant& variant, std::span<const detail::StateLink> links) {
  Json outputs = Json::array();
  for (std::size_t position = 0; position < variant.outputs.size(); ++position) {
    if (std::ranges::count(links, position, &detail::StateLink::output) > 0) continue;
    Json& output = outputs.emplace_back(describe_tensors({variant.outputs[position]})[0]);
    output["most_bytes"] = variant.needs.empty() ? most_bytes(variant.program.output(position)) : Json();
  }
  return outputs;
}

Json describe_kernel(const plan::StepInfo& step, std::size_t segment) {
  return {{"segment", segment},
          {"kind", step.kind},
          {"tactic", step.tactic},
          {"tactic_count", step.tactic_count},
          {"shape", to_string(step.shape)},
          {"dtype", to_string(step.dtype)},
          {"nodes", step.origins},
          {"tuned_microseconds", step.tuned_microseconds > 0 ? Json(step.tuned_microseconds) : Json()}};
}

Json describe_pins(const std::vector<detail::Pin>& pins) {
  Json list = Json::array();
  for (const auto& [node, operands, results, reason] : pins) {
    list.push_back({{"node", node}, {"operands", operands}, {"results", results}, {"reason", reason}});
  }
  return list;
}

Json describe_plugins(const detail::Model& model) {
  Json list = Json::array();
  const detail::Portable portable = model.portable();
  for (const auto& call : portable.plugins) {
    if ((call->architecture == 0) != (model.target().device().kind == DeviceKind::cpu)) continue;
    list.push_back({{"id", call->signature.id},
                    {"aot", call->kernel.has_value()},
                    {"types", call->choice.types_text()},
                    {"layouts", call->choice.layouts_text()},
                    {"tactic", call->choice.tactic},
                    {"combinations", call->candidates},
                    {"tuned_microseconds", call->microseconds > 0 ? Json(call->microseconds) : Json()}});
  }
  return list;
}

detail::Finding check_processor() {
  std::string name = detail::cpu_platform()->processor();
  cpu_set_t allowed;
  if (::sched_getaffinity(0, sizeof(allowed), &allowed) == 0) name += fmt::format(", {} threads", CPU_COUNT(&allowed));
  return {"cpu", true, name};
}

}  // namespace

std::string detail::describe(const Model& model) {
  const std::shared_ptr<const Variant> compiled = model.compiled();
  const Variant& general = *compiled;
  const std::vector<const RunSegment*> segments =
      general.needs.empty() ? segments_of(general.program) : std::vector<const RunSegment*>();
  std::size_t weight_bytes = 0;
  std::size_t arena_bytes = 0;
  Json kernels = Json::array();
  for (std::size_t index = 0; index < segments.size(); ++index) {
    const plan::Executable& executable = *segments[index]->executable;
    weight_bytes += executable.weight_bytes();
    arena_bytes += executable.arena_bytes();
    for (const plan::StepInfo& step : executable.steps()) kernels.push_back(describe_kernel(step, index));
  }
  const Target& target = model.target();
  return to_text({{"schema", kReportSchema},
                  {"model", model.portable().name},
                  {"device", target.platform ? to_string(target.device()) : fmt::format("sm_{}", target.architecture)},
                  {"precision", to_string(model.portable().precision)},
                  {"kept_in_fp32", describe_pins(model.portable().pins)},
                  {"inputs", describe_tensors(model.interface().inputs)},
                  {"outputs", describe_outputs(general, model.interface().links)},
                  {"state", describe_tensors(model.interface().state)},
                  {"tuned_shapes", model.portable().tuned_shapes},
                  {"compiled_at_first_use", !general.needs.empty()},
                  {"segments", segments.size()},
                  {"weight_bytes", weight_bytes},
                  {"context_bytes", arena_bytes},
                  {"plugins", describe_plugins(model)},
                  {"kernels", kernels}});
}

std::string describe_system() {
  std::vector<detail::Finding> findings = detail::check_cuda();
  findings.insert(findings.begin(), check_processor());
  Json components = Json::array();
  for (const auto& [component, found, text] : findings) {
    components.push_back({{"name", component}, {"found", found}, {"detail", text}});
  }
  return to_text({{"version", version()}, {"components", components}});
}

}  // namespace tiercel
