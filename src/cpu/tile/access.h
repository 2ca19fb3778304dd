#pragma once

#include <optional>
#include <span>
#include <vector>

#include "cpu/environment.h"
#include "cpu/team.h"
#include "cpu/tile/index_function.h"
#include "cpu/tile/lanes.h"

namespace tiercel::cpu {

/// The values of one of an address's lookups over a tile.
struct LookupValues {
  const Index* data;
  Index row_stride;
  Index column_stride;
};

/// Moves tiles between a buffer and lanes. Nearly every address is a row's part plus a column's part, and every guard
/// concerns only one of them. The columns are then studied once, and a tile costs one offset for each row.
/// Tiles go by reference: copying one whose fields were just written stalls the processor.
class Access {
 public:
  /// `lookups_vary` says in which directions the values of the address's lookups differ. `more` is added to its offset.
  Access(const plan::Address& address, const Grid& grid, const Environment& environment, Directions lookups_vary = 0,
         std::span<const Summand> more = {});
  /// For a grid whose program is one load.
  Access(const Grid& grid, const Environment& environment);

  /// For a buffer of int8 or uint8: makes `load` give float lanes, and `store` round them.
  void use_float_lanes();

  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] Directions variation() const { return variation_; }
  /// Whether rows are neighbours in memory and columns are not.
  [[nodiscard]] bool transposes() const;
  [[nodiscard]] bool shuffles() const { return !shuffles_.empty(); }
  /// Whether the buffer is too large to be near at hand.
  [[nodiscard]] bool streams() const { return streams_; }

  /// Whether each row is contiguous or wholly masked, and whether the buffer holds floats too.
  [[nodiscard]] bool has_rows() const { return column_step_ == 1 && lookups_.empty(); }
  [[nodiscard]] bool has_float_rows() const { return dtype_ == DType::float32 && has_rows(); }
  [[nodiscard]] bool has_row_guards() const { return !guards_.empty(); }
  /// The start of each of the tile's rows, or `masked` for those that the guards exclude. Needs `has_float_rows`.
  void locate_rows(Worker& worker, const Tile& tile, float* masked, float** rows) const;
  /// The same for any type, in scratch memory. Needs `has_rows`.
  [[nodiscard]] std::byte* const* locate_bytes(Worker& worker, const Tile& tile, std::byte* masked) const;
  /// For a buffer of int8 or uint8: copies the tile as it is.
  void load_bytes(Worker& worker, const Tile& tile, Matrix out) const;

  /// The tile where it lies, if it is a matrix of lanes already.
  [[nodiscard]] std::optional<Matrix> in_place(const Worker& worker, const Tile& tile) const;
  /// The tile in place, or else a copy in scratch memory.
  [[nodiscard]] Matrix view(Worker& worker, const Tile& tile) const;
  void load(Worker& worker, const Tile& tile, Matrix out, std::span<const LookupValues> lookups = {}) const;
  /// Elements are stored in row-major order wherever two could land in one place.
  void store(Worker& worker, const Tile& tile, Matrix in, std::span<const LookupValues> lookups = {},
             const LaneOp* combine = nullptr) const;

 private:
  /// Columns that are neighbours in memory.
  struct Segment {
    Index column;
    Index count;
    Index offset;
  };
  struct Lookup {
    Index extent;
    Index stride;
  };
  enum class Pattern : std::uint8_t {
    segments,   ///< `segments_` covers the columns that are not masked.
    scattered,  ///< Each column has an offset: from `column_offsets_`, or else by `column_step_`.
    irregular,  ///< Rows differ in more than where they start.
  };

  [[nodiscard]] std::optional<bool> guards_hold(const Tile& tile) const;
  /// Where a tile of bytes starts, if it is one run both in memory and in its lanes.
  [[nodiscard]] std::optional<Index> start_of_byte_run(const Tile& tile, const Matrix& lanes) const;
  void plan_shuffles(std::span<const Index> offsets);
  void study_columns(Index columns, std::span<const GridFunction> guards);
  /// Nothing where there would be too many.
  [[nodiscard]] std::optional<std::vector<Segment>> find_segments(Index columns,
                                                                  std::span<const GridFunction> guards) const;
  [[nodiscard]] const Index* row_offsets(Worker& worker, const Tile& tile, std::span<const LookupValues> lookups) const;
  [[nodiscard]] const Index* column_offsets(Worker& worker, const Tile& tile) const;
  [[nodiscard]] const Index* element_offsets(Worker& worker, const Tile& tile, Index row,
                                             std::span<const LookupValues> lookups) const;
  template <typename Visit>
  void for_each_segment(const Tile& tile, const Visit& visit) const;
  template <typename Block, typename Single>
  void for_each_row_group(Worker& worker, const Tile& tile, const Index* rows, Index stride, bool in_order,
                          const Block& block, const Single& single) const;

  const Routines* routines_;
  int buffer_;
  DType dtype_;
  bool streams_;
  Converter converter_;
  Index lane_size_;
  GridFunction offset_;
  std::vector<GridFunction> guards_;  ///< Without those that `study_columns` has dealt with.
  std::vector<Lookup> lookups_;
  Directions variation_ = 0;

  Pattern pattern_ = Pattern::irregular;
  /// Columns are counted from the one that lies first in memory, so that a negative offset always means masked.
  Index least_column_offset_ = 0;
  Index column_step_ = 0;
  std::vector<Index> column_offsets_;
  std::vector<Segment> segments_;
  std::vector<Shuffle>
      shuffles_;  ///< For floats in short segments, where every vector of columns lies in a few of memory.
  bool masks_columns_ = false;
};

}  // namespace tiercel::cpu
