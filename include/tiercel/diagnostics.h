#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "tiercel/engine.h"

namespace tiercel {

struct BenchOptions {
  double warmup_seconds = 0.2;
  double seconds = 1;          ///< For each kind of run.
  int runs = 10;               ///< The fewest to time in each context.
  int contexts = 1;            ///< How many run at once. Each has a thread and a stream.
  bool with_transfers = true;  ///< Whether `infer` is timed too, from host memory to host memory.
  bool lists_runs = false;     ///< Whether the report has the time of every run.
  ProgressCallback progress;
};

/// Times whole runs on these inputs. The JSON gives the latency and the throughput, without and with transfers.
TIERCEL_API std::string bench(const Engine& engine, const Inputs& inputs, const BenchOptions& options = {});

struct ProfileOptions {
  int runs = 20;  ///< Each time is the median of this many.
  /// Where to write one run in the Trace Event format, which Perfetto opens. An empty path writes none.
  std::filesystem::path trace;
};

/// Times each kernel on these inputs. The JSON gives its ONNX nodes, its tactic and its share of the device's ceilings.
TIERCEL_API std::string profile(const Engine& engine, const Inputs& inputs, const ProfileOptions& options = {});

struct VerifyOptions {
  /// The largest relative error that counts as agreement. The default follows the precision.
  std::optional<double> tolerance;
  ProgressCallback progress;
  /// By name, what some outputs should be, such as PyTorch's results. They take the reference's place.
  std::map<std::string, TensorView> expected;
};

/// Runs the engine's own kernels beside a float32 reference on the CPU. The JSON says whether the outputs agree, how
/// far each kernel's results lie from the reference's, and which kernel is the first to diverge.
TIERCEL_API std::string verify(const Engine& engine, const Inputs& inputs, const VerifyOptions& options = {});

struct SelfTestOptions {
  std::string device = "auto";
  /// One tactic of each family is always tried in each precision. The others are tried until this time is up.
  double seconds = 60;
  ProgressCallback progress;
};

/// Runs small graphs with each tactic that the device is offered, beside the reference. The JSON says whether all
/// agreed, and names those that did not. A kernel that crashes leaves the GPU unusable to this process.
TIERCEL_API std::string self_test(const SelfTestOptions& options = {});

/// Whether each position along the first axis of every output depends only on that position of the inputs, so that
/// requests can be joined into a batch without changing an answer. True only where the model's graph proves it.
TIERCEL_API bool has_independent_rows(const Engine& engine);

}  // namespace tiercel
