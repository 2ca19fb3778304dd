#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <mutex>
#include <unordered_map>

#include "core/fail.h"
#include "device/platform.h"
#include "tiercel/camera.h"
#include "tiercel/network.h"

namespace tiercel::camera {
namespace {

using Matrix64 = std::array<double, 9>;

constexpr int kMostCameras = 64;

Matrix64 times(const Matrix64& a, const Matrix64& b) {
  Matrix64 product{};
  for (int i = 0; i < 9; ++i) {
    for (int k = 0; k < 3; ++k) product[i] += a[i / 3 * 3 + k] * b[k * 3 + i % 3];
  }
  return product;
}

/// A camera's tensors in an engine.
struct Ports {
  explicit Ports(std::size_t number)
      : frame(fmt::format("camera{}", number)),
        matrix(frame + ".matrix"),
        layout(frame + ".layout"),
        oldest(frame + ".oldest"),
        newest(frame + ".newest"),
        result(frame + ".result") {}

  std::string frame, matrix, layout, oldest, newest, result;
};

Dims packed_shape(const WarpOptions& options, int frames) {
  return {1, std::int64_t{6} * frames, options.size.height / 2, options.size.width / 2};
}

/// A model that does nothing, behind a warp for each camera.
Engine build_engine(const WarpOptions& options, std::size_t cameras, BuildOptions building) {
  if (cameras < 1 || cameras > kMostCameras) {
    fail(ErrorCode::invalid_argument, "a warp takes 1 to {} cameras at once", kMostCameras);
  }
  Network network;
  for (std::size_t number = 0; number < cameras; ++number) {
    const Ports ports(number);
    network.add_input(ports.frame, DType::uint8, packed_shape(options, 2));
    network.mark_output(network.add("Identity", {ports.frame}), ports.result);
    building.warps[ports.frame] = {
        .history = options.history, .sampling = options.sampling, .fill = options.fill, .keeps_history = false};
  }
  return build(network, building);
}

/// What the kernel needs to know of one frame, each part aligned as a GPU's inputs must be.
struct Settings {
  alignas(16) Matrix matrix;
  alignas(16) FrameLayout layout;
  /// By bits, since the sign of a zero decides which edge a division by it gives.
  bool operator==(const Settings& other) const {
    using Bits = std::array<std::uint32_t, 9>;
    return std::bit_cast<Bits>(matrix) == std::bit_cast<Bits>(other.matrix) && layout == other.layout;
  }
};

/// A context for which binding the same memory again costs nothing.
class Stage {
 public:
  explicit Stage(const Engine& engine) : context_(engine.create_context()) {}

  void bind(const std::string& name, const TensorView& tensor) {
    TensorView& bound = bound_[name];
    if (bound.data == tensor.data && bound.shape == tensor.shape && (bound.owner || !tensor.owner)) return;
    context_.bind(name, tensor);
    bound = tensor;
  }
  Completion enqueue(StreamHandle stream) { return context_.enqueue(stream); }

 private:
  Context context_;
  std::unordered_map<std::string, TensorView> bound_;
};

/// The engine for one number of cameras.
class Rig {
 public:
  Rig(Engine engine, std::size_t cameras)
      : engine_(std::move(engine)),
        on_device_(DType::uint8, {static_cast<std::int64_t>(cameras * sizeof(Settings))}, engine_.device()) {
    for (std::size_t number = 0; number < cameras; ++number) ports.emplace_back(number);
    add_stage();
  }

  /// Binding costs the host more than the kernel takes. So while the frames stay at their addresses, each turn of the
  /// history's ring has a stage of its own, which needs no binding. Frames that move all use the first stage, so that
  /// idle stages do not keep a camera's buffers from it.
  Stage& stage_for(const Warp::Frames& frames, std::size_t turn) {
    constexpr std::size_t kMostStages = 8;
    const auto address_of = [](const auto& named) -> const void* { return named.second.bytes.data; };
    if (!std::ranges::equal(frames, addresses_, {}, address_of)) {
      addresses_.resize(frames.size());
      std::ranges::transform(frames, addresses_.begin(), address_of);
      turn = 0;
    }
    if (turn >= kMostStages) turn = 0;
    while (stages_.size() <= turn) add_stage();
    return stages_[turn];
  }

