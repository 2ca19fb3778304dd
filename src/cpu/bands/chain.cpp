#include "cpu/bands/chain.h"

#include <algorithm>
#include <deque>
#include <limits>
#include <ranges>

#include "cpu/steps/step.h"

namespace tiercel::cpu {
namespace {

constexpr int kLongestChain = 32;
constexpr int kDeepestAxis = 2;
constexpr Index kMostBands = 512;
/// A tensor smaller than this stays in the last-level cache anyway.
constexpr double kLargeBytes = 3 << 20;
constexpr double kCyclesPerMemoryByte = 0.25;
constexpr double kCyclesPerCachedByte = 0.04;
constexpr double kCyclesPerCall = 3000;

/// Widens each band's lines of a buffer to all that have been written by then and are still to be used.
void hold_until_used(Stretch& stretch, int buffer) {
  Index first = std::numeric_limits<Index>::max();
  for (Band& band : std::views::reverse(stretch)) {
    Range& held = band.inner_lines.at(buffer);
    if (held.size() > 0) first = std::min(first, held.first);
    held = {first, held.size() > 0 ? held.end : 0};
  }
  Index end = 0;
  for (Band& band : stretch) {
    Range& held = band.inner_lines.at(buffer);
    end = std::max(end, held.end);
    held = {std::min(held.first, end), end};
  }
}

/// Checks and prices one run of kernels.
class Candidate {
 public:
  struct Lifetime {
    int first = -1;
    int last = -1;
  };

  Candidate(Chain chain, const Environment& environment) : chain_(std::move(chain)), environment_(environment) {}

  /// Whether every buffer that the chain writes and uses again is used line by line, and some are used nowhere else.
  bool sort_buffers(std::span<const Lifetime> lifetimes) {
    std::map<int, int> use_counts;
    for (const LineProfile& profile : chain_.profiles) {
      for (const LineProfile::Use& use : profile.uses) {
        ++use_counts[use.buffer];
        if (use.writes) written_lines_[use.buffer] = use.lines;
      }
    }
    for (const LineProfile& profile : chain_.profiles) {
      for (const LineProfile::Use& use : profile.uses) {
        const auto written = written_lines_.find(use.buffer);
        if (written == written_lines_.end() || use_counts[use.buffer] == 1) continue;
        if (use.lines == 0 || use.lines != written->second) return false;
      }
    }
    for (const auto& [number, lines] : written_lines_) {
      const plan::KernelBuffer& buffer = environment_.buffers[number];
      const auto [first, last] = lifetimes[number];
      if (lines == 0 || buffer.kind != plan::KernelBuffer::Kind::temporary || first < chain_.first_kernel ||
          last >= chain_.end_kernel())
        continue;
      chain_.inner_buffers[number] = buffer.elements.constant() / outer_count() / lines;
    }
    return !chain_.inner_buffers.empty();
  }

  [[nodiscard]] Index lines() const { return chain_.profiles.back().lines; }
  [[nodiscard]] Index outer_count() const { return element_count(chain_.profiles.back().outer); }
  [[nodiscard]] const Chain& chain() const { return chain_; }

  /// Works back from some of the last kernel's lines. Fails where bands would touch each other's share of a buffer that
  /// outlives the chain.
  [[nodiscard]] std::optional<Band> trace(Range last) const {
    Band band = {std::vector<Range>(chain_.profiles.size())};
    const auto share_of = [&](Index count) { return Range{last.first * count / lines(), last.end * count / lines()}; };
    for (auto k = std::ssize(chain_.profiles) - 1; k >= 0; --k) {
      const LineProfile& profile = chain_.profiles[k];
      Range& own = band.lines[k];
      // A result that is not stored by lines is shared out as the kernel's own lines are.
      const auto share = [&](const LineProfile::Use& use) {
        return share_of(use.lines > 0 ? use.lines : profile.lines);
      };
      for (const LineProfile::Use& use : profile.uses) {
        if (use.writes) own = own.joined(is_inner(use) ? band.inner_lines[use.buffer] : share(use));
      }
      for (const LineProfile::Use& use : profile.uses) {
        const Range touched = use.is_windowed ? profile.operand_range(own) : own;
        if (is_inner(use)) {
          band.inner_lines[use.buffer] = band.inner_lines[use.buffer].joined(touched);
        } else if (written_lines_.contains(use.buffer) && !share(use).contains(touched)) {
          return std::nullopt;
        }
      }
    }
    return band;
  }

