#include <algorithm>
#include <array>

#include "cpu/steps/conv.h"
#include "cpu/steps/product_epilogue.h"
#include "cpu/steps/sliding.h"

namespace tiercel::cpu {
namespace {

constexpr Index kWindow = 3;
constexpr Index kLargestSide = 6;
/// Output channels are worked through this many at a time.
constexpr Index kChannelBlock = 64;

/// F(outputs x outputs, 3 x 3), and where its transformed weights lie: by block of output channels, then by position in
/// the tile, and then in panels. That is the order in which they are used.
struct Form {
  Index outputs;
  Index side;
  Index positions;
  Index channels;
  Index block_width;

  Form(Index tile_outputs, const Shape& weights, const Routines& routines)
      : outputs(tile_outputs),
        side(outputs + kWindow - 1),
        positions(side * side),
        channels(weights.back().constant()),
        block_width(std::min(kChannelBlock, round_up(weights.front().constant(), routines.panel_width))) {}

  [[nodiscard]] Index weight_offset(Index block, Index position) const {
    return (block * positions + position) * channels * block_width;
  }
};

/// Row `i` evaluates a filter at point `i`, divided by the product of the distances to the other finite points.
std::vector<std::array<double, kWindow>> filter_transform(Index outputs) {
  const std::vector<double> points =
      outputs == 2 ? std::vector<double>{0, 1, -1}
                   : std::vector<double>{0, kWinogradNear, -kWinogradNear, kWinogradFar, -kWinogradFar};
  std::vector<std::array<double, kWindow>> rows;
  for (const double point : points) {
    double scale = 1;
    for (const double other : points) scale /= other == point ? 1 : point - other;
    rows.push_back({scale, scale * point, scale * point * point});
  }
  rows.push_back({0, 0, 1});
  return rows;
}

const float* pack(Index outputs, const plan::Kernel& kernel, const Environment& environment, Team& team,
                  Scratch& memory) {
  const Form form(outputs, kernel.operands[1].space, environment.routines);
  const Grid grid = conv_weight_grid(kernel);
  const Access weights(grid, environment);
  const auto transform = filter_transform(outputs);
  const Index width = environment.routines.panel_width;
  const Index size = form.channels * width;
  auto* packed = memory.take<float>(form.weight_offset(divide_up(grid.columns, kChannelBlock), 0));

  team.for_each(divide_up(grid.columns, width), [&](Worker& worker, Index panel) {
    const Index column = panel * width;
    auto* taps = worker.scratch.take<float>(kWindow * kWindow * size);
    auto* line = worker.scratch.take<double>(kWindow * size);
    std::fill_n(taps, kWindow * kWindow * size, 0.0F);
    weights.load(worker, {0, grid.rows, column, std::min(width, grid.columns - column)}, {taps, width});
    for (Index y = 0; y < form.side; ++y) {
      const auto [top, middle, bottom] = transform[y];
      const Index count = kWindow * size;
      for (Index i = 0; i < count; ++i)
        line[i] = top * taps[i] + middle * taps[count + i] + bottom * taps[2 * count + i];
      for (Index x = 0; x < form.side; ++x) {
        const auto [left, centre, right] = transform[x];
        float* out = packed + form.weight_offset(column / kChannelBlock, y * form.side + x) +
                     column % kChannelBlock * form.channels;
        for (Index i = 0; i < size; ++i)
          out[i] = static_cast<float>(left * line[i] + centre * line[size + i] + right * line[2 * size + i]);
      }
    }
  });
  return packed;
}

/// Each task takes a few dozen tiles through both transforms and the products between them, all within the cache.
class WinogradStep final : public Step {
 public:
  WinogradStep(Index outputs, const plan::Kernel& kernel, const Environment& environment, const float* packed)
      : routines_(environment.routines),
        transforms_(outputs == 2 ? routines_.winograd_2x2 : routines_.winograd_4x4),
        form_(outputs, kernel.operands[1].space, routines_),
        sliding_(Sliding::of_conv(kernel)),
        epilogue_(make_grid(kernel.epilogue), environment),
        buffer_(kernel.operands[0].as_load()->buffer),
        packed_(packed),
        zeros_(form_.channels),
        tiles_down_(divide_up(vertical().output, outputs)),
        tiles_across_(divide_up(horizontal().output, outputs)) {
    // More tiles use each fetch of the weights more often, but push the transformed tiles out of the cache.
    const Index tiles = sliding_.axes()[0].output * tiles_down_ * tiles_across_;
    const Index most = form_.channels * epilogue_.columns() <= 64 * 64 ? 24 : 48;
    const Index blocks = divide_up(epilogue_.columns(), kChannelBlock);
    const auto products = static_cast<double>(tiles * form_.positions * form_.channels * epilogue_.columns());
    const Index threads = std::min(environment.threads, task_count(environment, products / 3));
    // A few tiles over are cheaper than each thread reading all the weights.
    Index tile_parts = 3 * tiles <= 4 * most ? 1 : divide_up(tiles, most);
    if (tile_parts > 1 || blocks < threads) tile_parts = round_up(tile_parts, threads);
    tiles_ = Partition(tiles, tile_parts, tiles < 4 * most ? 2 : kStripRows);
    blocks_ = Partition(blocks, divide_up(threads, tiles_.parts()));
  }