  /// One copy for all cameras. That is quicker than every block of the kernel reading from the host.
  void send(std::vector<Settings> settings, const detail::Platform& platform, const Stream& stream) {
    if (sent_ == settings) return;
    if (platform.device().kind == DeviceKind::cpu) {
      auto kept = std::make_shared<const std::vector<Settings>>(settings);
      TensorView bytes(kept->data(), DType::uint8, on_device_.shape());
      bytes.owner = std::move(kept);
      stream.copy(on_device_, bytes);
    } else {
      // The driver has read memory that is not pinned by the time it returns, so nothing need track the copy.
      platform.copy(on_device_.data(), settings.data(), settings.size() * sizeof(Settings), stream.handle());
    }
    sent_ = std::move(settings);
  }

  /// A caller's CUDA graph reads what was sent last whenever it is launched.
  void keep_for_capture() { captured_.push_back(std::exchange(sent_, {})); }

  std::vector<Ports> ports;

 private:
  void add_stage() {
    Stage stage(engine_);
    for (std::size_t number = 0; number < ports.size(); ++number) {
      const auto part = [&](std::size_t offset, DType dtype, Dims shape) {
        TensorView view = on_device_;
        view.data = on_device_.data<std::byte>() + number * sizeof(Settings) + offset;
        view.dtype = dtype;
        view.shape = std::move(shape);
        return view;
      };
      stage.bind(ports[number].matrix, part(offsetof(Settings, matrix), DType::float32, {3, 3}));
      stage.bind(ports[number].layout, part(offsetof(Settings, layout), DType::int32, {4}));
    }
    stages_.push_back(std::move(stage));
  }

  Engine engine_;
  Tensor on_device_;
  std::vector<Settings> sent_;
  std::vector<std::vector<Settings>> captured_;
  std::vector<Stage> stages_;
  std::vector<const void*> addresses_;  ///< Of the latest call's frames.
};

struct Camera {
  Camera(const WarpOptions& options, Device device) : result(DType::uint8, packed_shape(options, 2), device) {
    for (int slot = 0; options.history > 1 && slot < options.history; ++slot) {
      history.emplace_back(DType::uint8, packed_shape(options, 1), device);
    }
    clear();
  }

  void clear() {
    const std::vector<std::uint8_t> zeros(result.bytes() / 2);
    for (const Tensor& slot : history) copy(slot, {zeros.data(), DType::uint8, slot.shape()});
  }

  Tensor result;
  std::vector<Tensor> history;   ///< A ring.
  std::size_t newest = 0;        ///< The slot that the next frame takes.
  std::optional<Tensor> upload;  ///< For frames that the device cannot reach.
};

}  // namespace

Matrix matrix_from_calibration(const std::array<double, 3>& angles, const Intrinsics& camera, const Intrinsics& model) {
  if (!(camera.focal_length > 0 && model.focal_length > 0)) {
    fail(ErrorCode::invalid_argument, "a focal length must be above zero");
  }
  const auto [roll, pitch, yaw] = angles;
  using std::cos;
  using std::sin;
  const double shrink = 1 / model.focal_length;
  // The axes of the angles point forwards, right and down; a camera's point right, down and forwards.
  const std::array<Matrix64, 5> chain{{
      {camera.centre_x, camera.focal_length, 0, camera.centre_y, 0, camera.focal_length, 1, 0, 0},
      {cos(yaw), -sin(yaw), 0, sin(yaw), cos(yaw), 0, 0, 0, 1},
      {cos(pitch), 0, sin(pitch), 0, 1, 0, -sin(pitch), 0, cos(pitch)},
      {1, 0, 0, 0, cos(roll), -sin(roll), 0, sin(roll), cos(roll)},
      {0, 0, 1, shrink, 0, -model.centre_x * shrink, 0, shrink, -model.centre_y * shrink},
  }};
  Matrix64 product = chain[0];
  for (const Matrix64& factor : std::span(chain).subspan(1)) product = times(product, factor);
  Matrix matrix{};
  std::ranges::transform(product, matrix.begin(), [](double x) { return static_cast<float>(x); });
  return matrix;
}

struct Warp::State {
  State(const WarpOptions& chosen, BuildOptions how, Engine first)
      : options(chosen), building(std::move(how)), engine(std::move(first)), device(engine.device()) {
    building.progress = nullptr;
    if (!building.architecture.empty()) return;
    building.device = to_string(device);
    platform = detail::open_platform(device);
    own_stream.emplace(device);
    rigs.try_emplace(options.cameras, engine, options.cameras);
  }

