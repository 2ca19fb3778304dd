#include "onnx/ops/einsum.h"

#include <algorithm>
#include <cctype>
#include <string>

#include "core/fail.h"
#include "onnx/file/import_limits.h"

namespace tiercel::onnx {
namespace {

/// One character for each axis. The axes of an ellipsis get the codes from 1 up, counted from the right.
using Labels = std::string;

struct Labelled {
  Traced tensor;
  Labels labels;
};

bool has(std::string_view labels, char label) { return labels.find(label) != std::string_view::npos; }

Labels filtered(Labels labels, const std::function<bool(char)>& keeps) {
  std::erase_if(labels, [&](char label) { return !keeps(label); });
  return labels;
}

Labels ellipsis(std::int64_t axes) {
  Labels labels;
  for (; axes > 0; --axes) labels += static_cast<char>(axes);
  return labels;
}

/// `hidden` is the number of axes that an ellipsis stands for.
Labels parse_term(std::string term, std::int64_t hidden) {
  const std::size_t dots = term.find("...");
  if (dots != std::string::npos) term.erase(dots, 3);
  if (!std::ranges::all_of(term, [](unsigned char letter) { return std::isalpha(letter) != 0; })) {
    fail(ErrorCode::invalid_model, "its equation has the malformed term '{}'", term);
  }
  return dots == std::string::npos ? term : term.insert(dots, ellipsis(hidden));
}

/// Takes the diagonal of the axes that share a label.
Labelled without_repeats(const Labelled& x) {
  Labels labels;
  Shape shape;
  ir::IndexMap read;
  for (int axis = 0; axis < x.tensor.rank(); ++axis) {
    if (!has(labels, x.labels[axis])) {
      labels += x.labels[axis];
      shape.push_back(x.tensor.dim(axis));
    }
    const auto kept = static_cast<int>(labels.find(x.labels[axis]));
    require_equal(x.tensor.context(), shape[kept], x.tensor.dim(axis), "axes with one label differ in size");
    read.coordinates.push_back(Expr::index(kept, shape[kept]));
  }
  return {x.tensor.with(x.tensor.builder().view(x.tensor.value(), shape, read)), labels};
}

Labelled summed_except(const Labelled& x, const Labels& needed) {
  Axes axes;
  for (int axis = 0; axis < x.tensor.rank(); ++axis) {
    if (!has(needed, x.labels[axis])) axes.push_back(axis);
  }
  return {squeeze(sum(x.tensor, axes), axes), filtered(x.labels, [&](char label) { return has(needed, label); })};
}

Traced arranged(const Labelled& x, const Labels& order) {
  Axes axes;
  for (const char label : order) axes.push_back(static_cast<int>(x.labels.find(label)));
  return transpose(x.tensor, axes);
}

/// Multiplies two operands, and sums over the shared labels that nothing later needs.
Labelled contract(Labelled a, Labelled b, const Labels& needed) {
  a = summed_except(a, needed + b.labels);
  b = summed_except(b, needed + a.labels);
  const Labels batch = filtered(a.labels, [&](char label) { return has(b.labels, label) && has(needed, label); });
  const Labels inner = filtered(a.labels, [&](char label) { return !has(needed, label); });
  const Labels rows = filtered(a.labels, [&](char label) { return !has(b.labels, label); });
  const Labels columns = filtered(b.labels, [&](char label) { return !has(a.labels, label); });
  const auto length = [](const Labels& labels) { return static_cast<int>(labels.size()); };

  Traced left = arranged(a, batch + rows + inner);
  Traced right = arranged(b, batch + columns + inner);
  const auto head = [&](const Traced& x) { return Shape(x.shape().begin(), x.shape().end() - length(inner)); };
  const auto tail = [&](const Traced& x) { return Shape(x.shape().end() - length(inner), x.shape().end()); };
  const Shape row_shape(left.shape().begin() + length(batch), left.shape().end() - length(inner));
  const Shape column_shape(right.shape().begin() + length(batch), right.shape().end() - length(inner));
  const Shape inner_shape = broadcast_shapes(left.context(), tail(left), tail(right));
  const auto as_matrices = [&](const Traced& x, const Labels& outer) {
    Shape shape = head(x);
    shape.insert(shape.end(), inner_shape.begin(), inner_shape.end());
    return merge_axes(merge_axes(broadcast(x, shape), x.rank() - length(inner), length(inner)), length(batch),
                      length(outer));
  };
  left = as_matrices(left, rows);
  right = transposed(as_matrices(right, columns));
  const Traced product = inner.empty() ? left * right : matmul(left, right);
  return {split_axis(split_axis(product, length(batch) + 1, column_shape), length(batch), row_shape),
          batch + rows + columns};
}

}  // namespace

Traced einsum(std::string_view equation, const TracedList& operands) {
  std::string text = filtered(std::string(equation), [](char letter) { return letter != ' '; });
  const std::size_t arrow = text.find("->");
  const std::string stated_output = arrow == std::string::npos ? "" : text.substr(arrow + 2);
  text = text.substr(0, arrow) + ',';
  check(std::ranges::count(text, ',') == std::ssize(operands), "its equation needs a term for each input");

  std::vector<Labelled> terms;
  Labels all;
  for (const Traced& operand : operands) {
    const std::string term = text.substr(0, text.find(','));
    text.erase(0, term.size() + 1);
    const Labels labels = parse_term(term, operand.rank() + 3 - std::ssize(term));
    check(std::ssize(labels) == operand.rank(), "a term of its equation does not match its input's rank");
    all += labels;
    terms.push_back(without_repeats({operand, labels}));
  }
  int hidden = 0;
  while (hidden < kMostAxes && has(all, static_cast<char>(hidden + 1))) ++hidden;
  Labels once = filtered(all, [&](char label) { return label > kMostAxes && std::ranges::count(all, label) == 1; });
  std::ranges::sort(once);
  const Labels output = arrow == std::string::npos ? ellipsis(hidden) + once : parse_term(stated_output, hidden);
  for (const char label : output) {
    check(has(all, label) && std::ranges::count(output, label) == 1,
          "its equation's output repeats a label, or has a new one");
  }

  Labelled result = terms[0];
  for (std::size_t next = 1; next < terms.size(); ++next) {
    Labels needed = output;
    for (std::size_t later = next + 1; later < terms.size(); ++later) needed += terms[later].labels;
    result = contract(result, terms[next], needed);
  }
  return arranged(summed_except(result, output), output);
}

}  // namespace tiercel::onnx
