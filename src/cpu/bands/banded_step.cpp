#include "cpu/bands/banded_step.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "plan/memory.h"

namespace tiercel::cpu {
namespace {

/// The lines of an inner buffer that a band takes over from the one before.
Range kept_lines(const Stretch& stretch, std::size_t band, int buffer) {
  if (band == 0) return {};
  return {stretch[band].inner_lines.at(buffer).first, stretch[band - 1].inner_lines.at(buffer).end};
}

/// By inner buffer, in their order.
plan::Placement place_inner_buffers(const Chain& chain, const std::vector<plan::KernelBuffer>& buffers) {
  std::vector<plan::Block> blocks;
  for (const auto& [number, line] : chain.inner_buffers) {
    plan::Block& block = blocks.emplace_back();
    bool outlives_a_band = false;
    for (const Stretch& stretch : chain.stretches) {
      for (std::size_t band = 0; band < stretch.size(); ++band) {
        const auto elements = static_cast<std::size_t>(stretch[band].inner_lines.at(number).size() * line);
        block.bytes = std::max(block.bytes, elements * item_size(buffers[number].dtype));
        outlives_a_band |= kept_lines(stretch, band, number).size() > 0;
      }
    }
    for (int k = 0; k < std::ssize(chain.profiles); ++k) {
      if (outlives_a_band || std::ranges::count(chain.profiles[k].uses, number, &LineProfile::Use::buffer) > 0) {
        block.steps.push_back(k);
      }
    }
  }
  return plan::place_blocks(blocks);
}

class BandedStep final : public Step {
 public:
  BandedStep(const Chain& chain, std::span<const plan::Kernel* const> kernels,
             const std::vector<plan::KernelBuffer>& buffers, const PartPlanner& plan_part)
      : buffer_count_(std::ssize(buffers)), placement_(place_inner_buffers(chain, buffers)) {
    for (Index outer = 0; outer < element_count(chain.profiles.front().outer); ++outer) {
      for (const Stretch& stretch : chain.stretches) {
        std::vector<Turn>& task = tasks_.emplace_back();
        for (const Band& band : stretch) {
          Turn turn = {.inner = locate_inner_buffers(chain, buffers, outer, stretch, task.size())};
          for (int k = 0; k < std::ssize(chain.profiles); ++k) {
            if (band.lines[k].size() <= 0) continue;
            const int number = chain.first_kernel + k;
            turn.steps.push_back(plan_part(number, cut(*kernels[number], chain.profiles[k], outer, band.lines[k])));
          }
          task.push_back(std::move(turn));
        }
      }
    }
  }

  void run(Team& team) const override {
    team.for_each(std::ssize(tasks_), [&](Worker& worker, Index number) {
      auto* memory = worker.scratch.take<std::byte>(static_cast<Index>(placement_.bytes));
      auto* buffers = worker.scratch.take<std::byte*>(buffer_count_);
      std::copy_n(worker.buffers, buffer_count_, buffers);
      Team alone(worker);
      const Team::Shift shift(alone, buffers);
      for (const Turn& turn : tasks_[number]) {
        for (const Inner& inner : turn.inner) {
          std::byte* start = memory + inner.offset;
          if (inner.kept > 0) std::memmove(start, buffers[inner.buffer] + inner.skipped, inner.kept);
          buffers[inner.buffer] = start - inner.skipped;
        }
        for (const auto& step : turn.steps) step->run(alone);
      }
    });
  }

 private:
  /// Kernels keep their addresses, so a buffer is said to start `skipped` bytes before the lines that it holds.
  struct Inner {
    int buffer;
    std::size_t offset;
    Index skipped;
    Index kept;  ///< Bytes at the front that come from the band before.
  };
  /// One band.
  struct Turn {
    std::vector<Inner> inner;
    std::vector<std::shared_ptr<const Step>> steps;
  };

  [[nodiscard]] std::vector<Inner> locate_inner_buffers(const Chain& chain,
                                                        const std::vector<plan::KernelBuffer>& buffers, Index outer,
                                                        const Stretch& stretch, std::size_t band) const {
    const Index outer_count = element_count(chain.profiles.front().outer);
    std::vector<Inner> located;
    for (const auto& [number, line] : chain.inner_buffers) {
      const auto size = static_cast<Index>(item_size(buffers[number].dtype));
      const Index skipped =
          buffers[number].elements.constant() / outer_count * outer + stretch[band].inner_lines.at(number).first * line;
      located.push_back({number, placement_.offsets[located.size()], skipped * size,
                         kept_lines(stretch, band, number).size() * line * size});
    }
    return located;
  }

  Index buffer_count_;
  plan::Placement placement_;
  std::vector<std::vector<Turn>> tasks_;
};

}  // namespace

std::unique_ptr<Step> make_banded_step(const Chain& chain, std::span<const plan::Kernel* const> kernels,
                                       const std::vector<plan::KernelBuffer>& buffers, const PartPlanner& plan_part) {
  return std::make_unique<BandedStep>(chain, kernels, buffers, plan_part);
}

}  // namespace tiercel::cpu
