// Max pooling with stride 1 over the two innermost axes: a tile is reduced along its rows, and then down its columns.
// Given: kThreads, kTileHeight, kTileWidth, kWindowHeight, kWindowWidth, height(args), width(args), identity(),
// Padded(plane, y, vector), in which the window of result (y, x) begins at (y, x), and Epilogue(plane, y, vector).

using Value = Padded::Value;
constexpr int kRun = 4;  ///< Results that a thread computes side by side, from one pass over their windows.
constexpr int kHaloHeight = kTileHeight + kWindowHeight - 1;
constexpr int kHaloWidth = kTileWidth + kWindowWidth - 1;
constexpr int kHaloPitch = (kHaloWidth + kRun - 1) / kRun * kRun;

extern "C" __global__ void __launch_bounds__(kThreads) separable_pool(const __grid_constant__ Args args) {
  __shared__ Vector<Value, kRun> tile[kHaloHeight][kHaloPitch / kRun];
  __shared__ Vector<Value, kRun> across[kHaloHeight][kTileWidth / kRun];
  const Index tiles_across = (width(args) + kTileWidth - 1) / kTileWidth;
  const Index tiles_down = (height(args) + kTileHeight - 1) / kTileHeight;
  const Index left = blockIdx.x % tiles_across * kTileWidth;
  const Index top = blockIdx.x / tiles_across % tiles_down * kTileHeight;
  const Index plane = blockIdx.x / tiles_across / tiles_down;
  wait_for_earlier_kernels();

  constexpr int kHaloRuns = kHaloPitch / kRun;
  constexpr int kLoads = (kHaloHeight * kHaloRuns + kThreads - 1) / kThreads;
  Vector<Value, kRun> loaded[kLoads];
  UNROLL for (int step = 0; step < kLoads; ++step) {
    const int i = step * kThreads + threadIdx.x;
    const Index y = least(top + i / kHaloRuns, height(args) + kWindowHeight - 2);
    const Index run = least(left / kRun + i % kHaloRuns, (width(args) + kWindowWidth - 2) / kRun);
    Padded::read(args, plane, y, run, loaded[step].lanes);
  }
  constexpr int kResults = kTileHeight * kTileWidth / kRun / kThreads;
  Epilogue::Inputs inputs[kResults][kRun / Epilogue::kWidth];
  UNROLL for (int step = 0; step < kResults; ++step) {
    const int i = step * kThreads + threadIdx.x;
    UNROLL for (int lane = 0; lane < kRun; lane += Epilogue::kWidth) {
      const Index y = least(top + i / (kTileWidth / kRun), height(args) - 1);
      const Index x = least(left + i % (kTileWidth / kRun) * kRun + lane, width(args) - 1);
      inputs[step][lane / Epilogue::kWidth] = Epilogue::fetch(args, plane, y, x / Epilogue::kWidth);
    }
  }
  UNROLL for (int step = 0; step < kLoads; ++step) {
    const int i = step * kThreads + threadIdx.x;
    if (i < kHaloHeight * kHaloRuns) tile[i / kHaloRuns][i % kHaloRuns] = loaded[step];
  }
  __syncthreads();

  for (int i = threadIdx.x; i < kHaloHeight * kTileWidth / kRun; i += kThreads) {
    const int y = i / (kTileWidth / kRun), run = i % (kTileWidth / kRun);
    constexpr int kRunsRead = (kWindowWidth + 2 * kRun - 2) / kRun;
    Vector<Value, kRun> row[kRunsRead], best;
    UNROLL for (int k = 0; k < kRunsRead; ++k) row[k] = tile[y][run + k];
    UNROLL for (int lane = 0; lane < kRun; ++lane) {
      best.lanes[lane] = identity();
      UNROLL for (int x = lane; x < lane + kWindowWidth; ++x) {
        best.lanes[lane] = op::max(best.lanes[lane], row[x / kRun].lanes[x % kRun]);
      }
    }
    across[y][run] = best;
  }
  __syncthreads();

  UNROLL for (int step = 0; step < kResults; ++step) {
    const int i = step * kThreads + threadIdx.x;
    const int y = i / (kTileWidth / kRun), run = i % (kTileWidth / kRun);
    Vector<Value, kRun> best = across[y][run];
    UNROLL for (int k = 1; k < kWindowHeight; ++k) {
      const Vector<Value, kRun> below = across[y + k][run];
      UNROLL for (int lane = 0; lane < kRun; ++lane) best.lanes[lane] = op::max(best.lanes[lane], below.lanes[lane]);
    }
    UNROLL for (int lane = 0; lane < kRun; lane += Epilogue::kWidth) {
      const Index x = left + run * kRun + lane;
      if (top + y < height(args) && x < width(args)) {
        Epilogue::finish(args, inputs[step][lane / Epilogue::kWidth], plane, top + y, x / Epilogue::kWidth,
                         best.lanes + lane);
      }
    }
  }
}
