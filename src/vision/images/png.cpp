#include <png.h>

#include <algorithm>
#include <array>
#include <cstdio>

#include "vision/images/codecs.h"

namespace tiercel::vision {
namespace {

/// Owns libpng's state, and turns its failures into exceptions.
class Reader {
 public:
  Reader(FileBytes bytes, const std::string& name) : rest_(bytes), name_(name) {
    const auto keep_message = [](png_structp failed, png_const_charp text) {
      auto& message = static_cast<Reader*>(png_get_error_ptr(failed))->message_;
      std::snprintf(message.data(), message.size(), "%s", text);
      png_longjmp(failed, 1);
    };
    png = png_create_read_struct(PNG_LIBPNG_VER_STRING, this, keep_message, [](png_structp, png_const_charp) {});
    if (png == nullptr) throw std::bad_alloc();
    info = png_create_info_struct(png);
    png_set_read_fn(png, &rest_, [](png_structp reading, png_bytep into, std::size_t count) {
      FileBytes& rest = *static_cast<FileBytes*>(png_get_io_ptr(reading));
      if (count > rest.size()) png_error(reading, "it is cut short");
      std::copy_n(rest.begin(), count, into);
      rest = rest.subspan(count);
    });
  }
  Reader(const Reader&) = delete;
  Reader& operator=(const Reader&) = delete;
  ~Reader() { png_destroy_read_struct(&png, &info, nullptr); }

  /// A failure jumps out of `calls`, which therefore must own nothing.
  template <typename Calls>
  void attempt(const Calls& calls) {
    if (setjmp(png_jmpbuf(png)) == 0) return calls();
    fail(ErrorCode::io, "cannot read the PNG picture '{}': {}", name_, message_.data());
  }

  png_structp png = nullptr;
  png_infop info = nullptr;

 private:
  FileBytes rest_;
  const std::string& name_;
  std::array<char, 256> message_{};
};

}  // namespace

// libpng's simplified reader takes 16-bit files to be linear, and so would brighten them.
Decoded decode_png(FileBytes bytes, const std::string& name) {
  Reader reader(bytes, name);
  reader.attempt([&] { png_read_info(reader.png, reader.info); });
  const std::int64_t width = png_get_image_width(reader.png, reader.info);
  const std::int64_t height = png_get_image_height(reader.png, reader.info);
  check_claimed_size(width, height, name);
  std::vector<std::uint8_t> rgba(4 * width * height);
  std::vector<png_bytep> rows(height);
  for (std::int64_t row = 0; row < height; ++row) rows[row] = &rgba[4 * width * row];
  reader.attempt([&] {
    png_set_expand(reader.png);
    png_set_scale_16(reader.png);
    png_set_gray_to_rgb(reader.png);
    png_set_add_alpha(reader.png, 0xFFFF, PNG_FILLER_AFTER);
    png_set_interlace_handling(reader.png);
    png_read_update_info(reader.png, reader.info);
    png_read_image(reader.png, rows.data());
  });

  Decoded decoded{over_white(rgba.data(), width, height), {}};
  png_bytep exif = nullptr;
  png_uint_32 exif_size = 0;
  if (png_get_eXIf_1(reader.png, reader.info, &exif_size, &exif) != 0) decoded.exif.assign(exif, exif + exif_size);
  return decoded;
}

std::vector<std::uint8_t> encode_png(const TensorView& pixels, const std::string& name) {
  png_image image{.version = PNG_IMAGE_VERSION,
                  .width = static_cast<png_uint_32>(pixels.shape[1]),
                  .height = static_cast<png_uint_32>(pixels.shape[0]),
                  .format = static_cast<png_uint_32>(pixels.shape.size() == 3 ? PNG_FORMAT_RGB : PNG_FORMAT_GRAY)};
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(image);
  std::vector<std::uint8_t> bytes(size);
  if (png_image_write_to_memory(&image, bytes.data(), &size, 0, pixels.data, 0, nullptr) == 0) {
    fail(ErrorCode::io, "cannot write the PNG picture '{}': {}", name, std::string(image.message));
  }
  bytes.resize(size);
  return bytes;
}

}  // namespace tiercel::vision
