// Winograd's F(2x2, 3x3) is exact on integers, if the weights' transform is doubled along each axis. Both transforms
// fit int16, and the sums may wrap around on the way to a result that fits.
#include <algorithm>
#include <array>
#include <utility>

#include "cpu/codes/code_epilogue.h"
#include "cpu/codes/tactics.h"
#include "cpu/steps/sliding.h"

namespace tiercel::cpu {
namespace {

constexpr Index kTilePositions = 16;
/// With more, four times a sum could overflow.
constexpr Index kMostTileChannels = 1824;

/// By panel, then by position, and then in words of two channels.
const Word* transformed_codes(const plan::Kernel& kernel, const Environment& environment, Team& team, Scratch& memory) {
  const Grid grid = make_grid(kernel.operands[1], {0}, {1, 2, 3});
  const Access source(grid, environment);
  const Index channels = grid.columns / 9;
  const Index width = CodeRoutines::kVectors * environment.routines.lanes;
  const Index panel_size = kTilePositions * channels * width;
  auto* packed = memory.take<std::int16_t>(divide_up(grid.rows, width) * panel_size);
  team.for_each(divide_up(grid.rows, width), [&](Worker& worker, Index panel) {
    auto* filters = worker.scratch.take<std::int8_t>(width * grid.columns);
    std::fill_n(filters, width * grid.columns, 0);
    source.load_bytes(worker, {panel * width, std::min(width, grid.rows - panel * width), 0, grid.columns},
                      {filters, grid.columns});
    const auto mixed = [](int a, int b, int c) { return std::array{2 * a, a + b + c, a - b + c, 2 * c}; };
    for (Index c = 0; c < channels; ++c) {
      for (Index column = 0; column < width; ++column) {
        const std::int8_t* taps = filters + column * grid.columns + c;
        const auto line = [&](Index y) {
          return mixed(taps[3 * y * channels], taps[(3 * y + 1) * channels], taps[(3 * y + 2) * channels]);
        };
        const std::array lines = {line(0), line(1), line(2)};
        std::int16_t* out = packed + panel * panel_size + (c / 2 * width + column) * 2 + c % 2;
        for (Index x = 0; x < 4; ++x) {
          const std::array values = mixed(lines[0][x], lines[1][x], lines[2][x]);
          for (Index y = 0; y < 4; ++y) out[(4 * y + x) * channels * width] = static_cast<std::int16_t>(values[y]);
        }
      }
    }
  });
  return reinterpret_cast<const Word*>(packed);
}

/// A task takes whole lines of tiles, so that its pixels are consecutive rows of the epilogue.
class CodeWinogradStep final : public Step {
 public:
  CodeWinogradStep(const plan::Kernel& kernel, const Environment& environment, const Word* weights)
      : routines_(*environment.routines.codes),
        sliding_(Sliding::of_conv(kernel)),
        epilogue_(kernel.epilogue, environment),
        weights_(weights),
        buffer_(kernel.operands[0].as_load()->buffer),
        dtype_(dtype_of(kernel.operands[0])),
        channels_(kernel.operands[1].space.back().constant()),
        width_(CodeRoutines::kVectors * environment.routines.lanes),
        across_(divide_up(sliding_.axes()[2].output, 2)),
        zeros_(channels_) {
    constexpr Index kTilesTogether = 56;
    const Index down = divide_up(sliding_.axes()[1].output, 2);
    lines_ = Partition(down, divide_up(down, std::max<Index>(kTilesTogether / across_, 1)));
    const Index tasks = sliding_.axes()[0].output * lines_.parts();
    const bool is_even = tasks % environment.threads == 0 || tasks >= 3 * environment.threads;
    columns_ = Partition(epilogue_.columns(), is_even ? 1 : environment.threads, width_);
  }

  void run(Team& team) const override {
    team.for_each(sliding_.axes()[0].output * lines_.parts() * columns_.parts(), [&](Worker& worker, Index task) {
      run_task(worker, task / columns_.parts() / lines_.parts(), task / columns_.parts() % lines_.parts(),
               task % columns_.parts());
    });
  }

 private:
  static constexpr Index kChunk = 64;
  /// Keeps the positions out of each other's cache sets.
  static constexpr Index kGap = 32;

  void transform_inputs(const Worker& worker, Index image, Index first_line, Index tiles, std::int16_t* out,
                        Index stride) const {
    const SlidingAxis& down = sliding_.axes()[1];
    const SlidingAxis& across = sliding_.axes()[2];
    const std::byte* input = worker.buffers[buffer_] + sliding_.base() + image * sliding_.axes()[0].memory_stride;
    std::array<const std::byte*, kTilePositions> pixels{};
    for (Index tile = 0; tile < tiles; ++tile) {
      const auto [line, column] = divide(tile, across_);
      for (Index i = 0; i < kTilePositions; ++i) {
        const Index y = 2 * (first_line + line) - down.pad + i / 4;
        const Index x = 2 * column - across.pad + i % 4;
        const bool is_inside = y >= 0 && y < down.input && x >= 0 && x < across.input;
        pixels[i] = is_inside ? input + y * down.memory_stride + x * across.memory_stride : zeros_.data();
      }
      routines_.transform_input(pixels.data(), dtype_, channels_, out + tile * channels_, stride);
    }
  }

