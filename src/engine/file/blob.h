#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "core/system/files.h"
#include "onnx/import.h"

namespace tiercel::detail {

using onnx::Bytes;

/// Bytes that may still be in a file. Each call reads and checks them.
using Blob = std::function<Bytes()>;

Blob blob_of(Bytes bytes);
Bytes take_bytes(std::vector<std::byte> bytes);

/// These give aligned memory of Tiercel's own, so that nothing the user does to the source can reach an engine.
Bytes copy_bytes(std::span<const std::byte> bytes);
Bytes read_bytes(const InputFile& file, std::size_t offset, std::size_t size);
Bytes read_file(const std::string& path);

#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
constexpr bool kChecksChecksums = false;
#else
constexpr bool kChecksChecksums = true;
#endif

std::uint64_t checksum(std::span<const std::byte> bytes);

}  // namespace tiercel::detail
