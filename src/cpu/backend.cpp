#include "cpu/backend.h"

#include <algorithm>

#include "core/fail.h"
#include "cpu/executable.h"
#include "cpu/helpers.h"
#include "cpu/hoist.h"
#include "cpu/in_place.h"
#include "cpu/rounding.h"
#include "cpu/staging.h"
#include "passes/pipeline.h"

namespace tiercel::cpu {
namespace {

class Backend final : public plan::Backend {
 public:
  Backend(const Settings& settings, const Routines& routines)
      : threads_(settings.threads > 0 ? settings.threads : processor_count()),
        routines_(routines),
        settings_(settings) {}

  [[nodiscard]] ir::Graph optimize(const ir::Graph& graph, const plan::CompileOptions& options) const override {
    return passes::optimize(graph, capabilities(), options.dump);
  }

  std::unique_ptr<plan::Executable> compile(const ir::Graph& graph, const plan::CompileOptions& options) override {
    // The optimised graph ends here, so that each weight is freed as soon as it has been packed.
    const plan::FusionPolicy policy = settings_.imitates_rounding ? rounding_policy(options) : fusion_policy();
    plan::Schedule schedule =
        stage_windows(settings_.optimizes ? plan::fuse(optimize(graph, options), policy) : plan::fuse(graph, policy));
    if (options.dump) options.dump("schedule.txt", schedule.to_string());
    if (settings_.imitates_rounding) check_narrowing_stores(schedule);
    return std::make_unique<Executable>(update_in_place(hoist_late_readers(std::move(schedule))), routines_, threads_,
                                        options, settings_.banding);
  }

  std::unique_ptr<plan::Executable> restore(std::span<const std::byte> /*plan*/) override {
    fail(ErrorCode::unsupported, "the CPU back end keeps no plan, and compiles the model again");
  }

 private:
  int threads_;
  const Routines& routines_;
  Settings settings_;
};

}  // namespace

std::vector<std::string_view> instruction_sets() {
  std::vector<std::string_view> names;
  for (const Routines& routines : supported_routines()) names.emplace_back(routines.name);
  return names;
}

std::unique_ptr<plan::Backend> make_backend(int threads) { return make_backend(Settings{.threads = threads}); }

std::unique_ptr<plan::Backend> make_backend(const Settings& settings) {
  const std::string_view instruction_set = settings.instruction_set;
  const std::span<const Routines> all = supported_routines();
  const auto chosen = std::ranges::find_if(
      all, [&](const Routines& r) { return instruction_set.empty() || r.name == instruction_set; });
  if (chosen == all.end()) {
    fail(ErrorCode::unavailable, "this processor cannot run the instruction set '{}'; its best is {}", instruction_set,
         all.front().name);
  }
  return std::make_unique<Backend>(settings, *chosen);
}

}  // namespace tiercel::cpu
