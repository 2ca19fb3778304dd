// Types, loads and stores for every kernel. It includes nothing, so that NVRTC needs no header of CUDA's.
#pragma once

#define INLINE __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")

using i8 = signed char;
using u8 = unsigned char;
using i16 = short;
using u16 = unsigned short;
using i32 = int;
using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;
/// The 16-bit floats are only stored. Arithmetic widens them.
struct f16 {
  u16 bits;
};
struct bf16 {
  u16 bits;
};
/// Buffers and values hold 8-bit floats as `u8`. These say what the bits mean.
struct e4m3 {
  u8 bits;
};
struct e5m2 {
  u8 bits;
};
/// A stored bool, of which any bit may be set.
struct flag {
  u8 bits;
};

struct alignas(64) TensorMap {
  u64 opaque[16];
};

/// A place in a tensor map of rank 5, innermost axis first.
struct Coordinates {
  i32 c0, c1, c2, c3, c4;
};

template <class A, class B>
constexpr bool kSame = false;
template <class A>
constexpr bool kSame<A, A> = true;
template <class T>
constexpr bool kIsFloat = kSame<T, f32> || kSame<T, f64>;
template <class T>
constexpr bool kIsHalf = kSame<T, f16> || kSame<T, bf16>;
template <class T>
constexpr bool kIsSigned = T(-1) < T(0);

constexpr u32 kAllLanes = 0xFFFFFFFFu;
INLINE f32 infinity() { return __int_as_float(0x7F800000); }

template <class T>
INLINE T widen(T x) {
  return x;
}
INLINE bool widen(flag x) { return x.bits != 0; }
INLINE f32 widen(bf16 x) { return __uint_as_float(u32(x.bits) << 16); }
INLINE f32 widen(f16 x) {
  f32 result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(x.bits));
  return result;
}
INLINE f32 widen(e5m2 x) { return widen(f16{u16(x.bits << 8)}); }
INLINE f32 widen(e4m3 x) {
#if __CUDA_ARCH__ >= 890
  u32 pair;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(u16(x.bits)));
  return widen(f16{u16(pair)});
#else
  // Its bits are those of a float16 that is 256 times smaller.
  const u32 magnitude = x.bits & 0x7F;
  return 256.0f * widen(f16{u16(((x.bits & 0x80) << 8) | (magnitude == 0x7F ? 0x7E00 : magnitude << 7))});
#endif
}

template <class Stored, class T>
INLINE Stored narrow(T x) {
  if constexpr (kSame<Stored, f16>) {
    f16 result;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result.bits) : "f"(f32(x)));
    return result;
  } else if constexpr (kSame<Stored, bf16>) {
    const u32 bits = __float_as_uint(f32(x));
    return {x != x ? u16(0x7FFF) : u16((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16)};
  } else if constexpr (kSame<Stored, flag>) {
    return {u8(x)};
  } else {
    return Stored(x);
  }
}

/// Two 16-bit floats in one register, `low` at the lower address.
template <class Half>
INLINE u32 pack(f32 low, f32 high) {
#if __CUDA_ARCH__ >= 800
  u32 result;
  if constexpr (kSame<Half, f16>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(result) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(result) : "f"(high), "f"(low));
  }
  return result;
#else
  return narrow<Half>(low).bits | (u32(narrow<Half>(high).bits) << 16);
#endif
}

template <class To, class From>
INLINE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

template <class T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Vector {
  T lanes[N];
};

/// Whether so many elements are held in whole registers, which spares registers and makes each access one instruction.
template <class T, int N>
constexpr bool kPacks = (kIsHalf<T> || kSame<T, i8> || kSame<T, u8>) && sizeof(T) * N % 4 == 0;

/// Neighbouring elements as they were loaded.
template <class T, int N, bool kPacked = kPacks<T, N>>
struct Loaded {
  Vector<T, N> data;
  INLINE auto operator[](int lane) const { return widen(data.lanes[lane]); }
};
template <class T, int N>
struct Loaded<T, N, true> {
  Vector<u32, sizeof(T) * N / 4> data;
  INLINE auto operator[](int lane) const {
    if constexpr (kIsHalf<T>) {
      return widen(T{u16(data.lanes[lane / 2] >> (lane % 2 * 16))});
    } else {
      return T(data.lanes[lane / 4] >> (lane % 4 * 8));
    }
  }
};

/// `address` is aligned to the N elements, or to 16 bytes. Gives zeros, and touches nothing, unless `valid`.
template <int N, class T>
INLINE Loaded<T, N> load(const T* address, bool valid = true) {
  Loaded<T, N> result{};
  if (valid) result.data = *reinterpret_cast<const decltype(result.data)*>(address);
  return result;
}

template <int N, class Stored, class T>
INLINE void store(Stored* address, const T* values) {
  Loaded<Stored, N> stored;
  if constexpr (kIsHalf<Stored> && N % 2 == 0) {
    UNROLL for (int i = 0; i < N / 2; ++i) stored.data.lanes[i] = pack<Stored>(values[2 * i], values[2 * i + 1]);
  } else if constexpr (kPacks<Stored, N>) {
    const auto pair = [&](int i) { return __byte_perm(Stored(values[i]), Stored(values[i + 1]), 0x40); };
    UNROLL for (int i = 0; i < N / 4; ++i) stored.data.lanes[i] = __byte_perm(pair(4 * i), pair(4 * i + 2), 0x5410);
  } else {
    UNROLL for (int i = 0; i < N; ++i) stored.data.lanes[i] = narrow<Stored>(values[i]);
  }
  *reinterpret_cast<decltype(stored.data)*>(address) = stored.data;
}

template <class T>
INLINE T least(T a, T b) {
  return a < b ? a : b;
}
template <class T>
INLINE T greatest(T a, T b) {
  return a > b ? a : b;
}

/// Division of a number that is not negative, which is cheaper unsigned.
INLINE i32 quotient(i32 a, i32 b) { return u32(a) / u32(b); }
INLINE i64 quotient(i64 a, i64 b) { return u64(a) / u64(b); }
template <class T>
INLINE T remainder_of(T a, T b) {
  return a - quotient(a, b) * b;
}
template <class T>
INLINE T floor_quotient(T a, T b) {
  return a >= 0 ? quotient(a, b) : -quotient(b - 1 - a, b);
}
template <class T>
INLINE T floor_remainder(T a, T b) {
  return a - floor_quotient(a, b) * b;
}

template <class T>
INLINE T shuffle_xor(T value, int mask) {
  if constexpr (sizeof(T) == 8) {
    return __shfl_xor_sync(kAllLanes, value, mask);
  } else if constexpr (kSame<T, f32>) {
    return __shfl_xor_sync(kAllLanes, value, mask);
  } else {
    return T(__shfl_xor_sync(kAllLanes, i32(value), mask));
  }
}

/// A kernel may start while those before it still run. Until it has called this, it may touch only constants.
/// It then lets the next kernel start early in its turn.
INLINE void wait_for_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// Which of `count` pieces of work comes at `position`.
template <class Arguments>
INLINE u32 in_direction(const Arguments& args, u32 position, u32 count) {
  return args.is_backwards ? count - 1 - position : position;
}
template <class Arguments>
INLINE u32 block_number(const Arguments& args) {
  return in_direction(args, blockIdx.x, gridDim.x);
}

INLINE u32 shared_address(const void* pointer) { return u32(__cvta_generic_to_shared(pointer)); }
