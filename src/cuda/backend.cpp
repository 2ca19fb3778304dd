#include "cuda/backend.h"

#include <algorithm>
#include <utility>

#include "core/fail.h"
#include "core/log.h"
#include "cuda/ceilings.h"
#include "cuda/plan/archive.h"
#include "cuda/plan/plan_writer.h"
#include "cuda/run/executable.h"
#include "cuda/run/loader.h"
#include "cuda/tune/fallbacks.h"
#include "cuda/tune/tuner.h"
#include "device/cuda/capture.h"
#include "device/cuda/toolkit.h"
#include "passes/pipeline.h"

namespace tiercel::cuda {
namespace {

/// Each kernel and each pair, with every tactic on offer. A star marks the one that is taken where nothing is timed.
std::string list_tactics(std::span<const Decision> decisions) {
  std::string text;
  for (const Decision& decision : decisions) {
    const Candidates& candidates = decision.candidates;
    text += fmt::format("{} {}\n", decision.problem.kind(), to_string(decision.problem.kernel.epilogue.space));
    for (int i = 0; i < std::ssize(candidates.tactics); ++i)
      text += fmt::format("{} {}\n", i == candidates.untuned ? '*' : ' ', candidates.tactics[i].name);
    text += '\n';
  }
  return text;
}

void dump_sources(std::size_t step, const Tactic& tactic, const plan::CompileOptions& options) {
  for (std::size_t launch = 0; launch < tactic.launches.size(); ++launch) {
    const auto* kernel = std::get_if<KernelLaunch>(&tactic.launches[launch]);
    if (kernel == nullptr || kernel->is_plugin()) continue;
    options.dump(fmt::format("kernel-{:03}.{}-{}.cu", step, launch, kernel->entry),
                 fmt::format("// {}\n{}", tactic.name, Compiler::expanded(kernel->source)));
  }
}

Expr scale_of(const plan::Schedule& schedule) {
  Expr elements;
  for (const plan::KernelBuffer& buffer : schedule.buffers) {
    if (!buffer.elements.is_constant()) elements = elements + buffer.elements;
  }
  return elements;
}

void add_steering(PlanSet& set, Compiler& compiler) {
  const std::string source = "#include \"prelude.cuh\"\n#include \"steer.cuh\"\n";
  compiler.request(source);
  try {
    compiler.finish();
  } catch (const Error& error) {
    if (error.code() != ErrorCode::internal) throw;
    log_warning(fmt::format(
        "the host will run this model's branches and loops, since the GPU needs NVRTC 12.4 or later to do so: {}",
        error.what()));
    return;
  }
  set.steering_module = static_cast<int>(set.modules.size());
  set.modules.push_back(compiler.code(source));
}

class Backend final : public plan::Backend {
 public:
  Backend(DeviceDescription description, std::shared_ptr<Device> device, bool optimizes = true)
      : description_(std::move(description)), device_(std::move(device)), optimizes_(optimizes) {
    require_supported(description_);
  }

  [[nodiscard]] ir::Graph optimize(const ir::Graph& graph, const plan::CompileOptions& options) const override {
    const GpuTarget target{description_, options.precision, options.typical_sizes};
    const passes::Capabilities capabilities{.takes_attention =
                                                [&](const ir::Attention& /*op*/, const ir::Node& node) {
                                                  return !options.pins.holds_operands(node) &&
                                                         takes_attention(target, node);
                                                },
                                            .pools_convolutions = true,
                                            .swaps_neighbours = true,
                                            .aligns_channels = true,
                                            .convolves_before_upsampling = true,
                                            .int8_products = true,
                                            .fp8_products = target.capabilities().multiplies_fp8,
                                            .packed_products = true,
                                            .joins_norms = is_16_bit_float(plan::storage_type(options.precision)),
                                            .joins_summed_products = true};
    return passes::optimize(graph, capabilities, options.dump);
  }

