// The plain matrix product, for any type, any addresses and any GPU. Convolutions come as products too.
// With kPooled, every four rows give their maximum.
// Given: kPooled, rows(args), columns(args), depth(args), Left(batch, row, k), Right(batch, column, k),
// Epilogue(batch, row, vector).

using Value = Left::Value;
constexpr int kTile = 64;
constexpr int kTileK = 16;
constexpr int kPatch = 4;  ///< Each thread computes a square of this side.
constexpr int kThreads = (kTile / kPatch) * (kTile / kPatch);

extern "C" __global__ void __launch_bounds__(kThreads) gemm_simt(const __grid_constant__ Args args) {
  __shared__ Vector<Value, kPatch> left[kTileK][kTile / kPatch + 1], right[kTileK][kTile / kPatch + 1];
  const Index tiles_across = (columns(args) + kTile - 1) / kTile, tiles_down = (rows(args) + kTile - 1) / kTile;
  const Index first_column = blockIdx.x % tiles_across * kTile;
  const Index first_row = blockIdx.x / tiles_across % tiles_down * kTile;
  const Index batch = blockIdx.x / tiles_across / tiles_down;
  const int across = threadIdx.x % (kTile / kPatch), down = threadIdx.x / (kTile / kPatch);
  wait_for_earlier_kernels();

  Value sums[kPatch][kPatch] = {};
  ROLLED for (Index start = 0; start < depth(args); start += kTileK) {
    const int k = threadIdx.x % kTileK;
    Value a[kPatch] = {}, b[kPatch] = {};
    UNROLL for (int i = 0; i < kPatch; ++i) {
      const int line = threadIdx.x / kTileK * kPatch + i;
      if (start + k >= depth(args)) continue;
      if (first_row + line < rows(args)) Left::read(args, batch, first_row + line, start + k, &a[i]);
      if (first_column + line < columns(args)) Right::read(args, batch, first_column + line, start + k, &b[i]);
    }
    __syncthreads();
    store<kPatch>(left[k][threadIdx.x / kTileK].lanes, a);
    store<kPatch>(right[k][threadIdx.x / kTileK].lanes, b);
    __syncthreads();
    UNROLL for (int step = 0; step < kTileK; ++step) {
      const Vector<Value, kPatch> x = left[step][down], y = right[step][across];
      UNROLL for (int i = 0; i < kPatch; ++i) {
        UNROLL for (int j = 0; j < kPatch; ++j) sums[i][j] = op::add(sums[i][j], op::mul(x.lanes[i], y.lanes[j]));
      }
    }
  }

  UNROLL for (int i = 1; i < (kPooled ? kPatch : 0); ++i) {
    UNROLL for (int j = 0; j < kPatch; ++j) sums[0][j] = op::max(sums[0][j], sums[i][j]);
  }
  UNROLL for (int i = 0; i < (kPooled ? 1 : kPatch); ++i) {
    UNROLL for (int j = 0; j < kPatch; j += Epilogue::kWidth) {
      const Index row = first_row + down * kPatch + i, column = first_column + across * kPatch + j;
      if (row < rows(args) && column < columns(args)) {
        Epilogue::run(args, batch, row, column / Epilogue::kWidth, &sums[i][j]);
      }
    }
  }
}
