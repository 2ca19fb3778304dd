#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/routines.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tiercel::cpu::HWY_NAMESPACE {

Routines make_routines() {
  Routines routines{.name = hwy::TargetName(HWY_TARGET), .lanes = kLanes, .panel_width = kPanelWidth};
  add_attention_routines(routines);
  add_code_routines(routines);
  add_integer_routines(routines);
  add_map_routines(routines);
  add_copy_routines(routines);
  add_depthwise_routines(routines);
  add_row_routines(routines);
  add_product_routines(routines);
  add_resample_routines(routines);
  add_sweep_routines(routines);
  add_warp_routines(routines);
  add_window_routines(routines);
  add_winograd_routines(routines);
  return routines;
}

}  // namespace tiercel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
#include <algorithm>
#include <vector>

namespace tiercel::cpu {

std::span<const Routines> supported_routines() {
  static const std::vector<Routines> all = [] {
    std::vector<Routines> found;
    [[maybe_unused]] const auto dispatched = hwy::SupportedTargets() & ~HWY_STATIC_TARGET;
#if HWY_TARGETS & HWY_AVX3
    if (dispatched & HWY_AVX3) found.push_back(N_AVX3::make_routines());
#endif
#if HWY_TARGETS & HWY_AVX2
    if (dispatched & HWY_AVX2) found.push_back(N_AVX2::make_routines());
#endif
    found.push_back(HWY_STATIC_DISPATCH(make_routines)());
    return found;
  }();
  return all;
}

const Routines& routines_for_rows(const Routines& best, Index columns) {
  constexpr Index kHalf = 8;
  const Index rest = columns % best.lanes;
  if (best.lanes != 2 * kHalf || rest == 0 || rest > kHalf || columns > 3 * kHalf) return best;
  const std::span<const Routines> all = supported_routines();
  const auto found = std::ranges::find(all, kHalf, &Routines::lanes);
  return found != all.end() ? *found : best;
}

}  // namespace tiercel::cpu
#endif
