#pragma once

#include <span>
#include <vector>

#include "core/array.h"
#include "ir/ops.h"
#include "tiercel/interrupt.h"

/// The reference evaluation of each primitive. Only `reference*.cpp` include this.
namespace tiercel::ir::reference {

/// One node with concrete operands.
struct Call {
  std::span<const Array> operands;
  std::span<const std::int64_t> sizes;
  DType dtype;  ///< The first result's.
  Dims dims;    ///< The first result's.
};

Array compute(const Elementwise& op, const Call& call);

Array compute(const Iota& op, const Call& call);
Array compute(const View& op, const Call& call);
Array compute(const Concat& op, const Call& call);
Array compute(const Gather& op, const Call& call);
Array compute(const Scatter& op, const Call& call);
Array compute(const Resample& op, const Call& call);

Array compute(const Reduce& op, const Call& call);
Array compute(const ArgReduce& op, const Call& call);
Array compute(const WindowReduce& op, const Call& call);
Array compute(const Scan& op, const Call& call);
std::vector<Array> compute(const TopK& op, const Call& call);
Array compute(const Softmax& op, const Call& call);
Array compute(const Norm& op, const Call& call);

std::vector<Array> compute(const Compact& op, const Call& call);
std::vector<Array> compute(const Nms& op, const Call& call);

Array compute(const MatMul& op, const Call& call);
Array compute(const PackedMatMul& op, const Call& call);
Array compute(const Conv& op, const Call& call);
Array compute(const Attention& op, const Call& call);
std::vector<Array> compute(const Recurrent& op, const Call& call);

/// Steps `index` through `dims` in row-major order. False once it has wrapped around to all zeros.
bool next_index(std::span<std::int64_t> index, std::span<const std::int64_t> dims);

/// Calls `visit` with every index of `dims`, in row-major order.
template <typename Visit>
void for_each_index(std::span<const std::int64_t> dims, Visit visit) {
  if (element_count(dims) == 0) return;
  Dims index(dims.size());
  for (bool more = true; more; more = next_index(index, dims)) visit(index);
}

Dims dense_strides(std::span<const std::int64_t> dims);

/// The values of an expression over an index space, a row (the last axis) at a time.
/// Each part is tabulated over only the axes it uses, so the tree is not walked for each element.
class IndexTable {
 public:
  IndexTable(const Expr& expr, const Dims& dims, std::span<const std::int64_t> sizes);

  /// `outer` is the index along every axis but the last.
  void fill_row(std::span<const std::int64_t> outer, std::span<std::int64_t> row) const;

  struct Part {
    Dims dims;  ///< 1 along the axes that it does not use.
    Dims strides;
    Dims values;
  };

 private:
  std::int64_t offset_;
  std::vector<Part> parts_;
};

/// Calls `visit(outer index, position of the row's first element)` for each row of `dims`. A scalar is one row.
template <typename Visit>
void for_each_row(const Dims& dims, Visit visit) {
  if (element_count(dims) == 0) return;
  std::int64_t position = 0;
  for_each_index(std::span(dims).first(dims.empty() ? 0 : dims.size() - 1), [&](const Dims& outer) {
    visit(outer, position);
    if (!dims.empty()) position += dims.back();
  });
}

inline std::size_t row_length(const Dims& dims) { return dims.empty() ? 1 : static_cast<std::size_t>(dims.back()); }

/// The position in `dims` that a window reads at an output index and a tap, or -1 where that lies outside.
std::int64_t window_position(std::span<const Window> windows, std::span<const std::int64_t> pads,
                             std::span<const std::int64_t> dims, std::span<const std::int64_t> output,
                             std::span<const std::int64_t> tap);
Dims window_pads(std::span<const Window> windows, std::span<const std::int64_t> sizes);
Dims window_sizes(std::span<const Window> windows);

}  // namespace tiercel::ir::reference
