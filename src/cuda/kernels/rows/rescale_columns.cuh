// The last launch of a Norm or a Softmax whose rows summarize_columns.cuh measured. A block takes one slab of a strip.
// A thread stays in its columns, so it loads their statistics, scale and bias once for kEach vectors.
// Given: kThreads, kLanes, kEach, kSoftmax, kLog, height(args), vectors(args), Operand(position, vector),
// Shift(vector), Factor(vector), Epilogue(position, vector).

extern "C" __global__ void __launch_bounds__(kThreads) rescale_columns(const __grid_constant__ Args args) {
  using Value = Operand::Value;
  constexpr int kWidth = Operand::kWidth;
  constexpr int kLevels = kThreads / kLanes;
  const u32 strips = (vectors(args) + kLanes - 1) / kLanes;
  // Against the direction of the measuring, to begin with what that left in the cache.
  const u32 block = gridDim.x - 1 - block_number(args);
  const Index vector = Index(block % strips) * kLanes + threadIdx.x % kLanes;
  const Index first = Index(block / strips) * (kLevels * kEach) + threadIdx.x / kLanes;
  wait_for_earlier_kernels();
  if (vector >= vectors(args)) return;

  Value values[kEach][kWidth], shifts[kWidth], factors[kWidth];
  Epilogue::Inputs inputs[kEach];
  UNROLL for (int i = 0; i < kEach; ++i) {
    const Index position = least(first + i * kLevels, height(args) - 1);
    Operand::read(args, position, vector, values[i]);
    inputs[i] = Epilogue::fetch(args, position, vector);
  }
  Shift::read(args, vector, shifts);
  Factor::read(args, vector, factors);
  UNROLL for (int i = 0; i < kEach; ++i) {
    UNROLL for (int lane = 0; lane < kWidth; ++lane) {
      const Value x = values[i][lane] - shifts[lane];
      values[i][lane] = !kSoftmax ? x * factors[lane] : kLog ? x - factors[lane] : op::exp(x) * factors[lane];
    }
    if (first + i * kLevels < height(args)) Epilogue::finish(args, inputs[i], first + i * kLevels, vector, values[i]);
  }
}
