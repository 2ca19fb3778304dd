#include <algorithm>
#include <array>
#include <functional>
#include <numeric>

#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/rewriter.h"

namespace tiercel::passes {
namespace {

using ir::ScalarOp;
using ir::Value;

/// Up to this many taps on an axis, and terms in all, are written out. More become a Reduce.
constexpr std::int64_t kMostWrittenTaps = 8;
constexpr std::int64_t kMostWrittenTerms = 64;
/// Fewer channels would not fill a vector.
constexpr std::int64_t kLeastStagedChannels = 8;

struct Filter {
  int axis;  ///< The data's.
  Value* positions;
  Value* weights;

  [[nodiscard]] const Expr& taps() const { return positions->shape[0]; }
  [[nodiscard]] bool varies_along(int result_axis) const {
    return std::ranges::any_of(std::array{positions, weights}, [&](const Value* x) {
      const auto* view = x->made_by<ir::View>();
      const auto uses = [&](const Expr& expr) { return expr.uses_index(result_axis + 1); };
      if (view == nullptr) return x->shape[result_axis + 1] != 1;
      return std::ranges::any_of(view->read.coordinates, uses) || std::ranges::any_of(view->read.guards, uses);
    });
  }
};

/// A Resample that is not in the graph yet.
struct Sampling {
  ir::Resample op;
  Value* data;
  std::vector<Filter> filters;
  Shape shape;

  [[nodiscard]] int rank() const { return static_cast<int>(shape.size()); }
  [[nodiscard]] DType dtype() const { return filters[0].weights->dtype; }
  [[nodiscard]] double terms() const {
    double count = 1;
    for (const Filter& filter : filters) count *= static_cast<double>(filter.taps().upper());
    return count;
  }
  [[nodiscard]] bool has_pairs_of_taps() const {
    return std::ranges::all_of(filters, [](const Filter& filter) { return filter.taps().upper() <= 2; });
  }
  [[nodiscard]] bool grows(const Filter& filter) const {
    return (shape[filter.axis] - data->shape[filter.axis]).is_non_negative();
  }

  /// Whether each axis keeps its place, and a filter varies along its own alone.
  [[nodiscard]] bool is_resize() const {
    if (data->rank() != rank()) return false;
    for (int axis = 0; axis < rank(); ++axis) {
      const std::optional<Expr>& address = op.addressing[axis];
      if (address && (*address != Expr::index(axis, shape[axis]) || shape[axis] != data->shape[axis])) return false;
      const auto strays = [&](const Filter& filter) { return filter.axis != axis && filter.varies_along(axis); };
      if (std::ranges::any_of(filters, strays)) return false;
    }
    return true;
  }
};

/// One tap of [taps, result...]. Where the taps were stacked, it is the tensor itself, which then needs no memory.
Value* tap_of(ir::Builder& builder, Value* taps, std::int64_t number) {
  const Shape shape(taps->shape.begin() + 1, taps->shape.end());
  Value* tap = builder.reshape(builder.slice(taps, 0, number, 1), shape);
  const auto* view = tap->made_by<ir::View>();
  const auto* stack = view != nullptr ? tap->operand(0)->made_by<ir::Concat>() : nullptr;
  if (stack == nullptr || !view->read.guards.empty()) return tap;
  ir::IndexMap read = view->read;
  Expr& place = read.coordinates[stack->axis];
  for (Value* piece : tap->operand(0)->node->operands) {
    const Expr& extent = piece->shape[stack->axis];
    if (place.is_non_negative() && (extent - 1 - place).is_non_negative()) return builder.view(piece, shape, read);
    place = place - extent;
  }
  return tap;
}

class Lowering {
 public:
  Lowering(ir::Builder& builder, bool takes_whole) : builder_(&builder), takes_whole_(takes_whole) {}

