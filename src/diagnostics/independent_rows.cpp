// Proves that a model treats each row of a batch alone, and the same wherever the row lies and however many there are.
// Each tensor is shared by all rows, or has a known place for each row, or is mixed. What has no rule here is mixed.
#include <algorithm>

#include "core/errors.h"
#include "engine/build/model.h"
#include "ir/builder.h"
#include "tiercel/diagnostics.h"

namespace tiercel::detail {
namespace {

/// The coordinate along `axis` is `(outer * rows + row) * inner + rest`, since reshapes fold the batch into other axes.
struct RowPlace {
  int axis = 0;
  Expr inner = 1;
  bool operator==(const RowPlace&) const = default;
};

struct RowUse {
  enum class Kind : std::uint8_t { shared, placed, mixed };

  Kind kind = Kind::mixed;
  RowPlace place;
  bool operator==(const RowUse&) const = default;

  static RowUse shared() { return {Kind::shared}; }
  static RowUse at(RowPlace place) { return {Kind::placed, std::move(place)}; }
  [[nodiscard]] bool is_shared() const { return kind == Kind::shared; }
  [[nodiscard]] bool is_placed() const { return kind == Kind::placed; }
};

/// An integer tensor's element at `indices`, where that is arithmetic on the indices alone, as in `x[arange(n), i]`.
std::optional<Expr> formula_of(const ir::Value* value, std::span<const Expr> indices, int depth = 0) {
  constexpr int kDeepest = 12;
  if (value->dtype != DType::int64 || depth > kDeepest) return std::nullopt;
  if (const std::optional<Scalar> number = ir::uniform_value(value)) return number->integer();
  if (const auto* iota = value->made_by<ir::Iota>()) return iota->value.with_indices(indices);
  if (const auto* view = value->made_by<ir::View>(); view != nullptr && view->read.guards.empty()) {
    return formula_of(value->operand(0), view->read.after({{indices.begin(), indices.end()}, {}}).coordinates,
                      depth + 1);
  }
  const auto* scalar = value->made_by<ir::Elementwise>();
  if (scalar == nullptr) return std::nullopt;
  const auto operand = [&](const ir::Value* of, int position) {
    return formula_of(of->operand(position), indices, depth + 1);
  };
  if (ir::is_check(scalar->op)) return operand(value, 0);
  if (ir::arity(scalar->op) == 1) return std::nullopt;
  // The importer counts a negative index from the end with `select(index < 0, ...)`.
  const ir::Value* binary = scalar->op == ir::ScalarOp::select ? value->operand(0) : value;
  const auto* inner = binary->made_by<ir::Elementwise>();
  if (inner == nullptr || ir::arity(inner->op) != 2) return std::nullopt;
  const std::optional<Expr> left = operand(binary, 0);
  const std::optional<Expr> right = left ? operand(binary, 1) : std::nullopt;
  if (!left || !right) return std::nullopt;
  switch (inner->op) {
    case ir::ScalarOp::add: return *left + *right;
    case ir::ScalarOp::mul: return *left * *right;
    case ir::ScalarOp::less: return (*left - *right).is_non_negative() ? operand(value, 2) : std::nullopt;
    default: return std::nullopt;
  }
}

/// Exporters fold what is broadcast along a fixed batch into a constant.
bool repeats_for_rows(const Array& data, const RowPlace& place, std::int64_t rows) {
  const std::size_t block =
      place.inner.constant() * element_count(std::span(data.dims()).subspan(place.axis + 1)) * item_size(data.dtype());
  for (std::size_t start = 0; start < data.bytes(); start += rows * block) {
    const std::byte* first = data.data() + start;
    if (!std::equal(first + block, first + (rows * block), first)) return false;
  }
  return true;
}

class RowTracer {
 public:
  /// `rows` is the batch's size: a run-time size or a constant.
  RowTracer(const ir::Graph& graph, Expr rows, std::vector<RowUse> inputs)
      : graph_(graph), rows_(std::move(rows)), uses_(graph.value_count()) {
    for (std::size_t i = 0; i < inputs.size(); ++i) uses_[graph.inputs()[i]->id] = std::move(inputs[i]);
    for (const auto& node : graph.nodes()) {
      if (!std::holds_alternative<ir::Input>(node->op)) trace(*node);
    }
  }

