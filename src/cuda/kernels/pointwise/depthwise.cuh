// A depthwise convolution in which a thread computes kRun neighbouring pixels of one vector of channels. It loads each
// input of a line once for all the windows that share it, and a block's threads share lines through the L1 cache.
// Given: kThreads, kRun, kTaps and kStride along a line, lines(args) of a window, vectors(args),
// Image(line, input, vector), Weights(line, tap, vector), Epilogue(pixel, vector).

extern "C" __global__ void __launch_bounds__(kThreads) depthwise(const __grid_constant__ Args args) {
  using Value = Image::Value;
  constexpr int kWidth = Image::kWidth;
  constexpr int kInputs = (kRun - 1) * kStride + kTaps;
  const Index vector = Index(block_number(args)) * kThreads + threadIdx.x;
  wait_for_earlier_kernels();
  if (vector >= vectors(args)) return;

  Value sums[kRun][kWidth] = {};
  ROLLED for (Index line = 0; line < lines(args); ++line) {
    Value inputs[kInputs][kWidth];
    UNROLL for (int i = 0; i < kInputs - kTaps; ++i) Image::read(args, line, i, vector, inputs[i]);
    UNROLL for (int tap = 0; tap < kTaps; ++tap) {
      Value weights[kWidth];
      Weights::read(args, line, tap, vector, weights);
      Image::read(args, line, kInputs - kTaps + tap, vector, inputs[kInputs - kTaps + tap]);
      UNROLL for (int pixel = 0; pixel < kRun; ++pixel) {
        UNROLL for (int lane = 0; lane < kWidth; ++lane) {
          sums[pixel][lane] += inputs[pixel * kStride + tap][lane] * weights[lane];
        }
      }
    }
  }
  UNROLL for (int pixel = 0; pixel < kRun; ++pixel) Epilogue::run(args, pixel, vector, sums[pixel]);
}