  void run(Team& team) const override {
    team.for_each(tiles_.parts() * blocks_.parts(), [&](Worker& worker, Index task) {
      const Index first = tiles_.first(task / blocks_.parts());
      const Index count = tiles_.size(task / blocks_.parts());
      const Domain in = make_domain(worker, count, form_.channels);
      const Domain out = make_domain(worker, count, form_.block_width);
      for (Index tile = 0; tile < count; ++tile)
        transform_input(worker, first + tile, in.tiles[tile], in.position_stride);
      const Index part = task % blocks_.parts();
      for (Index block = blocks_.first(part); block < blocks_.first(part + 1); ++block) {
        const Index columns = std::min(kChannelBlock, epilogue_.columns() - block * kChannelBlock);
        multiply(in, out, count, block, columns);
        transform_outputs(worker, out, {first, count, block * kChannelBlock, columns});
      }
    });
  }

 private:
  /// For each position in a tile, a matrix of tiles by channels.
  struct Domain {
    float** tiles;
    Index position_stride;
  };

  [[nodiscard]] const SlidingAxis& vertical() const { return sliding_.axes()[1]; }
  [[nodiscard]] const SlidingAxis& horizontal() const { return sliding_.axes()[2]; }

  Domain make_domain(Worker& worker, Index tiles, Index channels) const {
    const Index stride = round_up(channels, routines_.lanes);
    // An odd number of cache lines spreads one tile's positions over the cache's sets.
    const Domain domain = {worker.scratch.take<float*>(tiles), round_up(tiles * stride, kMaxLanes) | kMaxLanes};
    auto* data = worker.scratch.take<float>(form_.positions * domain.position_stride);
    for (Index tile = 0; tile < tiles; ++tile) domain.tiles[tile] = data + tile * stride;
    return domain;
  }

  void transform_input(Worker& worker, Index tile, float* out, Index position_stride) const {
    const Index line = tile / tiles_across_;
    const Index top = line % tiles_down_ * form_.outputs - vertical().pad;
    const Index left = tile % tiles_across_ * form_.outputs - horizontal().pad;
    const float* image = reinterpret_cast<const float*>(worker.buffers[buffer_]) + sliding_.base() +
                         line / tiles_down_ * sliding_.axes()[0].memory_stride;
    std::array<const float*, kLargestSide * kLargestSide> pixels;
    const float** pixel = pixels.data();
    for (Index y = top; y < top + form_.side; ++y) {
      for (Index x = left; x < left + form_.side; ++x) {
        const bool inside = y >= 0 && y < vertical().input && x >= 0 && x < horizontal().input;
        *pixel++ = inside ? image + y * vertical().memory_stride + x * horizontal().memory_stride : zeros_.data();
      }
    }
    transforms_.transform_input(pixels.data(), form_.channels, out, position_stride);
  }

  void multiply(const Domain& in, const Domain& out, Index tiles, Index block, Index columns) const {
    ProductBlock product = {.a = in.tiles,
                            .depth = form_.channels,
                            .panel_stride = form_.channels * routines_.panel_width,
                            .c = {.rows = out.tiles},
                            .rows = tiles,
                            .columns = round_up(columns, routines_.lanes)};
    for (Index position = 0; position < form_.positions; ++position) {
      product.a_offset = position * in.position_stride;
      product.c_offset = position * out.position_stride;
      product.b = packed_ + form_.weight_offset(block, position);
      product.next_b = packed_ + form_.weight_offset(block, position + 1);
      routines_.multiply(product);
    }
  }

