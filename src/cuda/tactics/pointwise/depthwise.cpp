#include <algorithm>

#include "core/fail.h"
#include "cuda/codegen/functor.h"
#include "cuda/codegen/kernel_source.h"
#include "cuda/tactics/arithmetic.h"
#include "cuda/tactics/pointwise/pointwise.h"
#include "cuda/tactics/programs.h"

namespace tiercel::cuda {
namespace {

using plan::ScalarProgram;

constexpr int kDepthwiseThreads = 128;

void add_runs(const Problem& problem, std::optional<int> transposed, std::int64_t run, Candidates& candidates) {
  const plan::Kernel& kernel = problem.kernel;
  const std::vector<ir::Window>& windows = kernel.anchored_by<ir::Conv>()->windows;
  const ir::Window& across = windows.back();
  const ScalarProgram& image = kernel.operands[0];
  const ScalarProgram& weights = kernel.operands[1];
  const Expr& channels = image.space.back();
  const int width = widest_vector(channels, 4);

  // Threads take a few sectors of channels, and then go down the image, where their windows overlap the most.
  const int strip = widest_vector(channels, 8 * width);
  Shape items{image.space[0], ceil_div(across.output, run), channels / strip};
  Shape lines;
  for (const ir::Window& window : std::span(windows).first(windows.size() - 1)) {
    items.push_back(window.output);
    lines.emplace_back(window.size);
  }
  items.emplace_back(strip);
  const Expr count = product(items);
  const auto item_on = [&](int axis) { return unflatten(Expr::index(axis, count), items); };
  const auto channel_of = [&](const Shape& item) { return item[2] * strip + item.back(); };

  const Shape item = item_on(2);
  const Shape line = unflatten(Expr::index(0, product(lines)), lines);
  const Shape inputs{product(lines), ((run - 1) * across.stride) + across.size, count};
  ir::IndexMap pixel{{item[0]}, {}};
  for (std::size_t i = 0; i < lines.size(); ++i)
    add_window_axis(pixel, windows[i], image.space[i + 1], item[i + 3], line[i]);
  add_window_axis(pixel, across, image.space[lines.size() + 1], item[1] * run, Expr::index(1, inputs[1]));
  pixel.coordinates.push_back(channel_of(item));

  const Shape taps{product(lines), across.size, count};
  Shape tap = line;
  tap.insert(tap.begin(), channel_of(item));
  tap.insert(tap.end(), {Expr::index(1, taps[1]), 0});
  const Expr number = Expr::index(0, taps[0]) * across.size + Expr::index(1, taps[1]);
  const ScalarProgram factors =
      transposed ? load_of({*transposed, number * channels + tap[0], {}, {}}, taps, weights.instructions.back().dtype)
                 : weights.reindexed(taps, tap);

  const Shape own = item_on(1);
  const Expr x = own[1] * run + Expr::index(0, run);
  Shape result{own[0]};
  result.insert(result.end(), own.begin() + 3, own.end() - 1);
  result.insert(result.end(), {x, channel_of(own)});

  KernelSource(problem, candidates.add(problem, fmt::format("depthwise run {} x{}", run, width)))
      .constant("kThreads", kDepthwiseThreads)
      .constant("kRun", run)
      .constant("kTaps", across.size)
      .constant("kStride", across.stride)
      .size("lines", product(lines))
      .size("vectors", count / width)
      .loader("Image", widened(operand_at(image, inputs, pixel)), width)
      .loader("Weights", widened(factors), width)
      .epilogue(guarded(kernel.epilogue.reindexed({run, count}, result), {across.output - 1 - x}), width)
      .launch("depthwise", ceil_div(count / width, kDepthwiseThreads), kDepthwiseThreads);
}

}  // namespace

void add_depthwise_runs(const Problem& problem, std::optional<int> weights, Candidates& candidates) {
  constexpr std::int64_t kFewestTaps = 5;
  constexpr std::int64_t kMostTaps = 64;
  const plan::Kernel& kernel = problem.kernel;
  const auto* conv = kernel.anchored_by<ir::Conv>();
  if (conv == nullptr || conv->windows.empty() || kernel.operands[0].space.back() != conv->groups ||
      kernel.epilogue.space.back() != conv->groups) {
    return;
  }
  const ir::Window& across = conv->windows.back();
  const DType dtype = kernel.operands[0].instructions.back().dtype;
  if (!(is_float(dtype) || is_code(dtype)) || item_size(dtype) > 4 || across.size < kFewestTaps ||
      across.size > kMostTaps || across.dilation != 1 || across.stride > 2) {
    return;
  }
  // Short runs leave more threads, and long ones load less.
  const std::int64_t pixels = problem.typical(across.output);
  const std::int64_t results = problem.typical(product(kernel.epilogue.space));
  const std::int64_t enough = std::int64_t{problem.processors()} * 4096;
  add_runs(problem, weights, 4, candidates);
  if (results >= enough) candidates.prefer_last();
  if (pixels < 7) return;
  add_runs(problem, weights, pixels % 7 == 0 ? 7 : 8, candidates);
  if (results >= 4 * enough) candidates.prefer_last();
}

}  // namespace tiercel::cuda
