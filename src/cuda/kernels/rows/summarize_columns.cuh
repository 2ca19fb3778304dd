// Summarises rows that lie as the columns of a matrix, each row as one column or as several neighbours.
// A block takes a strip of kLanes vectors, and every `parts`-th slab of it. A thread merges each kGroup neighbours into
// one strand. With FINISHES there is one part and a strand is a row; else merge_summaries.cuh goes on.
// Given: what summary.cuh needs, kThreads, kResident, kLanes, kEach, kGroup, height(args), vectors(args), parts(args),
// Operand(position, vector), and without FINISHES summaries(args).
#include "summary.cuh"

constexpr int kWidth = Operand::kWidth;
constexpr int kStrands = kWidth / kGroup;
constexpr int kLevels = kThreads / kLanes;
constexpr int kSlab = kLevels * kEach;
constexpr int kLevelsInWarp = kLanes < 32 ? 32 / kLanes : 1;
constexpr int kLayers = kLevels / kLevelsInWarp;

INLINE Summary of_group(const Value* values, Index position) {
  Summary members[kGroup];
  UNROLL for (int i = 0; i < kGroup; ++i) members[i] = of_element(values[i], position * kGroup + i);
  return merge_all<kGroup>(members);
}

/// Leaves the whole block's summaries with the threads of level 0.
INLINE void merge_levels(Summary (&strands)[kStrands], int lane, int level) {
  UNROLL for (Summary& strand : strands) strand = merge_lanes<kLanes, 32>(strand);
  if constexpr (kLayers > 1) {
    __shared__ Summary layers[kLayers][kStrands * kLanes];
    UNROLL for (int s = 0; s < kStrands; ++s) {
      if (level % kLevelsInWarp == 0) layers[level / kLevelsInWarp][s * kLanes + lane] = strands[s];
    }
    __syncthreads();
    for (int i = threadIdx.x; i < kStrands * kLanes; i += kThreads) {
      layers[0][i] = merge_all<kLayers, kStrands * kLanes>(&layers[0][0] + i);
    }
    __syncthreads();
    UNROLL for (int s = 0; s < kStrands; ++s) strands[s] = layers[0][s * kLanes + lane];
  }
}

extern "C" __global__ void __launch_bounds__(kThreads, kResident) summarize_columns(const __grid_constant__ Args args) {
  const int lane = threadIdx.x % kLanes, level = threadIdx.x / kLanes;
  const u32 strips = (vectors(args) + kLanes - 1) / kLanes;
  const Index part = blockIdx.x / strips;
  const Index vector = Index(in_direction(args, blockIdx.x % strips, strips)) * kLanes + lane;
  const Index slabs = vector < vectors(args) ? (height(args) + kSlab - 1) / kSlab : 0;
  Summary strands[kStrands];
  UNROLL for (Summary& strand : strands) strand = of_nothing();
  wait_for_earlier_kernels();

  ROLLED for (Index step = part; step < slabs; step += parts(args)) {
    const Index top = (args.is_backwards ? slabs - 1 - step : step) * kSlab;
    const auto position = [&](int i) { return top + level + i * kLevels; };
    Value values[kEach][kWidth];
    UNROLL for (int i = 0; i < kEach; ++i) Operand::read(args, least(position(i), height(args) - 1), vector, values[i]);
    if (top + kSlab <= height(args)) {
      UNROLL for (int s = 0; s < kStrands; ++s) {
        Summary groups[kEach];
        UNROLL for (int i = 0; i < kEach; ++i) groups[i] = of_group(values[i] + s * kGroup, position(i));
        strands[s] = merge(strands[s], merge_all<kEach>(groups));
      }
    } else {
      UNROLL for (int i = 0; i < kEach; ++i) {
        if (position(i) >= height(args)) continue;
        UNROLL for (int s = 0; s < kStrands; ++s) {
          strands[s] = merge(strands[s], of_group(values[i] + s * kGroup, position(i)));
        }
      }
    }
  }

  merge_levels(strands, lane, level);
  if (level != 0 || vector >= vectors(args)) return;
#ifdef FINISHES
  finish_rows<Epilogue>(args, vector, strands);
#else
  Summary* results = reinterpret_cast<Summary*>(summaries(args));
  UNROLL for (int s = 0; s < kStrands; ++s) results[(vector * kStrands + s) * parts(args) + part] = strands[s];
#endif
}
