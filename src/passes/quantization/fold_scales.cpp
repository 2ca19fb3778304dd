// A factor and an offset are carried back from the end of a chain, through clamps and sums, and gather the constants
// on their way. They are applied where the chain starts: at a product's sums, or at the codes of a shortcut.
#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>

#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/quantization/codes.h"
#include "passes/rewriter.h"

namespace tiercel::passes {
namespace {

using ir::ScalarOp;
using ir::Value;

/// One number, one for each channel, or rows of those, between which `table` chooses.
struct Coefficients {
  std::vector<double> numbers;
  const Value* table = nullptr;

  [[nodiscard]] bool is_single() const { return numbers.size() == 1; }
  [[nodiscard]] bool is(double number) const { return is_single() && numbers[0] == number; }
};

/// At most one of them has rows.
Coefficients combined(const Coefficients& a, const Coefficients& b, const auto& op) {
  Coefficients result{std::vector<double>(std::max(a.numbers.size(), b.numbers.size())),
                      a.table != nullptr ? a.table : b.table};
  for (std::size_t i = 0; i < result.numbers.size(); ++i) {
    result.numbers[i] = op(a.numbers[i % a.numbers.size()], b.numbers[i % b.numbers.size()]);
  }
  return result;
}

/// Whether a view repeats the rows of a constant matrix, whose columns are its channels.
bool picks_rows(const Value* value) {
  const auto* view = value->made_by<ir::View>();
  if (view == nullptr || !view->read.guards.empty() || view->inverse || value->rank() == 0) return false;
  const Value* rows = value->operand(0);
  const int last = value->rank() - 1;
  return rows->made_by<ir::Constant>() != nullptr && rows->rank() == 2 && rows->shape[1] == value->shape[last] &&
         view->read.coordinates[1] == Expr::index(last, rows->shape[1]) && !view->read.coordinates[0].uses_index(last);
}

/// `x * factor + offset`. Nothing outside `[least, greatest]` differs from that bound in the end.
struct Line {
  Coefficients factor{{1}};
  Coefficients offset{{0}};
  double least = -std::numeric_limits<double>::infinity();
  double greatest = std::numeric_limits<double>::infinity();
};

class ScaleFolder {
 public:
  explicit ScaleFolder(Rewriter& rewriter) : rewriter_(&rewriter), builder_(&rewriter.builder()) {}

  Value* folded_chain(Value* value) {
    root_ = value;
    const bool ends_chain = is_float(value->dtype) && !is_op(value, ScalarOp::cast) && step_of(value);
    return ends_chain && starts_at_sums(value) ? builder_->cast(along(value, {}), value->dtype) : nullptr;
  }

  Value* folded_quantize(Value* value) {
    const std::optional<Coefficients> scale = coefficients_of(value->operand(1));
    const std::optional<double> zero_point = common_number(value->operand(2));
    const auto is_usual = [](double number) { return number > 0x1p-60 && number < 0x1p60; };
    if (!scale || scale->table != nullptr || !zero_point || !std::ranges::all_of(scale->numbers, is_usual))
      return nullptr;
    // With such a scale exact ties are common, and an odd offset would send them the other way.
    int exponent = 0;
    if (std::fmod(*zero_point, 2) != 0 && std::frexp(scale->numbers[0], &exponent) == 0.5) return nullptr;
    const Line line{combined({{1}}, *scale, std::divides{}),
                    {{*zero_point}},
                    lowest(value->dtype).real(),
                    highest(value->dtype).real()};
    return builder_->convert(ScalarOp::round_cast, value->dtype, {along(value->operand(0), line)});
  }

 private:
  static constexpr int kLongestChain = 12;

  /// One value as a line of another.
  struct Step {
    Value* operand;
    Coefficients factor{{1}};
    Coefficients offset{{0}};
  };

