#pragma once

#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "tiercel/diagnostics.h"

namespace tiercel::cli {

/// Flags that are wrong whatever the files hold. The exit status is 2.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The flags that say which engine a command works on.
struct EngineFlags {
  std::string file;
  std::string device = "auto";
  std::string architecture;
  std::optional<std::string> precision;
  std::vector<std::string> shapes;  ///< NAME=SHAPE or NAME=MIN:OPT:MAX.
  std::vector<std::string> state, preprocess, warps;
  int threads = 0;
  std::optional<std::string> cache_directory;
  std::vector<std::string> fp32_nodes;
  std::vector<std::string> calibration;  ///< .npz files.
  std::optional<double> tolerance;
  std::vector<std::string> multiple_of, tune_for;  ///< NAME=SHAPE.
  std::vector<std::string> caps;                   ///< NAME=COUNT.
  std::string dump_directory;
};

/// The flags that give a run its inputs.
struct InputFlags {
  std::vector<std::string> files;  ///< NAME=FILE.
  std::string archive;             ///< An .npz file, or empty.
};

void build_command(const EngineFlags& flags, const std::string& output);
void extract_command(const std::string& engine, const std::string& output);
void run_command(const EngineFlags& flags, const InputFlags& inputs, const std::string& output_folder);
void bench_command(const EngineFlags& flags, const InputFlags& inputs, BenchOptions options, bool json);
void inspect_command(const EngineFlags& flags, bool json);

struct DoctorFlags {
  bool tests_itself = false;
  double seconds = 60;
  bool is_verbose = false;
};
/// Fails, after its report, where the self-test does.
void doctor_command(const DoctorFlags& flags, const std::string& device, bool json);
/// Takes the flags of TensorRT's trtexec.
void trtexec_command(const std::vector<std::string>& arguments);

}  // namespace tiercel::cli
