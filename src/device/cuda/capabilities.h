#pragma once

#include <span>

namespace tiercel::cuda {

/// What the GPUs of one architecture can do.
struct Capabilities {
  /// Operations of one multiprocessor in one cycle. GeForce cards reach half of the last two.
  struct Rates {
    double float32, tf32, half;
  };

  int architecture = 0;     ///< 90 for sm_90.
  int multiprocessors = 0;  ///< Of a well-known GPU, for planning where there is none to ask.
  int shared_kib = 0;       ///< Of one multiprocessor.
  int threads = 0;          ///< That one multiprocessor holds.
  Rates rates{};
  bool copies_async = true;     ///< `cp.async`.
  bool multiplies_tf32 = true;  ///< On tensor cores, and bfloat16 too.
  bool multiplies_fp8 = false;
  bool launches_ahead = false;  ///< Programmatic dependent launch.
  bool has_clusters = false;
  bool has_wgmma = false;  ///< With TMA. Code that uses it runs on this architecture alone.

  /// The shared memory that each of `blocks` resident blocks may ask for.
  [[nodiscard]] int shared_bytes_each(int blocks) const;
  /// Whether it has every instruction of the other, and as much shared memory.
  [[nodiscard]] bool covers(const Capabilities& other) const;
};

/// Oldest first.
std::span<const Capabilities> known_architectures();

/// An architecture that is not listed gets the instructions that its predecessor passes on, and little shared memory.
/// One that is too old is an `unsupported` error.
Capabilities capabilities_of(int architecture);

}  // namespace tiercel::cuda
