// The engine file, its stored program and its CUDA plan. This build takes any checksum, so that changes reach them.
#include <cstring>

#include "engine/build/backends.h"
#include "engine/file/engine_file.h"
#include "engine/file/stored_plan.h"
#include "fuzzer.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace tiercel;
  std::vector<std::byte> bytes(size);
  if (size > 0) std::memcpy(bytes.data(), data, size);
  // Most changes of length would end at the check of the file's size.
  constexpr std::size_t kSizeField = 16;
  if (size > kSizeField + sizeof size && size % 7 != 0) std::memcpy(&bytes[kSizeField], &size, sizeof size);

  return test::survives([&] {
    const detail::EngineFile file = detail::read_engine_file(detail::take_bytes(std::move(bytes)));
    file.portable.model();
    for (const auto& [location, blob] : file.portable.external_files) blob();
    if (!file.plan.blobs.empty()) detail::restore_plan(file.plan.blobs, *detail::make_offline_cuda_backend(90));
  });
}