  void check(const std::string& name, const Frame& frame, const Matrices& matrices) const {
    const TensorView& bytes = frame.bytes;
    const std::int64_t needed = frame.layout.bytes();
    if (!matrices.contains(name)) fail(ErrorCode::invalid_argument, "camera '{}' has a frame, but no matrix", name);
    if (bytes.dtype != DType::uint8) {
      fail(ErrorCode::invalid_argument, "the frame of camera '{}' must be uint8, not {}", name, to_string(bytes.dtype));
    }
    if (bytes.data == nullptr || std::cmp_less(bytes.bytes(), needed)) {
      fail(ErrorCode::invalid_argument,
           "the frame of camera '{}' has {} bytes, but {}x{} with a stride of {} and a uv_offset of {} needs {}", name,
           bytes.data == nullptr ? 0 : bytes.bytes(), frame.layout.width, frame.layout.height, frame.layout.stride,
           frame.layout.uv_offset, needed);
    }
    if (bytes.device != device && bytes.device.kind != DeviceKind::cpu) {
      fail(ErrorCode::invalid_argument, "the frame of camera '{}' is on {}, but the warp is on {}; move it there", name,
           to_string(bytes.device), to_string(device));
    }
  }

  Rig& rig_for(std::size_t count) {
    if (!rigs.contains(count)) rigs.try_emplace(count, build_engine(options, count, building), count);
    return rigs.at(count);
  }

  Camera& camera_named(const std::string& name) { return cameras.try_emplace(name, options, device).first->second; }

  std::unique_lock<std::mutex> hold() {
    std::unique_lock lock(mutex, std::try_to_lock);
    if (!lock) fail(ErrorCode::busy, "another thread is using this warp; give each thread its own");
    return lock;
  }

  /// Orders the stream after the latest call. An equal handle does not make it the same stream: the driver gives a
  /// destroyed stream's handle to the next.
  const Stream& follow_latest(StreamHandle handle, bool is_capturing) {
    if (!stream || stream->handle() != handle) stream.emplace(device, handle);
    if (is_capturing) {
      std::exchange(latest, {}).wait();  // A graph cannot depend on work outside it.
    } else {
      stream->wait_for(latest);
    }
    return *stream;
  }

  void bind(Stage& stage, const Ports& names, Camera& camera, const Frame& frame, const Stream& on) {
    TensorView bytes = frame.bytes;
    bytes.shape.assign(1, frame.layout.bytes());
    if (bytes.device != device && !platform->is_pinned(bytes.data)) {
      if (!camera.upload || camera.upload->bytes() < bytes.bytes())
        camera.upload.emplace(DType::uint8, bytes.shape, device);
      TensorView uploaded = *camera.upload;
      uploaded.shape = bytes.shape;
      on.copy(uploaded, bytes);
      bytes = uploaded;
    }
    bytes.device = device;  // Pinned memory is read where it lies.
    stage.bind(names.frame, bytes);
    stage.bind(names.result, camera.result);
    if (camera.history.empty()) return;
    stage.bind(names.newest, camera.history[camera.newest]);
    stage.bind(names.oldest, camera.history[(camera.newest + 1) % camera.history.size()]);
  }

