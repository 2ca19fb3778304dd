#include <algorithm>
#include <array>

#include "tiercel/vision.h"
#include "vision/images/codecs.h"

namespace tiercel::vision {
namespace {

constexpr std::int64_t kMostPixels = std::int64_t{1} << 28;
constexpr std::uint32_t kUpright = 1;

/// EXIF's tag from 1 to 8. A damaged one is ignored, as viewers do.
std::uint32_t orientation_in(FileBytes exif) {
  constexpr std::uint32_t kOrientationTag = 0x0112;
  constexpr std::size_t kEntryBytes = 12;
  const bool is_big_endian = !exif.empty() && exif[0] == 'M';
  const auto number = [&](std::size_t start, std::size_t bytes) {
    std::uint32_t value = 0;
    for (std::size_t i = 0; i < bytes && start + bytes <= exif.size(); ++i) {
      value = (value << 8U) | exif[start + (is_big_endian ? i : bytes - 1 - i)];
    }
    return value;
  };
  const std::size_t directory = number(4, 4);
  for (std::size_t i = 0; i < number(directory, 2); ++i) {
    const std::size_t entry = directory + 2 + i * kEntryBytes;
    const std::uint32_t value = number(entry + 8, 2);
    if (number(entry, 2) == kOrientationTag && value >= 1 && value <= 8) return value;
  }
  return kUpright;
}

enum class Format : std::uint8_t { unknown, jpeg, png, webp, bmp, tiff };

Format format_of(const std::filesystem::path& path) {
  using namespace std::string_view_literals;
  const std::vector<std::uint8_t> bytes = read_file(path, 18);
  const std::string start(bytes.begin(), bytes.end());
  if (start.starts_with("\xFF\xD8")) return Format::jpeg;
  if (start.starts_with("\x89PNG")) return Format::png;
  if (start.starts_with("RIFF") && start.find("WEBP") == 8) return Format::webp;
  if (start.starts_with("BM") && start.ends_with("\0\0\0"sv)) return Format::bmp;  // Its header's size is below 256.
  const auto begins = [&](std::string_view magic) { return start.starts_with(magic); };
  return std::ranges::any_of(std::array{"II*\0"sv, "MM\0*"sv, "II+\0"sv, "MM\0+"sv}, begins) ? Format::tiff
                                                                                             : Format::unknown;
}

}  // namespace

Tensor over_white(const std::uint8_t* rgba, std::int64_t width, std::int64_t height) {
  Tensor pixels(DType::uint8, {height, width, 3});
  auto* rgb = pixels.data<std::uint8_t>();
  for (std::int64_t pixel = 0; pixel < width * height; ++pixel, rgba += 4) {
    for (std::size_t i = 0; i < 3; ++i) *rgb++ = 255 - ((255 - rgba[i]) * rgba[3] + 127) / 255;
  }
  return pixels;
}

Tensor upright(const Tensor& stored, std::uint32_t orientation) {
  if (orientation == kUpright) return stored;
  const bool transposes = orientation >= 5;
  const bool mirrors_columns = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
  const bool mirrors_rows = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  const std::int64_t rows = stored.shape()[0];
  const std::int64_t columns = stored.shape()[1];
  Tensor turned(DType::uint8, transposes ? Dims{columns, rows, 3} : stored.shape());
  const auto* source = stored.data<std::uint8_t>();
  for (std::int64_t row = 0; row < rows; ++row) {
    const std::int64_t y = mirrors_rows ? rows - 1 - row : row;
    for (std::int64_t column = 0; column < columns; ++column, source += 3) {
      const std::int64_t x = mirrors_columns ? columns - 1 - column : column;
      std::copy_n(source, 3, turned.data<std::uint8_t>() + 3 * (transposes ? x * rows + y : y * columns + x));
    }
  }
  return turned;
}

void check_claimed_size(std::int64_t width, std::int64_t height, const std::string& name) {
  if (width < 1 || height < 1) fail(ErrorCode::io, "the picture '{}' has no pixels", name);
  if (width <= kMostPixels / height) return;
  fail(ErrorCode::io, "the picture '{}' is {}x{}, which is over the limit of {} pixels; scale it down", name, width,
       height, kMostPixels);
}

Size Picture::size() const {
  const Dims& shape = pixels.shape;
  const bool has_channels = format == PixelFormat::rgb || format == PixelFormat::bgr;
  const bool is_nv12 = format == PixelFormat::nv12;
  const auto is_side = [](std::int64_t side) { return side >= 1 && side <= kMostPixels; };
  if (pixels.dtype != DType::uint8 || shape.size() != (has_channels ? 3U : 2U) ||
      !std::ranges::all_of(shape, is_side) || (has_channels && shape[2] != 3) ||
      (is_nv12 && (shape[0] % 3 != 0 || shape[1] % 2 != 0))) {
    constexpr std::array kForms{"an RGB picture is uint8 [H, W, 3]", "a BGR picture is uint8 [H, W, 3]",
                                "a grey picture is uint8 [H, W]",
                                "an NV12 picture is uint8 [H * 3 / 2, W] with H and W even"};
    fail(ErrorCode::invalid_argument, "{}, and not empty; this is {} {}", kForms.at(static_cast<int>(format)),
         to_string(pixels.dtype), format_dims(shape));
  }
  return {static_cast<int>(shape[1]), static_cast<int>(is_nv12 ? shape[0] / 3 * 2 : shape[0])};
}

bool is_picture_file(const std::filesystem::path& path) {
  std::error_code is_missing;
  return std::filesystem::is_regular_file(path, is_missing) && format_of(path) != Format::unknown;
}

Tensor read_picture(const std::filesystem::path& path) {
  return guarded([&] {
    const Format format = format_of(path);
    if (format == Format::unknown) {
      fail(ErrorCode::io, "'{}' is {}; convert it to JPEG, PNG, WebP, BMP or TIFF", path.string(),
           read_file(path, 1).empty() ? "empty" : "not a picture that Tiercel reads");
    }
    if (format == Format::tiff) return decode_tiff(path);
    const std::vector<std::uint8_t> bytes = read_file(path);
    if (format == Format::bmp) return decode_bmp(bytes, path);
    const Decoded decoded =
        (format == Format::jpeg ? decode_jpeg : (format == Format::png ? decode_png : decode_webp))(bytes, path);
    return upright(decoded.pixels, orientation_in(decoded.exif));
  });
}

void write_picture(const std::filesystem::path& path, const TensorView& pixels) {
  const Size size = Picture{pixels, pixels.shape.size() == 2 ? PixelFormat::grey : PixelFormat::rgb}.size();
  check_claimed_size(size.width, size.height, path);
  const std::string extension = extension_of(path);
  if (extension != ".png" && extension != ".jpg" && extension != ".jpeg") {
    fail(ErrorCode::invalid_argument, "cannot write the picture '{}': its name must end in .png or .jpg",
         path.string());
  }
  const TensorView host = pixels.device == Device() ? pixels : TensorView(Tensor(pixels).to({}));
  const std::vector<std::uint8_t> bytes =
      guarded([&] { return extension == ".png" ? encode_png(host, path) : encode_jpeg(host, path); });
  replace_file(path, bytes);
}

}  // namespace tiercel::vision
