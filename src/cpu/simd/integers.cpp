// Ops on int64 lanes, above all the arithmetic on indices. The compiler makes vector code of them for each target.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/integers.cpp"
#include <hwy/foreach_target.h>

#include "core/dtype.h"
#include "cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tiercel::cpu::HWY_NAMESPACE {
namespace {

/// Stores `compute(a, b, c)` for each element. Its arguments point at operands of types A, B and C, where there are
/// any.
template <typename Out, typename A, typename B = A, typename C = B, typename Compute>
HWY_INLINE void map_lanes(const Map& given, const Compute& compute) {
  // A copy cannot alias the stores.
  const Map map = given;
  for (Index row = 0; row < map.rows; ++row) {
    for (Index column = 0; column < map.columns; column += kMaxLanes) {
      const auto start = [&](int i) {
        return map.in[i].data ? row * map.in[i].stride + (column & map.in[i].column_mask) : 0;
      };
      const auto* a = static_cast<const A*>(map.in[0].data) + start(0);
      const auto* b = map.in[1].data ? static_cast<const B*>(map.in[1].data) + start(1) : nullptr;
      const auto* c = map.in[2].data ? static_cast<const C*>(map.in[2].data) + start(2) : nullptr;
      Out* out = static_cast<Out*>(map.out) + row * map.out_stride + column;
      if (column + kMaxLanes > map.columns) {
        for (Index i = 0; i < map.columns - column; ++i) out[i] = static_cast<Out>(compute(a, b, c, i));
        break;
      }
#pragma GCC ivdep
#pragma GCC unroll 1
      for (Index i = 0; i < kMaxLanes; ++i) out[i] = static_cast<Out>(compute(a, b, c, i));
    }
  }
}

/// Brings a lane into the range of an integer type.
struct Wrap {
  explicit Wrap(DType dtype)
      : bits(static_cast<Index>(~std::uint64_t{0} >> (64 - 8 * item_size(dtype)))),
        sign(is_signed_integer(dtype) ? Index{1} << (8 * item_size(dtype) - 1) : 0) {}
  HWY_INLINE Index operator()(Index x) const { return ((x & bits) ^ sign) - sign; }

  Index bits;
  Index sign;
};

template <ir::ScalarOp kOp>
void integer_pairs(const Map& map) {
  using enum ir::ScalarOp;
  constexpr bool kCompares = kOp == equal || kOp == less || kOp == less_equal;
  const Wrap wrap(map.from);
  map_lanes<std::conditional_t<kCompares, float, Index>, Index>(map, [=](auto a, auto b, auto /*c*/, Index i) HWY_ATTR {
    if constexpr (kOp == add) return wrap(a[i] + b[i]);
    if constexpr (kOp == sub) return wrap(a[i] - b[i]);
    if constexpr (kOp == mul) return wrap(a[i] * b[i]);
    if constexpr (kOp == min) return a[i] < b[i] ? a[i] : b[i];
    if constexpr (kOp == max) return a[i] < b[i] ? b[i] : a[i];
    if constexpr (kOp == equal) return a[i] == b[i] ? 1.0F : 0.0F;
    if constexpr (kOp == less) return a[i] < b[i] ? 1.0F : 0.0F;
    if constexpr (kOp == less_equal) return a[i] <= b[i] ? 1.0F : 0.0F;
  });
}

void select_wide(const Map& map) {
  map_lanes<Index, float, Index>(map, [](auto condition, auto yes, auto no, Index i) HWY_ATTR {
    const Index mask = -static_cast<Index>(condition[i] != 0);
    return (yes[i] & mask) | (no[i] & ~mask);
  });
}

void wrap_integers(const Map& map) {
  map_lanes<Index, Index>(
      map, [wrap = Wrap(map.to)](auto a, auto /*b*/, auto /*c*/, Index i) HWY_ATTR { return wrap(a[i]); });
}

void integers_to_floats(const Map& map) {
  map_lanes<float, Index>(map, [](auto a, auto /*b*/, auto /*c*/, Index i) HWY_ATTR { return a[i]; });
}

/// To a type that fits int32.
void floats_to_integers(const Map& map) {
  const auto least = static_cast<float>(lowest(map.to).integer());
  const auto greatest = static_cast<std::int32_t>(highest(map.to).integer());
  const hn::RebindToSigned<Floats> integers;
  for (Index row = 0; row < map.rows; ++row) {
    const float* in = static_cast<const float*>(map.in[0].data) + row * map.in[0].stride;
    Index* out = static_cast<Index*>(map.out) + row * map.out_stride;
    for (Index column = 0; column < map.columns; column += kLanes) {
      const Index count = std::min(kLanes, map.columns - column);
      const Vector x = Part{count}.load(in + (column & map.in[0].column_mask));
      // Highway's conversion saturates.
      const auto whole = hn::ConvertTo(integers, hn::Max(hn::IfThenZeroElse(hn::IsNaN(x), x), splat(least)));
      std::array<std::int32_t, kLanes> lanes;
      hn::StoreU(hn::Min(whole, hn::Set(integers, greatest)), integers, lanes.data());
      count == kLanes ? std::copy_n(lanes.data(), kLanes, out + column)
                      : std::copy_n(lanes.data(), count, out + column);
    }
  }
}

void read_int32(const std::byte* buffer, Index offset, Index count, void* lanes) {
  const auto* in = reinterpret_cast<const std::int32_t*>(buffer) + offset;
  std::copy_n(in, count, static_cast<Index*>(lanes));
}

void write_int32(std::byte* buffer, Index offset, Index count, const void* lanes) {
  const auto* in = static_cast<const Index*>(lanes);
  auto* out = reinterpret_cast<std::int32_t*>(buffer) + offset;
  for (Index i = 0; i < count; ++i) out[i] = static_cast<std::int32_t>(in[i]);
}

MapRoutine integer_map(ir::ScalarOp op, DType from, DType to) {
  using enum ir::ScalarOp;
  if (op == select) return select_wide;
  if (op == cast && !is_integer(from)) return item_size(to) < 4 || to == DType::int32 ? floats_to_integers : nullptr;
  switch (op) {
    case cast: return is_integer(to) ? wrap_integers : integers_to_floats;
    case add: return integer_pairs<add>;
    case sub: return integer_pairs<sub>;
    case mul: return integer_pairs<mul>;
    case min: return integer_pairs<min>;
    case max: return integer_pairs<max>;
    case equal: return integer_pairs<equal>;
    case less: return integer_pairs<less>;
    case less_equal: return integer_pairs<less_equal>;
    default: return nullptr;
  }
}

}  // namespace

void add_integer_routines(Routines& routines) {
  routines.integer_map = integer_map;
  routines.read_int32 = read_int32;
  routines.write_int32 = write_int32;
}

}  // namespace tiercel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