  std::optional<Coefficients> coefficients_of(Value* value) {
    Coefficients result;
    if (source_of(value)->made_by<ir::Constant>() == nullptr) return std::nullopt;
    if (const std::optional<double> number = common_number(value)) {
      result.numbers = {*number};
    } else {
      Value* vector = per_channel_constant(*builder_, value);
      if (vector == nullptr && picks_rows(value)) result.table = value;
      if (vector == nullptr && result.table == nullptr) return std::nullopt;
      const std::optional<Array> values = constant_values(vector != nullptr ? vector : value->operand(0));
      if (!values) return std::nullopt;
      for (std::int64_t i = 0; i < values->size(); ++i) result.numbers.push_back(values->get(i).real());
    }
    const bool is_finite = std::ranges::all_of(result.numbers, [](double number) { return std::isfinite(number); });
    return is_finite && !result.numbers.empty() ? std::optional(result) : std::nullopt;
  }

  [[nodiscard]] bool is_open(const Value* x) const { return x == root_ || rewriter_->has_one_use(x); }

  static bool is_integer_sum(const Value* x) {
    while (is_op(x, ScalarOp::add) || is_op(x, ScalarOp::sub)) x = x->operand(0);
    return ir::is_product_of_codes(x);
  }

  std::optional<Step> step_of(Value* x) {
    if (is_op(x, ScalarOp::dequantize) && is_float(x->dtype)) {
      const std::optional<Coefficients> scale = coefficients_of(x->operand(1));
      const std::optional<Coefficients> zero = coefficients_of(x->operand(2));
      if (!scale || !zero || scale->table != nullptr || zero->table != nullptr) return std::nullopt;
      return Step{x->operand(0), *scale, combined(*zero, *scale, [](double a, double b) { return -a * b; })};
    }
    const auto* elementwise = x->made_by<ir::Elementwise>();
    const auto is_real = [](const Value* y) {
      return y->dtype == DType::int32 ? is_integer_sum(y) : is_float(y->dtype) && y->dtype != DType::float64;
    };
    if (elementwise == nullptr || !is_open(x) || !is_real(x)) return std::nullopt;
    const ScalarOp op = elementwise->op;
    if (op == ScalarOp::cast) return is_real(x->operand(0)) ? std::optional(Step{x->operand(0)}) : std::nullopt;
    const bool commutes = op == ScalarOp::add || op == ScalarOp::mul;
    if (!commutes && op != ScalarOp::sub && op != ScalarOp::div) return std::nullopt;
    const int side = commutes && source_of(x->operand(0))->made_by<ir::Constant>() != nullptr ? 0 : 1;
    const std::optional<Coefficients> constant = coefficients_of(x->operand(side));
    if (!constant) return std::nullopt;
    Step step{x->operand(1 - side)};
    if (op == ScalarOp::add || op == ScalarOp::sub) {
      step.offset = combined(*constant, {{op == ScalarOp::add ? 1.0 : -1.0}}, std::multiplies{});
      return step;
    }
    if (constant->table != nullptr || (op == ScalarOp::div && std::ranges::count(constant->numbers, 0) > 0)) {
      return std::nullopt;
    }
    step.factor = op == ScalarOp::mul ? *constant : combined({{1}}, *constant, std::divides{});
    return step;
  }

  Value* start_of(Value* x) {
    for (int length = 0; length < kLongestChain; ++length) {
      const std::optional<Step> step = step_of(x);
      if (!step) break;
      x = step->operand;
    }
    return x;
  }
  bool starts_at_sums(Value* x) { return start_of(x) != x && is_integer_sum(start_of(x)); }

  /// Gives float32.
  Value* along(Value* x, Line line, int depth = kLongestChain) {
    if (depth == 0) return applied(x, line);
    if (const std::optional<Step> step = step_of(x); step && follow(*step, line)) {
      inherit_origins(*builder_, x);
      return along(step->operand, {line.factor, line.offset}, depth - 1);
    }
    if (!is_open(x) || !is_float(x->dtype) || x->dtype == DType::float64) return applied(x, line);
    if (is_op(x, ScalarOp::add)) return along_sum(x, line, depth);
    return is_op(x, ScalarOp::max) || is_op(x, ScalarOp::min) ? along_clamp(x, line, depth) : applied(x, line);
  }

