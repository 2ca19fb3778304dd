#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>

#include "ir/scalar_op.h"

namespace tiercel::cpu {

/// Counts, positions and strides, all in elements.
using Index = std::int64_t;

constexpr Index divide_up(Index a, Index b) { return (a + b - 1) / b; }
constexpr Index round_up(Index a, Index b) { return divide_up(a, b) * b; }

struct Division {
  Index quotient;
  Index remainder;
};
/// For numbers that are not negative. Some processors take four times as long over 64 bits as over 32.
constexpr Division divide(Index a, Index b) {
  if (a < b) return {0, a};
  const bool is_short = a <= std::numeric_limits<std::uint32_t>::max();
  const Index quotient = is_short ? static_cast<std::uint32_t>(a) / static_cast<std::uint32_t>(b) : a / b;
  return {quotient, a - quotient * b};
}

/// No target has more floats in a vector.
constexpr Index kMaxLanes = 16;
/// The rows of a register tile. Six row pointers leave enough general registers for the rest of the loop.
constexpr Index kStripRows = 6;

/// A matrix that a scalar op reads. A `stride` of 0 repeats one row; a `column_mask` of 0 repeats `kMaxLanes` values.
struct MapOperand {
  const void* data = nullptr;
  Index stride = 0;
  Index column_mask = -1;
  bool streams = false;  ///< Whether it may be far from the cache. Only a `Sequence` is slow enough to need telling.
};

/// One scalar op over a matrix. Bools are held as the floats 0 and 1.
struct Map {
  MapOperand in[3];
  void* out = nullptr;
  Index out_stride = 0;
  Index rows = 0;
  Index columns = 0;
  ir::ScalarOp op = ir::ScalarOp::cast;
  DType from = DType::float32;  ///< The last operand's type.
  DType to = DType::float32;
};
using MapRoutine = void (*)(const Map&);

/// `value = op(value, operand)`, where `op` is one of the four of arithmetic, `min` or `max`.
struct SequenceStep {
  ir::ScalarOp op = ir::ScalarOp::add;
  bool swapped = false;     ///< The operand is on the left.
  bool is_product = false;  ///< The operand is the product of two matrices.
};

/// Several ops over matrices of floats, with the value kept in registers between them.
struct Sequence {
  std::span<const SequenceStep> steps;
  /// The first value, and then each step's operand or two. Here a `column_mask` of 0 means one float for each row.
  const MapOperand* in = nullptr;
  float* out = nullptr;
  Index out_stride = 0;
  Index rows = 0;
  Index columns = 0;
  bool out_streams = false;
};

/// Where sums of products go, and what happens to them while they are still in registers.
struct Landing {
  float* const* rows = nullptr;
  const float* const* residuals = nullptr;  ///< Optional: a row to add to each row.
  const float* bias = nullptr;              ///< Optional: one for each column.
  bool clamps = false;
  float lower = -std::numeric_limits<float>::infinity();
  float upper = std::numeric_limits<float>::infinity();

  [[nodiscard]] constexpr Landing from_row(Index first) const {
    return {rows + first, residuals ? residuals + first : nullptr, bias, clamps, lower, upper};
  }
};

/// `c[r][n] = sum over t and k of a[t * tap_stride + r][a_offset + k] * b[t * depth + k][n]`, with `b` in panels.
struct ProductBlock {
  const float* const* a = nullptr;
  Index a_offset = 0;
  const Index* gather = nullptr;  ///< Optional: `a` is read at `gather[k]` in place of `k`.
  Index taps = 1;
  Index tap_stride = 0;
  Index depth = 0;

  const float* b = nullptr;  ///< Panels of `Routines::panel_width` columns, each row-major and padded to that width.
  Index panel_stride = 0;
  const float* next_b = nullptr;  ///< Optional: the panels that come next, to be fetched into the cache meanwhile.

