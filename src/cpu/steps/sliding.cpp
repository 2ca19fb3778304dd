#include "cpu/steps/sliding.h"

#include <utility>

#include "core/fail.h"

namespace tiercel::cpu {

StridedOperand::StridedOperand(const plan::ScalarProgram& operand) : dims(evaluate(operand.space, {})) {
  const plan::Address* address = operand.as_load();
  expect(address != nullptr, "a window's operand to be staged");
  buffer = address->buffer;
  base = address->offset.evaluate({}, Dims(dims.size(), 0));
  strides = first_strides(*address, static_cast<int>(dims.size()));
}

SlidingAxis::SlidingAxis(const ir::Window& window, Index input_extent, Index input_stride)
    : input(input_extent),
      output(window.output.constant()),
      memory_stride(input_stride),
      size(window.size),
      stride(window.stride),
      dilation(window.dilation),
      pad(window.pad.constant()) {}

Sliding::Sliding(std::vector<SlidingAxis> axes, Index base) : axes_(std::move(axes)), base_(base) {
  for (const SlidingAxis& axis : axes_) taps_ *= axis.size;
  for (std::size_t i = 0; i + 1 < axes_.size(); ++i) lines_ *= axes_[i].output;
  const SlidingAxis& last = axes_.back();
  run_ends_ = {last.output};
  for (Index k = 0; k < last.size; ++k) {
    for (const Index border : {Index{0}, last.input}) {
      const Index at = divide_up(border + last.pad - k * last.dilation, last.stride);
      if (at > 0 && at < last.output) run_ends_.push_back(at);
    }
  }
  std::ranges::sort(run_ends_);
  run_ends_.erase(std::ranges::unique(run_ends_).begin(), run_ends_.end());
}

Sliding Sliding::of_conv(const plan::Kernel& kernel) {
  const StridedOperand input(kernel.operands[0]);
  std::vector<SlidingAxis> axes = {{input.dims[0], input.strides[0]}};
  for (const ir::Window& window : kernel.anchored_by<ir::Conv>()->windows) {
    axes.emplace_back(window, input.dims[axes.size()], input.strides[axes.size()]);
  }
  return {std::move(axes), input.base};
}

std::vector<Index> Sliding::patch_offsets(Index channels, Index channel_stride) const {
  std::vector<Index> offsets = {0};
  const auto cross = [&](Index count, Index stride) {
    for (const Index offset : std::exchange(offsets, {})) {
      for (Index k = 0; k < count; ++k) offsets.push_back(offset + k * stride);
    }
  };
  for (const SlidingAxis& axis : axes_) cross(axis.size, axis.dilation * axis.memory_stride);
  cross(channels, channel_stride);
  return offsets;
}

std::span<const Tap> Sliding::extend(std::span<const Tap> taps, const SlidingAxis& axis, Index at, Tap* out) {
  Tap* end = out;
  for (const Tap& tap : taps) {
    for (Index k = 0, position = at * axis.stride - axis.pad; k < axis.size; ++k, position += axis.dilation) {
      if (position >= 0 && position < axis.input)
        *end++ = {tap.number * axis.size + k, tap.offset + position * axis.memory_stride};
    }
  }
  return {out, end};
}

std::span<const Tap> Sliding::find_line_taps(Index line, Tap* out, Tap* spare) const {
  const std::size_t outer_axes = axes_.size() - 1;
  if (outer_axes % 2 != 0) std::swap(out, spare);
  out[0] = {0, base_};
  std::span<const Tap> taps(out, 1);
  Index inner_lines = lines_;
  for (std::size_t i = 0; i < outer_axes; ++i) {
    inner_lines = divide(inner_lines, axes_[i].output).quotient;
    const auto [at, rest] = divide(line, inner_lines);
    std::swap(out, spare);
    taps = extend(taps, axes_[i], at, out);
    line = rest;
  }
  return taps;
}

}  // namespace tiercel::cpu
