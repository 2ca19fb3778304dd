#pragma once

#include <atomic>
#include <filesystem>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>

#include "core/recent.h"
#include "device/platform.h"
#include "engine/build/run_gate.h"
#include "engine/build/variant.h"
#include "engine/file/engine_file.h"

namespace tiercel::detail {

/// Where and how a model is compiled.
struct Target {
  std::shared_ptr<const Platform> platform;  ///< Null where the engine is only compiled, for `architecture`.
  bool is_automatic = false;                 ///< Whether the user left the device open, so that the CPU may stand in.
  bool repairs = true;                       ///< False where an overflow is what someone is looking for.
  int architecture = 0;
  /// For a reference: the kind of device whose segments it must have.
  std::optional<DeviceKind> imitates;
  int threads = 0;
  std::string cache_directory;
  std::filesystem::path dump_directory;
  /// For a reference: makes a back end in place of the platform's.
  std::function<std::unique_ptr<plan::Backend>()> make_backend;

  [[nodiscard]] bool is_reference() const { return static_cast<bool>(make_backend); }
  [[nodiscard]] bool tunes_on_gpu() const { return platform && device().kind != DeviceKind::cpu && !is_reference(); }
  [[nodiscard]] std::unique_ptr<plan::Backend> backend() const;
  [[nodiscard]] Device device() const { return platform ? platform->device() : Device{DeviceKind::cuda, 0}; }
};

/// A variant, with the sizes that some inputs give it.
struct Choice {
  std::shared_ptr<const Variant> variant;
  Sizes sizes;
};

/// What stands behind an Engine. Threads may share it.
class Model {
 public:
  /// Gives the values of the input at a position.
  using ReadInput = std::function<Array(std::size_t position)>;

  /// `path` is the ONNX file's, beside which its external data lies.
  Model(Portable portable, const std::optional<std::filesystem::path>& path, Target target,
        const ProgressCallback& progress);
  Model(EngineFile file, const std::string& name, Target target, const ProgressCallback& progress);

  /// With the repairs and refits so far.
  [[nodiscard]] Portable portable() const;
  [[nodiscard]] const Adapters& adapters() const { return portable_.adapters; }
  [[nodiscard]] const Target& target() const { return target_; }
  /// The tensors and the steps of the variant that takes no facts for granted, without its executables. It never
  /// changes.
  [[nodiscard]] const std::shared_ptr<const Variant>& general() const { return general_; }
  /// That variant whole, with the repairs and refits so far.
  [[nodiscard]] std::shared_ptr<const Variant> compiled() const;
  /// How often the compiled variants have been replaced.
  [[nodiscard]] int edition() const { return edition_; }
  [[nodiscard]] const Interface& interface() const { return interface_; }

  /// The variant that runs on these inputs, which is compiled at first use. Shapes that suit none are an error.
  /// There is no variant where the choice depends on the inputs' values and `read_input` is empty.
  Choice choose(std::span<const Dims> shapes, const ReadInput& read_input);

  /// Compiles the model again with more pins, for all later runs. False where another thread has done so since
  /// `edition`.
  bool widen(std::span<const Pin> pins, int edition);

  /// Compiles what `change` makes of the portable part, with the tactics that are in use. Where that gives the same
  /// plan, the new weights go where the old ones lie.
  void refit(const std::function<Portable(const Portable&)>& change);
  [[nodiscard]] RunGate& gate() { return gate_; }

  /// Whether `learn` may gain anything: on a GPU, where no profile says which shapes to tune for.
  [[nodiscard]] bool learns_shapes() const { return learns_shapes_; }
  /// Adds a plan for exactly these shapes, for all later runs. Runs go on meanwhile.
  void learn(std::span<const Dims> shapes, const ProgressCallback& progress);
  /// How many of the model's owners are only threads that tune it.
  [[nodiscard]] std::atomic<int>& learners() { return learners_; }
  /// Whether a run or a refit is waiting to compile. `learn` must then be interrupted.
  [[nodiscard]] bool is_compiler_wanted() const { return waiting_to_compile_ > 0; }

  [[nodiscard]] EngineFile to_file() const;

 private:
  std::unique_lock<std::mutex> claim_compiler();
  [[nodiscard]] onnx::ImportOptions general_options() const;
  [[nodiscard]] onnx::ImportedModel read_graph(const onnx::Source& source, const onnx::ImportOptions& options) const;
  /// With an `earlier` variant, its tactics are taken and nothing is timed, but at the point `fresh`.
  Variant compile(const onnx::ImportedModel& imported, std::span<const Pin> pins, std::vector<plan::TuningPoint> points,
                  const ProgressCallback& progress, const Variant* earlier = nullptr, const Dims* fresh = nullptr);
  [[nodiscard]] std::vector<plan::TuningPoint> points_for(const onnx::ImportedModel& imported,
                                                          std::span<const InputShapes> tuned_shapes) const;
  /// Tunes an engine that was compiled without a GPU. It stays as it is where there is no compiler.
  void tune_restored(Variant& restored, const ProgressCallback& progress);
  /// Reads what is still in the engine's file, which may change later.
  void keep_model_in_memory();
  void compile_general(const onnx::Source& source, const ProgressCallback& progress);
  /// Makes `general` the variant of all later runs. The caller holds both mutexes.
  void replace_variants(std::shared_ptr<const Variant> general);
  std::optional<Variant> restore(const StoredPlan& plan, const std::string& name);
  void adopt(Variant general);

  /// `facts` names `options`. A variant that `shapes` do not suit is refused before time goes into compiling it.
  std::shared_ptr<const Variant> obtain(const std::string& facts, const onnx::ImportOptions& options,
                                        std::span<const Dims> shapes, const std::string& reason);
  std::shared_ptr<const Variant> specialise(std::span<const Dims> shapes, const ReadInput& read_input,
                                            bool assume_equal_sizes);
  std::shared_ptr<const Variant> recall(const std::string& facts);

  /// Its name, model, files, pins and tuned shapes change, under both mutexes. The rest may be read without either.
  Portable portable_;
  Target target_;
  std::unique_ptr<plan::Backend> backend_;
  std::shared_ptr<const Variant> general_;
  Interface interface_;

  RunGate gate_;
  mutable std::mutex compiler_mutex_;
  std::atomic<int> edition_ = 0;
  std::atomic<bool> learns_shapes_ = false;
  std::atomic<int> learners_ = 0;
  std::atomic<int> waiting_to_compile_ = 0;
  int dumped_graphs_ = 0;

  mutable std::mutex variants_mutex_;
  std::shared_ptr<const Variant> compiled_;
  /// By the facts that they take for granted.
  Recent<std::pair<std::string, std::shared_ptr<const Variant>>> variants_{16};
};

/// The library's way between an Engine and what stands behind it.
struct EngineAccess {
  static Engine engine(std::shared_ptr<Model> model) { return Engine(std::move(model)); }
  static const std::shared_ptr<Model>& model(const Engine& engine) { return engine.model_; }
};

}  // namespace tiercel::detail
