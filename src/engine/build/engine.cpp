#include "tiercel/engine.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>

#include "core/log.h"
#include "core/precision.h"
#include "core/system/background.h"
#include "core/system/model_file.h"
#include "device/access.h"
#include "device/allocator.h"
#include "engine/build/backends.h"
#include "engine/build/calibration/calibrate.h"
#include "engine/build/calibration/quantize.h"
#include "engine/build/describe.h"
#include "engine/build/model.h"
#include "engine/build/network.h"
#include "engine/build/weights.h"
#include "engine/file/dimension_names.h"
#include "tiercel/tiercel.h"

namespace tiercel {
namespace {

namespace fs = std::filesystem;
using detail::Model;
using detail::Target;

constexpr const char* kUnnamed = "<bytes>";

int parse_architecture(std::string_view name) {
  int number = 0;
  const char* end = name.data() + name.size();
  if (!name.starts_with("sm_") || std::from_chars(name.data() + 3, end, number).ptr != end || number <= 0) {
    fail(ErrorCode::invalid_argument, "'{}' is not a GPU architecture; write one such as sm_90", name);
  }
  return number;
}

template <typename Options>
Target make_target(const Options& options, const std::string& architecture = {}) {
  detail::check_threads(options.threads);
  Target target{.threads = options.threads, .cache_directory = detail::choose_cache_directory(options.cache_directory)};
  if (architecture.empty()) {
    target.platform = detail::open_platform(find_device(options.device));
    target.is_automatic = options.device == "auto";
  } else if (options.device == "auto" || options.device == "cuda") {
    target.architecture = parse_architecture(architecture);
  } else {
    fail(ErrorCode::invalid_argument, "an architecture goes with the device 'cuda', not '{}'", options.device);
  }
  if (target.threads != 0 && target.device().kind != DeviceKind::cpu) {
    log_warning("the number of threads has no effect on an engine for a GPU");
  }
  return target;
}

/// A build or a load, with all that must happen on the caller's thread done: the device is that of its CUDA context.
using Job = std::function<std::shared_ptr<Model>(const ProgressCallback& progress)>;

Job build_job(const detail::Blob& read_model, const std::optional<fs::path>& path, const BuildOptions& options) {
  const Target target = make_target(options, options.architecture);
  return [=, options = detail::own_calibration(options)](const ProgressCallback& progress) {
    auto portable = detail::portable_from(read_model(), path ? path->string() : kUnnamed, options);
    if (path) portable.source = fs::absolute(*path);
    const bool asks_for_16_bits = options.precision == Precision::fp16 || options.precision == Precision::bf16;
    if (asks_for_16_bits && target.device().kind == DeviceKind::cpu) {
      log_warning(fmt::format("the CPU computes in fp32; {} takes effect where this engine is loaded on a GPU",
                              to_string(options.precision)));
    }
    detail::choose_pins(portable, path, target, options, progress);
    if (is_8_bit(options.precision)) detail::quantize_for_build(portable, path, options, progress);
    Target dumping = target;
    dumping.dump_directory = options.dump_directory;
    return std::make_shared<Model>(std::move(portable), path, std::move(dumping), progress);
  };
}

Job build_job(const fs::path& path, const BuildOptions& options) {
  return build_job([path] { return detail::read_file(path); }, path, options);
}

Job build_job(std::span<const std::byte> model, const BuildOptions& options) {
  return build_job(detail::blob_of(detail::copy_bytes(model)), std::nullopt, options);
}

Job build_job(const Network& network, const BuildOptions& options) {
  const auto [model, path] = detail::guarded([&] { return detail::NetworkAccess::file_of(network); });
  return build_job(detail::blob_of(model), path, options);
}

Job load_job(const fs::path& path, const LoadOptions& options) {
  return [path, target = make_target(options)](const ProgressCallback& progress) {
    return std::make_shared<Model>(detail::read_engine_file(path), path, target, progress);
  };
}

Job load_job(std::span<const std::byte> engine, const LoadOptions& options) {
  return [bytes = detail::copy_bytes(engine), target = make_target(options)](const ProgressCallback& progress) {
    return std::make_shared<Model>(detail::read_engine_file(bytes), kUnnamed, target, progress);
  };
}

void require_a_device(const Model& model) {
  if (model.target().platform) return;
  fail(ErrorCode::unavailable, "this engine was only compiled for sm_{}; save it, and load it where there is a GPU",
       model.target().architecture);
}

Engine run_here(const Job& job, const ProgressCallback& progress) {
  return detail::EngineAccess::engine(detail::guarded([&] { return job(progress); }));
}

Future<Engine> run_on_a_thread(Job job, const ProgressCallback& progress) {
  const detail::Promise<Engine> promise;
  detail::start_thread("tiercel-build", [activity = detail::Activity(), job = std::move(job), progress, promise] {
    const auto stop_if_asked = [&] {
      if (promise.is_cancelled() || detail::process_is_exiting()) fail(ErrorCode::cancelled, "the build was cancelled");
    };
    promise.keep([&] {
      stop_if_asked();
      const InterruptScope interruptible(stop_if_asked);
      return run_here(job, [&](std::string_view phase, std::size_t done, std::size_t total) {
        if (progress) progress(phase, done, total);
        stop_if_asked();
      });
    });
  });
  return promise.future();
}

}  // namespace

std::string_view version() { return TIERCEL_VERSION; }

const std::vector<TensorInfo>& Engine::inputs() const { return model_->interface().inputs; }
const std::vector<TensorInfo>& Engine::outputs() const { return model_->interface().outputs; }
const std::vector<TensorInfo>& Engine::state() const { return model_->interface().state; }
const std::map<std::string, Preprocess>& Engine::preprocess() const { return model_->adapters().preprocess; }
const std::map<std::string, CameraWarp>& Engine::warps() const { return model_->adapters().warps; }
Device Engine::device() const { return model_->target().device(); }
Precision Engine::precision() const { return model_->portable().precision; }
std::string Engine::describe() const { return detail::describe(*model_); }

std::map<std::string, std::string> Engine::metadata() const {
  return detail::guarded([&] { return metadata_of(model_->portable().model().data); });
}

std::map<std::string, std::vector<std::string>> Engine::dimension_names() const {
  auto declared = detail::guarded([&] { return detail::dimension_names_of(model_->portable().model().data); });
  std::map<std::string, std::vector<std::string>> by_tensor;
  for (const std::vector<TensorInfo>* side : {&inputs(), &outputs(), &state()}) {
    for (const TensorInfo& info : *side) {
      const std::vector<std::string>& names = declared[info.name];
      const bool are_its_own = names.size() == info.shape.size() && !model_->adapters().replaces(info.name);
      by_tensor.emplace(info.name, are_its_own ? names : std::vector<std::string>(info.shape.size()));
    }
  }
  return by_tensor;
}

Context Engine::create_context() const {
  require_a_device(*model_);
  return detail::guarded([&] { return Context(model_, nullptr); });
}

Context Engine::create_context(const WorkingMemory& memory) const {
  require_a_device(*model_);
  if (memory.device() != device()) {
    fail(ErrorCode::invalid_argument, "the working memory is on {}, but the engine is on {}",
         to_string(memory.device()), to_string(device()));
  }
  if (const std::size_t needed = working_bytes(); memory.bytes() < needed) {
    fail(ErrorCode::invalid_argument, "the engine needs {} bytes of working memory, but {} were given", needed,
         memory.bytes());
  }
  return detail::guarded([&] { return Context(model_, memory.block_); });
}

std::size_t Engine::working_bytes() const {
  const std::shared_ptr<const detail::Variant> variant = model_->compiled();
  std::size_t largest = 0;
  if (variant->needs.empty()) {
    for (const detail::RunSegment* segment : segments_of(variant->program)) {
      largest = std::max(largest, segment->executable->arena_bytes());
    }
  }
  return largest + detail::allocation_alignment(device().kind);  // So that memory at any address will do.
}

void Engine::save(const fs::path& path) const {
  detail::refuse_to_replace_source(model_->portable(), path);
  const std::vector<detail::Bytes> pieces = detail::guarded([&] { return write_engine_file(model_->to_file()); });
  std::vector<std::span<const std::byte>> spans;
  spans.reserve(pieces.size());
  for (const detail::Bytes& piece : pieces) spans.push_back(piece.data);
  write_file_atomically(path, spans);
}

std::vector<std::byte> Engine::serialize() const {
  return detail::guarded([&] {
    const std::vector<detail::Bytes> pieces = write_engine_file(model_->to_file());
    std::size_t size = 0;
    for (const detail::Bytes& piece : pieces) size += piece.data.size();
    std::vector<std::byte> bytes;
    bytes.reserve(size);
    for (const detail::Bytes& piece : pieces) bytes.insert(bytes.end(), piece.data.begin(), piece.data.end());
    return bytes;
  });
}

std::vector<TensorInfo> Engine::weights() const {
  return detail::guarded([&] { return detail::weights_of(model_->portable()); });
}

void Engine::refit(const Inputs& weights) {
  detail::guarded([&] { model_->refit([&](const auto& old) { return detail::with_weights(old, weights); }); });
}

void Engine::refit(const fs::path& model) {
  detail::guarded([&] {
    model_->refit([&](const auto& old) { return detail::with_model(old, detail::read_file(model), model); });
  });
}

void Engine::refit(const Network& model) {
  detail::guarded([&] {
    const detail::NetworkFile file = detail::NetworkAccess::file_of(model);
    model_->refit([&](const auto& old) { return detail::with_model(old, file.model, file.path); });
  });
}

Engine build(const fs::path& model, const BuildOptions& options) {
  return run_here(build_job(model, options), options.progress);
}
Engine build(Span<const std::byte> model, const BuildOptions& options) {
  return run_here(build_job(model, options), options.progress);
}
Engine build(const Network& network, const BuildOptions& options) {
  return run_here(build_job(network, options), options.progress);
}
Engine load(const fs::path& engine, const LoadOptions& options) {
  return run_here(load_job(engine, options), options.progress);
}
Engine load(Span<const std::byte> engine, const LoadOptions& options) {
  return run_here(load_job(engine, options), options.progress);
}

Future<Engine> build_async(const fs::path& model, const BuildOptions& options) {
  return run_on_a_thread(build_job(model, options), options.progress);
}
Future<Engine> build_async(Span<const std::byte> model, const BuildOptions& options) {
  return run_on_a_thread(build_job(model, options), options.progress);
}
Future<Engine> build_async(const Network& network, const BuildOptions& options) {
  return run_on_a_thread(build_job(network, options), options.progress);
}
Future<Engine> load_async(const fs::path& engine, const LoadOptions& options) {
  return run_on_a_thread(load_job(engine, options), options.progress);
}
Future<Engine> load_async(Span<const std::byte> engine, const LoadOptions& options) {
  return run_on_a_thread(load_job(engine, options), options.progress);
}

}  // namespace tiercel
