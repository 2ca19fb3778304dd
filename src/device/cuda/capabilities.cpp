#include "device/cuda/capabilities.h"

#include <algorithm>
#include <array>

#include "core/fail.h"

namespace tiercel::cuda {
namespace {

constexpr Capabilities since_hopper(Capabilities capabilities) {
  capabilities.multiplies_fp8 = capabilities.launches_ahead = capabilities.has_clusters = true;
  return capabilities;
}

constexpr Capabilities::Rates kGraphicsRates{256, 512, 1024};
constexpr Capabilities::Rates kBlackwellRates{256, 4096, 8192};

// clang-format off
constexpr std::array kArchitectures{
  Capabilities{.architecture = 75, .multiprocessors = 40, .shared_kib = 64, .threads = 1024,  // T4
               .rates = {128, 128, 1024}, .copies_async = false, .multiplies_tf32 = false},
  Capabilities{.architecture = 80, .multiprocessors = 108, .shared_kib = 164, .threads = 2048,  // A100
               .rates = {128, 1024, 2048}},
  Capabilities{.architecture = 86, .multiprocessors = 82, .shared_kib = 100, .threads = 1536,  // RTX 3090
               .rates = kGraphicsRates},
  Capabilities{.architecture = 87, .multiprocessors = 16, .shared_kib = 164, .threads = 1536,  // AGX Orin
               .rates = {256, 1024, 2048}},
  Capabilities{.architecture = 89, .multiprocessors = 128, .shared_kib = 100, .threads = 1536,  // RTX 4090
               .rates = kGraphicsRates, .multiplies_fp8 = true},
  since_hopper({.architecture = 90, .multiprocessors = 132, .shared_kib = 228, .threads = 2048,  // H100
                .rates = {256, 2048, 4096}, .has_wgmma = true}),
  since_hopper({.architecture = 100, .multiprocessors = 148, .shared_kib = 228, .threads = 2048,  // B200
                .rates = kBlackwellRates}),
  since_hopper({.architecture = 103, .multiprocessors = 148, .shared_kib = 228, .threads = 2048,  // B300
                .rates = kBlackwellRates}),
  since_hopper({.architecture = 110, .multiprocessors = 20, .shared_kib = 228, .threads = 1536,  // Thor
                .rates = kBlackwellRates}),
  since_hopper({.architecture = 120, .multiprocessors = 170, .shared_kib = 100, .threads = 1536,  // RTX 5090
                .rates = kGraphicsRates}),
  since_hopper({.architecture = 121, .multiprocessors = 48, .shared_kib = 100, .threads = 1536,  // GB10
                .rates = kGraphicsRates}),
};
// clang-format on

}  // namespace

int Capabilities::shared_bytes_each(int blocks) const {
  // From Ampere on, the driver keeps 1 KiB for each block.
  return (shared_kib * 1024 / blocks) - (copies_async ? 1024 : 0);
}

bool Capabilities::covers(const Capabilities& other) const {
  using Self = Capabilities;
  constexpr std::array kFlags{&Self::copies_async,   &Self::multiplies_tf32, &Self::multiplies_fp8,
                              &Self::launches_ahead, &Self::has_clusters,    &Self::has_wgmma};
  return shared_kib >= other.shared_kib &&
         std::ranges::all_of(kFlags, [&](bool Self::* flag) { return this->*flag || !(other.*flag); });
}

std::span<const Capabilities> known_architectures() { return kArchitectures; }

Capabilities capabilities_of(int architecture) {
  const auto* later = std::ranges::upper_bound(kArchitectures, architecture, {}, &Capabilities::architecture);
  if (later == kArchitectures.begin()) {
    fail(ErrorCode::unsupported, "sm_{} is too old; Tiercel needs sm_{} or later", architecture, later->architecture);
  }
  Capabilities found = *(later - 1);
  if (found.architecture == architecture) return found;
  constexpr int kLeastSharedKib = 100;
  found.architecture = architecture;
  found.shared_kib = std::min(found.shared_kib, kLeastSharedKib);
  found.has_wgmma = false;
  return found;
}

}  // namespace tiercel::cuda
