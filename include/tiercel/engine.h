#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tiercel/completion.h"
#include "tiercel/context.h"
#include "tiercel/device.h"
#include "tiercel/export.h"
#include "tiercel/input_formats.h"
#include "tiercel/memory.h"
#include "tiercel/span.h"
#include "tiercel/types.h"

namespace tiercel {

/// The range of shapes that an input may have, and the one to tune for.
struct Profile {
  Dims min, opt, max;

  static Profile fixed(const Dims& shape) { return {shape, shape, shape}; }
};

/// One of an engine's inputs or outputs.
struct TensorInfo {
  std::string name;
  DType dtype = DType::float32;
  Dims shape;  ///< -1 where dynamic.
  std::optional<Profile> profile;
  bool is_input = false;
  bool has_rank = true;  ///< False where even the number of axes is known only at run time. `shape` is empty then.
};

/// Called on the thread that is building. An exception from it ends the build.
using ProgressCallback = std::function<void(std::string_view phase, std::size_t done, std::size_t total)>;

struct BuildOptions {
  std::string device = "auto";  ///< As `find_device` takes it.
  Precision precision = Precision::fp32;
  std::map<std::string, Profile> shapes;  ///< By input name.
  /// From an input's name to the output that becomes its value in the next run. A context keeps it, from zeros.
  /// One with dynamic dimensions needs `shapes`, and starts at their `min`.
  std::map<std::string, std::string> state;
  /// By input name. `shapes` still describes the model's own input, behind these.
  std::map<std::string, Preprocess> preprocess;
  std::map<std::string, CameraWarp> warps;
  /// Such as "sm_90": compiles, untuned, for a GPU that need not be here. The engine can be saved, but not run.
  std::string architecture;
  int threads = 0;  ///< For an engine on the CPU. Zero is one for each processor that the process may use.
  /// Where compiled kernels and tuning results are kept; an empty path keeps none.
  /// The default is $TIERCEL_CACHE_DIR if that is set, else $XDG_CACHE_HOME/tiercel or ~/.cache/tiercel.
  std::optional<std::filesystem::path> cache_directory;
  ProgressCallback progress;

  /// For 16 and 8 bits: the nodes that read, compute and store in fp32. Each is a name, or a pattern with `*`.
  std::vector<std::string> fp32_nodes;
  /// For fp16 and bf16: typical inputs. The tensors that would overflow on them, or lose the answer, stay in fp32.
  /// For int8 and fp8: the samples to quantise on, which a model needs unless it is quantised already.
  std::vector<Inputs> calibration;
  /// The relative error in the outputs that calibration allows. The default is half of `verify`'s, or 0.1 in 8 bits.
  std::optional<double> tolerance;

  /// By input name, and by axis: promises that a dimension in `shapes` is always a multiple of this.
  std::map<std::string, Dims> multiple_of;
  /// By input name: further shapes that a GPU runs as a static engine would, like `opt`. The inputs' first shapes go
  /// together, then their second ones, and so on. An input that is not named is at its `opt`.
  std::map<std::string, std::vector<Dims>> tune_for;
  /// Where this is set, the build writes there the IR after each pass, the schedule and each GPU kernel's source.
  std::filesystem::path dump_directory;
  /// Room for a size that depends on data, by the name of the node that gives it, or of an output that has it.
  /// A run that needs more is never cut short: `infer` grows the room, and a queued run fails with `overflow`.
  std::map<std::string, std::int64_t> caps;
};

/// These mean the same as in BuildOptions.
struct LoadOptions {
  std::string device = "auto";
  int threads = 0;
  std::optional<std::filesystem::path> cache_directory;
  ProgressCallback progress;
};

class Network;

/// A compiled model. Only `refit` changes it. Threads may share it, and its copies share the weights.
class TIERCEL_API Engine {
 public:
  /// In the model's order. State is in neither list.
  [[nodiscard]] const std::vector<TensorInfo>& inputs() const;
  [[nodiscard]] const std::vector<TensorInfo>& outputs() const;
  [[nodiscard]] Device device() const;
  /// What was asked for when it was built.
  [[nodiscard]] Precision precision() const;
  [[nodiscard]] const std::map<std::string, Preprocess>& preprocess() const;
  [[nodiscard]] const std::map<std::string, CameraWarp>& warps() const;
  /// The inputs whose values a context keeps.
  [[nodiscard]] const std::vector<TensorInfo>& state() const;
  /// The ONNX model's own `metadata_props`. Each call reads them from the model.
  [[nodiscard]] std::map<std::string, std::string> metadata() const;
  /// For each input and output, what the model calls its axes, such as "batch". An axis with no name has "".
  /// Each call reads them from the model.
  [[nodiscard]] std::map<std::string, std::vector<std::string>> dimension_names() const;

  [[nodiscard]] Context create_context() const;
  /// One that keeps the tensors between its kernels in `memory`, which must have `working_bytes`.
  [[nodiscard]] Context create_context(const WorkingMemory& memory) const;
  /// At the largest shapes. Where nothing bounds a size, a run that needs more allocates its own, with a warning.
  [[nodiscard]] std::size_t working_bytes() const;

  /// Replaces the file in one step: a failure leaves the old one whole. An ONNX model, or a file that one reads,
  /// is never replaced. The exporter's doc strings and stack traces are left out.
  void save(const std::filesystem::path& path) const;
  [[nodiscard]] std::vector<std::byte> serialize() const;
  /// Its tensors, memory and kernels as JSON.
  [[nodiscard]] std::string describe() const;

  /// The ONNX model's initializers, which `refit` can replace.
  [[nodiscard]] std::vector<TensorInfo> weights() const;
  /// Replaces some initializers, for every context and every copy of the engine, and tunes nothing. A run sees the old
  /// weights or the new, never a mixture. A failure changes nothing.
  void refit(const Inputs& weights);
  /// The same with all the weights of another model that has the same structure.
  void refit(const std::filesystem::path& model);
  void refit(const Network& model);

 private:
  friend struct detail::EngineAccess;
  explicit Engine(std::shared_ptr<detail::Model> model) : model_(std::move(model)) {}

  std::shared_ptr<detail::Model> model_;
};

/// Compiles an ONNX model. Only one that is given by its path can have external data.
TIERCEL_API Engine build(const std::filesystem::path& model, const BuildOptions& options = {});
TIERCEL_API Engine build(Span<const std::byte> model, const BuildOptions& options = {});

/// Loads a saved engine. One made for another device or release is compiled again, with a warning.
/// An engine holds code: load only those you trust.
TIERCEL_API Engine load(const std::filesystem::path& engine, const LoadOptions& options = {});
TIERCEL_API Engine load(Span<const std::byte> engine, const LoadOptions& options = {});

/// Writes a saved engine's ONNX model, and beside it any external data. It compiles nothing, and replaces no model and
/// no data. Gives the files, the model first.
TIERCEL_API std::vector<std::filesystem::path> extract(const std::filesystem::path& engine,
                                                       const std::filesystem::path& model);

/// `build` and `load` on a thread of their own. They choose the device, and copy any bytes, before they return.
TIERCEL_API Future<Engine> build_async(const std::filesystem::path& model, const BuildOptions& options = {});
TIERCEL_API Future<Engine> build_async(Span<const std::byte> model, const BuildOptions& options = {});
TIERCEL_API Future<Engine> load_async(const std::filesystem::path& engine, const LoadOptions& options = {});
TIERCEL_API Future<Engine> load_async(Span<const std::byte> engine, const LoadOptions& options = {});

}  // namespace tiercel
