#include "engine/build/calibration/calibrate.h"

#include <fnmatch.h>

#include <algorithm>

#include "core/conform.h"
#include "core/errors.h"
#include "core/log.h"
#include "core/precision.h"
#include "cpu/backend.h"
#include "engine/build/calibration/distance.h"
#include "engine/build/calibration/plain_backend.h"
#include "engine/build/calibration/survey.h"
#include "engine/build/calibration/twin.h"
#include "onnx/file/node_names.h"

namespace tiercel::detail {
namespace {

using Pins = std::vector<Pin>;

/// Beyond this the search keeps what it has not ruled out.
constexpr std::size_t kMostTrials = 120;

Pins operator+(Pins a, const Pins& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

Pins pins_named(std::span<const std::string> patterns, const std::set<std::string>& nodes, const std::string& model) {
  std::set<std::string> chosen;
  for (const std::string& pattern : patterns) {
    const bool is_name = nodes.contains(pattern);
    bool has_match = false;
    for (const std::string& node : nodes) {
      if (is_name ? node != pattern : ::fnmatch(pattern.c_str(), node.c_str(), 0) != 0) continue;
      chosen.insert(node);
      has_match = true;
    }
    if (!has_match) {
      fail(ErrorCode::invalid_argument, "'{}' has no node '{}' to keep in fp32; `tiercel inspect` shows their names",
           model, pattern);
    }
  }
  Pins pins;
  for (const std::string& node : chosen) pins.push_back({node, true, true, "it was asked for"});
  return pins;
}

/// Tries sets of pins on the CPU, rounding where the target would. That needs no GPU, and no tuning for each set.
class Calibrator {
 public:
  Calibrator(const Portable& portable, const Target& target, std::vector<Inputs> samples, double tolerance,
             const ProgressCallback& progress)
      : portable_(portable),
        target_backend_(target.backend()),
        imitation_(cpu::make_backend({.imitates_rounding = true, .optimizes = false})),
        samples_(std::move(samples)),
        tolerance_(tolerance),
        progress_(progress),
        survey_(survey(portable, *target_backend_, samples_)) {}

  Pins find() {
    Pins overflowing;
    Pins others;
    for (const Rounding& rounding : survey_.roundings) {
      if (portable_.precision == Precision::fp16 && rounding.nears_overflow()) {
        overflowing.push_back(rounding.pin_against_overflow());
      } else {
        others.push_back(rounding.pin("rounding them loses the answer"));
      }
    }
    if (is_enough(overflowing)) return overflowing;
    if (!is_enough(overflowing + others)) {
      fail(ErrorCode::invalid_argument,
           "cannot calibrate '{}': its outputs differ by more than {} between runs even in fp32, as random operators "
           "make them; raise the tolerance, or pin nodes by name",
           portable_.name, tolerance_);
    }
    // A wide tensor costs less than a wide product, and the search prefers what comes first.
    std::ranges::stable_partition(others, &Pin::results);
    return overflowing + fewest_of(others, overflowing);
  }

 private:
  bool is_enough(const Pins& pins) {
    if (progress_) progress_("calibrating", std::min(trials_, kMostTrials), kMostTrials);
    ++trials_;
    Portable trial = portable_;
    trial.pins = trial.pins + pins;
    const Twin twin(trial, *target_backend_, [&](const ir::Graph&, const ir::Graph& planned, const auto& options) {
      return imitation_->compile(planned, options);
    });
    for (std::size_t sample = 0; sample < samples_.size(); ++sample) {
      Outputs outputs;
      try {
        outputs = twin.infer(samples_[sample]);
      } catch (const Error& error) {
        // Rounding has led to an overflow, or to a size that the model cannot take.
        if (error.code() != ErrorCode::invalid_argument && error.code() != ErrorCode::overflow) throw;
        return false;
      }
      for (const auto& [name, output] : outputs) {
        if (!distance_between(output, survey_.outputs[sample].at(name)).is_within(tolerance_)) return false;
      }
    }
    return true;
  }

  /// The candidates that must join `base`, which is enough with all of them and not with none.
  /// Halving finds k of n in about 2k log(n / k) trials.
  Pins fewest_of(const Pins& candidates, const Pins& base) {
    if (candidates.size() <= 1 || trials_ >= kMostTrials) return candidates;
    const auto middle = candidates.begin() + (std::ssize(candidates) / 2);
    const Pins first(candidates.begin(), middle);
    const Pins second(middle, candidates.end());
    if (is_enough(base + first)) return fewest_of(first, base);
    const Pins of_second = fewest_of(second, base + first);
    return is_enough(base + of_second) ? of_second : fewest_of(first, base + of_second) + of_second;
  }

  const Portable& portable_;
  std::unique_ptr<plan::Backend> target_backend_;
  std::unique_ptr<plan::Backend> imitation_;
  std::vector<Inputs> samples_;
  double tolerance_;
  const ProgressCallback& progress_;
  Survey survey_;
  std::size_t trials_ = 0;
};

}  // namespace

void check_threads(int threads) {
  constexpr int kMostThreads = 4096;
  if (threads < 0 || threads > kMostThreads) {
    fail(ErrorCode::invalid_argument, "threads must be from 0 to {}, not {}", kMostThreads, threads);
  }
}

void add_samples(std::vector<Inputs>& samples, Inputs given, const std::vector<TensorInfo>& infos) {
  std::set<std::int64_t> counts;
  for (const TensorInfo& info : infos) {
    const auto entry = given.find(info.name);
    if (entry == given.end()) continue;
    entry->second = conform(Tensor(entry->second), info.dtype, info.name, "its calibration array");
    const Dims& shape = entry->second.shape;
    counts.insert(info.has_rank && shape.size() == info.shape.size() + 1 ? shape[0] : 0);
  }
  if (counts.size() != 1 || counts.contains(0) || given.size() != infos.size()) {
    samples.push_back(std::move(given));
    return;
  }
  for (std::int64_t number = 0; number < *counts.begin(); ++number) {
    for (auto& [name, tensor] : samples.emplace_back(given)) {
      tensor.shape.erase(tensor.shape.begin());
      tensor.data = static_cast<std::byte*>(tensor.data) + (number * tensor.bytes());
    }
  }
}

onnx::Source source_keeping_files(Portable& portable, const std::optional<std::filesystem::path>& path) {
  const auto read_and_keep = [&](const std::string& location) {
    Blob& kept = portable.external_files[location];
    if (!kept) kept = blob_of(read_external_file(*path, location));
    return kept();
  };
  onnx::Source source{portable.name, portable.model()};
  if (path) source.open_external = read_and_keep;
  return source;
}

BuildOptions own_calibration(BuildOptions options) {
  const bool is_32_bit = options.precision == Precision::fp32 || options.precision == Precision::tf32;
  if (is_32_bit && !(options.fp32_nodes.empty() && options.calibration.empty())) {
    fail(ErrorCode::invalid_argument,
         "calibrating and keeping nodes in fp32 go with the precision fp16 or bf16, or int8 or fp8, not {}",
         to_string(options.precision));
  }
  if (options.tolerance && options.calibration.empty()) {
    fail(ErrorCode::invalid_argument, "a build's tolerance goes with inputs to calibrate on");
  }
  for (Inputs& sample : options.calibration) {
    for (auto& [name, tensor] : sample) tensor = Tensor(tensor).to({});
  }
  return options;
}

void choose_pins(Portable& portable, const std::optional<std::filesystem::path>& path, const Target& target,
                 const BuildOptions& options, const ProgressCallback& progress) {
  if (options.fp32_nodes.empty() && options.calibration.empty()) return;
  portable.pins = pins_named(options.fp32_nodes, onnx::node_names(source_keeping_files(portable, path)), portable.name);
  if (options.calibration.empty() || is_8_bit(options.precision)) return;

  // The GPU's own rounding differs a little from the imitation, so this aims below what `verify` accepts.
  const double tolerance = choose_tolerance(options.tolerance, options.precision) / (options.tolerance ? 1 : 2);
  if (progress) progress("calibrating", 0, kMostTrials);
  std::vector<Inputs> samples;
  {
    const Model model(portable, path, {.platform = cpu_platform(), .make_backend = make_plain_backend}, nullptr);
    for (const Inputs& given : options.calibration) add_samples(samples, given, model.interface().inputs);
  }
  const Pins found = Calibrator(portable, target, std::move(samples), tolerance, progress).find();
  if (progress) progress("calibrating", kMostTrials, kMostTrials);
  for (const Pin& pin : found) {
    log_info(
        fmt::format("the {} of '{}' stay in fp32: {}", pin.operands ? "operands" : "results", pin.node, pin.reason));
  }
  portable.pins = portable.pins + found;
}

}  // namespace tiercel::detail
