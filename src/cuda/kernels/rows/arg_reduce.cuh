// Given: what rows.cuh needs, kLast, identity(), combine(a, b), Epilogue(row).
#include "rows.cuh"

extern "C" __global__ void __launch_bounds__(kThreads) arg_reduce(const __grid_constant__ Args args) {
  Row row(args);
  const Value best = row.fold(identity(), [](Value x) { return x; }, [](Value a, Value b) { return combine(a, b); });
  const auto prefer = [](Index a, Index b) { return kLast ? greatest(a, b) : least(a, b); };
  Index found = kLast ? 0 : greatest<Index>(length(args) - 1, 0);
  row.for_each([&](Index vector, const Value* values, int) {
    UNROLL for (int lane = 0; lane < kWidth; ++lane) {
      if (values[lane] == best || op::is_nan(values[lane])) found = prefer(found, vector * kWidth + lane);
    }
  });
  const i64 position = row.across_team(found, prefer);
  if (row.exists && row.member == 0) Epilogue::run(args, row.number, &position);
}
