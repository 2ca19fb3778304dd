// The tuner's own kernels: they make test data, and measure how far two results lie apart.
// Given: Element.

/// Floats fall in [-1, 1). Integers are small, since many are indices.
extern "C" __global__ void fill_randomly(Element* data, i64 count, u32 seed) {
  for (i64 i = i64(blockIdx.x) * blockDim.x + threadIdx.x; i < count; i += i64(gridDim.x) * blockDim.x) {
    u32 bits = (u32(i) + seed * 0x9E3779B9u) * 0x85EBCA6Bu;
    bits = (bits ^ bits >> 15) * 0xC2B2AE35u;
    bits ^= bits >> 16;
    if constexpr (kIsFloat<Element> || kIsHalf<Element>) {
      data[i] = narrow<Element>(f32(i32(bits)) * 0x1p-31f);
    } else {
      data[i] = narrow<Element>(bits % (kSame<Element, flag> ? 2 : 64));
    }
  }
}

/// Adds the squared distance and the squared norm to `sums`, over the elements where `expected` is finite.
extern "C" __global__ void measure_distance(const Element* found, const Element* expected, i64 count, f64* sums) {
  f64 distance = 0, norm = 0;
  for (i64 i = i64(blockIdx.x) * blockDim.x + threadIdx.x; i < count; i += i64(gridDim.x) * blockDim.x) {
    const f64 wanted = widen(expected[i]), difference = f64(widen(found[i])) - wanted;
    if (!isfinite(wanted)) continue;
    distance += difference * difference;
    norm += wanted * wanted;
  }
  UNROLL for (int step = 16; step > 0; step /= 2) {
    distance += shuffle_xor(distance, step);
    norm += shuffle_xor(norm, step);
  }
  if (threadIdx.x % 32 == 0) {
    atomicAdd(&sums[0], distance);
    atomicAdd(&sums[1], norm);
  }
}

/// Follows `measure_distance`, and leaves `Distance::worst` in `sums[2]`.
extern "C" __global__ void find_worst_element(const Element* found, const Element* expected, i64 count, f64* sums) {
  const f32 typical = sqrt(sums[1] / count);
  f32 worst = 0;
  for (i64 i = i64(blockIdx.x) * blockDim.x + threadIdx.x; i < count; i += i64(gridDim.x) * blockDim.x) {
    const f32 wanted = widen(expected[i]);
    worst = fmaxf(worst, fabsf(f32(widen(found[i])) - wanted) / (fabsf(wanted) + typical));
  }
  UNROLL for (int step = 16; step > 0; step /= 2) worst = fmaxf(worst, shuffle_xor(worst, step));
  // Floats that are not negative have the order of their bits.
  if (threadIdx.x % 32 == 0) atomicMax(reinterpret_cast<u64*>(&sums[2]), bit_cast<u64>(f64(worst)));
}
