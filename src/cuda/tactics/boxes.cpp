#include "cuda/tactics/boxes.h"

#include <algorithm>

#include "cuda/codegen/functor.h"
#include "plan/program_writer.h"

namespace tiercel::cuda {
namespace {

constexpr std::size_t kMapRank = 5;
constexpr std::int64_t kUnusedStride = 16;

/// Makes an axis of the map from a term of the offset that depends on the batch.
bool add_batch_axis(Boxes& boxes, const Term& term) {
  Term stride{term.coefficient, {}};
  Term step{1, {}};
  for (const auto& factor : term.factors) {
    (Expr::of(Term{1, {factor}}).uses_indices() ? step : stride).factors.push_back(factor);
  }
  Expr coordinate = Expr::of(step);
  constexpr std::int64_t kLongestAxis = std::int64_t{1} << 31U;
  const std::int64_t last = std::min(coordinate.upper(), kLongestAxis - 1);
  if (coordinate.lower() < 0 || (term.coefficient < 0 && last != coordinate.upper())) return false;
  if (term.coefficient < 0) {
    boxes.map.offset = boxes.map.offset + Expr::of(stride) * last;
    stride.coefficient = -stride.coefficient;
    coordinate = last - coordinate;
  }
  boxes.map.dims.emplace_back(last + 1);
  boxes.map.strides.push_back(Expr::of(stride));
  boxes.batch_coordinates.push_back(coordinate);
  return boxes.map.strides.back().is_non_negative();
}

}  // namespace

std::vector<Expr> Boxes::at(const Expr& row, const Expr& column) const {
  std::vector<Expr> coordinates{column, row};
  coordinates.insert(coordinates.end(), batch_coordinates.begin(), batch_coordinates.end());
  coordinates.resize(kMapRank);
  return coordinates;
}

void shuffle_rows(TensorMap& map) {
  const Expr pitch = map.strides[0];
  map.dims = {map.dims[0], 2, 4, 4, map.dims[1] / 32};
  map.strides = {pitch, pitch * 8, pitch * 2, pitch * 32};
  map.box = {map.box[0], 2, 4, 4, map.box[1] / 32};
}

std::optional<Boxes> describe_boxes(const plan::ScalarProgram& operand, const Arithmetic& arithmetic, int box_rows,
                                    int box_columns) {
  const plan::Address& address = *operand.as_load();
  const Shape& space = operand.space;
  if (!address.guards.empty() || !has_aligned_runs(address, space, arithmetic.run())) return std::nullopt;
  const std::optional<Expr> pitch = space[1] == 1 ? kUnusedStride : plan::stride_along(address.offset, space, 1);
  if (!pitch || !pitch->is_non_negative() || *pitch == 0 || plan::stride_along(address.offset, space, 2) != Expr(1)) {
    return std::nullopt;
  }
  const Expr by_batch = address.offset.with_indices(Shape{Expr::index(0, space[0]), 0, 0});
  Boxes boxes{{address.buffer, by_batch.offset(), {space[2], space[1]}, {*pitch}, {box_columns, box_rows}}, {}};
  boxes.map.element_bytes = arithmetic.bytes();
  boxes.map.rounds_to_tf32 = arithmetic.is_tf32();
  for (const Term& term : by_batch.terms()) {
    if (!Expr::of(term).uses_indices()) {
      boxes.map.offset = boxes.map.offset + Expr::of(term);
    } else if (!add_batch_axis(boxes, term)) {
      return std::nullopt;
    }
  }
  if (boxes.map.dims.size() > kMapRank || !boxes.map.offset.is_non_negative()) return std::nullopt;
  boxes.map.dims.resize(kMapRank, 1);
  boxes.map.strides.resize(kMapRank - 1, kUnusedStride);
  boxes.map.box.resize(kMapRank, 1);
  return boxes;
}

}  // namespace tiercel::cuda
