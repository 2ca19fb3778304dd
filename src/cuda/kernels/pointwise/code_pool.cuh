// Max pooling of 8-bit integers, 16 to a thread. The maximum of two halves of a word has the greater of their upper
// bytes, so two such maxima compare four codes.
// Given: Code, kThreads, kUnrolled, vectors(args), terms(args), Term(term, vector), Epilogue(vector) of 8 codes.

constexpr u32 kLeastCodes = kIsSigned<Code> ? 0x80808080u : 0;

INLINE u32 greater_halves(u32 a, u32 b) {
#if __CUDA_ARCH__ >= 900
  if constexpr (kIsSigned<Code>) asm("max.s16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  if constexpr (!kIsSigned<Code>) asm("max.u16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
#else
  return kIsSigned<Code> ? __vmaxs2(a, b) : __vmaxu2(a, b);
#endif
}

extern "C" __global__ void __launch_bounds__(kThreads) code_pool(const __grid_constant__ Args args) {
  const Index vector = Index(block_number(args)) * kThreads + threadIdx.x;
  wait_for_earlier_kernels();
  if (vector >= vectors(args)) return;

  u32 odd[4], even[4];
  UNROLL for (int i = 0; i < 4; ++i) odd[i] = even[i] = kLeastCodes;
#pragma unroll kUnrolled
  for (Index term = 0; term < terms(args); ++term) {
    const Term::Place place = Term::locate(args, term, vector);
    Vector<u32, 4> words{{kLeastCodes, kLeastCodes, kLeastCodes, kLeastCodes}};
    if (place.valid) words = load<16>(place.address).data;
    UNROLL for (int i = 0; i < 4; ++i) {
      odd[i] = greater_halves(odd[i], words.lanes[i]);
      even[i] = greater_halves(even[i], words.lanes[i] << 8);
    }
  }
  UNROLL for (int half = 0; half < 2; ++half) {
    Code codes[8];
    UNROLL for (int i = 0; i < 8; ++i) codes[i] = Code((i % 2 ? odd : even)[2 * half + i / 4] >> (i % 4 / 2 * 16 + 8));
    Epilogue::run(args, 2 * vector + half, codes);
  }
}
