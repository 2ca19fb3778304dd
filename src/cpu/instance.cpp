#include <algorithm>
#include <chrono>
#include <cstring>
#include <utility>

#include "core/fail.h"
#include "cpu/executable.h"
#include "tiercel/interrupt.h"

namespace tiercel::cpu {
namespace {

/// As a float of any width it is NaN.
constexpr std::byte kPoison{0xFF};

class Instance final : public plan::Instance {
 public:
  explicit Instance(const Executable& executable) : executable_(executable), team_(executable.threads()) {
    const std::vector<plan::KernelBuffer>& buffers = executable.buffers();
    for (std::size_t i = 0; i < buffers.size(); ++i) {
      addresses_.push_back(buffers[i].data.data());
      if (buffers[i].kind == plan::KernelBuffer::Kind::input || buffers[i].kind == plan::KernelBuffer::Kind::output)
        bound_.push_back(i);
    }
  }

  void run(const plan::RunArguments& arguments) override {
    prepare(arguments);
    {
      const Team::Shift shift(team_, addresses_.data());
      for (const auto& step : plan_->steps) {
        InterruptScope::poll();
        if (step) step->run(team_);
      }
    }
    if (executable_.poisons_memory()) check_guards();
  }

  void watch(const plan::RunArguments& arguments, plan::Watcher& watcher) override {
    prepare(arguments);
    const std::vector<plan::StepInfo> infos = executable_.steps();
    const std::vector<std::size_t> kernels = executable_.last_kernels();
    for (std::size_t number = 0; number < infos.size(); ++number) {
      const auto& step = plan_->steps[kernels[number]];
      if (!step) continue;
      std::vector<std::byte*> results;
      for (const plan::StepResult& result : infos[number].results) results.push_back(addresses_[result.buffer]);
      watcher.before(number, results);
      {
        const Team::Shift shift(team_, addresses_.data());
        step->run(team_);
      }
      watcher.after(number, results);
    }
  }

  std::vector<double> time(const plan::RunArguments& arguments) override {
    using Clock = std::chrono::steady_clock;
    prepare(arguments);
    const std::vector<std::size_t> kernels = executable_.last_kernels();
    std::vector<double> times(kernels.size());
    const Team::Shift shift(team_, addresses_.data());
    for (std::size_t number = 0; number < kernels.size(); ++number) {
      const Clock::time_point start = Clock::now();
      if (const auto& step = plan_->steps[kernels[number]]) step->run(team_);
      times[number] = std::chrono::duration<double, std::micro>(Clock::now() - start).count();
    }
    return times;
  }

 private:
  void prepare(const plan::RunArguments& arguments) {
    if (!plan_ || !std::ranges::equal(plan_->sizes, arguments.sizes)) adopt(executable_.plan_for(arguments.sizes));
    if (std::exchange(faults_, arguments.faults) != arguments.faults) team_.report_faults_to(faults_);
    for (const std::size_t i : bound_) {
      const plan::KernelBuffer& buffer = executable_.buffers()[i];
      const bool is_input = buffer.kind == plan::KernelBuffer::Kind::input;
      addresses_[i] = static_cast<std::byte*>(is_input ? const_cast<void*>(arguments.inputs[buffer.position])
                                                       : arguments.outputs[buffer.position]);
    }
    if (executable_.poisons_memory()) {
      std::fill_n(arena_.data(), plan_->placement.bytes, kPoison);
      team_.poison_scratch();
    }
  }

  void adopt(std::shared_ptr<const SizedPlan> plan) {
    plan_.reset();
    if (!arena_.data() || plan->placement.bytes > arena_.bytes()) {
      arena_ = {};
      arena_ = Pages(plan->placement.bytes);
    }
    for (std::size_t i = 0; i < addresses_.size(); ++i) {
      if (!plan->blocks[i].steps.empty()) addresses_[i] = arena_.data() + plan->placement.offsets[i];
    }
    plan_ = std::move(plan);
  }

  void check_guards() const {
    const auto is_intact = [](const std::byte* guard) {
      return std::all_of(guard, guard + Executable::kGuardBytes, [](std::byte byte) { return byte == kPoison; });
    };
    for (std::size_t i = 0; i < addresses_.size(); ++i) {
      const plan::Block& block = plan_->blocks[i];
      if (block.steps.empty() || block.bytes == 0) continue;
      if (!is_intact(addresses_[i] - Executable::kGuardBytes) || !is_intact(addresses_[i] + block.bytes)) {
        fail(ErrorCode::internal, "internal error, please report it: a kernel wrote next to buffer {}", i);
      }
    }
  }

  const Executable& executable_;
  Team team_;
  plan::FaultWord* faults_ = nullptr;
  std::vector<std::byte*> addresses_;  ///< By buffer.
  std::vector<std::size_t> bound_;     ///< The buffers that the caller provides.
  std::shared_ptr<const SizedPlan> plan_;
  Pages arena_;
};

}  // namespace

std::unique_ptr<plan::Instance> Executable::instantiate() const { return std::make_unique<Instance>(*this); }

}  // namespace tiercel::cpu
