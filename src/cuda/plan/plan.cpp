#include "cuda/plan/plan.h"

#include <algorithm>
#include <cmath>
#include <set>

namespace tiercel::cuda {
namespace {

/// Beyond this, the tables of which step precedes which grow too large, and the steps run one by one.
constexpr std::size_t kMostParallelSteps = 8192;

/// A workspace that suits small sizes can be huge at the largest, so a plan for some sizes has room only near them.
std::int64_t room_near(const Expr& bytes, std::span<const std::int64_t> typical_sizes) {
  constexpr std::int64_t kMostGrowth = 8;
  return std::min(bytes.upper(), kMostGrowth * bytes.evaluate(typical_sizes));
}

}  // namespace

std::vector<plan::Block> Plan::blocks(std::span<const std::int64_t> sizes) const {
  std::vector<plan::Block> result(buffers.size());
  for (int step = 0; step < std::ssize(steps); ++step) {
    for (const int buffer : steps[step].buffers) {
      if (buffer >= 0 && buffers[buffer].kind == plan::KernelBuffer::Kind::temporary)
        result[buffer].steps.push_back(step);
    }
  }
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    constexpr std::int64_t kLargestReserved = std::int64_t{1} << 32U;
    const Expr& bytes = buffers[i].bytes;
    const bool is_reserved = bytes.upper() <= kLargestReserved && !plan::follows_count(bytes, counted_sizes);
    result[i].bytes = is_reserved ? bytes.upper() : bytes.evaluate(sizes);
    if (reach != Reach::all) result[i].bytes = room_near(bytes, typical_sizes);
  }
  return result;
}

bool Plan::reaches(std::span<const std::int64_t> sizes) const {
  if (reach == Reach::exact) return std::ranges::equal(sizes, typical_sizes);
  return reach == Reach::all || std::ranges::all_of(buffers, [&](const PlanBuffer& buffer) {
           return buffer.kind != plan::KernelBuffer::Kind::temporary ||
                  buffer.bytes.evaluate(sizes) <= room_near(buffer.bytes, typical_sizes);
         });
}

std::vector<plan::StepInfo> Plan::describe() const {
  std::vector<plan::StepInfo> infos;
  infos.reserve(steps.size());
  for (const PlanStep& step : steps) infos.push_back(step.info);
  return infos;
}

std::size_t PlanSet::plan_for(std::span<const std::int64_t> sizes) const {
  if (plans.size() == 1) return 0;
  const auto level = [&](std::span<const std::int64_t> at) { return std::log1p(scale.evaluate(at)); };
  const double wanted = level(sizes);
  std::size_t nearest = 0;
  double least = std::abs(level(plans[0].typical_sizes) - wanted);
  for (std::size_t number = 1; number < plans.size(); ++number) {
    const Plan& plan = plans[number];
    if (plan.reach == Plan::Reach::exact) {
      if (plan.reaches(sizes)) return number;
    } else if (const double distance = std::abs(level(plan.typical_sizes) - wanted);
               distance < least && plan.reaches(sizes)) {
      nearest = number;
      least = distance;
    }
  }
  return nearest;
}

std::vector<const Tactic*> PlanSet::tactics() const {
  std::vector<const Tactic*> all;
  for (const Plan& plan : plans) {
    for (const PlanStep& step : plan.steps) all.push_back(&step.tactic);
  }
  return all;
}

plan::Placement Plan::place(std::span<const plan::Block> blocks, std::size_t guard_bytes) const {
  std::vector<std::vector<int>> predecessors;
  if (steps.size() <= kMostParallelSteps) {
    for (const PlanStep& step : steps) predecessors.push_back(step.predecessors);
  }
  return plan::place_blocks(blocks, predecessors, guard_bytes);
}

std::vector<std::vector<int>> find_predecessors(std::span<Decision* const> steps, std::size_t buffer_count) {
  const std::size_t count = steps.size();
  std::vector<std::vector<int>> predecessors(count);
  if (count > kMostParallelSteps) {
    for (std::size_t step = 1; step < count; ++step) predecessors[step] = {static_cast<int>(step) - 1};
    return predecessors;
  }
  std::vector<std::vector<int>> writers(buffer_count);
  std::vector<std::vector<bool>> ancestors(count, std::vector<bool>(count));
  for (std::size_t step = 0; step < count; ++step) {
    std::set<int, std::greater<>> needed;
    const std::vector<int>& buffers = steps[step]->buffers;
    for (const int slot : steps[step]->problem.reads())
      needed.insert(writers[buffers[slot]].begin(), writers[buffers[slot]].end());
    for (const int earlier : needed) {
      if (ancestors[step][earlier]) continue;
      predecessors[step].push_back(earlier);
      ancestors[step][earlier] = true;
      for (int i = 0; i < earlier; ++i) ancestors[step][i] = ancestors[step][i] || ancestors[earlier][i];
    }
    for (const int slot : steps[step]->problem.writes()) writers[buffers[slot]].push_back(static_cast<int>(step));
  }
  return predecessors;
}

}  // namespace tiercel::cuda
