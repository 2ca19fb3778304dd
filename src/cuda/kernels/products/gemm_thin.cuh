// A product with at most 8 rows a block, where latency is all. The weights are the tensor cores' left operand and go
// straight to registers, before the kernel's input exists. The warps share out the depth.
// Given: Element, kCompensates, kWarps, kSteps, rows(args), columns(args), depth(args), Left(batch, row, k),
// Right(batch, column, k), Epilogue(batch, row, column).
#include "mma.cuh"

constexpr int kTileM = 8;
constexpr int kTileN = 16;
constexpr int kStepDepth = 4 * kRun;

/// 16 bytes from `k`. Both operands see the depth in the same order, which is all that a sum needs.
template <class Operand>
INLINE Vector<u32, 4> load_run(const Args& args, Index batch, Index line, Index k) {
  const bool inside = k < depth(args);
  if constexpr (Operand::kIsContiguous) {
    const auto source = Operand::locate(args, batch, line, inside ? k / kRun : 0);
    return load<4>(reinterpret_cast<const u32*>(source.address), inside && source.valid).data;
  } else {
    f32 values[kRun];
    Operand::read(args, batch, line, inside ? k / kRun : 0, values);
    Vector<u32, 4> run;
    UNROLL for (int i = 0; i < 4; ++i) {
      if constexpr (kRun == 4) run.lanes[i] = inside ? __float_as_uint(values[i]) : 0;
      if constexpr (kRun == 8) run.lanes[i] = inside ? pack<Element>(values[2 * i], values[2 * i + 1]) : 0;
    }
    return run;
  }
}

extern "C" __global__ void __launch_bounds__(32 * kWarps) gemm_thin(const __grid_constant__ Args args) {
  __shared__ Sum parts[kWarps][kTileM][kTileN + 1];
  const Index tiles_across = (columns(args) + kTileN - 1) / kTileN;
  const Index first_column = blockIdx.x % tiles_across * kTileN, first_row = blockIdx.x / tiles_across * kTileM;
  const int warp = threadIdx.x / 32, line = threadIdx.x % 32 / 4, quad = threadIdx.x % 4;
  const auto k_at = [&](int step) { return (step * kWarps + warp) * kStepDepth + quad * kRun; };

  Vector<u32, 4> weights[kSteps][2];
  UNROLL for (int step = 0; step < kSteps; ++step) {
    UNROLL for (int half = 0; half < 2; ++half) {
      const Index column = least(first_column + line + 8 * half, columns(args) - 1);
      weights[step][half] = load_run<Right>(args, 0, column, k_at(step));
    }
  }
  wait_for_earlier_kernels();

  Vector<u32, 4> inputs[kSteps];
  UNROLL for (int step = 0; step < kSteps; ++step) {
    inputs[step] = load_run<Left>(args, 0, least(first_row + line, rows(args) - 1), k_at(step));
  }
  const Index row = first_row + threadIdx.x / kTileN, column = first_column + threadIdx.x % kTileN;
  const bool finishes = threadIdx.x < kTileM * kTileN && row < rows(args) && column < columns(args);
  Epilogue::Inputs fetched;
  if (finishes) fetched = Epilogue::fetch(args, 0, row, column);

  Sums<4> sums;
  UNROLL for (int step = 0; step < kSteps; ++step) {
    Fragment b = {{inputs[step].lanes[0], inputs[step].lanes[1], inputs[step].lanes[2], inputs[step].lanes[3]}};
    b.prepare();
    UNROLL for (int half = 0; half < 2; ++half) {
      const u32 *upper = weights[step][0].lanes + 2 * half, *lower = weights[step][1].lanes + 2 * half;
      Fragment a = {{upper[0], lower[0], upper[1], lower[1]}};
      a.prepare();
      sums.add(0, a, b, half);
    }
  }
  sums.finish();
  UNROLL for (int i = 0; i < 4; ++i) parts[warp][2 * quad + i % 2][line + i / 2 * 8] = sums.values[i];
  __syncthreads();
  if (!finishes) return;
  Sum total = 0;
  UNROLL for (int i = 0; i < kWarps; ++i) total += parts[i][threadIdx.x / kTileN][threadIdx.x % kTileN];
  Epilogue::finish(args, fetched, 0, row, column, &total);
}
