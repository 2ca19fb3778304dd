// Looks over the float16 result of a library, which checks nothing itself. An infinity there is an overflow, unless the
// residual or an operand holds one.
// Given: kThreads, kFault, vectors(args), Result(vector), Residual(vector), operand(args, i), operand_size(args, i).

extern "C" __global__ void __launch_bounds__(kThreads) find_overflow(const __grid_constant__ Args args) {
  wait_for_earlier_kernels();
  bool found = false;
#pragma unroll 4
  for (Index vector = Index(blockIdx.x) * kThreads + threadIdx.x; vector < vectors(args);
       vector += gridDim.x * kThreads) {
    f32 results[Result::kWidth], residuals[Result::kWidth];
    Result::read(args, vector, results);
    if (!rounds_to_infinity<Result::kWidth>(results)) continue;
    Residual::read(args, vector, residuals);
    UNROLL for (int lane = 0; lane < Result::kWidth; ++lane) found |= isinf(results[lane]) && !isinf(residuals[lane]);
  }
  if (!__syncthreads_or(found)) return;

  bool is_meant = false;
  ROLLED for (int which = 0; which < 2; ++which) {
    for (i64 i = threadIdx.x; i < operand_size(args, which); i += kThreads)
      is_meant |= isinf(widen(operand(args, which)[i]));
  }
  if (!__syncthreads_or(is_meant) && threadIdx.x == 0) report<FaultHalf::overflow>(args, kFault);
}
