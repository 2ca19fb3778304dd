#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ir/graph.h"
#include "plan/precision/pins.h"

namespace tiercel::plan {

class FaultWord;
class Recording;
struct StepInfo;

/// Further sizes that a back end may tune a plan for. They meet the graph's requirements.
struct TuningPoint {
  std::vector<std::int64_t> sizes;
  /// Whether the plan is for these sizes alone, as in a static engine. Otherwise it also serves those near them.
  bool is_exact = false;
  /// As in `CompileOptions`.
  const std::vector<StepInfo>* earlier_steps = nullptr;
};

struct CompileOptions {
  Precision precision = Precision::fp32;
  Pins pins;
  /// By number, the run-time sizes to tune for. Their bounds are in the expressions themselves.
  std::vector<std::int64_t> typical_sizes;
  std::vector<TuningPoint> tuning_points;
  /// The sizes that come from data. Their bounds can be absurd, so memory follows the values that they really take.
  std::vector<int> counted_sizes;
  /// Whether the graph is in a branch or a loop that a `Recording` could hold.
  bool may_be_recorded = false;
  /// Where compiled kernels and tuning results are kept. Empty keeps none.
  std::string cache_directory;
  /// Called on the compiling thread. An exception from it ends the compilation.
  std::function<void(std::string_view phase, std::size_t done, std::size_t total)> progress;

  /// Where this is set, it is given the IR after each pass, the schedule and each kernel's source, with a file name.
  std::function<void(std::string_view name, std::string_view text)> dump;

  /// The steps of an earlier plan for the graph. Where this is set, kernels take their tactics and nothing is timed.
  const std::vector<StepInfo>* earlier_steps = nullptr;

  /// For tests: every kernel takes its tactic with this number, modulo how many it has, and nothing is timed.
  std::optional<int> forced_tactic;
  /// For tests: the arena is filled with NaN before each run, and a write next to a buffer is an `internal` error.
  bool poison_memory = false;
};

/// A buffer that a step writes, wholly or in part.
struct StepResult {
  int buffer = 0;
  int tensor = 0;                ///< The id of the value that it holds, in the graph that `Backend::optimize` gives.
  DType dtype = DType::float32;  ///< As stored.
  Expr elements;
};

/// One kernel of a compiled graph, or several that run as one, as `inspect` shows it.
struct StepInfo {
  std::string kind;  ///< The anchor's name, or "Elementwise".
  std::string tactic;
  int tactic_count = 1;  ///< How many it was chosen from.
  Shape shape;
  std::vector<std::string> origins;
  double tuned_microseconds = 0;    ///< Zero where it was not timed.
  DType dtype = DType::float32;     ///< The widest in which its tensors are stored.
  std::optional<DType> multiplies;  ///< The operands' type, where it has a product.
  Expr operations;                  ///< A multiply-add counts two.
  Expr bytes;                       ///< The least that it must read and write.
  std::vector<StepResult> results;

  /// What profiles, traces and NVTX ranges call it.
  [[nodiscard]] std::string name() const;
};

/// The most that a device can do in a second: bytes of memory, and operations on each type.
struct Ceilings {
  double bytes = 0;
  double float32 = 0;
  double tf32 = 0;
  double half = 0;
};

/// Looks on while a plan runs step by step. The device is idle during its calls.
class Watcher {
 public:
  virtual ~Watcher() = default;
  /// `results` has the address on the device of each of the step's `StepInfo::results`.
  virtual void before(std::size_t step, std::span<std::byte* const> results) = 0;
  virtual void after(std::size_t step, std::span<std::byte* const> results) = 0;
};

struct RunArguments {
  /// Dense row-major memory on the device, in the graph's order. No output overlaps another tensor.
  /// It is aligned as `Platform::alignment` says.
  std::span<const void* const> inputs;
  std::span<void* const> outputs;
  std::span<const std::int64_t> sizes;
  /// A CUstream. The CPU ignores it.
  std::uintptr_t stream = 0;
  /// The same in every run of an instance. With none, faults go unreported.
  FaultWord* faults = nullptr;
  /// Where this is set, the run goes into it, and nothing is queued.
  Recording* recording = nullptr;
};

/// The working memory of one context. It has one user at a time, who also keeps its runs in order.
class Instance {
 public:
  virtual ~Instance() = default;
  /// A GPU queues the work on the stream and returns. The CPU does it before returning.
  virtual void run(const RunArguments& arguments) = 0;

  /// These run the same kernels on the same memory, one step at a time, and wait. `time` gives each step's
  /// microseconds.
  virtual void watch(const RunArguments& arguments, Watcher& /*watcher*/) { run(arguments); }
  virtual std::vector<double> time(const RunArguments& arguments) {
    run(arguments);
    return {};
  }
};

/// A compiled graph with its weights. Threads may share it, and it must outlive its instances.
class Executable {
 public:
  virtual ~Executable() = default;
  [[nodiscard]] virtual std::unique_ptr<Instance> instantiate() const = 0;
  /// For work on `stream`. Null unless it was compiled with `may_be_recorded`, and the device can take decisions
  /// itself.
  [[nodiscard]] virtual std::unique_ptr<Recording> start_recording(std::uintptr_t stream) const;
  /// What `Backend::restore` takes. Empty where compiling again is as quick.
  [[nodiscard]] virtual std::vector<std::byte> serialize() const = 0;

  /// Of the plan that suits all sizes.
  [[nodiscard]] virtual std::vector<StepInfo> steps() const = 0;
  /// Of the plan that runs at these sizes.
  [[nodiscard]] virtual std::vector<StepInfo> steps_at(std::span<const std::int64_t> /*sizes*/) const {
    return steps();
  }
  /// False where it was compiled without its device.
  [[nodiscard]] virtual bool is_tuned() const { return true; }
  [[nodiscard]] virtual std::size_t weight_bytes() const = 0;
  /// What one instance needs at the largest sizes, or at the typical ones where there is no bound.
  [[nodiscard]] virtual std::size_t arena_bytes() const = 0;

  /// Whether `take_weights` can make it equal to `other`, which the same back end compiled.
  [[nodiscard]] virtual bool has_plan_of(const Executable& /*other*/) const { return false; }
  /// Overwrites the weights where they lie, while none of its instances is running. `was_captured` says that a graph of
  /// the user's may be, which only waiting for the whole device can rule out.
  virtual void take_weights(const Executable& /*other*/, bool /*was_captured*/) const {}
};

class Backend {
 public:
  virtual ~Backend() = default;
  /// The graph that `compile` plans. It is the same each time.
  [[nodiscard]] virtual ir::Graph optimize(const ir::Graph& graph, const CompileOptions& options) const = 0;
  /// Optimises, plans and tunes a graph that has no BindSize, If or Loop.
  [[nodiscard]] virtual std::unique_ptr<Executable> compile(const ir::Graph& graph, const CompileOptions& options) = 0;
  /// Throws `unsupported`, giving the reason, where the plan does not fit this device, its libraries or this release.
  [[nodiscard]] virtual std::unique_ptr<Executable> restore(std::span<const std::byte> plan) = 0;
  /// The most weights in one direction of a Recurrent node. With more, a loop of products is faster.
  [[nodiscard]] virtual std::int64_t most_recurrent_weights() const { return std::numeric_limits<std::int64_t>::max(); }
  /// Where the device reports them.
  [[nodiscard]] virtual std::optional<Ceilings> ceilings() const { return std::nullopt; }
};

}  // namespace tiercel::plan
