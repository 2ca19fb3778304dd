#pragma once

#include <bit>
#include <memory>
#include <span>

#include "core/recent.h"
#include "engine/build/model.h"

namespace tiercel::detail {

/// Notices which shapes a context runs again and again, and has the model tuned for them on a thread of its own.
class ShapeLearner {
 public:
  /// The runs that follow have these shapes.
  void count_for(std::span<const Dims> shapes);
  void stop_counting() { current_ = nullptr; }

  void count_run(const std::shared_ptr<Model>& model) {
    // It asks again at each doubling, since a tuning gives way to a repair or a refit.
    if (current_ != nullptr && ++current_->runs >= kRunsBeforeTuning && std::has_single_bit(current_->runs))
      start_tuning(model);
  }

 private:
  static constexpr std::uint64_t kRunsBeforeTuning = 32;

  struct Tally {
    std::vector<Dims> shapes;
    std::uint64_t runs = 0;
  };

  void start_tuning(const std::shared_ptr<Model>& model);

  Recent<Tally> tallies_{16};
  Tally* current_ = nullptr;
};

}  // namespace tiercel::detail
