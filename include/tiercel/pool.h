#pragma once

#include <memory>
#include <optional>

#include "tiercel/completion.h"
#include "tiercel/context.h"
#include "tiercel/engine.h"
#include "tiercel/export.h"

namespace tiercel {

struct PoolOptions {
  /// How many requests run at once. On a GPU, one's copies overlap another's kernels.
  int contexts = 2;
  /// How many more may wait.
  int queue_limit = 64;
};

/// Serves `Context::infer` to any number of threads, from a few contexts and a bounded queue.
/// Requests start in the order of their arrival, and finish even if the pool is dropped.
class TIERCEL_API ContextPool {
 public:
  explicit ContextPool(const Engine& engine, const PoolOptions& options = {});
  ContextPool(const ContextPool&) = delete;
  ContextPool& operator=(const ContextPool&) = delete;
  ~ContextPool();

  /// Blocks while the queue is full. It copies the inputs, so the caller may reuse them as soon as it returns.
  Future<Outputs> submit(const Inputs& inputs);
  /// Gives nothing where `submit` would block.
  std::optional<Future<Outputs>> try_submit(const Inputs& inputs);
  /// Ends when the queue has room, which another caller may then take first.
  [[nodiscard]] Completion vacancy();

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace tiercel
