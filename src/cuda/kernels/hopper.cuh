// Barriers, the tensor memory accelerator, clusters and warpgroup products, for sm_90a.
#pragma once

/// The start of the block's dynamic shared memory, rounded up to the period of the widest swizzle.
INLINE u32 aligned_shared_memory() {
  extern __shared__ u8 dynamic_shared[];
  return (shared_address(dynamic_shared) + 1023) & ~1023u;
}

struct Barrier {
  u32 address;

  INLINE void init(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
  }
  INLINE void arrive() const { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory"); }
  /// At the same barrier of a block of the cluster.
  INLINE void arrive_in_block(int rank) const {
    asm volatile(
        "{ .reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1; mbarrier.arrive.shared::cluster.b64 _, [remote]; "
        "}" ::"r"(address),
        "r"(rank)
        : "memory");
  }
  INLINE void arrive_expecting(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes) : "memory");
  }
  /// Waits for the end of the phase with this number, of which only the parity counts.
  INLINE void wait(int phase) const {
    asm volatile(
        "{\n"
        ".reg .pred done;\n"
        "again:\n"
        "mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
        "@!done bra again;\n"
        "}" ::"r"(address),
        "r"(phase & 1)
        : "memory");
  }
  /// Waits for the first phase's end, and for what other blocks of the cluster have sent with it.
  INLINE void wait_for_cluster() const {
    asm volatile(
        "{\n"
        ".reg .pred done;\n"
        "again:\n"
        "mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 done, [%0], 0;\n"
        "@!done bra again;\n"
        "}" ::"r"(address)
        : "memory");
  }
};

/// Makes initialised barriers visible to the copy engine.
INLINE void publish_barriers() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }
INLINE void sync_warpgroup(int warpgroup) { asm volatile("bar.sync %0, 128;" ::"r"(warpgroup + 1) : "memory"); }
INLINE void prefetch_map(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory"); }

INLINE void load_box(u32 destination, const TensorMap& map, Coordinates at, Barrier done) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4, %5, %6, %7}], "
      "[%2];" ::"r"(destination),
      "l"(&map), "r"(done.address), "r"(at.c0), "r"(at.c1), "r"(at.c2), "r"(at.c3), "r"(at.c4)
      : "memory");
}

/// Delivers the box to the same place, and the same barrier, in both blocks of a cluster of two.
INLINE void multicast_box(u32 destination, const TensorMap& map, Coordinates at, Barrier done) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], "
      "[%1, {%3, %4, %5, %6, %7}], [%2], %8;" ::"r"(destination),
      "l"(&map), "r"(done.address), "r"(at.c0), "r"(at.c1), "r"(at.c2), "r"(at.c3), "r"(at.c4), "h"(u16(3))
      : "memory");
}

INLINE void prefetch_box(const TensorMap& map, Coordinates at) {
  asm volatile("cp.async.bulk.prefetch.tensor.5d.L2.global [%0, {%1, %2, %3, %4, %5}];" ::"l"(&map), "r"(at.c0),
               "r"(at.c1), "r"(at.c2), "r"(at.c3), "r"(at.c4)
               : "memory");
}

/// Starts to bring the block's share of later kernels' weights into the L2 cache.
template <class Arguments>
INLINE void prefetch_later_weights(const Arguments& args) {
  const u32 all = args.later_bytes / 128 * 128;
  const u32 each = (all / 128 / gridDim.x + 1) * 128, first = blockIdx.x * each;
  if (first >= all) return;
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(args.later_weights + first),
               "r"(least(each, all - first))
               : "memory");
}

