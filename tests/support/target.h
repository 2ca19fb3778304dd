#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <ostream>
#include <span>
#include <string>

#include "plan/backend.h"

namespace tiercel::test {

/// A back end in one configuration, as the shared suite drives it.
struct Target {
  std::string name;  ///< Letters, digits and underscores: it ends each test's name.
  Precision precision = Precision::fp32;
  /// How far a float32 result may be off, as a share of its own size plus its tensor's root mean square.
  double tolerance = 2e-5;
  /// Where this is not empty, the tests are skipped and say so.
  std::string skip_reason;
  /// Every tactic is compiled, and nothing is run.
  bool compile_only = false;
  /// For a target that differs from another only in how it multiplies.
  bool products_only = false;
  /// Each graph tries its plain tactics, and one in this many of the others.
  int tactic_stride = 1;
  int graph_stride = 1;  ///< Only one of so many graphs is tried.

  std::function<std::unique_ptr<plan::Backend>()> make_backend;
  /// A copy in the memory that the back end works on, aligned to 64 bytes at least. The default is the host's.
  std::function<std::shared_ptr<std::byte>(std::span<const std::byte>)> upload = upload_to_host;
  /// Waits for the runs on stream 0, and copies back.
  std::function<void(const std::byte*, std::span<std::byte>)> download = download_from_host;

  static std::shared_ptr<std::byte> upload_to_host(std::span<const std::byte> bytes);
  static void download_from_host(const std::byte* from, std::span<std::byte> to);
};

inline std::ostream& operator<<(std::ostream& out, const Target& target) { return out << target.name; }

}  // namespace tiercel::test
