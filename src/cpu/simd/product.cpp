#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/product.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/register_tile-inl.h"
#include "cpu/simd/subnormals.h"

HWY_BEFORE_NAMESPACE();
namespace tiercel::cpu::HWY_NAMESPACE {
namespace {

/// How far past the rows in hand lie those that should be on their way from memory, in each of the operands.
struct Lead {
  Index a = 0;
  Index c = 0;
  Index residuals = 0;
  Index a_share = 0;  ///< How much of each row of `a` is asked for during one panel.

  Lead() = default;
  explicit Lead(const ProductBlock& block) {
    constexpr Index kMemoryLatency = 1500;
    constexpr Index kLongestLead = 16;
    constexpr Index kLongestShare = 4 * kLineFloats;
    const Index panels = divide_up(block.columns, kPanelWidth);
    const Index strip_cycles = (block.taps * block.depth + 8) * divide_up(block.columns, kLanes) * kStripRows / 2;
    const Index rows = kStripRows * std::min(divide_up(kMemoryLatency, strip_cycles), kLongestLead);
    // Rows are nearly always evenly spaced. Where they are not, a fetch is merely wasted.
    const auto distance = [&](const float* const* pointers) {
      const auto* at = pointers + block.rows / 2;
      return static_cast<Index>(std::bit_cast<std::uintptr_t>(at[0]) - std::bit_cast<std::uintptr_t>(at[-1])) / 4 *
             rows;
    };
    a = distance(block.a + (block.taps - 1) * block.tap_stride);
    c = distance(block.c.rows);
    if (block.c.residuals) residuals = distance(block.c.residuals);
    a_share = block.gather ? 0 : std::min(round_up(divide_up(block.depth, panels), kLineFloats), kLongestShare);
  }
};

/// Some strips of equal height, across some panels.
struct Region {
  Index row;
  Index strips;
  Index column;
  Index panels;
  const float* b;
  const float* fetch;  ///< Moves on by `fetch_step` every `kUnroll` steps of the sum, and by `fetch_share` every strip.
  Index fetch_step;
  Index fetch_share;
  const Lead* lead;
};

template <int kRows, int kVectors>
HWY_INLINE void fetch_ahead(const ProductBlock& block, const Lead& lead, Index row, Index column) {
  RegisterTile<kRows, kVectors>::fetch_rows(block.c.rows + row, block.c_offset + lead.c + column);
  if (block.c.residuals) RegisterTile<kRows, kVectors>::fetch_rows(block.c.residuals + row, lead.residuals + column);
  const float* const* a = block.a + (block.taps - 1) * block.tap_stride + row;
  const Index first = column / kPanelWidth * lead.a_share;
  for (Index k = first; k < std::min(first + lead.a_share, block.depth); k += kLineFloats) {
    TIERCEL_UNROLLED
    for (int r = 0; r < kRows; ++r) fetch_soon(a[r] + block.a_offset + lead.a + k);
  }
}

template <int kRows, int kVectors, bool kGathers>
HWY_INLINE void multiply_tile(const ProductBlock& block, Index row, Index column, const float* b, const float* fetch,
                              Index fetch_step) {
  RegisterTile<kRows, kVectors> tile;
  if (const float* bias = block.c.bias) {
    tile.for_each([&](Vector& sum, int /*row*/, Index at) HWY_ATTR { sum = load(bias + column + at); });
  } else {
    tile.clear();
  }

  const Index depth = block.depth;
  const Index* const gather = block.gather;
  const float* const* rows = block.a + row;
  for (Index tap = block.taps; tap > 0; --tap, rows += block.tap_stride) {
    const float* a[kRows];
    TIERCEL_UNROLLED
    for (int r = 0; r < kRows; ++r) a[r] = rows[r] + block.a_offset;
    Index k = 0;
    for (; k + kUnroll <= depth; k += kUnroll, b += kUnroll * kPanelWidth, fetch += fetch_step) {
      fetch_soon(fetch);
      TIERCEL_UNROLLED
      for (Index i = 0; i < kUnroll; ++i)
        tile.add_outer_product(a, kGathers ? gather[k + i] : k + i, b + i * kPanelWidth);
    }
#pragma GCC unroll 1
    for (; k < depth; ++k, b += kPanelWidth) tile.add_outer_product(a, kGathers ? gather[k] : k, b);
  }

  float* c[kRows];
  TIERCEL_UNROLLED
  for (int r = 0; r < kRows; ++r) c[r] = block.c.rows[row + r];
  const Index c_column = block.c_offset + column;
  if (!block.starts) tile.add_rows(c, c_column);
  if (block.c.residuals) tile.add_rows(block.c.residuals + row, column);
  if (block.c.clamps) {
    const Vector lower = splat(block.c.lower);
    tile.for_each([&](Vector& sum, int /*row*/, Index /*at*/) HWY_ATTR { sum = at_least(sum, lower); });
    if (block.c.upper != kInfinity) {
      const Vector upper = splat(block.c.upper);
      tile.for_each([&](Vector& sum, int /*row*/, Index /*at*/) HWY_ATTR { sum = at_most(sum, upper); });
    }
  }
  tile.for_each([&](Vector& sum, int r, Index at) HWY_ATTR { store(sum, c[r] + c_column + at); });
}

template <int kRows, int kVectors, bool kGathers>
void multiply_region(const ProductBlock& block, const Region& region) {
  const float* fetch = region.fetch;
  const Index end = region.row + region.strips * kRows;
  const Index right = region.column + region.panels * kPanelWidth;
  for (Index row = region.row; row < end; row += kRows, fetch += region.fetch_share) {
    for (Index column = region.column, skip = 0; column < right; column += kPanelWidth, skip += block.panel_stride) {
      if (block.streams) fetch_ahead<kRows, kVectors>(block, *region.lead, row, column);
      multiply_tile<kRows, kVectors, kGathers>(block, row, column, region.b + skip, fetch + skip, region.fetch_step);
    }
  }
}

using RegionRoutine = void (*)(const ProductBlock&, const Region&);

template <bool kGathers, int... kShapes>
constexpr std::array<RegionRoutine, sizeof...(kShapes)> region_routines(
    std::integer_sequence<int, kShapes...> /*all*/) {
  return {&multiply_region<kShapes / kPanelVectors + 1, kShapes % kPanelVectors + 1, kGathers>...};
}

HWY_INLINE RegionRoutine region_routine(const ProductBlock& block, Index height, Index vectors) {
  constexpr auto kShapes = std::make_integer_sequence<int, kStripRows * kPanelVectors>();
  static constexpr std::array kRoutines = {region_routines<false>(kShapes), region_routines<true>(kShapes)};
  return kRoutines[block.gather ? 1 : 0][(height - 1) * kPanelVectors + vectors - 1];
}

constexpr Index kMostStrips = 8;

/// A panel that ends inside a vector is summed on the stack, so that the tiles need no masks.
void multiply_ragged_region(const ProductBlock& block, const Region& region, Index height, Index columns) {
  const Index rows = region.strips * height;
  HWY_ALIGN float sums[kMostStrips * kStripRows][kPanelWidth];
  std::array<float*, kMostStrips * kStripRows> sum_rows;
  for (Index r = 0; r < rows; ++r) sum_rows[r] = sums[r];
  ProductBlock bare = block;
  bare.a += region.row;
  bare.c = {.rows = sum_rows.data()};
  bare.c_offset = 0;
  bare.starts = true;
  bare.streams = false;
  Region corner = region;
  corner.row = corner.column = 0;
  region_routine(block, height, divide_up(columns, kLanes))(bare, corner);

  const Landing c = block.c;
  const Index offset = block.c_offset;
  const bool starts = block.starts;
  for_each_vector(columns, [&](Index done, auto part) HWY_ATTR {
    const Index column = region.column + done;
    const Vector bias = c.bias ? part.load(c.bias + column) : zero();
    for (Index r = 0, row = region.row; r < rows; ++r, ++row) {
      Vector sum = hn::Add(load(sums[r] + done), bias);
      if (!starts) sum = hn::Add(sum, part.load(c.rows[row] + offset + column));
      part.store(finished(sum, c, row, column, part), c.rows[row] + offset + column);
    }
  });
}

/// A strip of `a` stays in the first-level cache while the panels of `b` stream past it from the second.
void multiply(const ProductBlock& given) {
  [[maybe_unused]] const SubnormalsAsZero flush;
  ProductBlock block = given;
  // The residual goes in first, since it may lie where the sums go.
  if (!block.starts) block.c.bias = nullptr;
  if (!block.starts) block.c.residuals = nullptr;
  if (!block.finishes) block.c.clamps = false;

  // Each strip fetches its share of the next panels, at most a cache line at a time.
  const Index all_strips = divide_up(block.rows, kStripRows);
  const Index fetch_step = block.next_b ? std::min(kLineFloats, divide_up(kUnroll * kPanelWidth, all_strips)) : 0;
  const Index fetch_share = block.taps * (block.depth / kUnroll) * fetch_step;
  const float* fetch = block.next_b ? block.next_b : block.b;

  block.streams = block.streams && block.rows > kStripRows;
  const Lead lead = block.streams ? Lead(block) : Lead();

  const Index panels = block.columns / kPanelWidth;
  const Index rest = block.columns % kPanelWidth;
  const Index skip = panels * block.panel_stride;
  for (Index row = 0; row < block.rows;) {
    const auto [height, strips] = next_strips(block.rows - row, kMostStrips);
    if (panels > 0) {
      region_routine(block, height, kPanelVectors)(
          block, {row, strips, 0, panels, block.b, fetch, fetch_step, fetch_share, &lead});
    }
    const Region last = {row,          strips,     panels * kPanelWidth, 1,    block.b + skip,
                         fetch + skip, fetch_step, fetch_share,          &lead};
    if (rest % kLanes != 0) {
      multiply_ragged_region(block, last, height, rest);
    } else if (rest > 0) {
      region_routine(block, height, rest / kLanes)(block, last);
    }
    row += height * strips;
    fetch += fetch_share * strips;
  }
}

}  // namespace

void add_product_routines(Routines& routines) { routines.multiply = multiply; }

}  // namespace tiercel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
