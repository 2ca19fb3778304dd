#include "cuda/run/instance.h"

#include <algorithm>
#include <deque>

#include "core/fail.h"
#include "core/recent.h"
#include "cuda/run/nvtx.h"
#include "device/cuda/transfer.h"
#include "plan/fault_word.h"

namespace tiercel::cuda {
namespace {

using Kind = plan::KernelBuffer::Kind;

constexpr std::size_t kGuardBytes = 256;

/// An arena, and a CUDA graph for each of the sizes that were used last.
class Instance final : public plan::Instance {
 public:
  explicit Instance(const LoadedPlan& loaded) : loaded_(&loaded), plan_(loaded.plan) {
    const auto is_callers = [&](int buffer) {
      return buffer >= 0 && (plan_->buffers[buffer].kind == Kind::input || plan_->buffers[buffer].kind == Kind::output);
    };
    for (int step = 0; step < std::ssize(plan_->steps); ++step) {
      if (std::ranges::any_of(plan_->steps[step].buffers, is_callers)) boundary_steps_.push_back(step);
    }
    const Device::Scope scope(*loaded_->device);
    const RelaxedCapture relaxed;
    make_room({.sizes = plan_->typical_sizes});
  }

  void run(const plan::RunArguments& arguments) override {
    const Device::Scope scope(*loaded_->device);
    auto* stream = reinterpret_cast<CUstream>(arguments.stream);  // NOLINT(performance-no-int-to-ptr)
    if (is_capturing(stream)) {
      const RelaxedCapture relaxed;
      make_room(arguments);
      build_graph(arguments)->launch_in_capture(stream);
      keep_with_capture(stream, arena_);
      return;
    }
    if (latest_ == nullptr || !latest_->has_sizes(arguments) || !latest_->has_addresses(arguments)) prepare(arguments);
    if (loaded_->poisons_memory) poison(arena_.get(), placement_.bytes, stream);
    latest_->graph->launch(stream);
    if (loaded_->poisons_memory) check_guards(arguments.sizes, stream);
  }

  void watch(const plan::RunArguments& arguments, plan::Watcher& watcher) override {
    const Device::Scope scope(*loaded_->device);
    auto* stream = reinterpret_cast<CUstream>(arguments.stream);  // NOLINT(performance-no-int-to-ptr)
    prepare(arguments);
    TIERCEL_CU(cuStreamSynchronize, stream);
    for (std::size_t number = 0; number < plan_->steps.size(); ++number) {
      const PlanStep& step = plan_->steps[number];
      if (step.work.evaluate(arguments.sizes) <= 0) continue;
      std::vector<std::byte*> results;
      for (const plan::StepResult& result : step.info.results) results.push_back(address_of(result.buffer, arguments));
      watcher.before(number, results);
      {
        const NvtxRange range(step.info);
        latest_->graph->launch_step(number, stream);
        TIERCEL_CU(cuStreamSynchronize, stream);
      }
      watcher.after(number, results);
    }
  }

  std::vector<double> time(const plan::RunArguments& arguments) override {
    const Device::Scope scope(*loaded_->device);
    auto* stream = reinterpret_cast<CUstream>(arguments.stream);  // NOLINT(performance-no-int-to-ptr)
    if (!timed_.graph || !timed_.has_sizes(arguments) || !timed_.has_addresses(arguments)) prepare_timed(arguments);
    timed_.graph->launch(stream);
    TIERCEL_CU(cuStreamSynchronize, stream);
    std::vector<double> times;
    for (std::size_t number = 0; number + 1 < events_.size(); ++number) {
      float milliseconds = 0;
      TIERCEL_CU(cuEventElapsedTime, &milliseconds, events_[number].get(), events_[number + 1].get());
      times.push_back(1e3 * milliseconds);
    }
    return times;
  }

 private:
  struct BoundGraph {
    std::unique_ptr<LaunchGraph> graph;
    std::vector<const void*> inputs;
    std::vector<void*> outputs;

    [[nodiscard]] bool has_sizes(const plan::RunArguments& run) const {
      return std::ranges::equal(graph->sizes(), run.sizes);
    }
    [[nodiscard]] bool has_addresses(const plan::RunArguments& run) const {
      return std::ranges::equal(inputs, run.inputs) && std::ranges::equal(outputs, run.outputs);
    }
  };

  /// Points `latest_` at a graph for these sizes and addresses.
  void prepare(const plan::RunArguments& arguments) {
    const RelaxedCapture relaxed;
    latest_ = nullptr;
    BoundGraph* bound = graphs_.find([&](const BoundGraph& x) { return x.has_sizes(arguments); });
    if (bound != nullptr) {
      try {
        for (const int step : boundary_steps_) bound->graph->repoint(step, pointers_of(step, arguments));
      } catch (...) {
        graphs_.clear();  // It is half bound.
        throw;
      }
    } else {
      make_room(arguments);
      std::unique_ptr<LaunchGraph> graph = build_graph(arguments);
      graph->instantiate();
      bound = &graphs_.add({std::move(graph)});
    }
    bound->inputs.assign(arguments.inputs.begin(), arguments.inputs.end());
    bound->outputs.assign(arguments.outputs.begin(), arguments.outputs.end());
    latest_ = bound;
  }

