#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>

#include "cpu/steps/step.h"

namespace tiercel::cpu {
namespace {

constexpr Index kFlagsInWord = 64;

/// A bit for each of `count` bools, of which there are at most `kFlagsInWord`. Any bit of a bool makes it true.
std::uint64_t pack_flags(const std::byte* flags, Index count) {
  static_assert(std::endian::native == std::endian::little);
  constexpr std::uint64_t kLowBits = 0x7F7F'7F7F'7F7F'7F7F;
  // A product with this brings the top bit of every byte into the top byte.
  constexpr std::uint64_t kGatherer = 0x0002'0408'1020'4081;
  std::uint64_t bits = 0;
  Index i = 0;
  for (; i + 8 <= count; i += 8) {
    std::uint64_t eight = 0;
    std::memcpy(&eight, flags + i, sizeof eight);
    const std::uint64_t tops = (((eight & kLowBits) + kLowBits) | eight) & ~kLowBits;
    bits |= (tops * kGatherer >> 56U) << i;
  }
  for (; i < count; ++i) bits |= static_cast<std::uint64_t>(flags[i] != std::byte{0}) << i;
  return bits;
}

/// Packs and counts each part of the mask. Each part then knows where its positions go.
template <typename Position>
class CompactStep final : public Step {
 public:
  CompactStep(const plan::Kernel& kernel, const Environment& environment)
      : buffers_(kernel.arguments()),
        length_(kernel.operands[0].space[0].constant()),
        parts_(length_, task_count(environment, static_cast<double>(length_) / 4), kFlagsInWord) {}

  void run(Team& team) const override {
    const Scratch::Scope scope(team.scratch());
    auto* words = team.scratch().take<std::uint64_t>(divide_up(length_, kFlagsInWord));
    auto* starts = team.scratch().take<Index>(parts_.parts() + 1);
    starts[0] = 0;
    team.for_each(parts_.parts(), [&](Worker& worker, Index part) {
      const std::byte* mask = worker.buffers[buffers_[kMask]];
      Index count = 0;
      for (Index i = parts_.first(part), end = parts_.first(part + 1); i < end; i += kFlagsInWord) {
        words[i / kFlagsInWord] = pack_flags(mask + i, std::min(kFlagsInWord, end - i));
        count += std::popcount(words[i / kFlagsInWord]);
      }
      starts[part + 1] = count;
    });
    std::partial_sum(starts, starts + parts_.parts() + 1, starts);
    const Index total = starts[parts_.parts()];
    // An empty mask has no parts, but it has a count.
    team.for_each(std::max<Index>(parts_.parts(), 1), [&](Worker& worker, Index part) {
      if (part == 0) *reinterpret_cast<std::int64_t*>(worker.buffers[buffers_[kCount]]) = total;
      if (length_ == 0) return;
      auto* positions = reinterpret_cast<Position*>(worker.buffers[buffers_[kPositions]]);
      const Index first = parts_.first(part);
      const Index end = parts_.first(part + 1);
      Position* next = positions + starts[part];
      for (Index i = first; i < end; i += kFlagsInWord) {
        for (std::uint64_t bits = words[i / kFlagsInWord]; bits != 0; bits &= bits - 1) {
          *next++ = static_cast<Position>(i + std::countr_zero(bits));
        }
      }
      std::fill(positions + std::clamp(total, first, end), positions + end, Position{-1});
    });
  }

 private:
  enum Argument : std::uint8_t { kMask, kPositions, kCount };

  std::vector<int> buffers_;
  Index length_;
  Partition parts_;
};

}  // namespace

std::vector<Tactic> compact_tactics(const Request& request) {
  const bool is_short = request.general.anchored_by<ir::Compact>()->dtype == DType::int32;
  return {is_short ? tactic_of<CompactStep<std::int32_t>>("compact") : tactic_of<CompactStep<std::int64_t>>("compact")};
}

}  // namespace tiercel::cpu
