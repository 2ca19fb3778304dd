#include <algorithm>
#include <functional>
#include <numeric>

#include "core/fail.h"
#include "ir/reference/ops.h"

namespace tiercel::ir::reference {
namespace {

using Part = IndexTable::Part;

Part make_part(Dims dims, std::int64_t value) {
  Part part{std::move(dims), {}, {}};
  part.strides = dense_strides(part.dims);
  for (std::size_t axis = 0; axis < part.dims.size(); ++axis) {
    if (part.dims[axis] == 1) part.strides[axis] = 0;
  }
  part.values.assign(element_count(part.dims), value);
  return part;
}

const std::int64_t* row_of(const Part& part, std::span<const std::int64_t> outer) {
  return part.values.data() + std::inner_product(outer.begin(), outer.end(), part.strides.begin(), std::int64_t{0});
}

std::size_t step_of(const Part& part) { return part.strides.empty() ? 0 : part.strides.back(); }

template <typename Combine>
Part combined(const Part& a, const Part& b, Combine combine) {
  Dims dims = a.dims;
  for (std::size_t axis = 0; axis < dims.size(); ++axis) dims[axis] = std::max(dims[axis], b.dims[axis]);
  Part result = make_part(dims, 0);
  const std::size_t length = row_length(dims);
  for_each_row(dims, [&](const Dims& outer, std::int64_t start) {
    const std::int64_t* left = row_of(a, outer);
    const std::int64_t* right = row_of(b, outer);
    for (std::size_t i = 0; i < length; ++i) {
      result.values[start + i] = combine(left[i * step_of(a)], right[i * step_of(b)]);
    }
  });
  return result;
}

std::int64_t floor_quotient(std::int64_t a, std::int64_t b) { return b == 0 ? 0 : (a / b) - (a % b < 0 ? 1 : 0); }
std::int64_t floor_remainder(std::int64_t a, std::int64_t b) { return b == 0 ? 0 : a - (b * floor_quotient(a, b)); }

class Tabulator {
 public:
  Tabulator(const Dims& dims, std::span<const std::int64_t> sizes) : dims_(dims), sizes_(sizes) {}

  [[nodiscard]] Part of(const Term& term) const {
    Part product = uniform(term.coefficient);
    for (const auto& factor : term.factors) product = combined(product, of(*factor), std::multiplies{});
    return product;
  }

 private:
  [[nodiscard]] Part uniform(std::int64_t value) const { return make_part(Dims(dims_.size(), 1), value); }

  [[nodiscard]] Part of(const Expr& expr) const {
    Part sum = uniform(expr.offset());
    for (const Term& term : expr.terms()) sum = combined(sum, of(term), std::plus{});
    return sum;
  }

  [[nodiscard]] Part of(const Atom& atom) const {
    switch (atom.kind) {
      case Atom::Kind::size:
        expect(static_cast<std::size_t>(atom.id) < sizes_.size(), "a value for every size");
        return uniform(sizes_[atom.id]);
      case Atom::Kind::index: {
        Dims dims(dims_.size(), 1);
        dims.at(atom.id) = dims_.at(atom.id);
        Part part = make_part(dims, 0);
        std::iota(part.values.begin(), part.values.end(), 0);
        return part;
      }
      case Atom::Kind::quotient: return combined(of(atom.left), of(atom.right), floor_quotient);
      case Atom::Kind::remainder: return combined(of(atom.left), of(atom.right), floor_remainder);
      case Atom::Kind::minimum: return combined(of(atom.left), of(atom.right), std::ranges::min);
      default: return combined(of(atom.left), of(atom.right), std::ranges::max);
    }
  }

  const Dims& dims_;
  std::span<const std::int64_t> sizes_;
};

}  // namespace

bool next_index(std::span<std::int64_t> index, std::span<const std::int64_t> dims) {
  InterruptScope::poll();
  for (std::size_t axis = dims.size(); axis-- > 0;) {
    if (++index[axis] < dims[axis]) return true;
    index[axis] = 0;
  }
  return false;
}

Dims dense_strides(std::span<const std::int64_t> dims) {
  Dims strides(dims.size(), 1);
  for (std::size_t axis = dims.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * dims[axis];
  return strides;
}

IndexTable::IndexTable(const Expr& expr, const Dims& dims, std::span<const std::int64_t> sizes)
    : offset_(expr.offset()) {
  if (element_count(dims) == 0) return;
  const Tabulator tabulator(dims, sizes);
  for (const Term& term : expr.terms()) {
    Part part = tabulator.of(term);
    const auto same_axes = std::ranges::find(parts_, part.dims, &Part::dims);
    if (same_axes == parts_.end()) {
      parts_.push_back(std::move(part));
    } else {
      *same_axes = combined(*same_axes, part, std::plus{});
    }
  }
}

void IndexTable::fill_row(std::span<const std::int64_t> outer, std::span<std::int64_t> row) const {
  std::int64_t base = offset_;
  for (const Part& part : parts_) {
    if (step_of(part) == 0) base += *row_of(part, outer);
  }
  std::ranges::fill(row, base);
  for (const Part& part : parts_) {
    if (step_of(part) == 0) continue;
    const std::int64_t* values = row_of(part, outer);
    for (std::size_t i = 0; i < row.size(); ++i) row[i] += values[i];
  }
}

std::int64_t window_position(std::span<const Window> windows, std::span<const std::int64_t> pads,
                             std::span<const std::int64_t> dims, std::span<const std::int64_t> output,
                             std::span<const std::int64_t> tap) {
  std::int64_t position = 0;
  for (std::size_t axis = 0; axis < windows.size(); ++axis) {
    const std::int64_t at = (output[axis] * windows[axis].stride) - pads[axis] + (tap[axis] * windows[axis].dilation);
    if (at < 0 || at >= dims[axis]) return -1;
    position = (position * dims[axis]) + at;
  }
  return position;
}

Dims window_pads(std::span<const Window> windows, std::span<const std::int64_t> sizes) {
  Dims pads;
  for (const Window& window : windows) pads.push_back(window.pad.evaluate(sizes));
  return pads;
}

Dims window_sizes(std::span<const Window> windows) {
  Dims taps;
  for (const Window& window : windows) taps.push_back(window.size);
  return taps;
}

}  // namespace tiercel::ir::reference
