// Softmax and Norm, which both measure a row and then rescale it.
// Given: what rows.cuh needs, kSoftmax, kLog, kCentred, kEpsilon, kFetchesEarly, Epilogue(row, vector).
#include "rows.cuh"

extern "C" __global__ void __launch_bounds__(kThreads) normalize(const __grid_constant__ Args args) {
  Row row(args);
  // The scale and the bias arrive while the row is being measured.
  Epilogue::Inputs inputs[kFetchesEarly ? kHeld : 1];
  UNROLL for (int i = 0; i < (kFetchesEarly ? kHeld : 0); ++i) {
    if (row.holds(i)) inputs[i] = Epilogue::fetch(args, row.number, row.vector_at(i));
  }

  Value shift = 0;
  Value factor;
  if constexpr (kSoftmax) {
    shift = row.fold(Value(-infinity()), [](Value x) { return x; }, [](Value a, Value b) { return op::max(a, b); });
    // For a logarithm, the peak's own 1 stays out of the sum, which would round away the terms far below it.
    const Value total = row.sum([&](Value x) { return kLog && x - shift == 0 ? 0 : op::exp(x - shift); });
    if constexpr (kLog) {
      factor = log1p(row.sum([&](Value x) { return Value(x == shift); }) - 1 + total);
    } else {
      factor = Value(1) / total;
    }
  } else {
    const Value share = Value(1) / Value(length(args));
    if constexpr (kCentred) {
      // A bare product would leave a row of equal values not quite zero, and a division has a slow path.
      const Value total = row.sum([](Value x) { return x; }), estimate = total * share;
      shift = fma(fma(-estimate, Value(length(args)), total), share, estimate);
    }
    factor = rsqrt(row.sum([&](Value x) { return (x - shift) * (x - shift); }) * share + Value(kEpsilon));
  }

  row.for_each([&](Index vector, const Value* values, int i) {
    Value results[kWidth];
    UNROLL for (int lane = 0; lane < kWidth; ++lane) {
      const Value x = values[lane] - shift;
      results[lane] = !kSoftmax ? x * factor : kLog ? x - factor : op::exp(x) * factor;
    }
    Epilogue::finish(args, kFetchesEarly ? inputs[i] : Epilogue::fetch(args, row.number, vector), row.number, vector,
                     results);
  });
}
