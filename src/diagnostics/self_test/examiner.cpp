#include "diagnostics/self_test/examiner.h"

#include <algorithm>
#include <cmath>
#include <sstream>

#include "core/fail.h"
#include "core/log.h"
#include "engine/build/backends.h"
#include "ir/reference/reference.h"

namespace tiercel::detail {
namespace {

/// About 16 times the rounding error of the type, as in the kernel suite.
double tolerance_in(Precision precision) {
  if (precision == Precision::fp32) return 2e-5;
  return precision == Precision::bf16 ? 6e-2 : 8e-3;
}

/// Integers must be equal. A float may differ by a share of its own size plus the root mean square.
std::optional<std::string> first_mismatch(const Array& got, const Array& wanted, double tolerance) {
  const Array found = got.converted(DType::float64);
  const Array right = wanted.converted(DType::float64);
  const std::span<const double> values(right.data<double>(), right.size());
  double squares = 0;
  for (const double value : values) squares += value * value;
  const double typical = std::sqrt(squares / static_cast<double>(values.size()));
  for (std::size_t i = 0; i < values.size(); ++i) {
    const double value = found.data<double>()[i];
    const double room = is_float(wanted.dtype()) ? tolerance * (std::abs(values[i]) + typical) : 0;
    if (std::abs(value - values[i]) <= room) continue;
    return fmt::format("element {} of {} is {:.9g}, and should be {:.9g}", i, to_string(to_shape(wanted.dims())), value,
                       values[i]);
  }
  return std::nullopt;
}

/// Ends a compilation once the back end has listed its tactics.
struct Listed {
  std::string text;
};

/// Reads a dump's `tactics.txt`: for each kernel, its kind and shape, a line for each tactic, and an empty line.
void add_listed(const std::string& listing, const Trial& first, std::vector<Trial>& trials) {
  std::istringstream lines(listing);
  for (std::string kernel; std::getline(lines, kernel);) {
    std::size_t number = 0;
    for (std::string line; std::getline(lines, line) && !line.empty(); ++number) {
      if (number == trials.size()) trials.emplace_back(first).number = static_cast<int>(number);
      trials[number].tactics.push_back({kernel.substr(0, kernel.find(" [")), line.substr(2)});
      trials[number].is_default |= line.starts_with('*');
    }
  }
}

}  // namespace

Examiner::Examiner(std::shared_ptr<const Platform> platform)
    : platform_(std::move(platform)), cache_directory_(choose_cache_directory(std::nullopt)) {}

std::unique_ptr<plan::Executable> Examiner::compile(const Trial& trial, plan::CompileOptions options) const {
  options.precision = trial.precision;
  options.typical_sizes = trial.specimen->typical_sizes;
  options.cache_directory = cache_directory_;
  options.forced_tactic = trial.number;
  options.poison_memory = true;
  return backend_for(*platform_, 0)->compile(trial.specimen->graph, options);
}

std::vector<Trial> Examiner::trials_for(const Specimen& specimen, Precision precision) const {
  const Trial first{&specimen, precision};
  std::vector<Trial> trials;
  try {
    const auto stop_at_list = [](std::string_view file, std::string_view text) {
      if (file == "tactics.txt") throw Listed{std::string(text)};  // NOLINT(hicpp-exception-baseclass)
    };
    // The CPU lists nothing, and compiles at once.
    for (const plan::StepInfo& step : compile(first, {.dump = stop_at_list})->steps()) {
      for (int number = static_cast<int>(trials.size()); number < step.tactic_count; ++number)
        trials.emplace_back(first).number = number;
    }
  } catch (const Listed& listed) {
    add_listed(listed.text, first, trials);
  }
  return trials;
}

const std::vector<Array>& Examiner::answer_for(const Specimen& specimen) {
  std::unique_lock lock(answers_mutex_);
  Answer& answer = answers_[&specimen];
  lock.unlock();
  std::call_once(answer.once, [&] { answer.outputs = ir::evaluate(specimen.graph, specimen.inputs, specimen.sizes); });
  return answer.outputs;
}

std::vector<Array> Examiner::run(const plan::Executable& executable, const Specimen& specimen,
                                 const std::vector<Array>& like) const {
  const OwnedStream owned = platform_->device().kind == DeviceKind::cpu ? OwnedStream{} : platform_->create_stream();
  std::vector<std::shared_ptr<std::byte>> memory;
  const auto upload = [&](const Array& array) {
    std::byte* address = memory.emplace_back(platform_->allocate(array.bytes())).get();
    platform_->copy(address, array.data(), array.bytes(), owned.handle);
    return address;
  };
  std::vector<const void*> inputs;
  std::vector<void*> outputs;
  std::vector<Array> results;
  inputs.reserve(specimen.inputs.size());
  for (const Array& input : specimen.inputs) inputs.push_back(upload(input));
  for (const Array& output : like) {
    const Array& result = results.emplace_back(output.dtype(), output.dims());
    std::fill_n(result.data(), result.bytes(),
                std::byte{0x7B});  // A huge value in every type, where nothing is written.
    outputs.push_back(upload(result));
  }
  const std::unique_ptr<plan::Instance> instance = executable.instantiate();
  platform_->create_lane()->run_now([&] { instance->run({inputs, outputs, specimen.sizes, owned.handle}); });
  for (std::size_t i = 0; i < results.size(); ++i)
    platform_->copy(results[i].data(), outputs[i], results[i].bytes(), owned.handle);
  platform_->finish(owned.handle);
  return results;
}

void Examiner::carry_out(Trial& trial) {
  if (has_crashed_) return;
  const std::vector<Array>& wanted = answer_for(*trial.specimen);
  std::unique_lock device(device_mutex_, std::defer_lock);
  try {
    const std::unique_ptr<plan::Executable> executable = compile(trial);
    device.lock();
    if (has_crashed_) return;
    trial.tactics.clear();
    for (const plan::StepInfo& step : executable->steps()) {
      trial.tactics.push_back({step.kind, step.tactic});
      log_info(fmt::format("{} in {}: {} by '{}'", trial.specimen->name, to_string(trial.precision), step.kind,
                           step.tactic));
    }
    const std::vector<Array> got = run(*executable, *trial.specimen, wanted);
    for (std::size_t i = 0; i < got.size() && !trial.problem; ++i)
      trial.problem = first_mismatch(got[i], wanted[i], tolerance_in(trial.precision));
  } catch (const Error& error) {
    if (!device) device.lock();
    if (has_crashed_) return;
    // Without NVRTC, say, there is nothing to test.
    if (error.code() == ErrorCode::unavailable) throw;
    trial.problem = error.what();
    try {
      platform_->finish(0);
    } catch (const Error&) {
      has_crashed_ = true;
    }
  }
  trial.is_done = true;
}

}  // namespace tiercel::detail
