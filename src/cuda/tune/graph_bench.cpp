#include "cuda/tune/graph_bench.h"

#include <algorithm>
#include <utility>

#include "core/arena.h"
#include "cuda/run/neighbours.h"
#include "cuda/tune/pause.h"
#include "device/cuda/transfer.h"

namespace tiercel::cuda {

GraphBench::GraphBench(const plan::Schedule& schedule, Dims sizes, const std::shared_ptr<Device>& device,
                       Compiler& compiler, Loader& loader)
    : schedule_(&schedule),
      sizes_(std::move(sizes)),
      device_(device),
      compiler_(&compiler),
      loader_(&loader),
      stream_(device),
      start_(device, CU_EVENT_DEFAULT),
      end_(device, CU_EVENT_DEFAULT),
      writer_([&compiler](const std::string& source) -> const std::string& { return compiler.code(source); }) {
  constexpr unsigned char kModestFloatByte = 0x3C;
  for (const plan::KernelBuffer& buffer : schedule.buffers) {
    const bool is_input = buffer.kind == plan::KernelBuffer::Kind::input;
    if (!is_input && buffer.kind != plan::KernelBuffer::Kind::output) continue;
    const std::size_t bytes = buffer.elements.constant() * item_size(buffer.dtype);
    std::byte* memory = boundary_.emplace_back(device->allocate(bytes)).get();
    if (bytes > 0) {
      TIERCEL_CU(cuMemsetD8Async, device_pointer(memory), is_float(buffer.dtype) ? kModestFloatByte : 0, bytes,
                 stream_.get());
    }
    const auto place = [&](auto& side) {
      side.resize(std::max<std::size_t>(side.size(), buffer.position + 1));
      side[buffer.position] = memory;
    };
    is_input ? place(inputs_) : place(outputs_);
  }
}

std::unique_ptr<GraphBench::Entrant> GraphBench::enter(std::span<Decision* const> steps) {
  writer_.add_plan(*schedule_, steps, Plan::Reach::all, sizes_);
  // A tactic may want its weights in a form of its own. Earlier entrants keep the copy that they have.
  if (!weights_ || writer_.weights.size() > weight_bytes_) {
    weight_bytes_ = writer_.weights.size();
    weights_ = device_->allocate(weight_bytes_);
    copy_and_wait(weights_.get(), writer_.weights.data(), weight_bytes_, stream_.get());
  }
  auto entrant = std::make_unique<Entrant>();
  entrant->set.plans = std::exchange(writer_.set.plans, {});
  entrant->loaded = {.set = &entrant->set, .device = device_, .poisons_memory = false, .weights = weights_};
  Plan& plan = entrant->set.plans[0];
  LoadedPlan& ready = entrant->loaded.plans.emplace_back(plan, false);
  for (std::size_t step = 0; step < steps.size(); ++step) {
    // A plugin has not agreed to run on made-up data.
    if (steps[step]->problem.kernel.anchored_by<ir::Plugin>() != nullptr) {
      plan.steps[step].work = 0;
      ready.steps.emplace_back();
      continue;
    }
    std::optional<LoadedTactic> loaded = loader_->load(
        steps[step]->tactic(), [&](const KernelLaunch& x) -> const std::string& { return compiler_->code(x.source); });
    if (!loaded) return nullptr;
    if (loaded->tactic->calls_library()) {
      // The tuned time includes a launch, which the pause has too.
      constexpr double kLaunchMicroseconds = 1;
      const double microseconds = std::max(steps[step]->microseconds - kLaunchMicroseconds, 0.0);
      loaded->functions = {nullptr};
      loaded->calls = {std::make_shared<Pause>(*compiler_, *loader_, stream_.get(), microseconds)};
    }
    loaded->is_backwards = plan.steps[step].is_backwards;
    ready.steps.push_back(std::move(*loaded));
  }
  fit_to_neighbours(ready, weights_.get(), device_->description());
  // Freeing memory would wait for the whole GPU, and with one arena no plan gains by its addresses.
  const ArenaScope::Lender lender = [&](std::size_t bytes) { return arena_with(bytes); };
  const ArenaScope scope(lender);
  entrant->instance = make_instance(entrant->loaded);
  // An instance may make its CUDA graph only when sizes come again.
  if (!sizes_.empty()) run(*entrant);
  return entrant;
}

std::shared_ptr<std::byte> GraphBench::arena_with(std::size_t bytes) {
  if (arena_ && bytes <= arena_bytes_) return arena_;
  const ArenaScope::Lender none = [](std::size_t /*bytes*/) { return nullptr; };
  const ArenaScope scope(none);
  arena_bytes_ = bytes + (bytes / 4);
  return arena_ = device_->allocate(arena_bytes_);
}

void GraphBench::run(const Entrant& entrant) {
  entrant.instance->run({inputs_, outputs_, sizes_, reinterpret_cast<std::uintptr_t>(stream_.get())});
}

double GraphBench::time(const Entrant& entrant, int runs) {
  // This fills the cache, and keeps the GPU busy while the host queues the rest.
  run(entrant);
  TIERCEL_CU(cuEventRecord, start_.get(), stream_.get());
  for (int i = 0; i < runs; ++i) run(entrant);
  TIERCEL_CU(cuEventRecord, end_.get(), stream_.get());
  TIERCEL_CU(cuEventSynchronize, end_.get());
  float milliseconds = 0;
  TIERCEL_CU(cuEventElapsedTime, &milliseconds, start_.get(), end_.get());
  return 1e3 * milliseconds / runs;
}

}  // namespace tiercel::cuda
