// The readers of .npy and .npz files.
#include "cli/inputs/npy.h"
#include "cli/inputs/npz.h"
#include "fuzzer.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace tiercel;
  const std::span bytes = std::as_bytes(std::span(data, size));
  test::survives([&] { cli::parse_npy(bytes, "fuzz", DType::bfloat16); });
  return test::survives([&] { cli::parse_npz(bytes, "fuzz"); });
}