  [[nodiscard]] const RowUse& output(std::size_t position) const { return use_of(graph_.outputs[position]); }
  /// Whether the rows of `value` lie at `place`, or it is the same for every row there.
  [[nodiscard]] bool fits(const ir::Value* value, const RowPlace& place) const {
    if (use_of(value) == RowUse::at(place)) return true;
    if (const auto* iota = value->made_by<ir::Iota>())
      return is_same_for_rows(iota->value, indices_at(value->shape, place));
    if (const auto* constant = value->made_by<ir::Constant>()) {
      return rows_.is_constant() && repeats_for_rows(constant->data, place, rows_.constant());
    }
    if (const auto* view = value->made_by<ir::View>()) return view_reads_own_row(*view, value->operand(0), place);
    // In a fixed batch, arithmetic on a broadcast looks shared. The budget keeps a long chain of it from costing much.
    if (!use_of(value).is_shared() || value->node->operands.empty() || --budget_ < 0) return false;
    return keeps_rows(*value->node, place);
  }
  /// A size that depends on a row's data changes the shapes of all rows.
  [[nodiscard]] bool has_coupled_sizes() const { return has_coupled_sizes_; }

 private:
  /// Indices of a tensor, written with the row as an index of its own.
  struct Indices {
    std::vector<Expr> of_axes;
    int row_axis;
  };

  [[nodiscard]] const RowUse& use_of(const ir::Value* value) const { return uses_[value->id]; }

  [[nodiscard]] bool counts_rows(const Expr& expr) const {
    bool found = false;
    expr.for_each_size([&](int id) { found |= id == rows_.as_size(); });
    return found;
  }
  [[nodiscard]] bool counts_rows(const Shape& shape) const {
    return std::ranges::any_of(shape, [&](const Expr& dim) { return counts_rows(dim); });
  }

  /// The batch as the outermost or the innermost part of one axis.
  [[nodiscard]] std::vector<RowPlace> places_in(const Shape& shape) const {
    std::vector<RowPlace> places;
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      const Expr each = shape[axis] / rows_;
      Shape others = shape;
      others[axis] = each;
      if (each * rows_ != shape[axis] || counts_rows(others)) continue;
      places.push_back({axis, each});
      if (each != 1) places.push_back({axis, 1});
    }
    return places;
  }

  [[nodiscard]] Indices indices_at(const Shape& shape, const RowPlace& place) const {
    const int rank = static_cast<int>(shape.size());
    Indices indices{indices_of(shape), rank};
    const Expr outer = Expr::index(place.axis, shape[place.axis] / rows_ / place.inner);
    indices.of_axes[place.axis] =
        (outer * rows_ + Expr::index(rank, rows_)) * place.inner + Expr::index(rank + 1, place.inner);
    return indices;
  }

  [[nodiscard]] bool is_free(const Expr& expr, const Indices& indices) const {
    return !expr.uses_index(indices.row_axis) && !counts_rows(expr);
  }
  [[nodiscard]] bool is_same_for_rows(const Expr& expr, const Indices& indices) const {
    return is_free(expr.with_indices(indices.of_axes), indices);
  }

