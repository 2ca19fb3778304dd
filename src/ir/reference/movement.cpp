#include <algorithm>
#include <array>
#include <cstring>

#include "core/fail.h"
#include "ir/reference/ops.h"

namespace tiercel::ir::reference {
namespace {

/// Calls `run` with an unsigned integer as wide as an element: moving data needs no more than that.
template <typename Run>
void with_word(DType dtype, Run run) {
  switch (item_size(dtype)) {
    case 1: run(std::uint8_t{}); break;
    case 2: run(std::uint16_t{}); break;
    case 4: run(std::uint32_t{}); break;
    default: run(std::uint64_t{}); break;
  }
}

struct Axis {
  std::int64_t extent = 1;
  std::int64_t from = 0;  ///< The stride in the operand.
  std::int64_t to = 0;    ///< The stride in the result.
};

/// Drops axes of extent 1 and joins those that are contiguous in the operand.
std::vector<Axis> joined_axes(const Dims& dims, const Dims& strides) {
  const Dims dense = dense_strides(dims);
  std::vector<Axis> axes;
  for (std::size_t i = 0; i < dims.size(); ++i) {
    if (dims[i] == 1) continue;
    if (!axes.empty() && axes.back().from == strides[i] * dims[i]) {
      axes.back() = {axes.back().extent * dims[i], strides[i], dense[i]};
    } else {
      axes.push_back({dims[i], strides[i], dense[i]});
    }
  }
  if (axes.empty()) axes.push_back({1, 1, 1});
  return axes;
}

/// Tiles keep both sides of a transpose in cache.
template <typename Word>
void copy_plane(const Word* from, Word* to, Axis rows, Axis columns) {
  constexpr std::int64_t kTile = 32;
  const std::int64_t width = rows.extent == 1 ? columns.extent : kTile;
  for (std::int64_t top = 0; top < rows.extent; top += kTile) {
    for (std::int64_t left = 0; left < columns.extent; left += width) {
      const std::int64_t right = std::min(left + width, columns.extent);
      for (std::int64_t r = top; r < std::min(top + kTile, rows.extent); ++r) {
        for (std::int64_t c = left; c < right; ++c) to[(r * rows.to) + c] = from[(r * rows.from) + (c * columns.from)];
      }
    }
  }
}

template <typename Word>
void copy_strided(const Word* from, Word* to, std::span<const Axis> outer, Axis rows, Axis columns) {
  if (outer.empty()) {
    copy_plane(from, to, rows, columns);
    return;
  }
  for (std::int64_t i = 0; i < outer[0].extent; ++i) {
    copy_strided(from + (i * outer[0].from), to + (i * outer[0].to), outer.subspan(1), rows, columns);
  }
}

Array strided_view(const Array& x, const Affine& map, const Call& call) {
  const std::int64_t base = map.base.evaluate(call.sizes);
  std::vector<Axis> axes = joined_axes(call.dims, tiercel::evaluate(map.strides, call.sizes));
  std::int64_t first = base;
  std::int64_t last = base;
  for (const Axis& axis : axes) (axis.from < 0 ? first : last) += axis.from * (axis.extent - 1);
  expect(first >= 0 && last < x.size(), "a view to stay inside its operand");
  if (axes.size() == 1 && axes[0].from == 1 && axes[0].extent == x.size()) return x.reshaped(call.dims);

  const Axis columns = axes.back();
  axes.pop_back();
  Axis rows;
  if (const auto contiguous = std::ranges::find(axes, 1, &Axis::from); contiguous != axes.end()) {
    rows = *contiguous;
    axes.erase(contiguous);
  }
  Array result(call.dtype, call.dims);
  with_word(call.dtype, [&]<typename Word>(Word) {
    copy_strided(x.data<const Word>() + base, result.data<Word>(), axes, rows, columns);
  });
  return result;
}

Array tabulated_view(const Array& x, const View& op, const Expr& position, const Call& call) {
  const IndexTable positions(position, call.dims, call.sizes);
  std::vector<IndexTable> guards;
  guards.reserve(op.read.guards.size());
  for (const Expr& guard : op.read.guards) guards.emplace_back(guard, call.dims, call.sizes);
  const Array fill = Array::scalar(call.dtype, op.fill);

  Array result(call.dtype, call.dims);
  Dims row(row_length(call.dims));
  Dims guard_row(row.size());
  Dims least_guard(row.size());
  for_each_row(call.dims, [&](const Dims& outer, std::int64_t start) {
    std::ranges::fill(least_guard, 0);
    for (const IndexTable& guard : guards) {
      guard.fill_row(outer, guard_row);
      std::ranges::transform(least_guard, guard_row, least_guard.begin(), std::ranges::min);
    }
    positions.fill_row(outer, row);
    with_word(call.dtype, [&]<typename Word>(Word) {
      for (std::size_t i = 0; i < row.size(); ++i) {
        const bool defined = least_guard[i] >= 0;
        expect(!defined || (row[i] >= 0 && row[i] < x.size()), "a view to stay inside its operand");
        result.data<Word>()[start + i] = defined ? x.data<Word>()[row[i]] : *fill.data<Word>();
      }
    });
  });
  return result;
}

/// Calls `visit(position of a row's first element, the row's positions in the data)` over the index operands' space.
template <typename Visit>
void for_each_addressed_row(const Addressing& addressing, const Array& data, std::span<const Array> indices,
                            std::span<const std::int64_t> sizes, Visit visit) {
  const Dims& space = indices.front().dims();
  const Dims strides = dense_strides(data.dims());
  Expr direct = 0;
  std::vector<std::size_t> looked_up;
  for (std::size_t axis = 0; axis < addressing.size(); ++axis) {
    if (const std::optional<Expr>& coordinate = addressing[axis]) {
      direct = direct + *coordinate * strides[axis];
    } else {
      looked_up.push_back(axis);
    }
  }
  const IndexTable table(direct, space, sizes);
  Dims row(row_length(space));
  for_each_row(space, [&](const Dims& outer, std::int64_t start) {
    table.fill_row(outer, row);
    for (std::size_t k = 0; k < looked_up.size(); ++k) {
      const bool wide = indices[k].dtype() == DType::int64;
      const std::int64_t last = data.dims()[looked_up[k]] - 1;
      for (std::size_t i = 0; i < row.size(); ++i) {
        const std::int64_t index =
            wide ? indices[k].data<std::int64_t>()[start + i] : indices[k].data<std::int32_t>()[start + i];
        row[i] += std::clamp<std::int64_t>(index, 0, last) * strides[looked_up[k]];
      }
    }
    for (const std::int64_t position : row) expect(position >= 0 && position < data.size(), "an address in the data");
    visit(start, row);
  });
}

}  // namespace

Array compute(const Iota& op, const Call& call) {
  Array result(DType::int64, call.dims);
  const IndexTable table(op.value, call.dims, call.sizes);
  for_each_row(call.dims, [&](const Dims& outer, std::int64_t start) {
    table.fill_row(outer, {result.data<std::int64_t>() + start, row_length(call.dims)});
  });
  return result;
}

Array compute(const View& op, const Call& call) {
  if (element_count(call.dims) == 0) return {call.dtype, call.dims};
  const Array& x = call.operands[0];
  const Expr position = flatten(op.read.coordinates, to_shape(x.dims())).with_sizes(call.sizes);
  if (op.read.guards.empty()) {
    if (const auto map = as_affine(position, static_cast<int>(call.dims.size()))) return strided_view(x, *map, call);
  }
  return tabulated_view(x, op, position, call);
}

Array compute(const Concat& op, const Call& call) {
  Array result(call.dtype, call.dims);
  if (result.size() == 0) return result;
  const auto rows = static_cast<std::size_t>(element_count(std::span(call.dims).first(op.axis)));
  std::byte* to = result.data();
  for (std::size_t row = 0; row < rows; ++row) {
    for (const Array& piece : call.operands) {
      const std::size_t bytes = piece.bytes() / rows;
      to = std::copy_n(piece.data() + (row * bytes), bytes, to);
    }
  }
  return result;
}

Array compute(const Gather& op, const Call& call) {
  const Array& data = call.operands[0];
  Array result(call.dtype, call.dims);
  if (data.size() == 0) {
    std::fill_n(result.data(), result.bytes(), std::byte{0});
    return result;
  }
  const auto copy_row = [&](std::int64_t start, const Dims& row) {
    with_word(call.dtype, [&]<typename Word>(Word) {
      for (std::size_t i = 0; i < row.size(); ++i) result.data<Word>()[start + i] = data.data<Word>()[row[i]];
    });
  };
  for_each_addressed_row(op.addressing, data, call.operands.subspan(1), call.sizes, copy_row);
  return result;
}

Array compute(const Scatter& op, const Call& call) {
  const Array& data = call.operands[0];
  Array result(call.dtype, call.dims);
  if (data.size() == 0) return result;
  std::memcpy(result.data(), data.data(), data.bytes());
  const auto store_row = [&](std::int64_t start, const Dims& row) {
    for (const std::int64_t position : row) {
      const std::array values{result.get(position), call.operands[1].get(start++)};
      result.set(position, op.combine ? ir::apply(*op.combine, call.dtype, call.dtype, values) : values[1]);
    }
  };
  for_each_addressed_row(op.addressing, data, call.operands.subspan(2), call.sizes, store_row);
  return result;
}

}  // namespace tiercel::ir::reference
