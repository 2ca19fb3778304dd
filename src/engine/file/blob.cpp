#include "engine/file/blob.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>

#include "device/platform.h"

namespace tiercel::detail {

Blob blob_of(Bytes bytes) {
  return [bytes = std::move(bytes)] { return bytes; };
}

Bytes take_bytes(std::vector<std::byte> bytes) {
  const auto owner = std::make_shared<const std::vector<std::byte>>(std::move(bytes));
  return {*owner, owner};
}

Bytes copy_bytes(std::span<const std::byte> bytes) {
  const auto memory = cpu_platform()->allocate(bytes.size());
  std::copy_n(bytes.data(), bytes.size(), memory.get());
  return {{memory.get(), bytes.size()}, memory};
}

Bytes read_bytes(const InputFile& file, std::size_t offset, std::size_t size) {
  const auto memory = cpu_platform()->allocate(size);
  file.read(offset, {memory.get(), size});
  return {{memory.get(), size}, memory};
}

Bytes read_file(const std::string& path) {
  const InputFile file(path);
  return read_bytes(file, 0, file.size());
}

std::uint64_t checksum(std::span<const std::byte> bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

}  // namespace tiercel::detail
