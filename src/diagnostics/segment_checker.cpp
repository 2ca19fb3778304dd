#include "diagnostics/segment_checker.h"

#include <algorithm>

#include "core/errors.h"
#include "engine/build/calibration/plain_backend.h"

namespace tiercel::detail {
namespace {

constexpr std::size_t kBatchBytes = std::size_t{1} << 30U;
/// As a float of any width it is a NaN that no arithmetic gives.
constexpr std::byte kUnwritten{0xFF};

}  // namespace

SegmentChecker::SegmentChecker(const Rig& rig, std::vector<plan::StepInfo> steps, const Twin::Segment& segment,
                               plan::Backend& reference, Report report)
    : rig_(rig),
      steps_(std::move(steps)),
      segment_(segment),
      values_(values_of(segment.planned)),
      reference_(reference),
      report_(std::move(report)) {}

void SegmentChecker::run(plan::Instance& instance, const plan::RunArguments& arguments) {
  sizes_.assign(arguments.sizes.begin(), arguments.sizes.end());
  for (const ir::Value* input : segment_.planned.inputs()) {
    inputs_.push_back(rig_.download(arguments.inputs[inputs_.size()], input->dtype, evaluate(input->shape, sizes_)));
  }
  instance.watch(arguments, *this);
  inputs_.clear();
  expected_.clear();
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
      std::fill_n(blank.data(), blank.bytes(), kUnwritten);
      rig_.upload(address, blank);
    } else {
      before_.push_back(rig_.download(address, result.dtype, dims));
    }
  }
}

void SegmentChecker::after(std::size_t step, std::span<std::byte* const> results) {
  if (before_.empty()) return;
  if (step < batch_.first_step || step >= batch_.end_step) compile_batch(step);
  if (expected_.empty()) compute_batch();
  Distance worst;
  for (std::size_t i = 0; i < results.size(); ++i) {
    const Array found = rig_.download(results[i], before_[i].dtype(), before_[i].dims());
    worst.merge(distance_between(found, expected_.at(steps_[step].results[i].tensor), &before_[i]));
  }
  report_(step, worst);
}

const ir::Value* SegmentChecker::tensor_of(const plan::StepResult& result) const {
  const ir::Value* value = result.tensor >= 0 && result.tensor < std::ssize(values_) ? values_[result.tensor] : nullptr;
  if (value == nullptr || element_count(evaluate(value->shape, sizes_)) != result.elements.evaluate(sizes_)) {
    throw OtherPlan();
  }
  return value;
}

void SegmentChecker::compile_batch(std::size_t first_step) {
  expected_.clear();
  batch_ = {first_step, first_step};
  std::set<int> taken;
  for (std::size_t bytes = 0; bytes < kBatchBytes && batch_.end_step < steps_.size(); ++batch_.end_step) {
    for (const plan::StepResult& result : steps_[batch_.end_step].results) {
      const ir::Value* tensor = tensor_of(result);
      if (!taken.insert(tensor->id).second) continue;
      batch_.tensors.push_back(tensor);
      bytes += byte_count(tensor->dtype, evaluate(tensor->shape, sizes_));
    }
  }
  batch_.executable = reference_.compile(with_outputs(segment_.planned, batch_.tensors), segment_.options);
}

void SegmentChecker::compute_batch() {
  std::vector<const void*> inputs;
  inputs.reserve(inputs_.size());
  for (const Array& input : inputs_) inputs.push_back(input.data());
  std::vector<void*> outputs;
  outputs.reserve(batch_.tensors.size());
  for (const ir::Value* tensor : batch_.tensors) {
    outputs.push_back((expected_[tensor->id] = Array(tensor->dtype, evaluate(tensor->shape, sizes_))).data());
  }
  batch_.executable->instantiate()->run({inputs, outputs, sizes_});
}

}  // namespace tiercel::detail
