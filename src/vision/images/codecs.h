#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "vision/support.h"

namespace tiercel::vision {

using FileBytes = std::span<const std::uint8_t>;

struct Decoded {
  Tensor pixels;                   ///< RGB, as the file stores it.
  std::vector<std::uint8_t> exif;  ///< From its TIFF header on. It may be empty.
};

/// `name` is the file's, for messages.
Decoded decode_jpeg(FileBytes bytes, const std::string& name);
Decoded decode_png(FileBytes bytes, const std::string& name);
Decoded decode_webp(FileBytes bytes, const std::string& name);
Tensor decode_bmp(FileBytes bytes, const std::string& name);
Tensor decode_tiff(const std::string& path);
std::vector<std::uint8_t> encode_jpeg(const TensorView& pixels, const std::string& name);
std::vector<std::uint8_t> encode_png(const TensorView& pixels, const std::string& name);

/// RGB from RGBA.
Tensor over_white(const std::uint8_t* rgba, std::int64_t width, std::int64_t height);
/// `orientation` is EXIF's tag, from 1 to 8.
Tensor upright(const Tensor& stored, std::uint32_t orientation);

/// A few bytes can claim any size, so it is checked before memory is taken.
void check_claimed_size(std::int64_t width, std::int64_t height, const std::string& name);

}  // namespace tiercel::vision