  Landing c;
  Index c_offset = 0;
  Index rows = 0;
  Index columns = 0;
  bool starts = true;    ///< False adds to what `c` holds, in place of the bias and the residual.
  bool streams = false;  ///< Whether `c` and the residuals may be far from the cache.
  bool finishes = true;  ///< False leaves out the clamp.
};

/// A panel of queries part way through attention. All is transposed, with a query in each column: the softmax then
/// needs no sums across lanes, its weights are already a packed panel, and keys and values are read as they lie.
struct QueryPanel {
  Index queries = 0;
  Index depth = 0;  ///< Of a query or a key.
  Index width = 0;  ///< Of a value.
  /// `depth + width + 2` rows of `Routines::panel_width`: the queries, the weighted sums of the values, and each
  /// query's greatest score and sum of weights.
  float* state = nullptr;
};

struct KeyBlock {
  const float* keys = nullptr;
  Index key_stride = 0;
  const float* values = nullptr;
  Index value_stride = 0;
  Index count = 0;
  bool is_first = true;
  const float* bias = nullptr;  ///< Optional: a row for each query.
  Index bias_stride = 0;
  const float* hidden_score = nullptr;  ///< Optional, as in `ir::Attention`. It needs twice the room for scores.
  float* scores = nullptr;              ///< Room for `count` rows of a panel.
};

struct AttentionRoutines {
  void (*start)(const QueryPanel& panel, const float* queries, Index stride, float scale);
  void (*advance)(const QueryPanel& panel, const KeyBlock& block);
  /// Gives each query's sum of weights.
  const float* (*finish)(const QueryPanel& panel, float* out, Index stride);
};

/// How to make one vector of columns out of a few vectors of memory.
struct Shuffle {
  static constexpr std::int32_t kZero = -1;
  static constexpr std::int32_t kMostSources = 4;
  std::int32_t sources;
  std::int32_t starts[kMostSources];
  std::int32_t picks[kMaxLanes];  ///< A lane of the first vector, `lanes` more for each later one, or `kZero`.
};

/// Rows that a routine works on one by one. The results are dense.
struct Rows {
  const float* data;
  Index stride;
  Index count;
  Index length;
};

/// One position of a sliding window that lies inside the input.
struct Tap {
  Index number;  ///< Its row-major position in the window.
  Index offset;  ///< Of the element that the run's first pixel reads.
};

/// Neighbouring output pixels whose windows are cut alike by the input's borders. Channels are contiguous.
struct WindowRun {
  const float* input = nullptr;
  std::span<const Tap> taps;
  Index pixels = 0;
  Index pixel_step = 0;  ///< In the input.
  Index channels = 0;
  /// Where not 0, the taps come in groups of this many, each a `pixel_step` after the last.
  Index overlapping_taps = 0;
};

/// Whole lines of output under a square window whose middle column never leaves the input. Channels are contiguous.
struct WindowLines {
  static constexpr Index kLargestSize = 5;

  Index size = 0;  ///< The window's.
  /// The first pixel of each line of input: `size` for one line of output, and one more for two. A line that lies
  /// outside points at zeros.
  const float* lines[kLargestSize + 1] = {};
  Index width = 0;  ///< Of the input.
  Index pad = 0;    ///< On the left.
  Index stride = 1;
  Index dilation = 1;
  Index pixels = 0;      ///< In each line of output.
  Index pixel_step = 0;  ///< In the input.
  Index channels = 0;
  Index leg = 0;  ///< In a sweep: how many pixels one vector of channels goes through before the next follows it.
};

/// Moves between square tiles of pixels and Winograd's domain, where each position is a matrix of tiles by channels.
struct WinogradRoutines {
  /// `pixels` points at the channels of each pixel of one input tile.
  void (*transform_input)(const float* const* pixels, Index channels, float* out, Index position_stride);
  /// `landing` has a row for each pixel of one output tile.
  void (*transform_output)(const float* in, Index position_stride, Index channels, const Landing& landing);
};
/// The interpolation points of the 4x4 form are 0, infinity, and these with both signs.
/// They amplify rounding errors less than the usual 1 and 2.
constexpr double kWinogradNear = 0.625;
constexpr double kWinogradFar = 1.5;

/// For each tap a row of places, which are positions or offsets, and one of weights. A column is a point.
struct TapTable {
  Index count;
  const Index* places;
  Index place_stride;
  const float* weights;
  Index weight_stride;
};

/// The axis into which some points' positions are clamped.
struct TapAxis {
  Index points;
  Index extent;
  Index stride;
  bool skips;  ///< Whether a negative position gives the offset -1.
};

/// Each point is the sum of `weights * data[offsets]` down its column of those dense tables, but for negative offsets.
struct Blend {
  const float* data = nullptr;
  const Index* offsets = nullptr;
  const float* weights = nullptr;
  Index terms = 0;
  Index points = 0;
  float* out = nullptr;
  Index out_stride = 0;
};

struct ResampleRoutines {
  /// Combines each of the earlier offsets with each tap of one more axis, counting from its first element in memory.
  void (*add_taps)(const TapTable& earlier, const TapTable& axis, const TapAxis& shape, Index* offsets, float* weights);
  /// A row of results for each point, from lines that begin at its offsets.
  void (*blend_lines)(const Blend& blend, Index columns);
  /// A row of results for each plane, whose start is added to the offsets.
  void (*blend_planes)(const Blend& blend, std::span<const Index> planes);
};

struct CodeRoutines;
struct WarpRows;

/// The vector code for one instruction set.
struct Routines {
  const char* name;
  Index lanes;
  Index panel_width;