  Outputs process(const Frames& frames, const Matrices& matrices, std::optional<StreamHandle> handle) {
    const auto lock = hold();
    if (!own_stream) {
      fail(ErrorCode::unavailable, "this warp was only compiled for {}; save it, and load it where there is a GPU",
           building.architecture);
    }
    if (frames.empty()) return {};
    for (const auto& [name, frame] : frames) check(name, frame, matrices);
    Rig& rig = rig_for(frames.size());
    const bool is_capturing = handle && platform->is_capturing(*handle);
    const Stream& on = follow_latest(handle.value_or(own_stream->handle()), is_capturing);
    std::vector<Settings> settings;
    settings.reserve(frames.size());
    for (const auto& [name, frame] : frames) settings.push_back({matrices.at(name), frame.layout});
    rig.send(std::move(settings), *platform, on);
    Stage& stage = rig.stage_for(frames, camera_named(frames.begin()->first).newest);
    auto names = rig.ports.begin();
    for (const auto& [name, frame] : frames) bind(stage, *names++, camera_named(name), frame, on);
    latest = stage.enqueue(on.handle());
    if (is_capturing) {
      rig.keep_for_capture();
      latest = {};
    }

    Outputs results;
    for (const auto& [name, frame] : frames) {
      Camera& camera = cameras.at(name);
      camera.newest = (camera.newest + 1) % options.history;
      results.emplace(name, camera.result);
    }
    if (!handle) std::exchange(latest, {}).wait();
    return results;
  }

  WarpOptions options;
  BuildOptions building;
  Engine engine;
  Device device;
  std::shared_ptr<const detail::Platform> platform;
  std::optional<Stream> own_stream;  ///< Absent where the warp is only compiled.
  std::optional<Stream> stream;      ///< The latest call's.
  Completion latest;
  std::map<std::size_t, Rig> rigs;  ///< By the number of cameras.
  std::map<std::string, Camera> cameras;
  std::mutex mutex;
};

Warp::Warp(const WarpOptions& options, const BuildOptions& building) {
  const auto [width, height] = options.size;
  if (width < 2 || height < 2 || width % 2 != 0 || height % 2 != 0) {
    fail(ErrorCode::invalid_argument, "a warp's size has even sides of 2 or more, not {}x{}", width, height);
  }
  state_ = std::make_unique<State>(options, building, build_engine(options, options.cameras, building));
}

Warp::Warp(std::unique_ptr<State> state) : state_(std::move(state)) {}
Warp::Warp(Warp&& other) noexcept = default;
Warp& Warp::operator=(Warp&& other) noexcept = default;
Warp::~Warp() = default;

void Warp::save(const std::filesystem::path& path) const { state_->engine.save(path); }

Warp Warp::load(const std::filesystem::path& path, const LoadOptions& options) {
  Engine engine = tiercel::load(path, options);
  const Ports first(0);
  if (!engine.warps().contains(first.frame) || engine.outputs().empty() || engine.outputs()[0].name != first.result ||
      engine.outputs()[0].shape.size() != 4) {
    fail(ErrorCode::invalid_engine, "'{}' is a model's engine, not a saved warp; load it as an engine", path.string());
  }
  const CameraWarp& how = engine.warps().at(first.frame);
  const Dims& shape = engine.outputs()[0].shape;
  const WarpOptions saved{{static_cast<int>(2 * shape[3]), static_cast<int>(2 * shape[2])},
                          how.history,
                          how.sampling,
                          how.fill,
                          static_cast<int>(engine.warps().size())};
  const BuildOptions building{.threads = options.threads, .cache_directory = options.cache_directory};
  return Warp(std::make_unique<State>(saved, building, std::move(engine)));
}

const WarpOptions& Warp::options() const { return state_->options; }
Device Warp::device() const { return state_->device; }

Outputs Warp::process(const Frames& frames, const Matrices& matrices) {
  return state_->process(frames, matrices, std::nullopt);
}

Outputs Warp::process(const Frames& frames, const Matrices& matrices, StreamHandle stream) {
  return state_->process(frames, matrices, stream);
}

Completion Warp::completion() const {
  const std::scoped_lock lock(state_->mutex);
  return state_->latest;
}

void Warp::reset() {
  const auto lock = state_->hold();
  std::exchange(state_->latest, {}).wait();
  for (auto& [name, camera] : state_->cameras) camera.clear();
}

}  // namespace tiercel::camera
