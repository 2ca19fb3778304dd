// The epilogue of a warp's patch of 16 rows and 32 columns, straight from the tensor cores' registers.
// These give a thread four pairs of columns, 8 apart. With kShuffledColumns, the right operand's rows were loaded in
// the order that makes those 8 neighbouring columns, so that each thread stores 16 bytes at once.
// Given: kShuffledColumns, rows(args), columns(args), Epilogue(batch, row, vector).
#pragma once

constexpr int kPatchColumns = 32;
constexpr int kPatchSums = 16;  ///< For each thread.

/// Which column of a patch the tensor cores must see in a given place.
INLINE int column_in_place(int place) { return (place & ~31) | (place & 6) << 2 | (place & 24) >> 2 | (place & 1); }

/// With one half, it is only the upper 8 rows.
template <class Finish = Epilogue, int kHalves = 2>
class Patch {
 public:
  /// Starts the loads that the epilogue needs. Beyond the edges they repeat the last row and column.
  INLINE void fetch(const Args& args, Index batch, Index first_row, Index first_column) {
    UNROLL for (int half = 0; half < kHalves; ++half) {
      UNROLL for (int i = 0; i < kVectors; ++i) {
        inputs_[half][i] = Finish::fetch(args, batch, least(row_of(first_row, half), rows(args) - 1),
                                         least(vector_of(first_column, i), columns(args) / kWidth - 1));
      }
    }
  }

  /// Each of `by_row` is a further result, with a value for each of the thread's rows.
  template <class T, class... ByRow>
  INLINE void finish(const Args& args, Index batch, Index first_row, Index first_column, T* sums,
                     const ByRow*... by_row) const {
    UNROLL for (int half = 0; half < kHalves; ++half) {
      T values[8];
      UNROLL for (int i = 0; i < 8; ++i) values[i] = sums[i / 2 * 4 + half * 2 + i % 2];
      UNROLL for (int i = 0; i < kVectors; ++i) {
        const Index row = row_of(first_row, half), vector = vector_of(first_column, i);
        if (row < rows(args) && vector < columns(args) / kWidth) {
          Finish::finish(args, inputs_[half][i], batch, row, vector, values + i * kWidth,
                         repeated(by_row[half]).lanes...);
        }
      }
      // An epilogue may leave values for the kernel to go on with.
      UNROLL for (int i = 0; i < 8; ++i) sums[i / 2 * 4 + half * 2 + i % 2] = values[i];
    }
  }

 private:
  static constexpr int kWidth = Finish::kWidth;
  static constexpr int kVectors = 8 / kWidth;

  static INLINE Vector<f32, 8> repeated(f32 x) { return {{x, x, x, x, x, x, x, x}}; }
  static INLINE Index row_of(Index first_row, int half) { return first_row + threadIdx.x % 32 / 4 + 8 * half; }
  static INLINE Index vector_of(Index first_column, int i) {
    const int value = i * kWidth, quad = threadIdx.x % 4;
    const int column = kShuffledColumns ? 8 * quad + value : value / 2 * 8 + 2 * quad + value % 2;
    return quotient(first_column, Index(kWidth)) + column / kWidth;
  }

  typename Finish::Inputs inputs_[kHalves][kVectors];
};
