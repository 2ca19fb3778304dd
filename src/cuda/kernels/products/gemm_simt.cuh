// A matrix product without tensor cores, for any type, any addresses and any GPU. Convolutions come as products too.
// The next stage waits in registers while this one is multiplied. Each thread has squares of 4×4 sums, 64 apart.
// With kPooled, every four rows give their maximum.
// Given: kTileM, kTileN, kTileK, kPooled, rows(args), columns(args), depth(args), Left(batch, row, vector),
// Right(batch, column, vector), Epilogue(batch, row, vector).

using Value = Left::Value;
constexpr int kThreads = 256;
constexpr int kSquaresDown = kTileM / 64;
constexpr int kSquaresAcross = kTileN / 64;

/// A thread's share of an operand's stage, which lies in shared memory with the depth outermost.
template <class Operand, int kLines>
class Share {
  static constexpr int kWidth = Operand::kWidth;
  static constexpr int kVectors = kTileK / kWidth;
  static constexpr int kRounds = kLines * kVectors / kThreads;

 public:
  using Stage = Vector<Value, 4>[kTileK][kLines / 4 + 1];

  INLINE void fetch(const Args& args, Index batch, Index first_line, Index lines, Index step) {
    const Index vector = step * kVectors + threadIdx.x % kVectors;
    UNROLL for (int round = 0; round < kRounds; ++round) {
      UNROLL for (int i = 0; i < kWidth; ++i) held_[round][i] = 0;
      if (vector < depth(args) / kWidth) {
        Operand::read(args, batch, least(first_line + line_of(round), lines - 1), vector, held_[round]);
      }
    }
  }

  INLINE void land(Stage& stage) const {
    UNROLL for (int round = 0; round < kRounds; ++round) {
      UNROLL for (int i = 0; i < kWidth; ++i) {
        reinterpret_cast<Value*>(stage[threadIdx.x % kVectors * kWidth + i])[line_of(round)] = held_[round][i];
      }
    }
  }

 private:
  static INLINE int line_of(int round) { return round * (kThreads / kVectors) + threadIdx.x / kVectors; }

  Value held_[kRounds][kWidth];
};

INLINE void finish_square(const Args& args, Index batch, Index first_row, Index first_column, Value (&sums)[4][4]) {
  UNROLL for (int i = 1; i < (kPooled ? 4 : 0); ++i) {
    UNROLL for (int j = 0; j < 4; ++j) sums[0][j] = op::max(sums[0][j], sums[i][j]);
  }
  UNROLL for (int i = 0; i < (kPooled ? 1 : 4); ++i) {
    UNROLL for (int j = 0; j < 4; j += Epilogue::kWidth) {
      if (first_row + i < rows(args) && first_column + j < columns(args)) {
        Epilogue::run(args, batch, first_row + i, (first_column + j) / Epilogue::kWidth, &sums[i][j]);
      }
    }
  }
}

extern "C" __global__ void __launch_bounds__(kThreads, sizeof(Value) > 4 ? 1 : 2)
    gemm_simt(const __grid_constant__ Args args) {
  __shared__ Share<Left, kTileM>::Stage left[2];
  __shared__ Share<Right, kTileN>::Stage right[2];
  const Index tiles_across = (columns(args) + kTileN - 1) / kTileN, tiles_down = (rows(args) + kTileM - 1) / kTileM;
  const Index first_column = blockIdx.x % tiles_across * kTileN;
  const Index first_row = blockIdx.x / tiles_across % tiles_down * kTileM;
  const Index batch = blockIdx.x / tiles_across / tiles_down, steps = (depth(args) + kTileK - 1) / kTileK;
  // A warp is 8 threads wide and 4 high, so that each of its loads from shared memory takes one pass.
  const int across = threadIdx.x / 32 % 2 * 8 + threadIdx.x % 8, down = threadIdx.x / 64 * 4 + threadIdx.x % 32 / 8;
  wait_for_earlier_kernels();

  Share<Left, kTileM> a;
  Share<Right, kTileN> b;
  Value sums[kSquaresDown][kSquaresAcross][4][4] = {};
  ROLLED for (Index step = 0; step <= steps; ++step) {
    if (step < steps) {
      a.fetch(args, batch, first_row, rows(args), step);
      b.fetch(args, batch, first_column, columns(args), step);
    }
    if (step > 0) {
      UNROLL for (int k = 0; k < kTileK; ++k) {
        UNROLL for (int square = 0; square < kSquaresDown * kSquaresAcross; ++square) {
          const int p = square / kSquaresAcross, q = square % kSquaresAcross;
          const Vector<Value, 4> x = left[~step & 1][k][16 * p + down], y = right[~step & 1][k][16 * q + across];
          UNROLL for (int i = 0; i < 16; ++i) {
            Value& sum = sums[p][q][i / 4][i % 4];
            sum = op::add(sum, op::mul(x.lanes[i / 4], y.lanes[i % 4]));
          }
        }
      }
    }
    if (step == steps) break;
    a.land(left[step & 1]);
    b.land(right[step & 1]);
    __syncthreads();
  }

  UNROLL for (int square = 0; square < kSquaresDown * kSquaresAcross; ++square) {
    const int p = square / kSquaresAcross, q = square % kSquaresAcross;
    finish_square(args, batch, first_row + 64 * p + 4 * down, first_column + 64 * q + 4 * across, sums[p][q]);
  }
}
