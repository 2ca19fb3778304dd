#pragma once

#include "cpu/simd/routines.h"

/// The vector code for quantised tensors.
namespace tiercel::cpu {

/// Four bytes or two int16 that follow each other in a sum. One instruction multiplies two of them into one lane.
using Word = std::int32_t;

/// More steps of a sum, for one vector of columns.
struct ExtraSteps {
  Index count = 0;
  const std::int32_t* positions = nullptr;  ///< In a row of `a`.
  const Word* weights = nullptr;            ///< A vector for each.
};

/// How a strip of rows avoids saturation whatever the weights. Where its codes are small, as they mostly are after a
/// ReLU, the products of several words fit int16 together, which also saves most of the widening.
struct StripPlan {
  static constexpr Index kGroup = 4;

  Index groups = 0;
  const std::int32_t* group_positions = nullptr;  ///< Of each such group's first word.
  Index steps = 0;
  /// For each other step its position, and then a word for each row. Large codes take two steps, with half of them
  /// each.
  const Word* step_words = nullptr;
};

/// `c[r][n] = sum over k of a[r][k] * b[k][n]`, for one panel of `b`. It writes the panel's whole width.
struct CodePanel {
  const Word* a = nullptr;  ///< Dense rows.
  Index rows = 0;
  Index depth = 0;
  const Word* b = nullptr;
  const Word* next_b = nullptr;        ///< As long as `b`, to be fetched into the cache meanwhile. Any address will do.
  const ExtraSteps* extras = nullptr;  ///< Optional: one for each vector.
  const StripPlan* plans = nullptr;    ///< For `multiply_planned`.
  std::int32_t* c = nullptr;
  Index c_stride = 0;
};

struct Bounds {
  float lower = -std::numeric_limits<float>::infinity();
  float upper = std::numeric_limits<float>::infinity();
};

/// What happens to sums of codes, in this order. Where anything is rounded, only a residual may be NaN.
struct Rescaling {
  /// Both may be read up to the end of a whole vector.
  const std::int32_t* sums = nullptr;
  const std::int32_t* corrections = nullptr;  ///< Added to each column.
  Index stride = 0;
  Index rows = 0;
  Index columns = 0;

  const float* scales = nullptr;          ///< For each column.
  const float* const* offsets = nullptr;  ///< For each row, one for each column.

  /// Whether the values pass through codes: they are clamped, rounded, scaled and shifted.
  bool rounds = false;
  Bounds code_bounds;
  float code_scale = 1;
  float code_offset = 0;

  const std::byte* const* residuals = nullptr;  ///< Optional: rows to scale and add.
  DType residual_type = DType::float32;
  float residual_scale = 1;

  Bounds bounds;
  std::byte* const* out = nullptr;
  /// To int8 or uint8, the values are rounded, and `bounds` lie within the type. To int32, they are only corrected.
  DType out_type = DType::float32;
};

/// One panel of a PackedMatMul's weights, over a stretch of its depth that starts and ends at multiples of 16.
struct PackedPanel {
  const std::uint32_t* codes;  ///< 32 bits of each column in turn.
  const float* parameters;     ///< For each block, the columns' scales and then their zero points.
  int bits;
  Index block;
  Index first;
  Index depth;
};

struct CodeRoutines {
  static constexpr Index kVectors = 2;  ///< In a panel.
  static constexpr Index kWinogradChannels = 16;
  static constexpr Index kPlanWords = 5;

  /// The type of the left operand's bytes.
  DType left_type;
  /// Whether `multiply_bytes` is wrong where the sum of two neighbouring products does not fit int16.
  bool saturates;
  void (*multiply_bytes)(const CodePanel& panel);
  bool (*has_top_bit)(const Word* words, Index count);
  void (*flip_top_bits)(Word* words, Index count);

  /// These are there only where bytes saturate.
  void (*multiply_shorts)(const CodePanel& panel);
  /// For weights so small that the products of two words fit int16 together.
  void (*multiply_small_weights)(const CodePanel& panel);
  /// Gives up where a word would take more than `most_cost` times as long as in `multiply_bytes`.
  /// It needs a plan for each row, and `kPlanWords` times the room of `a`.
  bool (*plan_strips)(const CodePanel& panel, double most_cost, StripPlan* plans, Word* room);
  void (*multiply_planned)(const CodePanel& panel);
  /// Each word of bytes becomes two of int16: its even bytes, and then its odd ones.
  void (*widen_left)(const Word* in, Index count, Word* out);
  void (*widen_panel)(const Word* in, Index depth, Word* out);
  /// Winograd's F(2x2, 3x3) on integers. `pixels` are the 16 of one tile. Positions are `stride` apart.
  void (*transform_input)(const std::byte* const* pixels, DType dtype, Index channels, std::int16_t* out, Index stride);
  /// For one panel's width. The weights were transformed to four times their size.
  void (*transform_output)(const std::int32_t* in, Index stride, std::int32_t* const* pixels);

  /// `weights` has a row of `stride` for each tap number, with each weight in the low 16 bits. So has `out` for each
  /// pixel.
  void (*depthwise)(const std::byte* input, DType dtype, const WindowRun& run, const Word* weights, Index stride,
                    std::int32_t* out);
  /// The greatest of each window, as dense floats.
  void (*pool)(const std::byte* input, DType dtype, const WindowRun& run, float* out);
  void (*rescale)(const Rescaling& rescaling);

  /// As in `Converter`, between float lanes and uint8 or int8, by signedness. Writing rounds and saturates.
  void (*read[2])(const std::byte* buffer, Index offset, Index count, void* lanes);
  void (*write[2])(std::byte* buffer, Index offset, Index count, const void* lanes);
  /// `round_cast` that leaves its results in float lanes.
  MapRoutine round;

  /// These two have panels of `Routines::panel_width`.
  void (*unpack)(const PackedPanel& panel, float* out);
  /// For a whole panel.
  void (*multiply_packed)(const PackedPanel& panel, const float* row, float* out);
};

}  // namespace tiercel::cpu
