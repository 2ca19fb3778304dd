#include "engine/run/shape_learner.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>

#include "core/errors.h"
#include "core/log.h"
#include "core/system/background.h"
#include "tiercel/tiercel.h"

namespace tiercel::detail {

void ShapeLearner::count_for(std::span<const Dims> shapes) {
  current_ = tallies_.find([&](const Tally& tally) { return std::ranges::equal(tally.shapes, shapes); });
  if (current_ == nullptr) current_ = &tallies_.add({{shapes.begin(), shapes.end()}});
}

void ShapeLearner::start_tuning(const std::shared_ptr<Model>& model) {
  start_thread("tiercel-tune", [activity = Activity(), weak = std::weak_ptr(model), shapes = current_->shapes] {
    const std::shared_ptr<Model> held = weak.lock();
    if (!held) return;
    ++held->learners();
    // The compiler's threads inherit this, and so leave the processors to the user's.
    constexpr int kLowPriority = 10;
    ::setpriority(PRIO_PROCESS, ::gettid(), kLowPriority);
    const auto stop_if_unwanted = [&] {
      if (held.use_count() <= held->learners() || held->is_compiler_wanted() || process_is_exiting())
        fail(ErrorCode::cancelled, "the tuning has given way");
    };
    try {
      const InterruptScope interruptible(stop_if_unwanted);
      guarded([&] { held->learn(shapes, [&](std::string_view, std::size_t, std::size_t) { stop_if_unwanted(); }); });
    } catch (const Error& error) {
      if (error.code() != ErrorCode::cancelled) {
        log_warning(
            fmt::format("the engine goes on without being tuned for the shapes that it is given: {}", error.what()));
      }
    }
    --held->learners();
  });
}

}  // namespace tiercel::detail
