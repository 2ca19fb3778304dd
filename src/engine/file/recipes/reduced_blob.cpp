#include "engine/file/recipes/reduced_blob.h"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <future>
#include <system_error>
#include <type_traits>

#include "cpu/helpers.h"
#include "device/platform.h"
#include "engine/file/recipes/packer.h"

namespace tiercel::detail::recipes {
namespace {

static_assert(std::has_unique_object_representations_v<Recipe>, "it is stored as it lies in memory");

constexpr std::size_t kChunkBytes = std::size_t{1} << 20U;
constexpr std::size_t kHugePageBytes = std::size_t{2} << 20U;
/// Memory's bandwidth is used up by then.
constexpr std::size_t kMostThreads = 8;

std::size_t chunk_count(std::size_t size) { return (size + kChunkBytes - 1) / kChunkBytes; }

std::uint64_t checksum_of_chunk(std::span<const std::byte> blob, std::size_t chunk) {
  const std::span<const std::byte> rest = blob.subspan(chunk * kChunkBytes);
  return checksum(rest.first(std::min(rest.size(), kChunkBytes)));
}

/// So that a small file cannot ask for any amount of memory.
std::size_t most_bytes_from(std::span<const Source> sources) {
  constexpr std::size_t kMostGrowth = 16;
  std::size_t bytes = 0;
  for (const Source& source : sources) bytes += source.size;
  return kMostGrowth * bytes;
}

template <typename T>
void append(std::vector<std::byte>& bytes, const T& value) {
  bytes.resize(bytes.size() + sizeof value);
  std::memcpy(&bytes[bytes.size() - sizeof value], &value, sizeof value);
}

template <typename T>
bool take(std::span<const std::byte>& bytes, T& value) {
  if (bytes.size() < sizeof value) return false;
  std::memcpy(&value, bytes.data(), sizeof value);
  bytes = bytes.subspan(sizeof value);
  return true;
}

/// Tiles that write each byte of a blob once, and the checksums of the result.
struct Work {
  std::size_t size = 0;
  std::vector<Recipe> tiles;
  std::vector<std::uint64_t> checksums;
};

/// The remainder is read as the source after the last.
std::optional<Work> read_instructions(std::span<const std::byte> bytes, std::size_t remainder_size,
                                      std::span<const Source> sources) {
  Work work;
  std::size_t used = 0;
  const auto add_stored = [&](std::size_t size) {
    const Recipe copy{.target = work.size,
                      .weights = {sources.size(), used},
                      .columns = size,
                      .source_pitch = size,
                      .target_pitch = size};
    if (size > 0) cut_into_tiles(copy, work.tiles);
    work.size += size;
    used += size;
  };
  const std::size_t most_made = most_bytes_from(sources);
  std::uint64_t count = 0;
  if (!take(bytes, count)) return std::nullopt;
  for (Recipe recipe; count > 0; --count) {
    if (!take(bytes, recipe) || !recipe.is_valid(sources) || recipe.target < work.size ||
        recipe.target - work.size > remainder_size - used || work.size - used + recipe.target_bytes() > most_made) {
      return std::nullopt;
    }
    add_stored(recipe.target - work.size);
    cut_into_tiles(recipe, work.tiles);
    work.size += recipe.target_bytes();
  }
  add_stored(remainder_size - used);
  for (std::uint64_t sum = 0; take(bytes, sum);) work.checksums.push_back(sum);
  if (!bytes.empty() || work.checksums.size() != chunk_count(work.size)) return std::nullopt;
  return work;
}

/// Calls `body(first, end)` for runs that together cover the tasks. They are long, so that threads seldom share a page.
template <typename Body>
void share_out(std::size_t tasks, std::size_t threads, const Body& body) {
  std::atomic<std::size_t> next = 0;
  const auto work = [&] {
    for (std::size_t first = next; first < tasks; first = next) {
      const std::size_t end = first + 1 + ((tasks - first - 1) / (4 * threads));
      if (next.compare_exchange_weak(first, end)) body(first, end);
    }
  };
  std::vector<std::future<void>> helpers;
  try {
    while (helpers.size() + 1 < threads) helpers.push_back(std::async(std::launch::async, work));
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): those that did start do the work.
  }
  work();
  for (std::future<void>& helper : helpers) helper.get();
}

/// Taking a fault for each small page lasts longer than filling it. Both hints may be refused.
void fault_in(void* start, std::size_t size, [[maybe_unused]] std::size_t threads) {
  if (std::align(kHugePageBytes, kHugePageBytes, start, size) == nullptr) return;
  const std::size_t pages = size / kHugePageBytes;
  ::madvise(start, pages * kHugePageBytes, MADV_HUGEPAGE);
#ifdef MADV_POPULATE_WRITE
  share_out(pages, threads, [&](std::size_t first, std::size_t end) {
    ::madvise(static_cast<std::byte*>(start) + (first * kHugePageBytes), (end - first) * kHugePageBytes,
              MADV_POPULATE_WRITE);
  });
#endif
}

}  // namespace

ReducedBlob reduce(const Bytes& blob, std::vector<Recipe> recipes, std::span<const Source> sources) {
  std::size_t made = 0;
  const std::size_t most_made = most_bytes_from(sources);
  const auto is_too_much = [&](const Recipe& recipe) { return (made += recipe.target_bytes()) > most_made; };
  recipes.erase(std::ranges::find_if(recipes, is_too_much), recipes.end());
  if (recipes.empty()) return {blob};

  std::vector<std::byte> remainder;
  remainder.reserve(blob.data.size() - std::min(made, most_made));
  std::vector<std::byte> instructions;
  append(instructions, std::uint64_t{recipes.size()});
  std::size_t done = 0;
  for (const Recipe& recipe : recipes) {
    append(instructions, recipe);
    remainder.insert(remainder.end(), blob.data.data() + done, blob.data.data() + recipe.target);
    done = recipe.target + recipe.target_bytes();
  }
  remainder.insert(remainder.end(), blob.data.data() + done, blob.data.data() + blob.data.size());
  for (std::size_t i = 0; i < chunk_count(blob.data.size()); ++i) append(instructions, checksum_of_chunk(blob.data, i));
  return {take_bytes(std::move(remainder)), take_bytes(std::move(instructions))};
}

std::optional<Bytes> rebuild(std::span<const std::byte> instructions, const Source& remainder,
                             std::vector<Source> sources) {
  const std::optional<Work> work = read_instructions(instructions, remainder.size, sources);
  if (!work) return std::nullopt;
  sources.push_back(remainder);
  const std::shared_ptr<std::byte> memory = cpu_platform()->allocate_pinned(work->size);
  const std::span<const std::byte> blob(memory.get(), work->size);
  const std::size_t threads =
      std::min({static_cast<std::size_t>(cpu::processor_count()), kMostThreads, 1 + (work->size / kHugePageBytes)});

  fault_in(memory.get(), work->size, threads);
  share_out(work->tiles.size(), threads, [&](std::size_t first, std::size_t end) {
    Packer packer(sources);
    for (std::size_t i = first; i < end; ++i) packer.pack(work->tiles[i], memory.get());
  });
  std::atomic<bool> is_intact = true;
  share_out(kChecksChecksums ? work->checksums.size() : 0, threads, [&](std::size_t first, std::size_t end) {
    for (std::size_t i = first; i < end; ++i) {
      if (checksum_of_chunk(blob, i) != work->checksums[i]) is_intact = false;
    }
  });
  return is_intact ? std::optional(Bytes{blob, memory}) : std::nullopt;
}

}  // namespace tiercel::detail::recipes