  /// Whether a loop over `shape`, whose rows lie at `place`, addresses only the same part of its own row of `data`.
  [[nodiscard]] bool stays_in_row(const ir::Addressing& addressing, const ir::Value* data, const Shape& shape,
                                  const RowPlace& place) const {
    const RowUse& use = use_of(data);
    if (!use.is_shared() && !use.is_placed()) return false;
    const Indices indices = indices_at(shape, place);
    for (int axis = 0; axis < std::ssize(addressing); ++axis) {
      const std::optional<Expr>& coordinate = addressing[axis];
      if (!use.is_placed() || axis != use.place.axis) {
        if (coordinate && !is_same_for_rows(*coordinate, indices)) return false;
        continue;
      }
      if (!coordinate) return false;
      const Expr position = coordinate->with_indices(indices.of_axes);
      const Expr block = position / use.place.inner;
      const Expr outer = block / rows_;
      const Expr rest = position - (outer * rows_ + Expr::index(indices.row_axis, rows_)) * use.place.inner;
      if (!is_free(outer, indices) || !is_free(rest, indices)) return false;
    }
    return true;
  }

  [[nodiscard]] bool view_reads_own_row(const ir::View& view, const ir::Value* operand, const RowPlace& place) const {
    const Indices indices = indices_at(view.shape, place);
    return std::ranges::all_of(view.read.guards, [&](const Expr& guard) { return is_same_for_rows(guard, indices); }) &&
           stays_in_row({view.read.coordinates.begin(), view.read.coordinates.end()}, operand, view.shape, place);
  }

  [[nodiscard]] bool all_fit(std::span<ir::Value* const> values, const RowPlace& place) const {
    return std::ranges::all_of(values, [&](const ir::Value* value) { return fits(value, place); });
  }

  [[nodiscard]] bool gathers_own_row(const ir::Node& node, ir::Addressing addressing, const RowPlace& place) const {
    const Shape& shape = node.results[0].shape;
    std::size_t next = 1;
    for (std::optional<Expr>& coordinate : addressing) {
      if (coordinate) continue;
      const ir::Value* index = node.operands[next++];
      coordinate = formula_of(index, indices_of(shape));
      if (!coordinate && !fits(index, place)) return false;
    }
    return stays_in_row(addressing, node.operands[0], shape, place);
  }

  /// Whether the node keeps rows apart, given that its result has them at `place`.
  [[nodiscard]] bool keeps_rows(const ir::Node& node, const RowPlace& place) const {
    const std::span operands = node.operands;
    const ir::Value& result = node.results[0];
    const auto unless_along = [&](const std::vector<int>& axes) {
      return std::ranges::count(axes, place.axis) == 0 && all_fit(operands, place);
    };
    return std::visit(
        ir::Overloaded{[&](const ir::Iota&) { return fits(&result, place); },
                       [&](const ir::View&) { return fits(&result, place); },
                       [&](const ir::Elementwise&) { return all_fit(operands, place); },
                       [&](const ir::Concat& op) { return unless_along({op.axis}); },
                       [&](const ir::Reduce& op) { return unless_along(op.axes); },
                       [&](const ir::Norm& op) { return unless_along(op.axes); },
                       [&](const ir::ArgReduce& op) { return unless_along({op.axis}); },
                       [&](const ir::Scan& op) { return unless_along({op.axis}); },
                       [&](const ir::Softmax& op) { return unless_along({op.axis}); },
                       [&](const ir::TopK&) { return unless_along({result.rank() - 1}); },
                       [&](const ir::Nms&) {
                         const auto is_common = [&](const ir::Value* limit) { return use_of(limit).is_shared(); };
                         return place.axis == 0 && all_fit(operands.first(ir::Nms::kMostKept), place) &&
                                std::ranges::all_of(operands.subspan(ir::Nms::kMostKept), is_common);
                       },
                       [&](const ir::Attention&) { return unless_along({result.rank() - 2, result.rank() - 1}); },
                       [&](const ir::WindowReduce& op) {
                         const ir::Window& window = op.windows[place.axis];
                         return window.size == 1 && window.stride == 1 && window.pad == 0 && all_fit(operands, place);
                       },
                       [&](const ir::Conv&) {
                         return place.axis == 0 && fits(operands[0], place) && use_of(operands[1]).is_shared();
                       },
                       [&](const ir::MatMul&) {
                         const int batch_axes = operands[1]->rank() - 2;
                         if (place.axis < batch_axes) return all_fit(operands, place);
                         if (place.axis < result.rank() - 1)
                           return fits(operands[0], place) && use_of(operands[1]).is_shared();
                         return fits(operands[1], {batch_axes, place.inner}) && use_of(operands[0]).is_shared();
                       },
                       [&](const ir::Gather& op) { return gathers_own_row(node, op.addressing, place); },
                       [&](const ir::Resample& op) {
                         return all_fit(operands.subspan(1), {place.axis + 1, place.inner}) &&
                                stays_in_row(op.addressing, operands[0], result.shape, place);
                       },
                       [&](const ir::Scatter& op) {
                         const Shape& updates = operands[1]->shape;
                         return use_of(operands[0]) == RowUse::at(place) &&
                                std::ranges::any_of(places_in(updates), [&](const RowPlace& from) {
                                  return all_fit(operands.subspan(1), from) &&
                                         stays_in_row(op.addressing, operands[0], updates, from);
                                });
                       },
                       [](const auto&) { return false; }},
        node.op);
  }

