#include "support/compare.h"

#include <algorithm>
#include <cmath>

#include "core/fail.h"
#include "device/platform.h"
#include "ir/reference/reference.h"

namespace tiercel::test {
namespace {

using Fault = std::optional<std::string>;

/// A tensor in the target's memory, between guard bytes. As floats they are NaN, which spoils whatever reads them.
class Guarded {
 public:
  Guarded(const Target& target, const Array& array, bool is_output)
      : target_(&target),
        sent_(array.bytes() + 2 * kGuardBytes, is_float(array.dtype()) ? std::byte{0xFF} : std::byte{0xA5}) {
    if (!is_output) std::copy_n(array.data(), array.bytes(), sent_.begin() + kGuardBytes);
    memory_ = target.upload(sent_);
  }

  [[nodiscard]] std::byte* address() const { return memory_.get() + kGuardBytes; }

  /// Copies the tensor to `output`, if there is one, and tells whether everything else is as it was.
  bool fetch(const Array* output) const {
    std::vector<std::byte> now(sent_.size());
    target_->download(memory_.get(), now);
    if (output != nullptr) {
      std::copy_n(now.begin() + kGuardBytes, output->bytes(), output->data());
      std::copy_n(sent_.begin() + kGuardBytes, output->bytes(), now.begin() + kGuardBytes);
    }
    return now == sent_;
  }

 private:
  /// It leaves tensors no better aligned than a back end may ask.
  static constexpr std::ptrdiff_t kGuardBytes = 256 + tiercel::detail::kDeviceAlignment;

  const Target* target_;
  std::vector<std::byte> sent_;
  std::shared_ptr<std::byte> memory_;
};

struct Trial {
  Sizes sizes;
  std::vector<Array> inputs;
  std::vector<Array> wanted;
};

double tolerance_for(const Target& target, DType dtype, Match match) {
  const bool narrows = target.precision == Precision::fp16 || target.precision == Precision::bf16;
  if (match == Match::exactly && !(narrows && dtype == DType::float32)) return 0;
  // The reference rounds after every op, which a back end need not do: allow four units in the last place.
  if (dtype == DType::float16) return std::max(target.tolerance, 0x1p-8);
  if (dtype == DType::bfloat16) return std::max(target.tolerance, 0x1p-5);
  return dtype == DType::float64 ? 1e-12 : target.tolerance;
}

Fault run_trial(const Target& target, plan::Instance& instance, const Trial& trial, Match match) {
  std::vector<Guarded> inputs;
  std::vector<Guarded> outputs;
  std::vector<const void*> input_addresses;
  std::vector<void*> output_addresses;
  for (const Array& array : trial.inputs)
    input_addresses.push_back(inputs.emplace_back(target, array, false).address());
  for (const Array& array : trial.wanted)
    output_addresses.push_back(outputs.emplace_back(target, array, true).address());
  instance.run({input_addresses, output_addresses, trial.sizes});

  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].fetch(nullptr)) return fmt::format("input {} or its surroundings were written", i);
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const Array& wanted = trial.wanted[i];
    const Array got(wanted.dtype(), wanted.dims());
    if (!outputs[i].fetch(&got)) return fmt::format("memory next to output {} was written", i);
    if (const Fault difference = find_difference(got, wanted, tolerance_for(target, wanted.dtype(), match))) {
      return fmt::format("output {}, {}", i, *difference);
    }
  }
  return std::nullopt;
}

Fault run_trials(const Target& target, const plan::Executable& executable, const std::vector<Trial>& trials,
                 Match match) {
  if (trials.empty()) return std::nullopt;
  const std::unique_ptr<plan::Instance> instance = executable.instantiate();
  for (const Trial& trial : trials) {
    if (const Fault fault = run_trial(target, *instance, trial, match)) {
      return fmt::format("{}, at sizes {}", *fault, to_string(to_shape(trial.sizes)));
    }
  }
  return std::nullopt;
}

std::string describe(const plan::Executable& executable) {
  std::string text;
  for (const plan::StepInfo& step : executable.steps())
    text += fmt::format("\n  {} {}: {}", step.kind, to_string(step.shape), step.tactic);
  return text;
}

}  // namespace

