// A program whose loads run along one axis and whose store along another. A block computes a tile in the loads' order,
// turns it in shared memory, and stores it in the store's order.
// Given: kThreads, kTileReads, kTileWrites, reads(args), writes(args), Operand(plane, write, vector of reads),
// Epilogue(plane, read, vector of writes).

extern "C" __global__ void __launch_bounds__(kThreads) transpose(const __grid_constant__ Args args) {
  using Value = Operand::Value;
  // An odd pitch spreads a column over the banks.
  __shared__ Value tile[kTileWrites][kTileReads | 1];
  const u32 across = (reads(args) + kTileReads - 1) / kTileReads;
  const u32 down = (writes(args) + kTileWrites - 1) / kTileWrites;
  const u32 block = block_number(args);
  const Index left = Index(block % across) * kTileReads;
  const Index top = Index(block / across % down) * kTileWrites;
  const Index plane = block / across / down;
  wait_for_earlier_kernels();

  constexpr u32 kReadWidth = Operand::kWidth, kReadVectors = kTileReads / kReadWidth;
  constexpr u32 kLoads = (kTileWrites * kReadVectors + kThreads - 1) / kThreads, kInFlight = kLoads < 4 ? kLoads : 4;
  ROLLED for (u32 done = 0; done < kLoads; done += kInFlight) {
    Value values[kInFlight][kReadWidth];
    UNROLL for (u32 step = 0; step < kInFlight; ++step) {
      const u32 i = (done + step) * kThreads + threadIdx.x;
      const Index write = least<Index>(top + i / kReadVectors, writes(args) - 1);
      const Index read = least<Index>(left + i % kReadVectors * kReadWidth, reads(args) - 1);
      Operand::read(args, plane, write, quotient(read, Index(kReadWidth)), values[step]);
    }
    UNROLL for (u32 step = 0; step < kInFlight; ++step) {
      const u32 i = (done + step) * kThreads + threadIdx.x;
      if (i >= kTileWrites * kReadVectors) continue;
      UNROLL for (u32 lane = 0; lane < kReadWidth; ++lane) {
        tile[i / kReadVectors][i % kReadVectors * kReadWidth + lane] = values[step][lane];
      }
    }
  }
  __syncthreads();

  constexpr u32 kWriteWidth = Epilogue::kWidth, kWriteVectors = kTileWrites / kWriteWidth;
  for (u32 i = threadIdx.x; i < kTileReads * kWriteVectors; i += kThreads) {
    const u32 read = i / kWriteVectors, write = i % kWriteVectors * kWriteWidth;
    if (left + Index(read) >= reads(args) || top + Index(write) >= writes(args)) continue;
    Value values[kWriteWidth];
    UNROLL for (u32 lane = 0; lane < kWriteWidth; ++lane) values[lane] = tile[write + lane][read];
    Epilogue::run(args, plane, left + read, quotient(Index(top + write), Index(kWriteWidth)), values);
  }
}
