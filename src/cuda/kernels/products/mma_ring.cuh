// An operand of gemm_mma.cuh, as a ring of stages in shared memory. It lies anywhere: one whose runs of 16 bytes are
// aligned in memory is copied, and any other is gathered or unpacked through registers.
// Given: kThreads, kTileK, kStages, depth(args).
#pragma once

#include "tile_copy.cuh"

template <class Operand, int kLines, bool kShuffled, int kFault = -1>
class Ring {
  using Layout = Rows<kTileK / kRun>;
  static constexpr int kChunks = Layout::kChunks;
  static constexpr int kStageBytes = kLines * Layout::kRowBytes;

 public:
  static constexpr int kBytes = kStages * kStageBytes;

  INLINE explicit Ring(u32 memory) : memory_(memory) {}

  /// Lines beyond the last repeat it.
  INLINE void start(const Args& args, u32 step, Index batch, Index first_line, Index lines, Index first_k) {
    const auto line_at = [&](int place) {
      return least(first_line + (kShuffled ? column_in_place(place) : place), lines - 1);
    };
    if constexpr (Operand::kIsContiguous) {
      copy_.start(stage(step), [&](int place, int chunk) {
        const Index run = quotient(first_k, Index(kRun)) + chunk;
        const bool inside = depth(args) % kTileK == 0 || run * kRun < depth(args);
        auto source = Operand::locate(args, batch, line_at(place), inside ? run : 0);
        source.valid &= inside;
        return source;
      });
    } else {
      UNROLL for (int round = 0; round < (kLines * kChunks + kThreads - 1) / kThreads; ++round) {
        const int i = round * kThreads + threadIdx.x;
        if (kLines * kChunks % kThreads != 0 && i >= kLines * kChunks) break;
        // In a gather each thread has a line, so that k is a constant and neighbouring threads read neighbouring
        // pixels.
        constexpr int kWidth = Operand::kWidth;
        const int place = kWidth > 1 ? i / kChunks : kLines == kThreads ? threadIdx.x : i % kLines;
        const int chunk = kWidth > 1 ? i % kChunks : kLines == kThreads ? round : i / kLines;
        const Index k = first_k + chunk * kRun;
        typename Operand::Value values[kRun] = {};
        UNROLL for (int lane = 0; lane < kRun; lane += kWidth) {
          if (k + lane < depth(args))
            Operand::read(args, batch, line_at(place), quotient(k + lane, Index(kWidth)), &values[lane]);
        }
        store<kRun>(shared_pointer<Element>(stage(step) + Layout::at(place, chunk)), values);
        if constexpr (kFault >= 0) check_range<kRun, kFault>(args, values);
      }
    }
  }

  INLINE void land(u32 step) const {
    if constexpr (Operand::kIsContiguous) copy_.land(stage(step));
  }

  /// A chunk of line `line` of the `patch`-th 16 lines.
  INLINE u32 address(u32 step, int patch, int line, int chunk) const {
    return stage(step) + patch * 16 * Layout::kRowBytes + Layout::at(line, chunk);
  }

 private:
  INLINE u32 stage(u32 step) const { return memory_ + step % kStages * kStageBytes; }

  u32 memory_;
  TileCopy<Layout, kLines, kThreads> copy_;
};