/// Loads one tap of the windows of consecutive output pixels. `at` is the channel, the corner of the first window along
/// each of kAxes, and the image.
template <int kAxes>
INLINE void load_pixels(u32 destination, const TensorMap& map, Coordinates at, Coordinates tap, Barrier done) {
#define LOAD_PIXELS(rank, place, offsets)                                                                          \
  asm volatile("cp.async.bulk.tensor." rank                                                                        \
               ".shared::cluster.global.im2col.mbarrier::complete_tx::bytes [%0], [%1, " place "], [%2], " offsets \
               ";" ::"r"(destination),                                                                             \
               "l"(&map), "r"(done.address), "r"(at.c0), "r"(at.c1), "r"(at.c2), "r"(at.c3), "r"(at.c4),           \
               "h"(u16(tap.c0)), "h"(u16(tap.c1)), "h"(u16(tap.c2))                                                \
               : "memory")
  if constexpr (kAxes == 1) LOAD_PIXELS("3d", "{%3, %4, %5}", "{%8}");
  if constexpr (kAxes == 2) LOAD_PIXELS("4d", "{%3, %4, %5, %6}", "{%8, %9}");
  if constexpr (kAxes == 3) LOAD_PIXELS("5d", "{%3, %4, %5, %6, %7}", "{%8, %9, %10}");
#undef LOAD_PIXELS
}

/// A warpgroup that only starts copies hands most of its registers to kConsumers others.
template <int kConsumers, int kProducerRegisters = 40>
INLINE void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kConsumers == 2 ? kProducerRegisters : 32));
}
template <int kConsumers, int kProducerRegisters = 40>
INLINE void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kConsumers == 2 ? (504 - kProducerRegisters) / 2 : 160));
}

/// Where byte `offset` of a tile with rows of kRowBytes lies, after TMA's swizzle.
template <int kRowBytes>
INLINE u32 swizzled(u32 offset) {
  return offset ^ (offset >> 3 & (kRowBytes - 16));
}

INLINE void cluster_arrive_relaxed() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
INLINE void cluster_wait() { asm volatile("barrier.cluster.wait.acquire;" ::: "memory"); }

/// Sends four sums to a block of the cluster, whose barrier counts their bytes. That spares the sender a fence.
template <class T>
INLINE void send_to_block(int rank, u32 address, const T* values, Barrier done) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(done.address) : "r"(rank));
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%1, %2, %3, %4}, [%5];" ::"r"(address),
      "r"(bit_cast<u32>(values[0])), "r"(bit_cast<u32>(values[1])), "r"(bit_cast<u32>(values[2])),
      "r"(bit_cast<u32>(values[3])), "r"(done.address)
      : "memory");
}
template <class T = f32>
INLINE Vector<T, 4> load_shared(u32 address) {
  return *static_cast<const Vector<T, 4>*>(__cvta_shared_to_generic(address));
}

/// Describes a matrix in shared memory whose swizzled rows are kRowBytes long. Groups of 8 rows lie `group_bytes`
/// apart. `panel_bytes` matters for a transposed operand that is wider than a row.
template <int kRowBytes>
INLINE u64 describe_matrix(u32 address, u32 group_bytes = 8 * kRowBytes, u32 panel_bytes = 16) {
  constexpr u32 kSwizzle = kRowBytes == 128 ? 1 : kRowBytes == 64 ? 2 : 3;
  return u64((group_bytes >> 4) | (kSwizzle << 30)) << 32 | ((address & 0x3FFFF) >> 4 | (panel_bytes >> 4) << 16);
}
/// The same matrix, starting some bytes further on.
INLINE u64 advanced(u64 matrix, u32 bytes) { return (matrix & 0xFFFFFFFF00000000ull) | (u32(matrix) + (bytes >> 4)); }

INLINE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
INLINE void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int kStillPending>
INLINE void wait_for_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kStillPending) : "memory");
}

/// Stops the compiler from moving the use of registers across the waits for the products that use them.
template <int N>
INLINE void pin(f32 (&registers)[N]) {
  // A range loop's end pointer would put a struct that holds the array in local memory.
  UNROLL for (int i = 0; i < N; ++i) asm volatile("" : "+f"(registers[i])::"memory");
}
template <class Integer, int N>
INLINE void pin(Integer (&registers)[N]) {
  UNROLL for (int i = 0; i < N; ++i) asm volatile("" : "+r"(registers[i])::"memory");
}

/// The thread's warp, in a form that the compiler knows to be the same for all its lanes.
INLINE int warp_number() { return __shfl_sync(kAllLanes, threadIdx.x / 32, 0); }

/// True in one lane of a warp whose lanes all call it.
INLINE bool elect_one() {
  u32 elected;
  asm volatile("{\n.reg .pred p;\nelect.sync _|p, 0xffffffff;\nselp.u32 %0, 1, 0, p;\n}" : "=r"(elected));
  return elected != 0;
}