  void run_task(Worker& worker, Index image, Index line_part, Index column_part) const {
    const Index height = sliding_.axes()[1].output;
    const Index length = sliding_.axes()[2].output;
    const Index top = 2 * lines_.first(line_part);
    const Index tiles = lines_.size(line_part) * across_;
    const Index input_stride = tiles * channels_ + kGap;
    auto* inputs = worker.scratch.take<std::int16_t>(kTilePositions * input_stride);
    transform_inputs(worker, image, lines_.first(line_part), tiles, inputs, input_stride);

    const Index product_stride = tiles * width_ + kGap / 2;
    auto* products = worker.scratch.take<std::int32_t>(kTilePositions * product_stride);
    auto* sums = worker.scratch.take<std::int32_t>(4 * tiles * kChunk);
    auto* discarded = worker.scratch.take<std::int32_t>(width_);
    Tile tile = {(image * height + top) * length, std::min(2 * lines_.size(line_part), height - top) * length};
    CodePanel panel = {.rows = tiles, .depth = channels_ / 2, .c_stride = width_};
    const Index end = columns_.first(column_part + 1);
    for (tile.column = columns_.first(column_part); tile.column < end; tile.column += kChunk) {
      tile.columns = std::min(kChunk, end - tile.column);
      for (Index done = 0; done < tile.columns; done += width_) {
        panel.next_b = weights_ + (tile.column + done) * kTilePositions * panel.depth;
        for (Index position = 0; position < kTilePositions; ++position) {
          panel.a = reinterpret_cast<const Word*>(inputs + position * input_stride);
          panel.b = std::exchange(panel.next_b, panel.next_b + panel.depth * width_);
          panel.c = products + position * product_stride;
          routines_.multiply_shorts(panel);
        }
        const std::int32_t* in = products;
        for (Index y = 0; y < 2 * lines_.size(line_part); y += 2) {
          for (Index x = 0; x < length; x += 2, in += width_) {
            std::int32_t* first = sums + (y * length + x) * kChunk + done;
            const bool is_whole = x + 1 < length;
            const std::array pixels = {first, is_whole ? first + kChunk : discarded, first + length * kChunk,
                                       is_whole ? first + (length + 1) * kChunk : discarded};
            routines_.transform_output(in, product_stride, pixels.data());
          }
        }
      }
      epilogue_.run(worker, tile, {sums, kChunk}, nullptr);
    }
  }

  const CodeRoutines& routines_;
  Sliding sliding_;
  CodeEpilogue epilogue_;
  const Word* weights_;
  int buffer_;
  DType dtype_;
  Index channels_;
  Index width_;
  Index across_;  ///< Tiles in a line.
  std::vector<std::byte> zeros_;
  Partition lines_;
  Partition columns_;
};

}  // namespace

std::vector<Tactic> code_winograd_tactics(const Request& request) {
  const ir::Conv& conv = *request.typical.anchored_by<ir::Conv>();
  const Shape& weights = request.typical.operands[1].space;
  const Index channels = weights.back().constant();
  const auto suits = [](const ir::Window& window) {
    return window.size == 3 && window.stride == 1 && window.dilation == 1;
  };
  if (!request.environment.routines.codes->saturates || conv.groups != 1 || conv.windows.size() != 2 ||
      !std::ranges::all_of(conv.windows, suits) || channels == 0 || channels % CodeRoutines::kWinogradChannels != 0 ||
      channels > kMostTileChannels) {
    return {};
  }
  const Shape& result = request.typical.epilogue.space;
  const auto tiles = static_cast<double>((result[0] * ceil_div(result[1], 2) * ceil_div(result[2], 2)).constant());
  const auto filters = static_cast<double>(weights[0].constant());
  const double count = kTilePositions * filters * static_cast<double>(channels);
  // Its weights take 3.6 times the memory, so it must save much.
  constexpr double kSlowness = 1.8;
  constexpr double kCyclesPerTransformed = 2;
  const double cost = code_product_cost(request.environment.routines, kSlowness * tiles * count, 2 * count) +
                      kCyclesPerTransformed * tiles * (filters + static_cast<double>(channels));
  return {{"8-bit winograd 2x2", cost,
           [](const plan::Kernel& kernel, const Environment& environment, const float* packed) {
             return std::make_unique<CodeWinogradStep>(kernel, environment, reinterpret_cast<const Word*>(packed));
           },
           [](const plan::Kernel& kernel, const Environment& environment, Team& team, Scratch& memory) {
             return reinterpret_cast<const float*>(transformed_codes(kernel, environment, team, memory));
           }}};
}

}  // namespace tiercel::cpu
