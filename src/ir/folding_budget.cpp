#include "ir/folding_budget.h"

namespace tiercel::ir {
namespace {

/// Enough to merge a low-rank update into every weight.
constexpr double kTermsPerWeight = 1024;
/// How much slower a window's term is than a product's.
constexpr double kWindowCost = 32;

double count_of(std::span<const Expr> shape) {
  double count = 1;
  for (const Expr& dim : shape) count *= static_cast<double>(dim.constant());
  return count;
}

double taps_of(const std::vector<Window>& windows) {
  double taps = 1;
  for (const Window& window : windows) taps *= static_cast<double>(window.size);
  return taps;
}

/// The other ops take time in proportion to their tensors, whose sizes have limits of their own.
double terms_of(const Node& node) {
  const Value& result = node.results[0];
  const auto operand = [&](std::size_t position) { return std::span(result.operand(position)->shape); };
  if (result.made_by<MatMul>() != nullptr || result.made_by<PackedMatMul>() != nullptr) {
    return count_of(result.shape) * count_of(operand(0).last(1));
  }
  if (const auto* conv = result.made_by<Conv>()) {
    return count_of(result.shape) * taps_of(conv->windows) * (count_of(operand(1).last(1)) + kWindowCost);
  }
  if (const auto* pool = result.made_by<WindowReduce>()) {
    return count_of(result.shape) * taps_of(pool->windows) * kWindowCost;
  }
  if (result.made_by<Resample>() != nullptr) {
    double terms = count_of(result.shape) * kWindowCost;
    for (std::size_t i = 1; i < node.operands.size(); i += 2) terms *= count_of(operand(i).first(1));
    return terms;
  }
  if (result.made_by<Nms>() != nullptr) return count_of(result.shape) * count_of(operand(0).last(1)) * kWindowCost;
  if (result.made_by<Recurrent>() != nullptr) return count_of(operand(0)) * count_of(operand(0).last(1));
  if (result.made_by<Attention>() == nullptr) return 0;
  return (count_of(operand(0)) + count_of(result.shape)) * count_of(operand(1).last(2).first(1));
}

}  // namespace

void FoldingBudget::add_stored(const Array& data) { terms_left_ += kTermsPerWeight * static_cast<double>(data.size()); }

bool FoldingBudget::take(const Node& node) {
  const double terms = terms_of(node);
  if (terms > terms_left_) return false;
  terms_left_ -= terms;
  return true;
}

}  // namespace tiercel::ir
