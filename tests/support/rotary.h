#pragma once

#include <array>

#include "support/sample.h"

namespace tiercel::test {

enum class Rotary : std::uint8_t { rotate_half, halves, complex_pairs };
constexpr std::array kRotarySpellings{Rotary::rotate_half, Rotary::halves, Rotary::complex_pairs};

/// Attention over 4 heads of 16 channels. It has one projection, or three with keys and values that heads share.
inline ir::Value* rotary_attention(Sample& g, Rotary spelling, bool has_one_projection) {
  using ir::Value;
  Value* x = g.input({2, 37, 64});
  Value* all = has_one_projection ? g.reshape(g.linear(x, 192), {2, 37, 12, 16}) : nullptr;
  const auto heads = [&](std::int64_t part) {
    const std::int64_t count = part == 0 ? 4 : 1;
    Value* own = all != nullptr ? g.slice(all, 2, 4 * part, 4) : g.reshape(g.linear(x, count * 16), {2, 37, count, 16});
    return g.permute(own, {0, 2, 1, 3});
  };
  const auto repeated = [&](Value* y) { return g.broadcast(y, {2, 4, 37, 16}); };
  const Shape angles{37, spelling == Rotary::rotate_half ? 16 : 8};
  Value* cosines = g.input(angles);
  Value* sines = g.input(angles);
  const auto rotated = [&](Value* y) {
    const bool pairs = spelling == Rotary::complex_pairs;
    Value* real = g.slice(y, 3, 0, 8, pairs ? 2 : 1);
    Value* imaginary = g.slice(y, 3, pairs ? 1 : 8, 8, pairs ? 2 : 1);
    if (spelling == Rotary::rotate_half)
      return g.plus(g.times(y, cosines), g.times(g.concat({g.apply(ir::ScalarOp::neg, imaginary), real}, 3), sines));
    std::vector turned{g.apply(ir::ScalarOp::sub, g.times(cosines, real), g.times(sines, imaginary)),
                       g.plus(g.times(real, sines), g.times(imaginary, cosines))};
    if (!pairs) return g.concat(turned, 3);
    for (Value*& part : turned) part = g.reshape(part, {2, y->shape[1], 37, 8, 1});
    return g.reshape(g.concat(turned, 4), y->shape);
  };
  return g.add(ir::Attention{0.25}, {rotated(heads(0)), repeated(rotated(heads(1))), repeated(heads(2))});
}

}  // namespace tiercel::test
