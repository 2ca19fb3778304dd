#include "engine/build/calibration/repair.h"

#include <algorithm>

#include "core/log.h"
#include "engine/build/calibration/survey.h"

namespace tiercel::detail {
namespace {

/// One overflow hides those after it, since they read its infinities. A run in float32 on the CPU shows them all at
/// once, where the device would need a compilation for each.
std::vector<Rounding> find_roundings(const Model& model, const Inputs& sample) {
  Portable stateless = model.portable();
  stateless.adapters.state.clear();
  try {
    return survey(stateless, *model.target().backend(), {&sample, 1}).roundings;
  } catch (const Error& error) {
    if (error.code() == ErrorCode::cancelled) throw;
    log_info(fmt::format("overflows are repaired one by one, since the CPU cannot run the model: {}", error.what()));
    return {};
  }
}

bool covers(std::span<const Pin> pins, const Pin& wanted) {
  return std::ranges::any_of(
      pins, [&](const Pin& pin) { return pin.node == wanted.node && (wanted.operands ? pin.operands : pin.results); });
}

}  // namespace

std::vector<Pin> repair(Model& model, int edition, const ir::Fault& overflow, const Inputs& sample) {
  const Portable portable = model.portable();
  if (model.edition() != edition) return {};
  std::vector<Pin> pins;
  const auto add = [&](Pin pin) {
    if (!pin.node.empty() && !covers(portable.pins, pin) && !covers(pins, pin)) pins.push_back(std::move(pin));
  };
  // A plugin may do more than compute, so it is not run behind its user's back.
  for (const Rounding& rounding : portable.plugins.empty() ? find_roundings(model, sample) : std::vector<Rounding>()) {
    if (rounding.nears_overflow()) add(rounding.pin_against_overflow());
  }
  constexpr const char* kReason = "they overflowed float16 in a run";
  add(Rounding{overflow.node, overflow.is_of_operands}.pin(kReason));
  if (pins.empty()) add(Rounding{overflow.node, !overflow.is_of_operands}.pin(kReason));
  if (pins.empty()) {
    fail(ErrorCode::overflow, "{}, and cannot be widened; build with the precision bf16", overflow.error().what());
  }
  return model.widen(pins, edition) ? pins : std::vector<Pin>();
}

void announce_repair(const Model& model, std::span<const Pin> pins) {
  std::string names;
  for (const Pin& pin : pins) {
    names +=
        fmt::format("{}the {} of '{}'", names.empty() ? "" : ", ", pin.operands ? "operands" : "results", pin.node);
  }
  if (names.empty()) return;
  log_warning(fmt::format("'{}' overflowed float16, and now keeps {} in fp32; save the engine to keep this repair",
                          model.portable().name, names));
}

}  // namespace tiercel::detail