  /// Takes from a traced band the lines that the one before it has computed. Fails where a line that a kernel still
  /// needs has been updated in place by then.
  [[nodiscard]] std::optional<Band> continue_from(const Band& before, const Band& traced) const {
    Band band = {traced.lines};
    std::map<int, Index> updated_ends;
    for (auto k = std::ssize(chain_.profiles) - 1; k >= 0; --k) {
      const LineProfile& profile = chain_.profiles[k];
      Range& own = band.lines[k];
      own = {std::max(own.first, before.lines[k].end), std::max(own.end, before.lines[k].end)};
      for (const LineProfile::Use& use : profile.uses) {
        if (use.writes) updated_ends[use.buffer] = std::max(updated_ends[use.buffer], before.lines[k].end);
      }
      for (const LineProfile::Use& use : profile.uses) {
        if (!is_inner(use)) continue;
        const Range touched = use.is_windowed ? profile.operand_range(own) : own;
        if (touched.size() > 0 && touched.first < updated_ends[use.buffer]) return std::nullopt;
        band.inner_lines[use.buffer] = band.inner_lines[use.buffer].joined(touched);
      }
    }
    return band;
  }

  [[nodiscard]] std::optional<Band> trace(Index band, Index height) const {
    return trace({band * height, std::min(lines(), (band + 1) * height)});
  }

  [[nodiscard]] std::optional<Chain> cut(Index height, Index stretches) const {
    Chain chain = chain_;
    const Partition parts(divide_up(lines(), height), stretches);
    for (Index part = 0; part < parts.parts(); ++part) {
      Stretch& stretch = chain.stretches.emplace_back();
      for (Index number = parts.first(part); number < parts.first(part + 1); ++number) {
        std::optional<Band> band = trace(number, height);
        if (band && !stretch.empty()) band = continue_from(stretch.back(), *band);
        if (!band) return std::nullopt;
        stretch.push_back(std::move(*band));
      }
      for (const auto& [buffer, line] : chain.inner_buffers) hold_until_used(stretch, buffer);
    }
    return chain;
  }

  /// Cycles saved, judging the first band of every stretch by `first`, and the others by `later`.
  [[nodiscard]] double gain(const Band& first, const Band& later, Index height, Index stretches) const {
    const Index bands = divide_up(lines(), height);
    const double share = static_cast<double>(height) / static_cast<double>(lines());
    const auto count = static_cast<double>(bands * outer_count());
    double weight_bytes = 0;
    double gain = 0;
    for (std::size_t k = 0; k < chain_.profiles.size(); ++k) {
      const LineProfile& profile = chain_.profiles[k];
      // Lines computed twice, and a strip of rows that is not full.
      const double twice = static_cast<double>(first.lines[k].size()) / static_cast<double>(profile.lines) - share;
      gain -= profile.cycles * std::max(0.0, twice) * static_cast<double>(stretches - 1);
      if (const Index rows = later.lines[k].size() * profile.rows_per_line; rows > 0)
        gain -= profile.cycles * 2 / static_cast<double>(rows);
      gain -= count * kCyclesPerCall;
      weight_bytes += profile.weight_bytes;
      gain -= waiting(profile, stretches);
      for (const LineProfile::Use& use : profile.uses) gain += is_inner(use) ? saving(use.buffer, later) : 0;
    }
    for (const auto& [buffer, line] : chain_.inner_buffers) {
      const double kept = static_cast<double>(bytes_in(later, buffer)) * count - static_cast<double>(bytes_of(buffer));
      if (stretches < bands) gain -= std::max(0.0, kept) * 2 * kCyclesPerCachedByte;
    }
    return gain - count * weight_bytes * (weight_bytes > 2 * kLargeBytes ? kCyclesPerMemoryByte : kCyclesPerCachedByte);
  }

  [[nodiscard]] Index threads() const { return environment_.threads; }

 private:
  [[nodiscard]] bool is_inner(const LineProfile::Use& use) const { return chain_.inner_buffers.contains(use.buffer); }

  [[nodiscard]] Index item_bytes(int buffer) const {
    return static_cast<Index>(item_size(environment_.buffers[buffer].dtype));
  }
  [[nodiscard]] Index bytes_of(int buffer) const {
    return environment_.buffers[buffer].elements.constant() * item_bytes(buffer);
  }
  [[nodiscard]] Index bytes_in(const Band& band, int buffer) const {
    return band.inner_lines.at(buffer).size() * chain_.inner_buffers.at(buffer) * item_bytes(buffer);
  }

  /// At the end the other threads wait for the last stretch. A kernel with few lines works in only that many stretches.
  [[nodiscard]] double waiting(const LineProfile& profile, Index stretches) const {
    const Index tasks = std::min(stretches, profile.lines) * outer_count();
    const double share = tasks % threads() == 0 ? 0.15 : 1.0;
    return profile.cycles / static_cast<double>(tasks) * static_cast<double>(threads() - 1) * share;
  }

  [[nodiscard]] double saving(int buffer, const Band& band) const {
    const auto bytes = static_cast<double>(bytes_of(buffer));
    // The larger a tensor is, the less of it the cache keeps.
    const auto missed = [](double held) { return held / (held + 2 * kLargeBytes); };
    // A buffer with fewer lines than there are bands may have none in this one, but has a whole line in another.
    const Index line = chain_.inner_buffers.at(buffer) * item_bytes(buffer);
    const auto held = static_cast<double>(std::max(bytes_in(band, buffer), line) * threads());
    return bytes < kLargeBytes ? 0 : bytes * kCyclesPerMemoryByte * (missed(bytes) - missed(held));
  }

