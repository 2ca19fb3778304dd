#pragma once

#include <memory>
#include <vector>

#include "cuda/plan/plan_writer.h"
#include "cuda/run/instance.h"
#include "cuda/tune/compiler.h"

namespace tiercel::cuda {

/// Runs whole plans of one static schedule as a context would, on made-up inputs. A library's call may not be recorded
/// here, so a pause of the same length stands in for it. The context must be current.
class GraphBench {
 public:
  /// One plan, ready to run. Its decisions must outlive it, but may change.
  struct Entrant {
    PlanSet set;
    LoadedPlans loaded;
    std::unique_ptr<plan::Instance> instance;
  };

  GraphBench(const plan::Schedule& schedule, Dims sizes, const std::shared_ptr<Device>& device, Compiler& compiler,
             Loader& loader);

  /// Null where a library declines its call.
  std::unique_ptr<Entrant> enter(std::span<Decision* const> steps);
  /// Microseconds for each of so many runs in a row.
  double time(const Entrant& entrant, int runs);

 private:
  std::shared_ptr<std::byte> arena_with(std::size_t bytes);
  void run(const Entrant& entrant);

  const plan::Schedule* schedule_;
  Dims sizes_;
  std::shared_ptr<Device> device_;
  Compiler* compiler_;
  Loader* loader_;
  Stream stream_;
  Event start_, end_;

  PlanWriter writer_;
  std::shared_ptr<std::byte> weights_;
  std::size_t weight_bytes_ = 0;
  std::shared_ptr<std::byte> arena_;
  std::size_t arena_bytes_ = 0;
  std::vector<std::shared_ptr<std::byte>> boundary_;
  std::vector<const void*> inputs_;
  std::vector<void*> outputs_;
};

}  // namespace tiercel::cuda