  [[nodiscard]] bool is_shared(const ir::Node& node) const {
    if (std::holds_alternative<ir::Nonce>(node.op) || std::holds_alternative<ir::Plugin>(node.op)) return false;
    if (const auto* iota = std::get_if<ir::Iota>(&node.op); iota != nullptr && counts_rows(iota->value)) return false;
    if (const auto* view = std::get_if<ir::View>(&node.op)) {
      if (counts_rows(view->read.coordinates) || counts_rows(view->read.guards)) return false;
    }
    return std::ranges::all_of(node.operands, [&](const ir::Value* operand) { return use_of(operand).is_shared(); }) &&
           std::ranges::none_of(node.results, [&](const ir::Value& result) { return counts_rows(result.shape); });
  }

  void trace(const ir::Node& node) {
    if (const auto* loop = std::get_if<ir::Loop>(&node.op)) return trace_loop(node, *loop);
    if (const auto* choice = std::get_if<ir::If>(&node.op)) return trace_if(node, *choice);
    constexpr int kNodesToLookBack = 200;
    budget_ = kNodesToLookBack;
    if (std::holds_alternative<ir::Recurrent>(node.op) && !is_shared(node)) return trace_recurrent(node);
    RowUse use;
    if (is_shared(node)) {
      use = RowUse::shared();
    } else if (ir::is_control(node.op)) {
      has_coupled_sizes_ = true;
    } else if (!node.results.empty()) {
      const std::vector<RowPlace> places = places_in(node.results[0].shape);
      const auto place = std::ranges::find_if(places, [&](const RowPlace& tried) { return keeps_rows(node, tried); });
      if (place != places.end()) use = RowUse::at(*place);
    }
    for (const ir::Value& result : node.results) uses_[result.id] = use;
  }

  [[nodiscard]] std::vector<RowUse> uses_from(const ir::Node& node, std::size_t first) const {
    std::vector<RowUse> uses;
    for (std::size_t i = first; i < node.operands.size(); ++i) uses.push_back(use_of(node.operands[i]));
    return uses;
  }

  void trace_recurrent(const ir::Node& node) {
    using ir::Recurrent;
    const std::span operands = node.operands;
    for (const RowPlace& place : places_in(node.results[0].shape)) {
      if (place.axis == 1 && fits(operands[Recurrent::kInputs], place) &&
          use_of(operands[Recurrent::kWeights]).is_shared() && use_of(operands[Recurrent::kBias]).is_shared() &&
          fits(operands[Recurrent::kStates], {2, place.inner}) &&
          all_fit(operands.subspan(Recurrent::kLengths), {0, place.inner})) {
        uses_[node.results[0].id] = RowUse::at(place);
        uses_[node.results[1].id] = RowUse::at({2, place.inner});
      }
    }
  }

