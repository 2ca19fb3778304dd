#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/copy.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tiercel::cpu::HWY_NAMESPACE {
namespace {

/// Dense rows shorter than a vector are stored whole, each over the excess of the last. Tells for how many there is
/// room.
HWY_INLINE Index count_overlapping_rows(Index rows, Index columns, Index stride) {
  return columns < kLanes && stride == columns ? std::max<Index>(0, rows - (kLanes - 1) / columns) : 0;
}

/// Each row of a shallow product needs two or three pointers, so the width of the stores matters.
void point_at_rows(const float* first, Index stride, Index count, const float** rows) {
  for (Index row = 0; row < count; ++row, first += stride) rows[row] = first;
}

void spread(const float* values, Index rows, Index columns, float* out, Index stride) {
  const Index done = count_overlapping_rows(rows, columns, stride);
  for (Index row = 0; row < done; ++row) store(splat(values[row]), out + row * stride);
  for_each_vector(rows - done, columns, [=](Index row, Index column, auto part) HWY_ATTR {
    part.store(splat(values[done + row]), out + (done + row) * stride + column);
  });
}

void read_rows(const float* in, const Index* in_rows, Index rows, Index columns, float* out, Index out_stride) {
  const Index done = count_overlapping_rows(rows, columns, out_stride);
  for (Index row = 0; row < done; ++row) {
    store(in_rows[row] < 0 ? zero() : Part{columns}.load(in + in_rows[row]), out + row * out_stride);
  }
  for_each_vector(rows - done, columns, [=](Index row, Index column, auto part) HWY_ATTR {
    const Index offset = in_rows[done + row];
    part.store(offset < 0 ? zero() : part.load(in + offset + column), out + (done + row) * out_stride + column);
  });
}

void write_rows(const float* in, Index in_stride, Index rows, Index columns, float* out, const Index* out_rows) {
  for_each_vector(rows, columns, [&](Index row, Index column, auto part) HWY_ATTR {
    if (out_rows[row] >= 0) part.store(part.load(in + row * in_stride + column), out + out_rows[row] + column);
  });
}

template <int kSources, typename Columns>
HWY_INLINE void shuffle_down(const float* in, std::span<const Index> in_rows, const Shuffle& shuffle, Columns part,
                             float* out, Index out_stride) {
  const hn::RebindToSigned<Floats> integers;
  const auto picks = hn::LoadU(integers, shuffle.picks);
  const auto lanes = hn::IndicesFromVec(Floats(), hn::And(picks, hn::Set(integers, kLanes - 1)));
  const float* sources[kSources];
  Mask takes[kSources];
  TIERCEL_UNROLLED
  for (int i = 0; i < kSources; ++i) {
    sources[i] = in + shuffle.starts[i];
    takes[i] = hn::RebindMask(Floats(), hn::Gt(picks, hn::Set(integers, (i * kLanes) - 1)));
  }
  for (const Index row : in_rows) {
    if (row >= 0) {
      Vector picked = zero();
      TIERCEL_UNROLLED
      for (int i = 0; i < kSources; ++i)
        picked = hn::IfThenElse(takes[i], hn::TableLookupLanes(load(sources[i] + row), lanes), picked);
      part.store(picked, out);
    }
    out += out_stride;
  }
}

void shuffle_rows(const float* in, const Index* in_rows, Index rows, const Shuffle* shuffles, Index columns, float* out,
                  Index out_stride) {
  for_each_vector(columns, [&](Index column, auto part) HWY_ATTR {
    const Shuffle& shuffle = shuffles[column / kLanes];
    if (shuffle.sources <= 2)
      return shuffle_down<2>(in, {in_rows, in_rows + rows}, shuffle, part, out + column, out_stride);
    shuffle_down<Shuffle::kMostSources>(in, {in_rows, in_rows + rows}, shuffle, part, out + column, out_stride);
  });
}

/// Stands in for a list of row offsets.
struct Strided {
  Index stride;
  HWY_INLINE Index operator[](Index row) const { return row * stride; }
};

#if HWY_TARGET != HWY_SCALAR
/// Transposes each 128-bit block across four vectors.
template <typename Tag>
HWY_INLINE void transpose_blocks(Tag tag, hn::Vec<Tag>* v) {
  const auto even_low = hn::InterleaveLower(tag, v[0], v[2]);
  const auto odd_low = hn::InterleaveLower(tag, v[1], v[3]);
  const auto even_high = hn::InterleaveUpper(tag, v[0], v[2]);
  const auto odd_high = hn::InterleaveUpper(tag, v[1], v[3]);
  v[0] = hn::InterleaveLower(tag, even_low, odd_low);
  v[1] = hn::InterleaveUpper(tag, even_low, odd_low);
  v[2] = hn::InterleaveLower(tag, even_high, odd_high);
  v[3] = hn::InterleaveUpper(tag, even_high, odd_high);
}

/// Transposes `kHeight` rows of four columns. Eight rows are loaded in pairs, which saves the shuffles across blocks.
template <int kHeight, typename Offsets>
HWY_INLINE void transpose_piece(const float* in, Offsets in_rows, Index top, Index left, float* out, Offsets out_rows) {
  const hn::FixedTag<float, 4> quad;
  const hn::FixedTag<float, kHeight> tag;
  hn::Vec<decltype(tag)> v[4];
  TIERCEL_UNROLLED
  for (int i = 0; i < 4; ++i) {
    const auto lower = hn::LoadU(quad, in + in_rows[top + i] + left);
    if constexpr (kHeight == 4) {
      v[i] = lower;
    } else {
      v[i] = hn::Combine(tag, hn::LoadU(quad, in + in_rows[top + i + 4] + left), lower);
    }
  }
  transpose_blocks(tag, v);
  TIERCEL_UNROLLED
  for (int j = 0; j < 4; ++j) hn::StoreU(v[j], tag, out + out_rows[left + j] + top);
}

/// Runs along the rows that lie further apart, since those may all share a cache set, and fetches what follows them.
/// The last piece in each direction overlaps the one before.
template <int kHeight, typename Offsets>
void transpose_in_pieces(const float* in, Offsets in_rows, Index height, float* out, Offsets out_rows, Index width) {
  constexpr Index kFar = 1024;
  const Index in_gap = std::abs(in_rows[1] - in_rows[0]);
  const Index out_gap = std::abs(out_rows[1] - out_rows[0]);
  if (in_gap >= out_gap) {
    for (Index row = 0; row < height; row += kHeight) {
      const Index top = std::min(row, height - kHeight);
      for (Index left = 0; left < width; left += 4) {
        for (int i = 0; in_gap >= kFar && left % kLineFloats == 0 && i < kHeight; ++i) {
          fetch_soon(in + in_rows[top + i] + width + left);
        }
        transpose_piece<kHeight>(in, in_rows, top, std::min(left, width - 4), out, out_rows);
      }
    }
    return;
  }
  for (Index column = 0; column < width; column += 4) {
    const Index left = std::min(column, width - 4);
    for (Index top = 0; top < height; top += kHeight) {
      for (int j = 0; out_gap >= kFar && top % kLineFloats == 0 && j < 4; ++j) {
        fetch_soon(out + out_rows[left + j] + height + top);
      }
      transpose_piece<kHeight>(in, in_rows, std::min(top, height - kHeight), left, out, out_rows);
    }
  }
}
#endif

template <typename Offsets>
bool are_dense(Offsets rows, Index count, Index length) {
  Index difference = 0;
  for (Index row = 0; row < count; ++row) difference |= rows[row] - rows[0] - row * length;
  return difference == 0;
}

/// Pairs and triples that lie end to end, such as coordinates and colours. Returns how many it has moved.
template <typename Offsets>
Index split_channels(const float* in, Index count, Index channels, float* out, Offsets out_rows) {
  Index done = 0;
  for (Vector a, b, c; done + kLanes <= count; done += kLanes) {
    if (channels == 2) {
      hn::LoadInterleaved2(Floats(), in + 2 * done, a, b);
    } else {
      hn::LoadInterleaved3(Floats(), in + 3 * done, a, b, c);
      store(c, out + out_rows[2] + done);
    }
    store(a, out + out_rows[0] + done);
    store(b, out + out_rows[1] + done);
  }
  return done;
}

template <typename Offsets>
Index join_channels(const float* in, Offsets in_rows, Index channels, Index count, float* out) {
  Index done = 0;
  for (; done + kLanes <= count; done += kLanes) {
    const Vector a = load(in + in_rows[0] + done);
    const Vector b = load(in + in_rows[1] + done);
    if (channels == 2) {
      hn::StoreInterleaved2(a, b, Floats(), out + 2 * done);
    } else {
      hn::StoreInterleaved3(a, b, load(in + in_rows[2] + done), Floats(), out + 3 * done);
    }
  }
  return done;
}

template <typename Offsets>
void transpose_any(const float* in, Offsets in_rows, Index height, float* out, Offsets out_rows, Index width) {
#if HWY_TARGET != HWY_SCALAR
  constexpr int kTall = kLanes >= 8 ? 8 : 4;
  if (width >= 4 && height >= 4) {
    const auto routine = height >= kTall ? transpose_in_pieces<kTall, Offsets> : transpose_in_pieces<4, Offsets>;
    routine(in, in_rows, height, out, out_rows, width);
    return;
  }
#endif
  if (height >= width) {
    const bool splits = (width == 2 || width == 3) && are_dense(in_rows, height, width);
    const Index done = splits ? split_channels(in + in_rows[0], height, width, out, out_rows) : 0;
    for (Index j = 0; j < width; ++j) {
      for (Index i = done; i < height; ++i) out[out_rows[j] + i] = in[in_rows[i] + j];
    }
  } else {
    const bool joins = (height == 2 || height == 3) && are_dense(out_rows, width, height);
    const Index done = joins ? join_channels(in, in_rows, height, width, out + out_rows[0]) : 0;
    for (Index i = 0; i < height; ++i) {
      for (Index j = done; j < width; ++j) out[out_rows[j] + i] = in[in_rows[i] + j];
    }
  }
}

void transpose(const float* in, std::span<const Index> in_rows, float* out, std::span<const Index> out_rows) {
  transpose_any(in, in_rows.data(), std::ssize(in_rows), out, out_rows.data(), std::ssize(out_rows));
}

}  // namespace

void transpose_matrix(const float* in, Index in_stride, Index height, Index width, float* out, Index out_stride) {
  transpose_any(in, Strided{in_stride}, height, out, Strided{out_stride}, width);
}

void add_copy_routines(Routines& routines) {
  routines.point_at_rows = point_at_rows;
  routines.spread = spread;
  routines.read_rows = read_rows;
  routines.write_rows = write_rows;
  routines.shuffle_rows = shuffle_rows;
  routines.transpose = transpose;
}

}  // namespace tiercel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
