// Given: what rows.cuh needs, identity(), combine(a, b), Epilogue(row).
#include "rows.cuh"

extern "C" __global__ void __launch_bounds__(kThreads) reduce(const __grid_constant__ Args args) {
  Row row(args);
  const Value total = row.fold(identity(), [](Value x) { return x; }, [](Value a, Value b) { return combine(a, b); });
  if (row.exists && row.member == 0) Epilogue::run(args, row.number, &total);
}