  void trace_if(const ir::Node& node, const ir::If& choice) {
    const RowTracer yes(*choice.then_branch, rows_, uses_from(node, 1));
    const RowTracer no(*choice.else_branch, rows_, uses_from(node, 1));
    has_coupled_sizes_ |= !use_of(node.operands[0]).is_shared() || yes.has_coupled_sizes_ || no.has_coupled_sizes_;
    for (const ir::Value& result : node.results) {
      if (yes.output(result.result) == no.output(result.result)) uses_[result.id] = yes.output(result.result);
    }
  }

  /// Every row must take the same steps, and each state must leave a step as it entered.
  void trace_loop(const ir::Node& node, const ir::Loop& loop) {
    std::vector<RowUse> inputs = uses_from(node, 1);
    const bool starts_alike = use_of(node.operands[0]).is_shared() && inputs[0].is_shared();
    // In a fixed batch, a state that starts the same for all rows, as zeros do, is taken to be there to hold them.
    for (int state = 1; state <= loop.states; ++state) {
      const ir::Value* start = node.operands[1 + state];
      if (!inputs[state].is_shared() || !rows_.is_constant()) continue;
      const std::vector<RowPlace> places = places_in(start->shape);
      const auto place = std::ranges::find_if(places, [&](const RowPlace& tried) { return fits(start, tried); });
      if (place != places.end()) inputs[state] = RowUse::at(*place);
    }
    const RowTracer body(*loop.body, rows_, inputs);
    bool is_steady = starts_alike && body.output(0).is_shared() && !body.has_coupled_sizes_;
    for (int state = 1; state <= loop.states; ++state) is_steady &= body.output(state) == inputs[state];
    has_coupled_sizes_ |= !is_steady;
    for (const ir::Value& result : node.results) {
      RowUse& use = uses_[result.id] = body.output(1 + result.result);
      if (use.is_placed() && result.result >= loop.states) ++use.place.axis;
    }
  }

  const ir::Graph& graph_;
  Expr rows_;
  std::vector<RowUse> uses_;  ///< By value.
  bool has_coupled_sizes_ = false;
  mutable int budget_ = 0;
};

onnx::ImportedModel import_again(const Portable& portable) {
  onnx::ImportOptions options{.stored_calls = portable.plugins};
  for (const auto& [input, profile] : portable.shapes) options.shapes[input] = {profile.min, profile.opt, profile.max};
  std::map<std::string, Bytes> files;
  for (const auto& [location, data] : portable.external_files) files[location] = data();
  const auto open = [&](const std::string& location) { return files.at(location); };
  return adapt(onnx::import_model({portable.name, portable.model(), open}, options), portable.adapters);
}

bool proves_independence(const Model& model) {
  if (!model.interface().state.empty() || !model.general()->needs.empty()) return false;
  const ir::Graph graph = import_again(model.portable()).graph;
  if (graph.inputs().empty() || graph.inputs()[0]->shape.empty()) return false;
  const Expr rows = graph.inputs()[0]->shape[0];
  if (rows == 0) return false;
  // Inputs whose first sizes the model never ties together have no batch in common that the graph could show.
  const auto is_batch = [&](const ir::Value* value) {
    return !value->shape.empty() && value->shape[0] == rows &&
           (rows.is_constant() || std::ranges::count(value->shape, rows) == 1);
  };
  if (!std::ranges::all_of(graph.inputs(), is_batch) || !std::ranges::all_of(graph.outputs, is_batch)) return false;
  if (rows == 1) return true;
  const RowTracer tracer(graph, rows, std::vector(graph.inputs().size(), RowUse::at({})));
  return !tracer.has_coupled_sizes() &&
         std::ranges::all_of(graph.outputs, [&](const ir::Value* output) { return tracer.fits(output, {}); });
}

}  // namespace
}  // namespace tiercel::detail

bool tiercel::has_independent_rows(const Engine& engine) {
  return detail::guarded([&] { return detail::proves_independence(*detail::EngineAccess::model(engine)); });
}
