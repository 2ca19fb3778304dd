// A running sum or product. A block takes a row, kRun elements a thread at a time; or with kSerial a thread does.
// Given: kThreads, kRun, kSerial, rows(args), length(args), identity(), combine(a, b), Start(row), which is what comes
// before the row, Operand(row, vector), Epilogue(row, vector).
#include "block_scan.cuh"

extern "C" __global__ void __launch_bounds__(kThreads) scan(const __grid_constant__ Args args) {
  using Value = Operand::Value;
  constexpr int kWidth = Operand::kWidth;
  const Index row = kSerial ? Index(blockIdx.x) * kThreads + threadIdx.x : Index(blockIdx.x);
  wait_for_earlier_kernels();
  if (row >= rows(args)) return;

  Value carried;
  Start::read(args, row, &carried);
  for (Index start = 0; start < length(args); start += kSerial ? kRun : kRun * kThreads) {
    const Index first = kSerial ? start : start + Index(threadIdx.x) * kRun;
    Value values[kRun];
    UNROLL for (Value& value : values) value = identity();
    UNROLL for (int i = 0; i < kRun; i += kWidth) {
      if (first + i < length(args)) Operand::read(args, row, quotient(first + i, Index(kWidth)), &values[i]);
    }
    UNROLL for (int i = 1; i < kRun; ++i) values[i] = combine(values[i - 1], values[i]);
    Value total = values[kRun - 1];
    Value before = identity();
    if (!kSerial) before = scan_block<kThreads>(total, before, [](Value a, Value b) { return combine(a, b); }, total);
    UNROLL for (Value& value : values) value = combine(combine(carried, before), value);
    UNROLL for (int i = 0; i < kRun; i += kWidth) {
      if (first + i < length(args)) Epilogue::run(args, row, quotient(first + i, Index(kWidth)), &values[i]);
    }
    carried = combine(carried, total);
  }
}