  Value* lower(Sampling sampling) {
    if (!sampling.is_resize()) {
      stage_channels(sampling);
      return emit(sampling, takes_whole_);
    }
    const auto has_fixed_table = [](const Filter& x) { return is_constant(source_of(x.positions)); };
    // Gathers at known places run as shuffles or plain loads, and fuse with their neighbours.
    const bool is_whole =
        takes_whole_ && !(sampling.has_pairs_of_taps() && std::ranges::all_of(sampling.filters, has_fixed_table));
    const auto grows = [&](const Filter& filter) { return sampling.grows(filter); };
    const bool separates = is_whole || !sampling.has_pairs_of_taps() || sampling.filters.size() > 3 ||
                           (takes_whole_ && std::ranges::all_of(sampling.filters, grows));
    if (!separates) return emit(sampling, is_whole);

    // The passes over the largest tensors then blend whole lines: the first if it shrinks, and the last if it grows.
    std::vector<Filter> filters = sampling.filters;
    std::ranges::reverse(std::ranges::stable_partition(filters, std::not_fn(grows)));
    Value* result = sampling.data;
    for (const Filter& filter : filters) result = emit(along_one_axis(result, filter, sampling.op.skips), is_whole);
    return result;
  }

 private:
  Sampling along_one_axis(Value* data, Filter filter, bool skips) {
    Sampling sampling{{{}, skips}, data, {}, data->shape};
    sampling.shape[filter.axis] = filter.positions->shape[filter.axis + 1];
    for (const Expr& index : indices_of(sampling.shape)) sampling.op.addressing.emplace_back(index);
    sampling.op.addressing[filter.axis].reset();
    Shape shape = sampling.shape;
    shape.insert(shape.begin(), filter.taps());
    ir::IndexMap read{Shape(shape.size()), {}};
    for (const int axis : {0, filter.axis + 1}) read.coordinates[axis] = Expr::index(axis, shape[axis]);
    sampling.filters = {
        {filter.axis, builder_->view(filter.positions, shape, read), builder_->view(filter.weights, shape, read)}};
    return sampling;
  }

  /// Points at arbitrary places read a whole cache line each. With the channels last, all of it is of use.
  void stage_channels(Sampling& sampling) {
    Value* data = sampling.data;
    const auto elements = [](const Shape& shape) { return static_cast<double>(product(shape).upper()); };
    if (2 * elements(sampling.shape) * sampling.terms() < elements(data->shape)) return;
    for (int axis = sampling.rank() - 1; axis >= 0; --axis) {
      const auto varies = [&](const Filter& filter) { return filter.varies_along(axis); };
      if (sampling.shape[axis].upper() < kLeastStagedChannels || std::ranges::any_of(sampling.filters, varies))
        continue;
      const auto channels = std::ranges::find_if(sampling.op.addressing, [&](const std::optional<Expr>& address) {
        return address && address->uses_index(axis);
      });
      if (channels == sampling.op.addressing.end()) continue;
      const auto from = static_cast<int>(channels - sampling.op.addressing.begin());
      // The copy counts as its producer's result, and is stored in the type that such a result has.
      const ir::Origins origins = builder_->origins();
      builder_->set_origins(source_of(data)->node->origins);
      Value* copy = builder_->add(ir::Elementwise{ScalarOp::cast, data->dtype},
                                  {builder_->move_axis(data, from, data->rank() - 1)});
      builder_->set_origins(origins);
      sampling.data = builder_->move_axis(copy, data->rank() - 1, from);
      return;
    }
  }

  Value* emit(const Sampling& sampling, bool is_whole) {
    if (is_whole && sampling.dtype() == DType::float32) {
      std::vector operands{builder_->cast(sampling.data, DType::float32)};
      for (const Filter& filter : sampling.filters) operands.insert(operands.end(), {filter.positions, filter.weights});
      return builder_->add(sampling.op, std::move(operands));
    }
    const auto is_short = [](const Filter& filter) {
      return filter.taps().is_constant() && filter.taps() != 0 && filter.taps().constant() <= kMostWrittenTaps;
    };
    const bool is_written_out =
        std::ranges::all_of(sampling.filters, is_short) && sampling.terms() <= kMostWrittenTerms;
    return is_written_out ? written_out(sampling, {sampling.data}) : reduced(sampling);
  }