  static bool follow(const Step& step, Line& line) {
    if (step.offset.table != nullptr && line.offset.table != nullptr) return false;
    if (!step.offset.is(0)) {
      line.offset = combined(line.offset, combined(step.offset, line.factor, std::multiplies{}), std::plus{});
    }
    line.factor = combined(line.factor, step.factor, std::multiplies{});
    return true;
  }

  Value* along_sum(Value* x, Line line, int depth) {
    const int side = starts_at_sums(x->operand(0)) || !starts_at_sums(x->operand(1)) ? 0 : 1;
    Value* main = x->operand(side);
    Value* other = x->operand(1 - side);
    if (start_of(main) == main && start_of(other) == other) return applied(x, line);
    inherit_origins(*builder_, x);
    Line shortcut{line.factor, line.offset};
    if (const std::optional<Step> step = is_op(other, ScalarOp::dequantize) ? step_of(other) : std::nullopt) {
      follow(*step, shortcut);
      other = step->operand;
    }
    Value* first = along(main, {line.factor, shortcut.offset}, depth - 1);
    return builder_->apply(ScalarOp::add, first, along(other, {shortcut.factor}, depth - 1));
  }

  Value* along_clamp(Value* x, const Line& line, int depth) {
    const std::optional<double> limit = number_in(x->operand(1));
    if (!limit || !line.factor.is_single() || line.factor.numbers[0] <= 0 || !line.offset.is_single()) {
      return applied(x, line);
    }
    inherit_origins(*builder_, x);
    const double bound = (*limit * line.factor.numbers[0]) + line.offset.numbers[0];
    Value* inner = along(x->operand(0), line, depth - 1);
    const bool is_max = is_op(x, ScalarOp::max);
    if (is_max ? bound <= line.least : bound >= line.greatest) return inner;
    return builder_->apply(is_max ? ScalarOp::max : ScalarOp::min, inner, bound);
  }

  Value* tensor_of(const Coefficients& coefficients) {
    const Value* table = coefficients.table;
    Array data(DType::float32, {std::ssize(coefficients.numbers)});
    std::ranges::copy(coefficients.numbers, data.data<float>());
    if (table == nullptr) return builder_->constant(coefficients.is_single() ? data.reshaped({}) : data);
    const Dims& dims = table->operand(0)->made_by<ir::Constant>()->data.dims();
    return builder_->add(table->node->op, {builder_->constant(data.reshaped(dims))});
  }

  /// Sums are always scaled, which is how the planner knows where they end.
  Value* applied(Value* x, const Line& line) {
    Value* y = builder_->cast(x, DType::float32);
    if (!line.factor.is(1) || is_integer_sum(x)) y = builder_->apply(ScalarOp::mul, y, tensor_of(line.factor));
    return line.offset.is(0) ? y : builder_->apply(ScalarOp::add, y, tensor_of(line.offset));
  }

  Rewriter* rewriter_;
  ir::Builder* builder_;
  const Value* root_ = nullptr;
};

/// By value. Rounding differs from the float model's there in any case, so a division may become a product.
std::vector<bool> find_values_after_codes(const ir::Graph& graph) {
  std::vector<bool> follows(graph.value_count());
  for (const auto& node : graph.nodes()) {
    const bool any = std::ranges::any_of(node->operands, [&](const Value* operand) { return follows[operand->id]; });
    for (const Value& value : node->results) follows[value.id] = any || ir::is_product_of_codes(&value);
  }
  return follows;
}

}  // namespace

ir::Graph fold_scales(const ir::Graph& graph) {
  const std::vector<bool> follows_codes = find_values_after_codes(graph);
  Rewriter rewriter(graph);
  for (const auto& node : graph.nodes()) {
    if (!std::holds_alternative<ir::Elementwise>(node->op) || !follows_codes[node->results[0].id]) {
      rewriter.keep(*node);
      continue;
    }
    Value* copied = rewriter.copy(*node)[0];
    ScaleFolder folder(rewriter);
    Value* folded = is_op(copied, ScalarOp::quantize) ? folder.folded_quantize(copied) : folder.folded_chain(copied);
    rewriter.replace(node->results[0], folded != nullptr ? folded : copied);
  }
  return rewriter.finish();
}

}  // namespace tiercel::passes
