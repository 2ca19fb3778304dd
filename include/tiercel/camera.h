#pragma once

#include <array>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "tiercel/engine.h"

/// The warp that brings camera frames to a driving model.
namespace tiercel::camera {

struct Frame {
  /// uint8 of any shape. The warp's device reads its own memory and pinned memory where they lie.
  TensorView bytes;
  FrameLayout layout;
};

/// Row by row, from a model's pixel to a camera's.
using Matrix = std::array<float, 9>;

/// A pinhole camera, in pixels.
struct Intrinsics {
  double focal_length;
  double centre_x;
  double centre_y;
};
/// The virtual cameras of openpilot's inputs `img` and `big_img`.
constexpr Intrinsics kRoadModel{910, 256, 47.6};
constexpr Intrinsics kWideModel{455, 256, 151.8};

/// From the camera's roll, pitch and yaw, in radians.
TIERCEL_API Matrix matrix_from_calibration(const std::array<double, 3>& angles, const Intrinsics& camera,
                                           const Intrinsics& model);

struct WarpOptions {
  Size size{512, 256};  ///< Of the warped luma. Both sides are even.
  /// These three are as in CameraWarp.
  int history = 2;
  Sampling sampling = Sampling::nearest;
  std::optional<std::array<std::uint8_t, 3>> fill;
  /// The kernel for this many frames in a call is built at once, and saved. Any other is built at first use.
  int cameras = 2;
};

/// Warps and packs NV12 frames of any size, and keeps each camera's history. It has one user at a time.
class TIERCEL_API Warp {
 public:
  using Frames = std::map<std::string, Frame>;
  using Matrices = std::map<std::string, Matrix>;

  /// `building` gives the device, and may give an architecture, threads, a cache and a progress callback.
  explicit Warp(const WarpOptions& options = {}, const BuildOptions& building = {});
  Warp(Warp&& other) noexcept;
  Warp& operator=(Warp&& other) noexcept;
  ~Warp();

  /// The file is an engine, and holds no history.
  void save(const std::filesystem::path& path) const;
  static Warp load(const std::filesystem::path& path, const LoadOptions& options = {});

  [[nodiscard]] const WarpOptions& options() const;
  [[nodiscard]] Device device() const;

  /// Gives each camera's oldest frame followed by its newest, as uint8 [1, 12, H / 2, W / 2] on the device. The next
  /// call overwrites them. A refused call leaves every history as it was.
  Outputs process(const Frames& frames, const Matrices& matrices);
  /// The same, but it only queues the work. The frames must stay as they are until the stream has passed it.
  Outputs process(const Frames& frames, const Matrices& matrices, StreamHandle stream);
  /// The end of the latest call.
  [[nodiscard]] Completion completion() const;
  /// Sets every history to zeros.
  void reset();

 private:
  struct State;
  explicit Warp(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace tiercel::camera
