// Reads the pixels under a tile of a convolution with very few channels, from any layout and type.
// Given: kThreads, kChannels, kPixel, kHaloHeight, kHaloWidth, kLeftFault.
#pragma once

/// A thread that stays in one column has far fewer addresses and bounds to work out, which is worth some idle threads.
constexpr bool kKeepsColumns = 4 * (kThreads % kHaloWidth) <= kThreads;
constexpr int kReaders = kKeepsColumns ? kThreads / kHaloWidth * kHaloWidth : kThreads;

/// Calls `keep(y, x, values)` for each pixel, whose channels are padded with zeros up to kPixel.
template <class Source, class Keep>
INLINE void read_halo(const Args& args, Index tile, Keep keep) {
  constexpr int kCount = kHaloHeight * kHaloWidth;
  constexpr int kAllRounds = (kCount + kReaders - 1) / kReaders;
  constexpr int kMostRounds = 36 / kChannels;
  constexpr int kBatches = (kAllRounds + kMostRounds - 1) / kMostRounds;
  constexpr int kRounds = (kAllRounds + kBatches - 1) / kBatches;
  const int thread = threadIdx.x;
  if (thread >= kReaders) return;
  ROLLED for (int batch = 0; batch < kBatches; ++batch) {
    const auto place_in = [&](int round) {
      const int start = (batch * kRounds + round) * kReaders;
      return kKeepsColumns
                 ? Coordinates{remainder_of(thread, kHaloWidth), quotient(thread, kHaloWidth) + start / kHaloWidth}
                 : Coordinates{remainder_of(start + thread, kHaloWidth), quotient(start + thread, kHaloWidth)};
    };
    const auto is_whole = [](int round) { return ((kBatches - 1) * kRounds + round + 1) * kReaders <= kCount; };
    // All loads come first, since none can be moved past a check.
    typename Source::Value values[kRounds][kPixel] = {};
    UNROLL for (int round = 0; round < kRounds; ++round) {
      const Coordinates at = place_in(round);
      UNROLL for (int channel = 0; channel < kChannels; ++channel) {
        Source::read(args, tile, is_whole(round) ? at.c1 : least(at.c1, kHaloHeight - 1), at.c0, channel,
                     &values[round][channel]);
      }
    }
    UNROLL for (int round = 0; round < kRounds; ++round) {
      const Coordinates at = place_in(round);
      if (is_whole(round) || at.c1 < kHaloHeight) keep(at.c1, at.c0, values[round]);
    }
    if constexpr (kLeftFault >= 0) check_range<kRounds * kPixel, kLeftFault>(args, values[0]);
  }
}
