#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "tiercel/export.h"

namespace tiercel {

/// How a picture's bytes lie: `rgb` and `bgr` are [H, W, 3], `grey` is [H, W], and `nv12` is [H * 3 / 2, W].
enum class PixelFormat : std::uint8_t { rgb, bgr, grey, nv12 };
/// What NV12's numbers mean. Video has the limited range; cameras and JPEG often have the full one.
enum class YuvEncoding : std::uint8_t { bt601, bt601_full, bt709, bt709_full };
/// `letterbox` keeps the picture's proportions, centres it, and pads the rest. `top_left` puts it in that corner.
enum class Fit : std::uint8_t { stretch, letterbox, top_left };

struct Size {
  int width = 0;
  int height = 0;
  bool operator==(const Size& other) const { return width == other.width && height == other.height; }
  bool operator!=(const Size& other) const { return !(*this == other); }
};

/// Makes an input take a uint8 picture. It is resized bilinearly, and each channel becomes `(v * scale - mean) / std`.
/// The picture has a batch axis in front, unless the model's batch is fixed at 1.
struct Preprocess {
  PixelFormat format = PixelFormat::rgb;
  YuvEncoding encoding = YuvEncoding::bt601;
  std::optional<Size> size;  ///< Fixes the picture's size. Without it, any size will do.
  Fit fit = Fit::stretch;
  std::uint8_t padding = 0;  ///< The letterbox's grey.
  bool model_takes_bgr = false;
  double scale = 1.0 / 255;
  /// In the model's order of channels. A model with one channel takes the first.
  std::array<double, 3> mean{0, 0, 0};
  std::array<double, 3> std{1, 1, 1};
  /// Shrinking then averages all the pixels that a result covers, as Pillow and torchvision do and OpenCV does not.
  bool antialias = false;
  /// Rounds the resized picture to whole numbers, as those libraries do with bytes. A model can be sensitive to it.
  bool rounds = false;
};

/// Where an NV12 frame's samples lie: `Y(x, y)` at `y * stride + x`, and `U(x, y)`, `V(x, y)` from
/// `uv_offset + y * stride + 2 * x`.
struct TIERCEL_API FrameLayout {
  int width = 0;
  int height = 0;
  int stride = 0;
  int uv_offset = 0;

  static FrameLayout tight(int width, int height);
  /// As Qualcomm's cameras pad their buffers, and the size of such a buffer.
  static FrameLayout qualcomm(int width, int height);
  static std::int64_t qualcomm_bytes(int width, int height);
  /// Up to and including the last sample. A layout that makes no sense is an error.
  [[nodiscard]] std::int64_t bytes() const;
  bool operator==(const FrameLayout& other) const {
    return width == other.width && height == other.height && stride == other.stride && uv_offset == other.uv_offset;
  }
  bool operator!=(const FrameLayout& other) const { return !(*this == other); }
};

enum class Sampling : std::uint8_t { nearest, bilinear };

/// Puts a perspective warp of NV12 frames in front of an input [1, 12, H / 2, W / 2], or [1, 6, H / 2, W / 2] for the
/// newest frame alone. NAME then takes a frame's bytes, and NAME.matrix the float32 [3, 3] map from model to camera.
struct CameraWarp {
  /// Without it, the engine also takes NAME.layout: the same four numbers as int32.
  std::optional<FrameLayout> layout;
  int history = 2;
  Sampling sampling = Sampling::nearest;
  /// Y, U and V outside the frame. Without it, the edge is repeated.
  std::optional<std::array<std::uint8_t, 3>> fill;
  /// False leaves the history to the caller, as the input NAME.oldest and the output NAME.newest.
  bool keeps_history = true;
};

}  // namespace tiercel
