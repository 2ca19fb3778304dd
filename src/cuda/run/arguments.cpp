#include "cuda/run/arguments.h"

#include <algorithm>
#include <cstring>

#include "device/cuda/driver.h"

namespace tiercel::cuda {
namespace {

template <typename T>
std::vector<T> numbers(std::span<const Expr> values, std::span<const std::int64_t> sizes, std::int64_t factor = 1,
                       std::int64_t least = std::numeric_limits<std::int64_t>::min()) {
  std::vector<T> result;
  for (const Expr& value : values) result.push_back(static_cast<T>(std::max(value.evaluate(sizes) * factor, least)));
  return result;
}

void encode(CUtensorMap& encoded, const TensorMap& map, std::byte* buffer, std::span<const std::int64_t> sizes) {
  // An empty tensor is never read, but its map must be valid.
  const auto dims = numbers<cuuint64_t>(map.dims, sizes, 1, 1);
  const auto strides = numbers<cuuint64_t>(map.strides, sizes, map.element_bytes, 16);
  const std::vector<cuuint32_t> box(map.box.begin(), map.box.end());
  std::vector<cuuint32_t> steps(dims.size(), 1);
  std::ranges::copy(map.window_strides, steps.begin() + 1);
  const auto row_bytes = box[0] * map.element_bytes;
  const CUtensorMapSwizzle swizzle = row_bytes == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
                                     : row_bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                                                       : CU_TENSOR_MAP_SWIZZLE_32B;
  const CUtensorMapDataType type = map.rounds_to_tf32       ? CU_TENSOR_MAP_DATA_TYPE_TFLOAT32
                                   : map.element_bytes == 4 ? CU_TENSOR_MAP_DATA_TYPE_UINT32
                                   : map.element_bytes == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
                                                            : CU_TENSOR_MAP_DATA_TYPE_UINT8;
  void* start = buffer + (map.offset.evaluate(sizes) * map.element_bytes);
  const auto rank = static_cast<cuuint32_t>(dims.size());
  if (map.window_strides.empty()) {
    TIERCEL_CU(cuTensorMapEncodeTiled, &encoded, type, rank, start, dims.data(), strides.data(), box.data(),
               steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
               CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  } else {
    TIERCEL_CU(cuTensorMapEncodeIm2col, &encoded, type, rank, start, dims.data(), strides.data(),
               numbers<int>(map.first_corner, sizes).data(), numbers<int>(map.last_corner, sizes).data(), box[0],
               box[1], steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
               CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  }
}

}  // namespace

Arguments pack_arguments(const KernelLaunch& launch, const LoadedTactic& tactic, std::span<std::byte* const> pointers,
                         std::span<const std::int64_t> sizes, FaultTarget faults) {
  std::vector<std::int64_t> words;
  for (const int slot : launch.slots) words.push_back(reinterpret_cast<std::int64_t>(pointers[slot]));
  for (const int size : launch.sizes) words.push_back(sizes[size]);
  words.push_back((std::int64_t{faults.first + tactic.first_fault} << 32U) + (tactic.is_backwards ? 1 : 0));
  words.push_back(reinterpret_cast<std::int64_t>(faults.word));
  words.push_back(reinterpret_cast<std::int64_t>(tactic.later_weights.data()));
  words.push_back(std::ssize(tactic.later_weights));
  const std::size_t word_bytes = words.size() * sizeof(std::int64_t);
  Arguments arguments(launch.maps.size() + (word_bytes / sizeof(CUtensorMap)) + 1);
  for (std::size_t i = 0; i < launch.maps.size(); ++i) {
    encode(arguments[i], launch.maps[i], pointers[launch.maps[i].slot], sizes);
  }
  std::memcpy(&arguments[launch.maps.size()], words.data(), word_bytes);
  return arguments;
}

}  // namespace tiercel::cuda