  /// Null where the op has no vector form.
  MapRoutine (*float_map)(ir::ScalarOp op);
  /// For int64 lanes: arithmetic, comparisons, selection, and casts from them or to them. Null where there is none.
  MapRoutine (*integer_map)(ir::ScalarOp op, DType from, DType to);
  /// As in `Converter`, for int32.
  void (*read_int32)(const std::byte* buffer, Index offset, Index count, void* lanes);
  void (*write_int32)(std::byte* buffer, Index offset, Index count, const void* lanes);
  MapRoutine map_swish;  ///< `x * sigmoid(x)`.
  void (*map_sequence)(const Sequence& sequence);
  /// `rows[r] = first + r * stride`.
  void (*point_at_rows)(const float* first, Index stride, Index count, const float** rows);
  /// `out[r * stride + c] = values[r]`.
  void (*spread)(const float* values, Index rows, Index columns, float* out, Index stride);
  /// `out[r * out_stride + c] = in[in_rows[r] + c]`, and the reverse. A negative offset reads zeros, and writes
  /// nothing.
  void (*read_rows)(const float* in, const Index* in_rows, Index rows, Index columns, float* out, Index out_stride);
  void (*write_rows)(const float* in, Index in_stride, Index rows, Index columns, float* out, const Index* out_rows);
  /// As `read_rows`, with a `Shuffle` for each vector of columns. It skips the rows whose offset is negative.
  void (*shuffle_rows)(const float* in, const Index* in_rows, Index rows, const Shuffle* shuffles, Index columns,
                       float* out, Index out_stride);
  /// `out[out_rows[j] + i] = in[in_rows[i] + j]`.
  void (*transpose)(const float* in, std::span<const Index> in_rows, float* out, std::span<const Index> out_rows);

  /// `combine` is add, mul, min or max, and `count` is at least 1.
  float (*reduce)(ir::ScalarOp combine, const float* in, Index count);
  void (*softmax)(const Rows& in, bool log, float* out);
  void (*normalize)(const Rows& in, float epsilon, bool centred, float* out);
  /// Each column's mean, or zero unless `centred`, and the sum of its squared distances from that.
  void (*measure_columns)(const Rows& in, bool centred, float* means, float* squares);

  void (*multiply)(const ProductBlock& block);
  AttentionRoutines attention;

  /// `weights` has a row for each tap number. `landing` has a row for each pixel.
  void (*depthwise)(const WindowRun& run, const float* weights, Index weight_stride, const Landing& landing);
  /// One line, for a size of 3, and a stride of 1 or else of 2 with no dilation.
  void (*depthwise_line)(const WindowLines& line, const float* weights, Index weight_stride, const Landing& landing);
  /// Two lines, for a size of 3 or 5 with no stride or dilation.
  void (*depthwise_pair)(const WindowLines& pair, const float* weights, Index weight_stride, const Landing& landing);
  /// `out[x] = sum over k of weights[k * weight_stride] * in[offsets[k] + x]`.
  void (*filter_line)(const float* in, std::span<const Index> offsets, const float* weights, Index weight_stride,
                      Index width, float* out);
  /// `combine` is add or max. The output is dense.
  void (*pool)(ir::ScalarOp combine, const WindowRun& run, float* out);

  const CodeRoutines* codes;
  ResampleRoutines resample;
  void (*warp)(const WarpRows& rows);

  WinogradRoutines winograd_2x2;
  WinogradRoutines winograd_4x4;
};

/// One entry for each instruction set that this processor has, the best first.
std::span<const Routines> supported_routines();

/// For short rows that leave half of the last vector empty, the routines with vectors of half the length if there are
/// any: they need no masks, and their loads straddle no cache lines.
const Routines& routines_for_rows(const Routines& best, Index columns);

}  // namespace tiercel::cpu
