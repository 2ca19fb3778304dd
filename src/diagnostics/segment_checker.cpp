#include "diagnostics/segment_checker.h"

#include <algorithm>
#include <cstring>

#include "core/errors.h"

namespace tiercel::detail {
namespace {

constexpr std::size_t kBatchBytes = std::size_t{1} << 30U;
/// As a float of any width it is a NaN that no arithmetic gives.
constexpr std::byte kUnwritten{0xFF};
/// The same bits would be -1, which is a usual result.
constexpr std::byte kUnwrittenInteger{0xA5};
/// One kernel's own rounding, as a share of the tolerance for the whole model.
constexpr double kTieMargin = 0.25;

/// For each element, the value nearest to the one found within the range that the candidates span.
Array nearest_within(const Array& found, const std::vector<TensorValues>& candidates, int tensor) {
  const Array& plain = candidates[0].at(tensor);
  Array nearest(plain.dtype(), plain.dims());
  for (std::int64_t i = 0; i < nearest.size(); ++i) {
    Scalar low = plain.get(i);
    Scalar high = low;
    for (const TensorValues& candidate : candidates) {
      const Scalar value = candidate.at(tensor).get(i);
      if (value.real() < low.real()) low = value;
      if (value.real() > high.real()) high = value;
    }
    const Scalar value = found.get(i);
    const bool is_inside = value.real() >= low.real() && value.real() <= high.real() && low != high;
    nearest.set(i, is_inside ? value : (value.real() < low.real() ? low : high));
  }
  return nearest;
}

/// `base`, with the elements of `found` that a step has changed from `before`.
Array overlaid(const Array& base, const Array& found, const Array& before) {
  Array result(base.dtype(), base.dims());
  const std::size_t item = item_size(found.dtype());
  for (std::int64_t i = 0; i < result.size(); ++i) {
    const bool is_written = std::memcmp(found.data() + (i * item), before.data() + (i * item), item) != 0;
    result.set(i, (is_written ? found : base).get(i));
  }
  return result;
}

}  // namespace

SegmentChecker::SegmentChecker(const Rig& rig, std::vector<plan::StepInfo> steps, const Twin::Segment& segment,
                               plan::Backend& reference, double tolerance, Report report)
    : rig_(rig),
      steps_(std::move(steps)),
      segment_(segment),
      values_(values_of(segment.planned)),
      reference_(reference),
      tolerance_(tolerance),
      report_(std::move(report)) {}

void SegmentChecker::run(plan::Instance& instance, const plan::RunArguments& arguments,
                         const Counterpart& counterpart) {
  sizes_.assign(arguments.sizes.begin(), arguments.sizes.end());
  if (batches_.empty()) plan_batches();
  const ir::Graph& graph = segment_.planned;
  for (std::size_t i = 0; i < graph.inputs().size(); ++i) {
    const ir::Value* input = graph.inputs()[i];
    own_[input->id] = rig_.download(arguments.inputs[i], input->dtype, evaluate(input->shape, sizes_));
    expected_[input->id] = counterpart(own_[input->id]);
  }
  next_batch_ = 0;
  instance.watch(arguments, *this);
  while (next_batch_ < batches_.size()) compute_next_batch();

  outputs_.clear();
  for (const ir::Value* output : graph.outputs) {
    const Array& expected = expected_.at(output->id);
    outputs_.push_back({rig_.download(arguments.outputs[outputs_.size()], output->dtype, expected.dims()), expected});
  }
  expected_.clear();
  own_.clear();
  adopted_.clear();
  written_.clear();
  before_.clear();
}

// A kernel may write only a part of a buffer, so its part is told by what changes.
void SegmentChecker::before(std::size_t step, std::span<std::byte* const> results) {
  before_.clear();
  for (const plan::StepResult& result : steps_[step].results) {
    std::byte* address = results[before_.size()];
    const Dims dims{result.elements.evaluate(sizes_)};
    if (written_.insert(result.buffer).second) {
      const Array& blank = before_.emplace_back(result.dtype, dims);
      std::fill_n(blank.data(), blank.bytes(), is_integer(result.dtype) ? kUnwrittenInteger : kUnwritten);
      rig_.upload(address, blank);
    } else {
      before_.push_back(rig_.download(address, result.dtype, dims));
    }
  }
}

void SegmentChecker::after(std::size_t step, std::span<std::byte* const> results) {
  if (before_.empty()) return;
  while (next_batch_ == 0 || batches_[next_batch_ - 1].end_step <= step) compute_next_batch();
  std::vector<Array> found;
  Distance worst;
  for (std::size_t i = 0; i < results.size(); ++i) {
    found.push_back(rig_.download(results[i], before_[i].dtype(), before_[i].dims()));
    worst.merge(distance_between(found[i], expected_.at(steps_[step].results[i].tensor), &before_[i]));
  }
  // Rounded floats that differ a little matter too, since the steps after them would add to the difference.
  const bool may_tie = choices_.contains(step) && !worst.agrees(tolerance_ * kTieMargin);
  const std::optional<Distance> explained = may_tie ? judge_choice(step, found) : std::nullopt;
  for (std::size_t i = 0; i < results.size(); ++i) {
    const int tensor = steps_[step].results[i].tensor;
    Array& expected = expected_.at(tensor);
    if (explained) {
      expected = overlaid(expected, found[i], before_[i]);
      adopted_[tensor].emplace_back(found[i], before_[i]);
    }
    if (chosen_from_.contains(tensor))
      own_[tensor] = overlaid(own_.contains(tensor) ? own_[tensor] : expected, found[i], before_[i]);
  }
  report_(step, explained.value_or(worst), explained.has_value());
}

std::optional<Distance> SegmentChecker::judge_choice(std::size_t step, const std::vector<Array>& found) {
  const ReferencePiece& piece =
      leaning_.try_emplace(step, choices_.at(step), reference_, segment_.options, true).first->second;
  const std::vector<TensorValues> candidates = piece.run_leaning(own_, sizes_, tolerance_ * kTieMargin);
  Distance worst;
  for (std::size_t i = 0; i < found.size(); ++i) {
    const Array nearest = nearest_within(found[i], candidates, steps_[step].results[i].tensor);
    worst.merge(distance_between(found[i], nearest, &before_[i]));
  }
  return worst.agrees(tolerance_) ? std::optional(worst) : std::nullopt;
}

const ir::Value* SegmentChecker::tensor_of(const plan::StepResult& result) const {
  const ir::Value* value = result.tensor >= 0 && result.tensor < std::ssize(values_) ? values_[result.tensor] : nullptr;
  if (value == nullptr || element_count(evaluate(value->shape, sizes_)) != result.elements.evaluate(sizes_)) {
    throw OtherPlan();
  }
  return value;
}

void SegmentChecker::plan_batches() {
  // A tensor that several steps write is known only after the last of them.
  std::map<int, std::size_t> last_writer;
  for (std::size_t step = 0; step < steps_.size(); ++step) {
    for (const plan::StepResult& result : steps_[step].results) last_writer[tensor_of(result)->id] = step;
  }
  std::vector<bool> is_known(values_.size());
  for (const ir::Value* input : segment_.planned.inputs()) is_known[input->id] = true;

  std::vector<bool> known_before_batch = is_known;
  std::vector<const ir::Value*> wanted;
  std::size_t bytes = 0;
  const auto end_batch = [&](std::size_t end_step) {
    GraphPiece piece(std::exchange(wanted, {}), known_before_batch);
    for (const auto* values : {&piece.sources, &piece.results}) {
      for (const ir::Value* value : *values) last_batch_[value->id] = batches_.size();
    }
    batches_.push_back({end_step, ReferencePiece(std::move(piece), reference_, segment_.options)});
    known_before_batch = is_known;
    bytes = 0;
  };
  for (std::size_t step = 0; step < steps_.size(); ++step) {
    std::vector<const ir::Value*> results;
    for (const plan::StepResult& result : steps_[step].results) results.push_back(values_[result.tensor]);
    const GraphPiece piece(results, is_known);
    for (const ir::Value* tensor : results) {
      if (last_writer[tensor->id] == step) is_known[tensor->id] = true;
      if (std::ranges::count(wanted, tensor) > 0) continue;
      wanted.push_back(tensor);
      bytes += byte_count(tensor->dtype, evaluate(tensor->shape, sizes_));
    }
    if (!piece.is_continuous()) {
      for (const ir::Value* source : piece.sources) chosen_from_.insert(source->id);
      choices_.emplace(step, piece);
    }
    if (choices_.contains(step) || bytes >= kBatchBytes) end_batch(step + 1);
  }
  for (const ir::Value* output : segment_.planned.outputs) {
    if (std::ranges::count(wanted, output) == 0) wanted.push_back(output);
  }
  end_batch(steps_.size());
}

void SegmentChecker::compute_next_batch() {
  std::erase_if(expected_, [&](const auto& entry) { return last_batch_[entry.first] < next_batch_; });
  for (auto& [tensor, values] : batches_[next_batch_++].piece.run(expected_, sizes_)) {
    // A tensor that several steps write is computed for each, and keeps the parts that were taken from the engine.
    for (const auto& [found, before] : adopted_[tensor]) values = overlaid(values, found, before);
    expected_[tensor] = std::move(values);
  }
}

}  // namespace tiercel::detail
