#include "core/system/disk_cache.h"

#define XXH_INLINE_ALL
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>
#include <filesystem>
#include <mutex>
#include <set>
#include <vector>

#include "core/fail.h"
#include "core/log.h"
#include "core/system/files.h"

namespace tiercel {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kDigestLength = 32;
constexpr std::int64_t kBlockBytes = 4096;

std::int64_t size_limit() {
  constexpr std::int64_t kDefault = std::int64_t{1} << 30U;
  const char* named = std::getenv("TIERCEL_CACHE_BYTES");
  if (named == nullptr || *named == '\0') return kDefault;
  const std::string_view text = named;
  std::int64_t limit = -1;
  if (std::from_chars(text.begin(), text.end(), limit).ptr != text.end() || limit < 0) {
    fail(ErrorCode::invalid_argument, "TIERCEL_CACHE_BYTES must be a number of bytes, not '{}'", text);
  }
  return limit;
}

std::int64_t on_disk(std::uintmax_t bytes) {
  return (static_cast<std::int64_t>(bytes) + kBlockBytes - 1) / kBlockBytes * kBlockBytes;
}

/// The superuser can replace the program itself, so a cache that it made, as in a container's image, is trusted.
bool has_trusted_owner(const struct stat& status) { return status.st_uid == ::geteuid() || status.st_uid == 0; }
bool is_trusted(const struct stat& status) {
  return has_trusted_owner(status) && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

/// A build opens the cache several times, and one warning is enough.
void warn_once(const std::string& message) {
  static std::mutex mutex;
  static std::set<std::string> given;
  {
    const std::lock_guard lock(mutex);
    if (!given.insert(message).second) return;
  }
  log_warning(message);
}

/// A folder that is not there yet will be made private.
bool is_safe_folder(const fs::path& folder, const std::string& root) {
  struct stat status{};
  if (::stat(folder.c_str(), &status) != 0 || is_trusted(status)) return true;
  warn_once(has_trusted_owner(status)
                ? fmt::format("the cache '{}' is not used, because it holds code and other users can write to it; "
                              "remove it, or choose a folder of your own",
                              root)
                : fmt::format("the cache '{}' is not used, because it holds code and belongs to another user; choose "
                              "a folder of your own",
                              root));
  return false;
}

void make_private_folder(const fs::path& folder) {
  std::error_code ignored;
  fs::create_directories(folder.parent_path(), ignored);
  ::mkdir(folder.c_str(), S_IRWXU);
}

std::optional<std::string> checked_value(const InputFile& file) {
  std::string text(file.size(), '\0');
  file.read(0, std::as_writable_bytes(std::span(text)));
  if (text.size() < kDigestLength || !text.starts_with(digest(std::string_view(text).substr(kDigestLength)))) return {};
  return std::move(text.erase(0, kDigestLength));
}

struct Entry {
  fs::path path;
  std::int64_t bytes;
  fs::file_time_type used;
};

/// Those of every folder, the least recently used first.
std::vector<Entry> list_entries(const fs::path& root) {
  std::vector<Entry> entries;
  std::error_code problem;
  fs::recursive_directory_iterator file(root, fs::directory_options::skip_permission_denied, problem);
  for (; !problem && file != end(file); file.increment(problem)) {
    if (file.depth() == 0) continue;
    file.disable_recursion_pending();
    std::error_code vanished;
    const std::uintmax_t bytes = file->file_size(vanished);
    if (vanished || file->path().filename().native().size() != kDigestLength) continue;
    entries.push_back({file->path(), on_disk(bytes), file->last_write_time(vanished)});
  }
  std::ranges::sort(entries, {}, &Entry::used);
  return entries;
}

/// The user may name a folder that holds other things, so only what has an entry's checksum is removed.
void shrink(const fs::path& root, std::int64_t most) {
  const std::vector<Entry> entries = list_entries(root);
  std::int64_t total = 0;
  for (const Entry& entry : entries) total += entry.bytes;
  for (auto entry = entries.begin(); total > most && entry != entries.end(); ++entry) {
    total -= entry->bytes;
    try {
      if (checked_value(InputFile(entry->path))) ::unlink(entry->path.c_str());
    } catch (const Error& error) {
      log_info(error.what());
    }
  }
}

}  // namespace

std::string digest(std::span<const std::byte> bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

DiskCache::DiskCache(const std::string& root, std::string_view folder) {
  if (root.empty()) return;
  limit_ = size_limit();
  const fs::path own = fs::path(root) / folder;
  if (!is_safe_folder(root, root) || !is_safe_folder(own, root)) return;
  ::chmod(own.c_str(), S_IRWXU);
  folder_ = own;
}

std::optional<std::string> DiskCache::find(const std::string& key) const {
  const fs::path path = fs::path(folder_) / key;
  std::error_code ignored;
  if (folder_.empty() || !fs::exists(path, ignored)) return std::nullopt;
  try {
    // The open file is what counts: a folder above the cache may have been swapped since it was checked.
    const InputFile file(path);
    struct stat status{};
    if (::fstat(file.descriptor(), &status) != 0 || !is_trusted(status)) {
      log_info(fmt::format("another user can write to the cache entry {}, so it is made again", path.string()));
    } else if (std::optional<std::string> value = checked_value(file)) {
      ::futimens(file.descriptor(), nullptr);
      return value;
    } else {
      log_info(fmt::format("the cache entry {} is damaged, and is made again", path.string()));
    }
  } catch (const Error& error) {
    log_info(error.what());
  }
  return std::nullopt;
}

void DiskCache::keep(const std::string& key, std::string_view value) const {
  const std::int64_t bytes = on_disk(kDigestLength + value.size());
  if (folder_.empty() || bytes > limit_) return;
  const fs::path folder = folder_;
  make_private_folder(folder.parent_path());
  make_private_folder(folder);
  // Listing the cache takes time, so each listing makes room for many entries, and for other builds' too.
  if (room_.fetch_sub(bytes) < bytes) {
    shrink(folder.parent_path(), (limit_ / 4 * 3) - bytes);
    room_ = limit_ / 16;
  }
  const std::string checksum = digest(value);
  try {
    write_private_file(folder / key, std::array{std::as_bytes(std::span(checksum)), std::as_bytes(std::span(value))});
  } catch (const Error& error) {
    static std::atomic_flag has_warned;
    if (!has_warned.test_and_set()) log_warning(fmt::format("the cache is not being kept: {}", error.what()));
  }
}

}  // namespace tiercel
