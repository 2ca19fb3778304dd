// A program with no anchor: each thread runs one vector of it.
// Given: kThreads, vectors(args), Epilogue(vector).

extern "C" __global__ void __launch_bounds__(kThreads) pointwise(const __grid_constant__ Args args) {
  const Index vector = Index(block_number(args)) * kThreads + threadIdx.x;
  wait_for_earlier_kernels();
  if (vector < vectors(args)) Epilogue::run(args, vector);
}
