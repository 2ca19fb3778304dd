#include "cpu/executable.h"

#include <algorithm>

#include "cpu/bands/banded_step.h"
#include "cpu/codes/tactics.h"
#include "cpu/expressions.h"
#include "plan/describe_step.h"

namespace tiercel::cpu {
namespace {

/// A bound can be absurd. Beyond this the arena follows the sizes that really occur.
constexpr std::int64_t kLargestReservation = std::int64_t{1} << 31;

std::vector<Tactic> tactics_for(const Request& request) {
  const plan::Kernel& kernel = request.general;
  if (!kernel.anchor) return elementwise_tactics(request);
  if (multiplies_bytes(kernel)) return code_product_tactics(request);
  if (kernel.anchored_by<ir::PackedMatMul>()) return packed_product_tactics(request);
  if (kernel.anchored_by<ir::MatMul>()) return matmul_tactics(request);
  if (kernel.anchored_by<ir::Conv>()) return conv_tactics(request);
  if (kernel.anchored_by<ir::Attention>()) return attention_tactics(request);
  if (kernel.anchored_by<ir::WindowReduce>()) return pool_tactics(request);
  if (kernel.anchored_by<ir::Reduce>()) return reduce_tactics(request);
  if (kernel.anchored_by<ir::Resample>()) return resample_tactics(request);
  if (kernel.anchored_by<ir::Compact>()) return compact_tactics(request);
  if (kernel.anchored_by<ir::Nms>()) return nms_tactics(request);
  if (kernel.anchored_by<ir::Recurrent>()) return recurrent_tactics(request);
  if (kernel.anchored_by<ir::Plugin>()) return builtin_tactics(request);
  return row_tactics(request);
}

/// Gives a middling value to each size that the caller has no typical one for.
std::vector<std::int64_t> complete_sizes(const plan::Schedule& schedule, std::vector<std::int64_t> sizes) {
  constexpr std::int64_t kMiddling = 64;
  const std::size_t given = sizes.size();
  const auto complete = [&](const Expr& expr) {
    if (!expr.uses_sizes()) return;
    for_each_atom(expr, [&](const Atom& atom) {
      if (atom.kind != Atom::Kind::size) return;
      const auto id = static_cast<std::size_t>(atom.id);
      sizes.resize(std::max(sizes.size(), id + 1));
      sizes[id] = std::clamp(id < given ? sizes[id] : kMiddling, atom.lower, atom.upper);
    });
  };
  for (const plan::KernelBuffer& buffer : schedule.buffers) complete(buffer.elements);
  for (const plan::Kernel& kernel : schedule.kernels) for_each_expr(kernel, complete);
  return sizes;
}

/// How many addresses name each buffer.
std::vector<int> count_addresses(const plan::Kernel& kernel, std::vector<int> counts) {
  const auto count = [&](const plan::Address& address) { ++counts[address.buffer]; };
  for (const plan::ScalarProgram& operand : kernel.operands) for_each_address(operand, count);
  for_each_address(kernel.epilogue, count);
  return counts;
}

}  // namespace

Executable::Executable(plan::Schedule schedule, const Routines& routines, int threads,
                       const plan::CompileOptions& options, Banding banding)
    : environment_{{}, routines, threads},
      poisons_memory_(options.poison_memory),
      unsized_blocks_(schedule.buffers.size()) {
  const std::vector<std::int64_t> typical_sizes = complete_sizes(schedule, options.typical_sizes);
  environment_.buffers = std::move(schedule.buffers);
  for (plan::Kernel& kernel : schedule.kernels) kernels_.push_back({std::move(kernel)});

  choose_tactics(typical_sizes, options);
  plan_fixed_steps(banding);
  weight_bytes_ = packed_weights_.taken_bytes();
  for (const plan::KernelBuffer& buffer : buffers()) weight_bytes_ += buffer.data.bytes();
  const auto follows_count = [&](const plan::KernelBuffer& buffer) {
    return plan::follows_count(buffer.elements * static_cast<std::int64_t>(item_size(buffer.dtype)),
                               options.counted_sizes);
  };
  if (std::ranges::none_of(buffers(), follows_count)) placement_at_bounds_ = place_at_bounds();
  arena_bytes_ =
      placement_at_bounds_ ? placement_at_bounds_->bytes : plan::place_blocks(blocks_at(typical_sizes)).bytes;
}

void Executable::choose_tactics(std::span<const std::int64_t> typical_sizes, const plan::CompileOptions& options) {
  std::vector<int> readers(buffers().size());
  for (const PlannedKernel& planned : kernels_) readers = count_addresses(planned.kernel, std::move(readers));
  std::vector<std::byte*> constants;
  for (const plan::KernelBuffer& buffer : buffers()) constants.push_back(buffer.data.data());
  Team team(threads());

  std::size_t done = 0;
  for (PlannedKernel& planned : kernels_) {
    for_each_expr(planned.kernel,
                  [&](const Expr& expr) { planned.uses_sizes = planned.uses_sizes || expr.uses_sizes(); });
    const plan::Kernel typical = planned.uses_sizes ? planned.kernel.with_sizes(typical_sizes) : planned.kernel;
    std::vector<Tactic> tactics = tactics_for({planned.kernel, typical, environment_});
    planned.tactic_count = static_cast<int>(tactics.size());
    planned.tactic = std::move(options.forced_tactic ? tactics[*options.forced_tactic % planned.tactic_count]
                                                     : *std::ranges::min_element(tactics, {}, &Tactic::cost));
    if (planned.tactic.pack) {
      const Team::Shift shift(team, constants.data());
      planned.packed = planned.tactic.pack(typical, environment_, team, packed_weights_);
      for (const plan::ScalarProgram& operand :
           std::span(planned.kernel.operands).subspan(1, planned.tactic.packed_operands)) {
        const int buffer = operand.as_load()->buffer;
        if (--readers[buffer] == 0) environment_.buffers[buffer].data = {};
      }
    }
    if (options.progress) options.progress("packing", ++done, kernels_.size());
  }
}

void Executable::plan_fixed_steps(Banding banding) {
  std::vector<const plan::Kernel*> kernels;
  std::vector<bool> is_fixed;
  std::vector<int> step_of_kernel;
  for (const PlannedKernel& planned : kernels_) {
    step_of_kernel.push_back(static_cast<int>(kernels.size()));
    kernels.push_back(&planned.kernel);
    is_fixed.push_back(!planned.uses_sizes);
  }

  band_environment_ = {buffers(), environment_.routines, 1};
  const std::vector<Chain> chains = banding == Banding::never
                                        ? std::vector<Chain>()
                                        : find_chains(kernels, is_fixed, environment_, banding == Banding::always);
  for (const Chain& chain : chains) {
    const int last = chain.end_kernel() - 1;
    kernels_[last].step = make_banded_step(chain, kernels, buffers(), [&](int number, const plan::Kernel& part) {
      return make_step(kernels_[number], part, band_environment_);
    });
    kernels_[last].tactic.name += ", in bands";
    for (int number = chain.first_kernel; number <= last; ++number) {
      kernels_[number].runs_with_next = number != last;
      step_of_kernel[number] = last;
      is_fixed[number] = false;
    }
  }
  for (std::size_t number = 0; number < kernels_.size(); ++number) {
    if (is_fixed[number]) kernels_[number].step = make_step(kernels_[number], *kernels[number], environment_);
  }
  note_lifetimes(step_of_kernel, chains);
}

void Executable::note_lifetimes(std::span<const int> step_of_kernel, std::span<const Chain> chains) {
  for (std::size_t number = 0; number < kernels_.size(); ++number) {
    const plan::Kernel& kernel = kernels_[number].kernel;
    for (const int buffer : kernel.reads() + kernel.writes()) {
      std::vector<int>& steps = unsized_blocks_[buffer].steps;
      const bool is_temporary = buffers()[buffer].kind == plan::KernelBuffer::Kind::temporary;
      if (is_temporary && (steps.empty() || steps.back() != step_of_kernel[number]))
        steps.push_back(step_of_kernel[number]);
    }
  }
  for (const Chain& chain : chains) {
    for (const auto& [buffer, line] : chain.inner_buffers) unsized_blocks_[buffer].steps.clear();
  }
}

std::shared_ptr<const Step> Executable::make_step(const PlannedKernel& planned, const plan::Kernel& sized,
                                                  const Environment& environment) {
  if (product(sized.epilogue.space) == 0 || sized.epilogue.stores.empty()) return nullptr;
  return planned.tactic.make(sized, environment, planned.packed);
}

std::vector<plan::Block> Executable::blocks_at(std::span<const std::int64_t> sizes) const {
  std::vector<plan::Block> blocks = unsized_blocks_;
  for (std::size_t i = 0; i < blocks.size(); ++i) {
    if (blocks[i].steps.empty()) continue;
    const Expr bytes = buffers()[i].elements * static_cast<std::int64_t>(item_size(buffers()[i].dtype));
    blocks[i].bytes = static_cast<std::size_t>(bytes.evaluate(sizes));
  }
  return blocks;
}

std::optional<plan::Placement> Executable::place_at_bounds() const {
  std::vector<plan::Block> blocks = unsized_blocks_;
  for (std::size_t i = 0; i < blocks.size(); ++i) {
    if (blocks[i].steps.empty()) continue;
    const Expr& elements = buffers()[i].elements;
    if (!elements.is_constant() && elements.upper() > kLargestReservation / 4) return std::nullopt;
    blocks[i].bytes =
        static_cast<std::size_t>(std::max<std::int64_t>(elements.upper(), 0)) * item_size(buffers()[i].dtype);
  }
  return plan::place_blocks(blocks);
}

std::shared_ptr<const SizedPlan> Executable::plan_for(std::span<const std::int64_t> sizes) const {
  {
    const std::scoped_lock lock(mutex_);
    const auto has_sizes = [&](const auto& plan) { return std::ranges::equal(plan->sizes, sizes); };
    if (const auto* known = recent_plans_.find(has_sizes)) return *known;
  }

  auto sized = std::make_shared<SizedPlan>();
  sized->sizes.assign(sizes.begin(), sizes.end());
  for (const PlannedKernel& planned : kernels_) {
    sized->steps.push_back(planned.uses_sizes ? make_step(planned, planned.kernel.with_sizes(sizes), environment_)
                                              : planned.step);
  }
  sized->blocks = blocks_at(sizes);
  if (placement_at_bounds_ && !poisons_memory_) {
    sized->placement = *placement_at_bounds_;
  } else {
    sized->placement = plan::place_blocks(sized->blocks, {}, poisons_memory_ ? kGuardBytes : 0);
  }

  const std::scoped_lock lock(mutex_);
  return recent_plans_.add(std::move(sized));
}

std::vector<std::size_t> Executable::last_kernels() const {
  std::vector<std::size_t> numbers;
  for (std::size_t number = 0; number < kernels_.size(); ++number) {
    if (!kernels_[number].runs_with_next) numbers.push_back(number);
  }
  return numbers;
}

std::vector<plan::StepInfo> Executable::steps() const {
  std::vector<plan::StepInfo> infos;
  std::size_t next = 0;
  for (const std::size_t last : last_kernels()) {
    std::vector<const plan::Kernel*> kernels;
    std::vector<int> inner_buffers;
    std::string tactics;
    int tactic_count = 1;
    for (; next <= last; ++next) {
      const PlannedKernel& planned = kernels_[next];
      kernels.push_back(&planned.kernel);
      tactics += (tactics.empty() ? "" : " + ") + planned.tactic.name;
      tactic_count = std::max(tactic_count, planned.tactic_count);
      for (const int buffer : planned.kernel.writes()) {
        const bool is_temporary = buffers()[buffer].kind == plan::KernelBuffer::Kind::temporary;
        if (is_temporary && unsized_blocks_[buffer].steps.empty()) inner_buffers.push_back(buffer);
      }
    }
    plan::StepInfo& info = infos.emplace_back(plan::describe_step(kernels, buffers(), inner_buffers));
    info.tactic = tactics;
    info.tactic_count = tactic_count;
  }
  return infos;
}

}  // namespace tiercel::cpu