  Chain chain_;
  const Environment& environment_;
  std::map<int, Index> written_lines_;
};

struct Choice {
  double gain = 0;
  std::optional<Chain> chain;
};

/// One way to cut a candidate.
struct Offer {
  double gain;
  const Candidate* candidate;
  Index height;
  Index stretches;
};

/// Prices bands of several heights in stretches of several lengths. `afterwards` is what the later kernels can gain.
void make_offers(const Candidate& candidate, bool always, double afterwards, std::vector<Offer>& offers) {
  const Index outer_count = candidate.outer_count();
  const bool has_windows =
      std::ranges::any_of(candidate.chain().profiles, [](const LineProfile& p) { return p.window.size > 1; });
  // Winograd's tiles are four lines high.
  for (Index height = has_windows && !always ? 4 : 1; height < candidate.lines(); height *= 2) {
    const Index bands = divide_up(candidate.lines(), height);
    if (bands * outer_count > (always ? 5 * outer_count : kMostBands)) continue;
    const std::optional<Band> middle = candidate.trace((bands - 1) / 2, height);
    if (!middle) continue;
    const auto offer = [&](const Band& later, Index stretches) {
      const double gain = always ? static_cast<double>(candidate.chain().inner_buffers.size())
                                 : candidate.gain(*middle, later, height, stretches);
      offers.push_back({afterwards + gain, &candidate, height, stretches});
    };
    const std::optional<Band> before = bands > 2 ? candidate.trace((bands - 1) / 2 - 1, height) : std::nullopt;
    if (const std::optional<Band> later = before ? candidate.continue_from(*before, *middle) : std::nullopt) {
      const Index fewest = always ? 2 : divide_up(candidate.threads(), outer_count);
      for (Index stretches = fewest; stretches < bands; stretches *= 2) offer(*later, stretches);
    }
    offer(*middle, bands);
  }
}

/// Replaces `best` with the offer that gains most, of those whose every band can be traced.
void accept_best(std::vector<Offer> offers, Choice& best) {
  std::ranges::stable_sort(offers, std::greater(), &Offer::gain);
  for (const Offer& offer : offers) {
    if (offer.gain <= best.gain) return;
    if (std::optional<Chain> chain = offer.candidate->cut(offer.height, offer.stretches)) {
      best = {offer.gain, std::move(chain)};
    }
  }
}

}  // namespace

std::vector<Chain> find_chains(std::span<const plan::Kernel* const> kernels, const std::vector<bool>& is_fixed,
                               const Environment& environment, bool always) {
  const auto count = static_cast<int>(kernels.size());
  std::vector<Candidate::Lifetime> lifetimes(environment.buffers.size());
  std::vector<bool> touches_large(count, always);
  for (int k = 0; k < count; ++k) {
    for (const int number : kernels[k]->reads() + kernels[k]->writes()) {
      lifetimes[number] = {lifetimes[number].first < 0 ? k : lifetimes[number].first, k};
      const plan::KernelBuffer& buffer = environment.buffers[number];
      const double bytes = static_cast<double>(buffer.elements.upper()) * static_cast<double>(item_size(buffer.dtype));
      if (buffer.kind == plan::KernelBuffer::Kind::temporary && bytes >= kLargeBytes) touches_large[k] = true;
    }
  }
  std::vector<std::vector<std::optional<LineProfile>>> profiles(kDeepestAxis + 1,
                                                                std::vector<std::optional<LineProfile>>(count));
  for (int axis = 0; axis <= kDeepestAxis; ++axis) {
    for (int k = 0; k < count; ++k) {
      if (is_fixed[k] && touches_large[k]) profiles[axis][k] = profile_of(*kernels[k], axis, environment.buffers);
    }
  }

  // `best[k]` is the most that the kernels from `k` on can gain, with the chain that then starts at `k`, if one does.
  std::vector<Choice> best(count + 1);
  for (int first = count - 1; first >= 0; --first) {
    best[first].gain = best[first + 1].gain;
    std::deque<Candidate> candidates;
    std::vector<Offer> offers;
    for (const std::vector<std::optional<LineProfile>>& along_axis : profiles) {
      Chain chain = {first};
      for (int k = first; k < std::min(count, first + kLongestChain) && along_axis[k] &&
                          along_axis[k]->outer == along_axis[first]->outer;
           ++k) {
        chain.profiles.push_back(*along_axis[k]);
        Candidate& candidate = candidates.emplace_back(chain, environment);
        if (candidate.sort_buffers(lifetimes)) make_offers(candidate, always, best[k + 1].gain, offers);
      }
    }
    accept_best(std::move(offers), best[first]);
  }

  std::vector<Chain> chains;
  for (int k = 0; k < count; k = best[k].chain ? chains.back().end_kernel() : k + 1) {
    if (best[k].chain) chains.push_back(*best[k].chain);
  }
  return chains;
}

}  // namespace tiercel::cpu
