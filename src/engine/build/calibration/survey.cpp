#include "engine/build/calibration/survey.h"

#include <algorithm>
#include <cmath>

#include "cpu/backend.h"
#include "engine/build/calibration/rig.h"
#include "engine/build/calibration/twin.h"
#include "plan/precision/storage.h"
#include "plan/realize.h"

namespace tiercel::detail {
namespace {

double largest_finite(const void* data, std::int64_t count) {
  float largest = 0;
  for (const float value : std::span(static_cast<const float*>(data), count)) {
    if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
  }
  return largest;
}

const ir::Value* behind_views(const ir::Value* value) {
  while (value->made_by<ir::View>() != nullptr) value = value->operand(0);
  return value;
}

/// Finds the range of each float32 tensor that one segment keeps in memory.
class RangeFinder final : plan::Watcher {
 public:
  RangeFinder(std::vector<plan::StepInfo> steps, const Twin::Segment& segment)
      : steps_(std::move(steps)), segment_(segment) {}

  void run(plan::Instance& instance, const plan::RunArguments& arguments) {
    sizes_ = arguments.sizes;
    written_.clear();
    for (std::size_t i = 0; i < arguments.inputs.size(); ++i) {
      const ir::Value& input = *segment_.planned.inputs()[i];
      if (input.dtype == DType::float32) note(input.id, arguments.inputs[i], product(input.shape));
    }
    instance.watch(arguments, *this);
  }

  /// Calls `found` for each rounding in the segment, if that has run.
  void for_each_rounding(const std::function<void(const Rounding&)>& found) const {
    if (largest_.empty()) return;
    const plan::Storage storage(segment_.planned, DType::float16, segment_.options.pins);
    const std::set<const ir::Value*> outputs(segment_.planned.outputs.begin(), segment_.planned.outputs.end());
    const auto is_rounded = [&](const ir::Value* value) { return storage.stored_type(value) != value->dtype; };
    for (const auto& node : segment_.planned.nodes()) {
      if (node->origins.empty()) continue;
      // A fused node lists its product first and the node that gives its result last.
      for (std::size_t i = 0; i < node->operands.size(); ++i) {
        const ir::Value* source = behind_views(node->operands[i]);
        const bool is_multiplied = plan::is_plain_operand(*node, i) && storage.operand_type(*node, i) != source->dtype;
        const bool is_weight = source->made_by<ir::Constant>() != nullptr && is_rounded(source);
        if (is_multiplied || is_weight) found({*node->origins.front(), true, largest_in(source)});
      }
      for (const ir::Value& result : node->results) {
        const bool is_stored = largest_.contains(result.id) && !outputs.contains(&result);
        if (is_stored && is_rounded(&result)) found({*node->origins.back(), false, largest_in(&result)});
      }
    }
  }

 private:
  // What a kernel leaves unwritten must not count.
  void before(std::size_t step, std::span<std::byte* const> results) override {
    for (std::size_t i = 0; i < results.size(); ++i) {
      const plan::StepResult& result = steps_[step].results[i];
      if (!written_.insert(result.buffer).second) continue;
      std::fill_n(results[i], result.elements.evaluate(sizes_) * item_size(result.dtype), std::byte{0});
    }
  }

  void after(std::size_t step, std::span<std::byte* const> results) override {
    for (std::size_t i = 0; i < results.size(); ++i) {
      const plan::StepResult& result = steps_[step].results[i];
      if (result.dtype == DType::float32) note(result.tensor, results[i], result.elements);
    }
  }

  void note(int tensor, const void* data, const Expr& elements) {
    largest_[tensor] = std::max(largest_[tensor], largest_finite(data, elements.evaluate(sizes_)));
  }

  [[nodiscard]] double largest_in(const ir::Value* value) const {
    if (const auto* constant = value->made_by<ir::Constant>()) {
      // Other inputs cannot take a weight further, so one that fits needs no margin.
      const double largest =
          value->dtype == DType::float32 ? largest_finite(constant->data.data(), constant->data.size()) : 0;
      return largest > kLargestFloat16 ? largest : 0;
    }
    const auto known = largest_.find(value->id);
    return known != largest_.end() ? known->second : 0;
  }

  std::vector<plan::StepInfo> steps_;
  const Twin::Segment& segment_;
  std::span<const std::int64_t> sizes_;
  std::set<int> written_;
  std::map<int, double> largest_;  ///< By tensor.
};

}  // namespace

Survey survey(const Portable& portable, const plan::Backend& backend, std::span<const Inputs> samples) {
  const auto host = cpu::make_backend({.banding = cpu::Banding::never, .optimizes = false});
  const Twin twin(portable, backend, [&](const ir::Graph&, const ir::Graph& planned, const auto& options) {
    return host->compile(planned, options);
  });

  Survey result;
  std::map<std::pair<std::string, bool>, std::size_t> positions;
  const auto add = [&](const Rounding& rounding) {
    const auto [entry, is_new] = positions.try_emplace({rounding.node, rounding.is_of_operands}, positions.size());
    if (is_new) result.roundings.push_back(rounding);
    double& largest = result.roundings[entry->second].largest;
    largest = std::max(largest, rounding.largest);
  };
  for (const Inputs& sample : samples) {
    result.outputs.push_back(twin.infer(sample));
    Rig rig(twin.model(), sample);
    std::vector<RangeFinder> finders;
    for (const auto& executable : rig.executables())
      finders.emplace_back(rig.steps(finders.size()), twin.segment(*executable));
    rig.run([&](std::size_t segment, plan::Instance& instance, const plan::RunArguments& arguments) {
      finders[segment].run(instance, arguments);
    });
    for (const RangeFinder& finder : finders) finder.for_each_rounding(add);
  }
  return result;
}

}  // namespace tiercel::detail