Fault find_difference(const Array& got, const Array& wanted, double tolerance) {
  const bool floats = is_float(wanted.dtype());
  double squares = 0;
  for (std::int64_t i = 0; floats && i < wanted.size(); ++i) {
    // A few huge values must not excuse errors in all the others.
    if (const double value = wanted.get(i).real(); std::abs(value) < 1e6) squares += value * value;
  }
  const double typical = std::sqrt(squares / static_cast<double>(std::max<std::int64_t>(wanted.size(), 1)));

  for (std::int64_t i = 0; i < wanted.size(); ++i) {
    const Scalar a = got.get(i);
    const Scalar b = wanted.get(i);
    if (floats ? a.real() == b.real() || (std::isnan(a.real()) && std::isnan(b.real())) : a.integer() == b.integer())
      continue;
    if (floats && std::isfinite(b.real()) &&
        std::abs(a.real() - b.real()) <= tolerance * (std::abs(b.real()) + typical))
      continue;
    const auto text = [&](Scalar x) {
      return floats ? fmt::format("{:.9g}", x.real()) : fmt::format("{}", x.integer());
    };
    return fmt::format("element {} of {}{} is {} and should be {}", i, to_string(wanted.dtype()),
                       to_string(to_shape(wanted.dims())), text(a), text(b));
  }
  return std::nullopt;
}

Fault find_fault(const Target& target, const Sample& sample, const std::vector<Sizes>& runs, Match match) {
  const auto multiplies = [](const auto& node) {
    return std::holds_alternative<ir::MatMul>(node->op) || std::holds_alternative<ir::Conv>(node->op) ||
           std::holds_alternative<ir::Attention>(node->op);
  };
  if (target.products_only && std::ranges::none_of(sample.graph().nodes(), multiplies)) return std::nullopt;
  if (std::hash<std::string>()(target.name + sample.graph().to_string()) % target.graph_stride != 0)
    return std::nullopt;
  std::vector<Trial> trials;
  for (const Sizes& sizes : runs) {
    if (target.compile_only) break;
    std::vector<Array> inputs = sample.draw_inputs(sizes, trials.size());
    std::vector<Array> wanted = ir::evaluate(sample.graph(), inputs, sizes);
    trials.push_back({sizes, std::move(inputs), std::move(wanted)});
  }
  // A GPU launches kernels one by one when it first meets some sizes, and as a graph from then on.
  for (std::size_t i = 0; !runs.front().empty() && !target.compile_only && i < runs.size(); ++i)
    trials.push_back(Trial(trials[i]));

  const std::unique_ptr<plan::Backend> backend = target.make_backend();
  plan::CompileOptions options = {.precision = target.precision, .typical_sizes = runs.front(), .poison_memory = true};
  const int stride = target.tactic_stride;
  const int turn = static_cast<int>(sample.graph().to_string().size() % stride);
  int tactics = 1;
  const auto try_tactic = [&](int tactic) -> Fault {
    options.forced_tactic = tactic;
    std::unique_ptr<plan::Executable> executable;
    Fault fault;
    try {
      executable = backend->compile(sample.graph(), options);
      fault = run_trials(target, *executable, trials, match);
      if (const std::vector<std::byte> saved = executable->serialize(); !fault && !saved.empty() && !trials.empty()) {
        fault = run_trials(target, *backend->restore(saved), trials, match);
        if (fault) *fault += ", once saved and restored";
      }
    } catch (const Error& error) {
      fault = error.what();
    }
    if (fault) return fmt::format("{}, with tactic {}{}", *fault, tactic, executable ? describe(*executable) : "");
    for (const plan::StepInfo& step : executable->steps()) tactics = std::max(tactics, step.tactic_count);
    return std::nullopt;
  };
  for (int tactic = turn; tactic == turn || tactic < tactics; tactic += stride) {
    if (Fault fault = try_tactic(tactic)) return fault;
  }
  if (runs.size() == 1 || std::ranges::count(runs.back(), 0) > 0) return std::nullopt;
  options.tuning_points = {{runs.back(), true}, {runs[runs.size() / 2]}};
  return try_tactic(std::max(turn, 1));
}

}  // namespace tiercel::test
