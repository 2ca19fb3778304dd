#include <array>

#include "onnx/ops/einsum.h"
#include "onnx/ops/operators.h"
#include "onnx/ops/shared.h"

namespace tiercel::onnx {
namespace {

Results import_matmul(Node& node) { return matrix_product(node[0], node[1]); }
Results import_gemm(Node& node) { return gemm(node); }
Results import_einsum(Node& node) { return einsum(node.text("equation"), node.tensors_from(0)); }

/// Gathers a matrix for each choice, which suits the few rows of decoding.
Results import_grouped_matmul(Node& node) {
  const Traced rows = unsqueeze(unsqueeze(with_rank(node[0], 2, "the input"), 1), 1);
  const Traced weights = with_rank(node[1], 3, "the weights");
  const Traced groups = checked(with_rank(node[2], 2, "the group indices"), weights.dim(0));
  const Traced chosen = take(node.flag("transB") ? transposed(widened(weights)) : widened(weights), 0, groups);
  const Traced y = squeeze(matmul(widened(rows), chosen), {2});
  return cast(node.optional(3) ? y + take(widened(node[3]), 0, groups) : y, rows.dtype());
}

/// Gaussian elimination with partial pivoting, on all matrices at once.
Results import_det(Node& node) {
  Traced rest = widened(node[0]);
  const int row_axis = to_axis(-2, rest.rank());
  require_equal(node.context(), rest.dim(-2), rest.dim(-1), {"the matrices {} must be square", rest.shape()});
  Traced determinant = full(node.context(), rest.dtype(), {rest.shape().begin(), rest.shape().end() - 2}, 1);
  for (int left = known_count(rest.dim(-1), "the size of Det's matrices") - 1; left >= 0; --left) {
    const Traced pivot_at = arg_max(abs(slice(rest, row_axis + 1, 0, 1)), row_axis);
    const Traced top = slice(rest, row_axis, 0, 1);
    const Traced pivot_row = take_along(rest, row_axis, broadcast(pivot_at, top.shape()));
    const Traced pivot = slice(pivot_row, row_axis + 1, 0, 1);
    determinant = determinant * squeeze(select(equal(pivot_at, 0), pivot, -pivot), {row_axis, row_axis + 1});

    const Traced row_numbers = along(iota(node.context(), left), row_axis, rest.rank()) + 1;
    const Traced others = select(equal(row_numbers, pivot_at), top, slice(rest, row_axis, 1, left));
    const Traced factors = select(equal(pivot, 0), 0, slice(others, row_axis + 1, 0, 1) / pivot);
    rest = slice(others - (factors * pivot_row), row_axis + 1, 1, left);
  }
  return cast(determinant, node[0].dtype());
}

/// Gauss-Jordan elimination with partial pivoting, on all matrices at once.
Results import_inverse(Node& node) {
  const Traced x = widened(node[0]);
  const int row_axis = to_axis(-2, x.rank());
  require_equal(node.context(), x.dim(-2), x.dim(-1), {"the matrices {} must be square", x.shape()});
  const int size = known_count(x.dim(-1), "the size of Inverse's matrices");
  const Traced row = unsqueeze(iota(node.context(), size), 1);
  const Traced identity = broadcast(cast(equal(row, iota(node.context(), size)), x.dtype()), x.shape());
  Traced both = concat({x, identity}, row_axis + 1);
  for (int done = 0; done < size; ++done) {
    const Traced pivot_at = arg_max(select(less(row, done), -1, abs(slice(both, row_axis + 1, 0, 1))), row_axis);
    const Traced displaced = slice(both, row_axis, done, 1);
    const Traced pivot_row = take_along(both, row_axis, broadcast(pivot_at, displaced.shape()));
    const Traced unit_row = pivot_row / slice(pivot_row, row_axis + 1, 0, 1);
    const Traced swapped = select(equal(row, pivot_at), displaced, both);
    const Traced cleared =
        select(equal(row, done), unit_row, swapped - (slice(swapped, row_axis + 1, 0, 1) * unit_row));
    both = slice(cleared, row_axis + 1, 1, cleared.dim(-1) - 1);
  }
  return cast(both, node[0].dtype());
}

}  // namespace

Traced scaled(const Traced& x, double factor) {
  if (factor == 1) return x;
  return is_float(x.dtype()) ? x * factor : cast(cast(x, DType::float64) * factor, x.dtype());
}

Traced matrix_product(const Traced& a, const Traced& b) {
  const Traced product = matmul(a.rank() == 1 ? unsqueeze(a, 0) : a, b.rank() == 1 ? unsqueeze(b, 1) : b);
  Axes added;
  if (a.rank() == 1) added.push_back(product.rank() - 2);
  if (b.rank() == 1) added.push_back(product.rank() - 1);
  return squeeze(product, added);
}

Traced gemm(Node& node) {
  const Traced a = node.flag("transA") && node[0].rank() > 1 ? transposed(node[0]) : node[0];
  const Traced b = with_rank(node[1], 2, "B");
  const Traced y = scaled(matrix_product(a, node.flag("transB") ? transposed(b) : b), node.real("alpha", 1));
  const double beta = node.real("beta", 1);
  return node.optional(2) && beta != 0 ? y + broadcast(scaled(node[2], beta), y.shape()) : y;
}

std::span<const Operator> linear_operators() {
  static constexpr auto kOperators = std::to_array<Operator>({
      {"Det", import_det},
      {"Einsum", import_einsum},
      {"Gemm", import_gemm},
      {"GroupedMatMul", import_grouped_matmul},
      {"MatMul", import_matmul},
      {"com.microsoft.Inverse", import_inverse},
  });
  return kOperators;
}

}  // namespace tiercel::onnx