  std::unique_ptr<plan::Executable> compile(const ir::Graph& graph, const plan::CompileOptions& options) override {
    const GpuTarget target{description_, options.precision, options.typical_sizes};
    plan::FusionPolicy policy = fusion_policy(target);
    policy.pins = options.pins;
    policy.takes_pooled = [&](const plan::Schedule& schedule, const plan::Kernel& joined) {
      return decision_for(schedule, joined, target).candidates.tactics.size() > 1;
    };
    const plan::Schedule schedule = plan::fuse(optimize(graph, options), policy);
    if (options.dump) options.dump("schedule.txt", schedule.to_string());

    if (device_) require_nvrtc_to_suit_driver();
    Compiler compiler(description_.real_architecture, options, optimizes_);
    PlanWriter writer([&](const std::string& source) -> const std::string& { return compiler.code(source); });
    std::vector<Decision> general = decisions_for(schedule, target);
    if (options.dump) options.dump("tactics.txt", list_tactics(general));
    const std::vector<Decision*> steps = choose(schedule, general, {}, compiler, options);
    for (std::size_t i = 0; options.dump && i < steps.size(); ++i) dump_sources(i, steps[i]->tactic(), options);
    if (options.earlier_steps == nullptr) warn_of_fallbacks(steps);
    writer.add_plan(schedule, steps, Plan::Reach::all, options.typical_sizes);

    for (const plan::TuningPoint& point : options.tuning_points) {
      plan::CompileOptions there = options;
      there.typical_sizes = point.sizes;
      there.earlier_steps = point.earlier_steps;
      const GpuTarget at_point{description_, options.precision, point.sizes};
      const plan::Schedule sized = point.is_exact ? schedule.with_sizes(point.sizes) : schedule;
      std::vector<Decision> decisions = decisions_for(sized, at_point);
      writer.add_plan(sized, choose(sized, decisions, general, compiler, there),
                      point.is_exact ? Plan::Reach::exact : Plan::Reach::near, point.sizes);
    }

    PlanSet& set = writer.set;
    set.plans[0].counted_sizes = options.counted_sizes;
    if (options.may_be_recorded) add_steering(set, compiler);
    set.architecture = description_.architecture;
    set.is_tuned = device_ != nullptr;
    if (!options.tuning_points.empty()) set.scale = scale_of(schedule);
    if (device_) {
      const Device::Scope scope(*device_);
      const RelaxedCapture relaxed;
      set.libraries = Loader(device_).describe_libraries(set.tactics());
    }
    return make_executable(std::move(set), writer.weights, device_, options.poison_memory);
  }

  std::unique_ptr<plan::Executable> restore(std::span<const std::byte> bytes) override {
    PlanSet set = read_plans(bytes);
    return make_executable(std::move(set), bytes, device_);
  }

  [[nodiscard]] std::int64_t most_recurrent_weights() const override {
    return cuda::most_recurrent_weights({.device = description_});
  }

  [[nodiscard]] std::optional<plan::Ceilings> ceilings() const override {
    return device_ ? std::optional(rated_ceilings(*device_)) : std::nullopt;
  }

 private:
  std::vector<Decision*> choose(const plan::Schedule& schedule, std::span<Decision> decisions,
                                std::span<const Decision> general, Compiler& compiler,
                                const plan::CompileOptions& options) const {
    std::optional<Device::Scope> scope;
    std::optional<RelaxedCapture> relaxed;
    if (device_) {
      scope.emplace(*device_);
      relaxed.emplace();
    }
    return choose_tactics(schedule, decisions, general, device_, compiler, options);
  }

  DeviceDescription description_;
  std::shared_ptr<Device> device_;
  bool optimizes_;
};

}  // namespace

std::unique_ptr<plan::Backend> make_backend(std::shared_ptr<Device> device) {
  DeviceDescription description = device->description();
  return std::make_unique<Backend>(std::move(description), std::move(device));
}

std::unique_ptr<plan::Backend> make_offline_backend(int architecture, bool optimizes) {
  return std::make_unique<Backend>(describe_architecture(architecture), nullptr, optimizes);
}

}  // namespace tiercel::cuda
