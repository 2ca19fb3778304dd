// Each thread combines a few terms into one vector of results: pooling, and depthwise or grouped convolution.
// Given: kThreads, kUnrolled, vectors(args), terms(args), identity(), combine(a, b), Term(term, vector),
// Epilogue(vector).

extern "C" __global__ void __launch_bounds__(kThreads) window(const __grid_constant__ Args args) {
  const Index vector = Index(block_number(args)) * kThreads + threadIdx.x;
  wait_for_earlier_kernels();
  if (vector >= vectors(args)) return;

  Term::Value totals[Term::kWidth];
  UNROLL for (auto& total : totals) total = identity();
#pragma unroll kUnrolled
  for (Index term = 0; term < terms(args); ++term) {
    Term::Value values[Term::kWidth];
    Term::read(args, term, vector, values);
    UNROLL for (int lane = 0; lane < Term::kWidth; ++lane) totals[lane] = combine(totals[lane], values[lane]);
  }
  Epilogue::run(args, vector, totals);
}
