#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace tiercel {

/// A 128-bit hash, as hexadecimal digits.
std::string digest(std::span<const std::byte> bytes);
inline std::string digest(std::string_view text) { return digest(std::as_bytes(std::span(text))); }

/// A file for each entry, checksummed and written by renaming, so that builds can share the folder and be killed.
/// All the folders under one root share a limit, beyond which the least recently used entries go. Keys are digests.
class DiskCache {
 public:
  /// With an empty `root` nothing is kept. Nor is anything kept or read, after a warning, where others can write.
  DiskCache(const std::string& root, std::string_view folder);

  /// A damaged entry counts as missing.
  [[nodiscard]] std::optional<std::string> find(const std::string& key) const;
  /// A failure is only a warning.
  void keep(const std::string& key, std::string_view value) const;

 private:
  std::string folder_;
  std::int64_t limit_ = 0;
  mutable std::atomic<std::int64_t> room_ = 0;  ///< What may be written before the cache is measured again.
};

}  // namespace tiercel
