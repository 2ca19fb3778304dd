#include "cuda/run/instance.h"

#include <algorithm>
#include <deque>

#include "core/fail.h"
#include "core/recent.h"
#include "cuda/run/conditional_graph.h"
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
  explicit Instance(const LoadedPlans& loaded) : loaded_(&loaded) {
    const Device::Scope scope(*loaded_->device);
    const RelaxedCapture relaxed;
    make_room({.sizes = loaded.set->plans[0].typical_sizes});
  }

  void run(const plan::RunArguments& arguments) override {
    const Device::Scope scope(*loaded_->device);
    CUstream stream = stream_of(arguments);
    if (arguments.recording != nullptr) return record(dynamic_cast<ConditionalGraph&>(*arguments.recording), arguments);
    if (is_capturing(stream)) {
      const RelaxedCapture relaxed;
      build_graph(plan_with_room(arguments), arguments)->launch_in_capture(stream);
      keep_with_capture(stream, arena_);
      return;
    }
    if (latest_ == nullptr || !latest_->has_sizes(arguments) || !latest_->has_addresses(arguments)) {
      if (is_first_sight(arguments)) return run_without_graph(arguments);
      prepare(arguments);
    }
    if (loaded_->poisons_memory) poison(arena_.get(), arena_bytes_, stream);
    latest_->graph->launch(stream);
    if (loaded_->poisons_memory) check_guards(*latest_->plan, arguments);
  }

  void watch(const plan::RunArguments& arguments, plan::Watcher& watcher) override {
    const Device::Scope scope(*loaded_->device);
    CUstream stream = stream_of(arguments);
    prepare(arguments);
    TIERCEL_CU(cuStreamSynchronize, stream);
    const LoadedPlan& loaded = *latest_->plan;
    for (std::size_t number = 0; number < loaded.steps.size(); ++number) {
      const PlanStep& step = loaded.plan->steps[number];
      if (step.work.evaluate(arguments.sizes) <= 0) continue;
      std::vector<std::byte*> results;
      results.reserve(step.info.results.size());
      for (const plan::StepResult& result : step.info.results)
        results.push_back(address_of(loaded, result.buffer, arguments));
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
    if (!timed_.graph || !timed_.has_sizes(arguments) || !timed_.has_addresses(arguments)) prepare_timed(arguments);
    timed_.graph->launch(stream_of(arguments));
    TIERCEL_CU(cuStreamSynchronize, stream_of(arguments));
    std::vector<double> times;
    for (std::size_t number = 0; number < timed_.plan->steps.size(); ++number) {
      float milliseconds = 0;
      TIERCEL_CU(cuEventElapsedTime, &milliseconds, events_[number].get(), events_[number + 1].get());
      times.push_back(1e3 * milliseconds);
    }
    return times;
  }

 private:
  struct BoundGraph {
    const LoadedPlan* plan = nullptr;
    std::unique_ptr<LaunchGraph> graph;
    std::vector<const void*> inputs;
    std::vector<void*> outputs;

    [[nodiscard]] bool has_sizes(const plan::RunArguments& run) const {
      return std::ranges::equal(graph->sizes(), run.sizes);
    }
    [[nodiscard]] bool has_addresses(const plan::RunArguments& run) const {
      return std::ranges::equal(inputs, run.inputs) && std::ranges::equal(outputs, run.outputs);
    }
    void note_addresses(const plan::RunArguments& run) {
      inputs.assign(run.inputs.begin(), run.inputs.end());
      outputs.assign(run.outputs.begin(), run.outputs.end());
    }
  };

  static CUstream stream_of(const plan::RunArguments& arguments) {
    return reinterpret_cast<CUstream>(arguments.stream);  // NOLINT(performance-no-int-to-ptr)
  }

  void record(ConditionalGraph& recording, const plan::RunArguments& arguments) {
    const RelaxedCapture relaxed;
    const LoadedPlan& loaded = plan_with_room(arguments);
    // CUDA does not say whether kernels in a conditional node's body may start ahead of time.
    LaunchGraph part(loaded_->device, Dims(arguments.sizes.begin(), arguments.sizes.end()), fault_target(arguments),
                     recording.place(), !recording.is_in_body());
    for (int number = 0; number < std::ssize(loaded.steps); ++number) {
      add_step(part, loaded, number, arguments, loaded.plan->steps[number].predecessors);
    }
    recording.place().ends = part.ends();
    recording.keep(arena_);
  }

  /// Making a graph takes several times as long as launching its kernels, so it waits until the sizes come again.
  bool is_first_sight(const plan::RunArguments& arguments) {
    const auto is_these = [&](const Dims& sizes) { return std::ranges::equal(sizes, arguments.sizes); };
    if (arguments.sizes.empty() || seen_.find(is_these) != nullptr) return false;
    seen_.add(Dims(arguments.sizes.begin(), arguments.sizes.end()));
    return true;
  }

  void run_without_graph(const plan::RunArguments& arguments) {
    const RelaxedCapture relaxed;
    const LoadedPlan& loaded = plan_with_room(arguments);
    if (loaded_->poisons_memory) poison(arena_.get(), arena_bytes_, stream_of(arguments));
    const std::unique_ptr<LaunchGraph> launcher = empty_graph(arguments);
    bool follows_kernel = false;
    for (int number = 0; number < std::ssize(loaded.steps); ++number) {
      if (loaded.plan->steps[number].work.evaluate(arguments.sizes) <= 0) continue;
      follows_kernel = launcher->launch_directly(loaded.steps[number], pointers_of(loaded, number, arguments),
                                                 stream_of(arguments), follows_kernel);
    }
    if (loaded_->poisons_memory) check_guards(loaded, arguments);
  }

  /// Points `latest_` at a graph for these sizes and addresses.
  void prepare(const plan::RunArguments& arguments) {
    const RelaxedCapture relaxed;
    latest_ = nullptr;
    BoundGraph* bound = graphs_.find([&](const BoundGraph& x) { return x.has_sizes(arguments); });
    try {
      if (bound == nullptr) {
        bound = &graph_for_new_sizes(arguments);
      } else {
        for (const int step : bound->plan->boundary_steps)
          bound->graph->repoint(step, pointers_of(*bound->plan, step, arguments));
      }
    } catch (...) {
      graphs_.clear();  // One may be half bound.
      throw;
    }
    bound->note_addresses(arguments);
    latest_ = bound;
  }

  /// The graph that would be dropped is updated in place, where it has the same nodes.
  BoundGraph& graph_for_new_sizes(const plan::RunArguments& arguments) {
    const LoadedPlan& loaded = plan_with_room(arguments);
    BoundGraph* spare = graphs_.next_to_go();
    const auto runs_alike = [&](const PlanStep& step) {
      return (step.work.evaluate(arguments.sizes) > 0) == (step.work.evaluate(spare->graph->sizes()) > 0);
    };
    const auto pointers = [&](int step) { return pointers_of(loaded, step, arguments); };
    if (spare != nullptr && spare->plan == &loaded && std::ranges::all_of(loaded.plan->steps, runs_alike) &&
        spare->graph->resize(arguments.sizes, pointers)) {
      return *graphs_.find([&](const BoundGraph& x) { return &x == spare; });
    }
    std::unique_ptr<LaunchGraph> graph = build_graph(loaded, arguments);
    graph->instantiate();
    return graphs_.add({&loaded, std::move(graph)});
  }

  /// The steps in a row with an event between each two. In a graph, the host's time to launch them does not count.
  void prepare_timed(const plan::RunArguments& arguments) {
    const RelaxedCapture relaxed;
    const LoadedPlan& loaded = plan_with_room(arguments);
    while (events_.size() <= loaded.steps.size()) events_.emplace_back(loaded_->device, CU_EVENT_DEFAULT);
    auto graph = empty_graph(arguments);
    graph->add(events_.front(), {});
    for (int number = 0; number < std::ssize(loaded.steps); ++number) {
      add_step(*graph, loaded, number, arguments, std::vector{2 * number});
      graph->add(events_[number + 1], std::vector{(2 * number) + 1});
    }
    graph->instantiate();
    timed_ = {&loaded, std::move(graph)};
    timed_.note_addresses(arguments);
  }

  void add_step(LaunchGraph& graph, const LoadedPlan& loaded, int number, const plan::RunArguments& arguments,
                std::span<const int> predecessors) const {
    const PlanStep& step = loaded.plan->steps[number];
    const NvtxRange range(step.info);
    const bool has_work = step.work.evaluate(arguments.sizes) > 0;
    graph.add(has_work ? &loaded.steps[number] : nullptr, pointers_of(loaded, number, arguments), predecessors);
  }

  [[nodiscard]] FaultTarget fault_target(const plan::RunArguments& arguments) const {
    if (arguments.faults == nullptr) return {};
    return {arguments.faults->address(), arguments.faults->enrol(loaded_->faults)};
  }

  [[nodiscard]] std::unique_ptr<LaunchGraph> empty_graph(const plan::RunArguments& arguments) const {
    return std::make_unique<LaunchGraph>(loaded_->device, Dims(arguments.sizes.begin(), arguments.sizes.end()),
                                         fault_target(arguments));
  }

  [[nodiscard]] std::unique_ptr<LaunchGraph> build_graph(const LoadedPlan& loaded,
                                                         const plan::RunArguments& arguments) const {
    auto graph = empty_graph(arguments);
    for (int number = 0; number < std::ssize(loaded.steps); ++number) {
      add_step(*graph, loaded, number, arguments, loaded.plan->steps[number].predecessors);
    }
    return graph;
  }

  const LoadedPlan& plan_with_room(const plan::RunArguments& arguments) {
    const std::size_t number = loaded_->set->plan_for(arguments.sizes);
    if (number == 0 || !arena_) make_room(arguments);
    return loaded_->plans[number];
  }

  /// The arena only grows, and only where a size has no bound or comes from data.
  void make_room(const plan::RunArguments& arguments) {
    const Plan& plan = loaded_->set->plans[0];
    std::vector<plan::Block> blocks = plan.blocks(arguments.sizes);
    bool fits = arena_ != nullptr;
    for (std::size_t i = 0; i < general_.blocks.size(); ++i) {
      fits &= blocks[i].steps.empty() || blocks[i].bytes <= general_.blocks[i].bytes;
      blocks[i].bytes = std::max(blocks[i].bytes, general_.blocks[i].bytes);
    }
    if (fits) return;
    // Earlier runs may still use the old one. Before a capture they have ended.
    if (arena_ && !is_capturing(stream_of(arguments))) TIERCEL_CU(cuStreamSynchronize, stream_of(arguments));
    latest_ = nullptr;
    graphs_.clear();
    timed_ = {};
    arena_.reset();
    general_.placement = plan.place(blocks, loaded_->poisons_memory ? kGuardBytes : 0);
    arena_bytes_ = general_.placement.bytes;
    for (const LoadedPlan& other : loaded_->plans) arena_bytes_ = std::max(arena_bytes_, other.layout.placement.bytes);
    arena_ = loaded_->device->allocate(arena_bytes_);
    general_.blocks = std::move(blocks);
  }

  [[nodiscard]] const ArenaLayout& layout_of(const LoadedPlan& loaded) const {
    return loaded.plan->reach == Plan::Reach::all ? general_ : loaded.layout;
  }

  [[nodiscard]] std::byte* address_of(const LoadedPlan& loaded, int number, const plan::RunArguments& arguments) const {
    const PlanBuffer& buffer = loaded.plan->buffers[number];
    if (buffer.kind == Kind::temporary) return arena_.get() + layout_of(loaded).placement.offsets[number];
    if (buffer.kind == Kind::constant) return loaded_->weights.get() + buffer.position;
    void* address = buffer.kind == Kind::input ? const_cast<void*>(arguments.inputs[buffer.position])
                                               : arguments.outputs[buffer.position];
    // An empty tensor may have no address, which a tensor map would refuse.
    return address != nullptr ? static_cast<std::byte*>(address) : arena_.get();
  }

  [[nodiscard]] std::vector<std::byte*> pointers_of(const LoadedPlan& loaded, int step,
                                                    const plan::RunArguments& arguments) const {
    std::vector<std::byte*> pointers;
    for (const int buffer : loaded.plan->steps[step].buffers)
      pointers.push_back(buffer < 0 ? nullptr : address_of(loaded, buffer, arguments));
    return pointers;
  }

  void check_guards(const LoadedPlan& loaded, const plan::RunArguments& arguments) const {
    const auto& [blocks, placement] = layout_of(loaded);
    std::vector<unsigned char> arena(arena_bytes_);
    copy_and_wait(arena.data(), arena_.get(), arena.size(), stream_of(arguments));
    for (std::size_t i = 0; i < blocks.size(); ++i) {
      if (blocks[i].steps.empty()) continue;
      std::fill_n(arena.data() + placement.offsets[i], loaded.plan->buffers[i].bytes.evaluate(arguments.sizes),
                  kPoison);
    }
    expect(std::ranges::count(arena, kPoison) == std::ssize(arena), "no kernel to write outside its buffers");
  }

  const LoadedPlans* loaded_;
  ArenaLayout general_;
  std::shared_ptr<std::byte> arena_;
  std::size_t arena_bytes_ = 0;
  Recent<Dims> seen_{64};
  Recent<BoundGraph> graphs_{16};
  BoundGraph* latest_ = nullptr;
  std::deque<Event> events_;
  BoundGraph timed_;
};

}  // namespace

LoadedPlan::LoadedPlan(const Plan& source, bool poisons_memory) : plan(&source) {
  const auto is_callers = [&](int buffer) {
    return buffer >= 0 && (plan->buffers[buffer].kind == Kind::input || plan->buffers[buffer].kind == Kind::output);
  };
  for (int step = 0; step < std::ssize(plan->steps); ++step) {
    if (std::ranges::any_of(plan->steps[step].buffers, is_callers)) boundary_steps.push_back(step);
  }
  if (plan->reach == Plan::Reach::all) return;
  layout.blocks = plan->blocks(plan->typical_sizes);
  layout.placement = plan->place(layout.blocks, poisons_memory ? kGuardBytes : 0);
}

std::unique_ptr<plan::Instance> make_instance(const LoadedPlans& loaded) { return std::make_unique<Instance>(loaded); }

}  // namespace tiercel::cuda