  /// The rows of `tiles` are tiles. Those that stand side by side share their calls to the epilogue.
  void transform_outputs(Worker& worker, const Domain& out, Tile tiles) const {
    const Index outputs = form_.outputs;
    for (Index done = 0; done < tiles.rows;) {
      const Scratch::Scope scope(worker.scratch);
      const Index line = (tiles.row + done) / tiles_across_;
      const Index across = (tiles.row + done) % tiles_across_;
      const Index count = std::min(tiles.rows - done, tiles_across_ - across);
      const Index top = line % tiles_down_ * outputs;
      const Index height = std::min(outputs, vertical().output - top);
      const Index width = std::min(count * outputs, horizontal().output - across * outputs);
      const Index corner = (line / tiles_down_ * vertical().output + top) * horizontal().output + across * outputs;
      const auto pixels_of = [&](Index y) {
        return Tile{corner + y * horizontal().output, width, tiles.column, tiles.columns};
      };

      std::array<Landing, kLargestSide> lines;
      auto* discarded = worker.scratch.take<float>(tiles.columns);
      for (Index y = 0; y < height; ++y) lines[y] = epilogue_.begin(worker, pixels_of(y), discarded);
      std::array<float*, kLargestSide * kLargestSide> rows;
      std::array<const float*, kLargestSide * kLargestSide> residuals;
      Landing landing = lines[0];
      landing.rows = rows.data();
      if (landing.residuals) landing.residuals = residuals.data();
      for (Index tile = 0; tile < count; ++tile) {
        for (Index y = 0, i = 0; y < outputs; ++y) {
          for (Index x = tile * outputs; x < (tile + 1) * outputs; ++x, ++i) {
            const bool inside = y < height && x < width;
            rows[i] = inside ? lines[y].rows[x] : discarded;
            if (landing.residuals) residuals[i] = inside ? lines[y].residuals[x] : lines[0].residuals[0];
          }
        }
        transforms_.transform_output(out.tiles[done + tile], out.position_stride, tiles.columns, landing);
      }
      for (Index y = 0; y < height; ++y) epilogue_.end(worker, pixels_of(y), lines[y]);
      done += count;
    }
  }

  const Routines& routines_;
  const WinogradRoutines& transforms_;
  Form form_;
  Sliding sliding_;
  ProductEpilogue epilogue_;
  int buffer_;
  const float* packed_;
  std::vector<float> zeros_;
  Index tiles_down_;
  Index tiles_across_;
  Partition tiles_;
  Partition blocks_;
};

double estimate_cost(Index outputs, const Request& request) {
  const Routines& routines = request.environment.routines;
  const Form form(outputs, request.typical.operands[1].space, routines);
  const Dims result = evaluate(request.typical.epilogue.space, {});
  const auto tiles = static_cast<double>(result[0] * divide_up(result[1], outputs) * divide_up(result[2], outputs));
  const auto weights = static_cast<double>(form.positions * form.channels * result[3]);
  constexpr double kCyclesPerTransformedVector = 5;
  const auto vectors = static_cast<double>(
      form.positions * (divide_up(form.channels, routines.lanes) + divide_up(result[3], routines.lanes) + 2));
  return product_cost(routines, tiles * weights, weights) + tiles * vectors * kCyclesPerTransformedVector;
}

}  // namespace

std::vector<Tactic> winograd_tactics(const Request& request) {
  const ir::Conv& conv = *request.general.anchored_by<ir::Conv>();
  const auto fits = [](const ir::Window& w) { return w.size == kWindow && w.stride == 1 && w.dilation == 1; };
  if (conv.groups != 1 || conv.windows.size() != 2 || !std::ranges::all_of(conv.windows, fits)) return {};

  std::vector<Tactic> tactics;
  for (const Index outputs : {2, 4}) {
    tactics.push_back({outputs == 2 ? "winograd 2x2" : "winograd 4x4", estimate_cost(outputs, request),
                       [=](const plan::Kernel& kernel, const Environment& environment, const float* packed) {
                         return std::make_unique<WinogradStep>(outputs, kernel, environment, packed);
                       },
                       [=](const plan::Kernel& kernel, const Environment& environment, Team& team, Scratch& memory) {
                         return pack(outputs, kernel, environment, team, memory);
                       }});
  }
  return tactics;
}

}  // namespace tiercel::cpu
