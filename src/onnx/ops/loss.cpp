#include <array>

#include "onnx/ops/operators.h"

namespace tiercel::onnx {
namespace {

Traced negative_log_likelihood(Node& node, const Traced& log_probabilities) {
  const Traced labels = cast(node[1], DType::int64);
  const Traced is_ignored = node.has("ignore_index") ? equal(labels, node.integer("ignore_index")) : Traced();
  const Traced target = checked(is_ignored ? select(is_ignored, 0, labels) : labels, log_probabilities.dim(1));
  const Traced chosen = widened(squeeze(take_along(log_probabilities, 1, unsqueeze(target, 1)), {1}));
  Traced weight = node.optional(2) ? take(assume_shape(widened(node[2]), {log_probabilities.dim(1)}), 0, target)
                                   : broadcast(chosen.number(1), target.shape());
  Traced loss = -chosen * weight;
  if (is_ignored) {
    weight = select(is_ignored, 0, weight);
    loss = select(is_ignored, 0, loss);
  }
  const auto total = [](const Traced& x) { return as_scalar(sum(x, axis_range(0, x.rank()))); };
  const std::string_view reduction = node.choice("reduction", {"mean", "sum", "none"});
  if (reduction != "none") loss = reduction == "sum" ? total(loss) : total(loss) / total(weight);
  return cast(loss, node[0].dtype());
}

Results import_negative_log_likelihood_loss(Node& node) { return negative_log_likelihood(node, node[0]); }

Results import_softmax_cross_entropy_loss(Node& node) {
  const Traced log_probabilities = log_softmax(widened(node[0]), 1);
  return {negative_log_likelihood(node, log_probabilities), cast(log_probabilities, node[0].dtype())};
}

}  // namespace

std::span<const Operator> loss_operators() {
  static constexpr auto kOperators = std::to_array<Operator>({
      {"NegativeLogLikelihoodLoss", import_negative_log_likelihood_loss},
      {"SoftmaxCrossEntropyLoss", import_softmax_cross_entropy_loss},
  });
  return kOperators;
}

}  // namespace tiercel::onnx
