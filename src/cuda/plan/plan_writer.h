#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "cuda/plan/plan.h"

namespace tiercel::cuda {

/// Gathers chosen tactics into plans, with one copy of each constant and each module that they use.
class PlanWriter {
 public:
  /// Gives a source's machine code, at one address for equal sources.
  using CodeOf = std::function<const std::string&(const std::string& source)>;

  explicit PlanWriter(CodeOf code_of) : code_of_(std::move(code_of)) {}

  /// All schedules must number their buffers alike.
  void add_plan(const plan::Schedule& schedule, std::span<Decision* const> steps, Plan::Reach reach,
                Dims typical_sizes);

  PlanSet set;
  std::vector<std::byte> weights;

 private:
  void add_step(const plan::Schedule& schedule, Decision& decision, std::vector<int> predecessors);
  int buffer_for(const plan::Schedule& schedule, const Decision& decision, const Slot& slot, std::size_t number);
  int add_buffer(PlanBuffer buffer);
  int add_constant(const std::string& name, const std::function<Array()>& make);

  CodeOf code_of_;
  std::map<const std::string*, int> modules_;
  std::map<std::string, PlanBuffer> constants_;
  std::map<int, int> buffers_;  ///< From the schedule's to the latest plan's.
};

}  // namespace tiercel::cuda