  /// The steps in a row with an event between each two. In a graph, the host's time to launch them does not count.
  void prepare_timed(const plan::RunArguments& arguments) {
    const RelaxedCapture relaxed;
    make_room(arguments);
    while (events_.size() <= plan_->steps.size()) events_.emplace_back(loaded_->device, CU_EVENT_DEFAULT);
    auto graph = empty_graph(arguments);
    graph->add(events_.front(), {});
    for (int number = 0; number < std::ssize(plan_->steps); ++number) {
      add_step(*graph, number, arguments, std::vector{2 * number});
      graph->add(events_[number + 1], std::vector{(2 * number) + 1});
    }
    graph->instantiate();
    timed_ = {std::move(graph),
              {arguments.inputs.begin(), arguments.inputs.end()},
              {arguments.outputs.begin(), arguments.outputs.end()}};
  }

  void add_step(LaunchGraph& graph, int number, const plan::RunArguments& arguments,
                std::span<const int> predecessors) const {
    const PlanStep& step = plan_->steps[number];
    const NvtxRange range(step.info);
    const bool has_work = step.work.evaluate(arguments.sizes) > 0;
    graph.add(has_work ? &loaded_->steps[number] : nullptr, pointers_of(number, arguments), predecessors);
  }

  [[nodiscard]] std::unique_ptr<LaunchGraph> empty_graph(const plan::RunArguments& arguments) const {
    FaultTarget faults;
    if (arguments.faults != nullptr) faults = {arguments.faults->address(), arguments.faults->enrol(loaded_->faults)};
    return std::make_unique<LaunchGraph>(loaded_->device, Dims(arguments.sizes.begin(), arguments.sizes.end()), faults);
  }

  [[nodiscard]] std::unique_ptr<LaunchGraph> build_graph(const plan::RunArguments& arguments) const {
    auto graph = empty_graph(arguments);
    for (int number = 0; number < std::ssize(plan_->steps); ++number) {
      add_step(*graph, number, arguments, plan_->steps[number].predecessors);
    }
    return graph;
  }

  /// The arena only grows, and only where a size has no bound.
  void make_room(const plan::RunArguments& arguments) {
    std::vector<plan::Block> blocks = plan_->blocks(arguments.sizes);
    bool fits = arena_ != nullptr;
    for (std::size_t i = 0; i < blocks_.size(); ++i) {
      fits &= blocks[i].steps.empty() || blocks[i].bytes <= blocks_[i].bytes;
      blocks[i].bytes = std::max(blocks[i].bytes, blocks_[i].bytes);
    }
    if (fits) return;
    // Earlier runs may still use the old one. Before a capture they have ended.
    auto* stream = reinterpret_cast<CUstream>(arguments.stream);  // NOLINT(performance-no-int-to-ptr)
    if (arena_ && !is_capturing(stream)) TIERCEL_CU(cuStreamSynchronize, stream);
    latest_ = nullptr;
    graphs_.clear();
    timed_ = {};
    arena_.reset();
    placement_ = plan_->place(blocks, loaded_->poisons_memory ? kGuardBytes : 0);
    arena_ = loaded_->device->allocate(placement_.bytes);
    blocks_ = std::move(blocks);
  }

  [[nodiscard]] std::byte* address_of(int number, const plan::RunArguments& arguments) const {
    const PlanBuffer& buffer = plan_->buffers[number];
    if (buffer.kind == Kind::temporary) return arena_.get() + placement_.offsets[number];
    if (buffer.kind == Kind::constant) return loaded_->weights.get() + buffer.position;
    void* address = buffer.kind == Kind::input ? const_cast<void*>(arguments.inputs[buffer.position])
                                               : arguments.outputs[buffer.position];
    // An empty tensor may have no address, which a tensor map would refuse.
    return address != nullptr ? static_cast<std::byte*>(address) : arena_.get();
  }

  [[nodiscard]] std::vector<std::byte*> pointers_of(int step, const plan::RunArguments& arguments) const {
    std::vector<std::byte*> pointers;
    for (const int buffer : plan_->steps[step].buffers)
      pointers.push_back(buffer < 0 ? nullptr : address_of(buffer, arguments));
    return pointers;
  }

  void check_guards(std::span<const std::int64_t> sizes, CUstream stream) const {
    std::vector<unsigned char> arena(placement_.bytes);
    copy_and_wait(arena.data(), arena_.get(), arena.size(), stream);
    for (std::size_t i = 0; i < blocks_.size(); ++i) {
      if (blocks_[i].steps.empty()) continue;
      std::fill_n(arena.data() + placement_.offsets[i], plan_->buffers[i].bytes.evaluate(sizes), kPoison);
    }
    expect(std::ranges::count(arena, kPoison) == std::ssize(arena), "no kernel to write outside its buffers");
  }

  const LoadedPlan* loaded_;
  const Plan* plan_;
  std::vector<int> boundary_steps_;  ///< Those that touch the caller's memory.
  std::vector<plan::Block> blocks_;
  plan::Placement placement_;
  std::shared_ptr<std::byte> arena_;
  Recent<BoundGraph> graphs_{16};
  BoundGraph* latest_ = nullptr;
  std::deque<Event> events_;
  BoundGraph timed_;
};

}  // namespace

std::unique_ptr<plan::Instance> make_instance(const LoadedPlan& loaded) { return std::make_unique<Instance>(loaded); }

}  // namespace tiercel::cuda
