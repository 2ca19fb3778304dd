#include "cuda/backend.h"

#include <algorithm>
#include <map>
#include <utility>

#include "core/fail.h"
#include "cuda/ceilings.h"
#include "cuda/plan/archive.h"
#include "cuda/run/executable.h"
#include "cuda/tune/tuner.h"
#include "passes/pipeline.h"
#include "plan/describe_step.h"

namespace tiercel::cuda {
namespace {

/// Gathers the chosen tactics into a plan, with only the constants and the code that they use.
class PlanWriter {
 public:
  PlanWriter(const plan::Schedule& schedule, const Compiler& compiler) : schedule_(&schedule), compiler_(&compiler) {}

  void add_step(Decision& decision, std::vector<int> predecessors) {
    const plan::Kernel& kernel = decision.problem.kernel;
    PlanStep step{std::move(decision.tactic()), {}, std::move(predecessors), product(kernel.epilogue.space), false, {}};
    step.is_backwards =
        !step.tactic.calls_library() && !step.predecessors.empty() && !plan.steps[step.predecessors[0]].is_backwards;
    const std::vector<bool> used = step.tactic.used_slots();
    for (std::size_t slot = 0; slot < used.size(); ++slot) {
      step.buffers.push_back(used[slot] ? buffer_for(decision, step.tactic.slots[slot], slot) : -1);
    }
    step.info = describe(decision, step);
    for (Launch& launch : step.tactic.launches) {
      auto* own = std::get_if<KernelLaunch>(&launch);
      if (own == nullptr) continue;
      const std::string& code = compiler_->code(std::exchange(own->source, ""));
      const auto [module, is_new] = modules_.try_emplace(&code, static_cast<int>(plan.modules.size()));
      if (is_new) plan.modules.push_back(code);
      own->module = module->second;
    }
    plan.steps.push_back(std::move(step));
  }

  Plan plan;
  std::vector<std::byte> weights;

 private:
  [[nodiscard]] plan::StepInfo describe(const Decision& decision, const PlanStep& step) const {
    const Problem& problem = decision.problem;
    std::vector<const plan::Kernel*> kernels{&schedule_->kernels[decision.kernel]};
    if (problem.next) kernels.push_back(&schedule_->kernels[decision.kernel + 1]);
    std::vector<int> private_buffers;
    if (problem.passes_privately) private_buffers.push_back(decision.buffers[problem.passed]);
    plan::StepInfo info = plan::describe_step(kernels, schedule_->buffers, private_buffers);
    info.tactic = step.tactic.name;
    info.tactic_count = static_cast<int>(decision.candidates.tactics.size());
    info.tuned_microseconds = decision.microseconds;
    for (plan::StepResult& result : info.results) {
      result.buffer = step.buffers[std::ranges::find(decision.buffers, result.buffer) - decision.buffers.begin()];
    }
    std::erase_if(info.results, [](const plan::StepResult& result) { return result.buffer < 0; });
    return info;
  }

  int add_buffer(PlanBuffer buffer) {
    plan.buffers.push_back(std::move(buffer));
    return static_cast<int>(plan.buffers.size()) - 1;
  }

  int add_constant(const Array& data) {
    const std::size_t start =
        (weights.size() + plan::kArenaAlignment - 1) / plan::kArenaAlignment * plan::kArenaAlignment;
    weights.resize(start);
    weights.insert(weights.end(), data.data(), data.data() + data.bytes());
    plan.weight_bytes = weights.size();
    return add_buffer({plan::KernelBuffer::Kind::constant, static_cast<std::int64_t>(start),
                       static_cast<std::int64_t>(data.bytes())});
  }

  int buffer_for(const Decision& decision, const Slot& slot, std::size_t number) {
    if (slot.kind == Slot::Kind::workspace) return add_buffer({plan::KernelBuffer::Kind::temporary, 0, slot.bytes()});
    if (slot.kind == Slot::Kind::derived) return add_constant(derive(slot, decision.constants[slot.source]));
    const plan::KernelBuffer& source = schedule_->buffers[decision.buffers[number]];
    const auto [known, is_new] = buffers_.try_emplace(&source);
    if (is_new) {
      known->second =
          slot.is_constant() ? add_constant(source.data) : add_buffer({source.kind, source.position, slot.bytes()});
    }
    return known->second;
  }

  const plan::Schedule* schedule_;
  const Compiler* compiler_;
  std::map<const plan::KernelBuffer*, int> buffers_;
  std::map<const std::string*, int> modules_;
};

void dump_sources(std::size_t step, const Tactic& tactic, const plan::CompileOptions& options) {
  for (std::size_t launch = 0; launch < tactic.launches.size(); ++launch) {
    const auto* kernel = std::get_if<KernelLaunch>(&tactic.launches[launch]);
    if (kernel == nullptr || kernel->is_plugin()) continue;
    options.dump(fmt::format("kernel-{:03}.{}-{}.cu", step, launch, kernel->entry),
                 fmt::format("// {}\n{}", tactic.name, Compiler::expanded(kernel->source)));
  }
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
                                            .convolves_before_upsampling = true};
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
    std::vector<Decision> decisions = decisions_for(schedule, target);

    Compiler compiler(description_.architecture, options, optimizes_);
    PlanWriter writer(schedule, compiler);
    writer.plan.architecture = description_.architecture;
    writer.plan.typical_sizes = options.typical_sizes;
    Choices choices;
    {
      std::optional<Device::Scope> scope;
      std::optional<RelaxedCapture> relaxed;
      if (device_) {
        scope.emplace(*device_);
        relaxed.emplace();
      }
      choices = choose_tactics(decisions, device_, compiler, options);
    }
    writer.plan.libraries = choices.libraries;
    std::vector<std::vector<int>> predecessors = find_predecessors(choices.selected, schedule.buffers.size());
    for (std::size_t i = 0; i < predecessors.size(); ++i) {
      if (options.dump) dump_sources(i, choices.selected[i]->tactic(), options);
      writer.add_step(*choices.selected[i], std::move(predecessors[i]));
    }
    return make_executable(std::move(writer.plan), writer.weights, device_, options.poison_memory);
  }

  std::unique_ptr<plan::Executable> restore(std::span<const std::byte> bytes) override {
    Plan plan = read_plan(bytes);
    return make_executable(std::move(plan), bytes, device_);
  }

  [[nodiscard]] std::optional<plan::Ceilings> ceilings() const override {
    return device_ ? std::optional(rated_ceilings(*device_)) : std::nullopt;
  }

 private:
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
  // The shared memory is what every GPU of the architecture has, and the multiprocessors are its flagship's.
  DeviceDescription description{fmt::format("sm_{}", architecture), architecture, 84, 99 * 1024};
  if (architecture == 75) description.shared_bytes_per_block = 64 * 1024;
  if (architecture == 80) description = {description.name, architecture, 108, 163 * 1024};
  if (architecture == 90) description = {description.name, architecture, 132, 227 * 1024};
  return std::make_unique<Backend>(std::move(description), nullptr, optimizes);
}

}  // namespace tiercel::cuda