  Value* weighted(const Sampling& sampling, Value* value, Value* position, Value* weight) {
    if (number_in(weight) != 1.0) value = builder_->apply(ScalarOp::mul, value, weight);
    if (!sampling.op.skips) return value;
    return builder_->select(builder_->apply(ScalarOp::less, position, Scalar(0)), builder_->scalar(value->dtype, 0),
                            value);
  }

  /// `operands` has the data, and a position for each of the first filters.
  Value* written_out(const Sampling& sampling, std::vector<Value*> operands) {
    if (operands.size() > sampling.filters.size()) {
      return builder_->cast(builder_->add(ir::Gather{sampling.op.addressing}, std::move(operands)), sampling.dtype());
    }
    const Filter& filter = sampling.filters[operands.size() - 1];
    Value*& position = operands.emplace_back();
    Value* total = nullptr;
    for (std::int64_t tap = 0; tap < filter.taps().constant(); ++tap) {
      position = tap_of(*builder_, filter.positions, tap);
      Value* term =
          weighted(sampling, written_out(sampling, operands), position, tap_of(*builder_, filter.weights, tap));
      total = total != nullptr ? builder_->apply(ScalarOp::add, total, term) : term;
    }
    return total;
  }

  Value* reduced(const Sampling& sampling) {
    Shape space;
    for (const Filter& filter : sampling.filters) space.push_back(filter.taps());
    std::vector<int> tap_axes(space.size());
    std::iota(tap_axes.begin(), tap_axes.end(), 0);
    space.insert(space.end(), sampling.shape.begin(), sampling.shape.end());
    const Shape indices = indices_of(space);
    const std::span of_result = std::span(indices).subspan(tap_axes.size());
    const auto spread = [&](Value* taps, int axis) {
      ir::IndexMap read{{indices[axis]}, {}};
      read.coordinates.insert(read.coordinates.end(), of_result.begin(), of_result.end());
      return builder_->view(taps, space, std::move(read));
    };
    ir::Gather gather{sampling.op.addressing};
    for (std::optional<Expr>& address : gather.addressing) {
      if (address) address = address->with_indices(of_result);
    }
    std::vector operands{sampling.data};
    for (const int axis : tap_axes) operands.push_back(spread(sampling.filters[axis].positions, axis));
    Value* term = builder_->cast(builder_->add(std::move(gather), operands), sampling.dtype());
    for (int axis = static_cast<int>(tap_axes.size()) - 1; axis >= 0; --axis) {
      term = weighted(sampling, term, operands[axis + 1], spread(sampling.filters[axis].weights, axis));
    }
    return builder_->reshape(builder_->reduce(ScalarOp::add, term, tap_axes), sampling.shape);
  }

  ir::Builder* builder_;
  bool takes_whole_;
};

}  // namespace

ir::Graph lower_resamples(const ir::Graph& graph, bool takes_whole) {
  return rewrite(graph, [&](Rewriter& rewriter, Value* value) -> Value* {
    const auto* op = value->made_by<ir::Resample>();
    if (op == nullptr) return nullptr;
    Sampling sampling{*op, value->operand(0), {}, value->shape};
    for (int axis = 0; axis < std::ssize(op->addressing); ++axis) {
      const std::size_t first = 1 + (2 * sampling.filters.size());
      if (!op->addressing[axis]) sampling.filters.push_back({axis, value->operand(first), value->operand(first + 1)});
    }
    return Lowering(rewriter.builder(), takes_whole).lower(std::move(sampling));
  });
}

}  // namespace tiercel::passes
