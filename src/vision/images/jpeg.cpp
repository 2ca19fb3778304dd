#include <algorithm>
#include <array>
#include <csetjmp>
#include <cstdio>
#include <cstdlib>

// It needs FILE to be declared already.
#include <jerror.h>
#include <jpeglib.h>

#include "vision/images/codecs.h"

namespace tiercel::vision {
namespace {

/// Owns one of libjpeg's two states, and turns its failures into exceptions.
template <typename Codec>
class Session : jpeg_error_mgr {
 public:
  Session(const char* verb, const std::string& name) : verb_(verb), name_(name) {
    codec.err = jpeg_std_error(this);
    error_exit = [](j_common_ptr common) { std::longjmp(static_cast<Session*>(common->err)->escape_, 1); };
    // Left alone, libjpeg paints the missing part of a picture grey.
    emit_message = [](j_common_ptr common, int /*level*/) {
      const int code = common->err->msg_code;
      if (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE)
        common->err->error_exit(common);
    };
  }
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session() { jpeg_destroy(reinterpret_cast<j_common_ptr>(&codec)); }

  /// A failure jumps out of `calls`, which therefore must own nothing.
  template <typename Calls>
  void attempt(const Calls& calls) {
    if (setjmp(escape_) == 0) return calls();
    std::array<char, JMSG_LENGTH_MAX> message{};
    format_message(reinterpret_cast<j_common_ptr>(&codec), message.data());
    fail(ErrorCode::io, "cannot {} the JPEG picture '{}': {}", verb_, name_, message.data());
  }

  Codec codec{};

 private:
  const char* verb_;
  const std::string& name_;
  std::jmp_buf escape_{};
};

std::vector<std::uint8_t> find_exif(jpeg_saved_marker_ptr marker) {
  constexpr std::array<std::uint8_t, 6> kTag{'E', 'x', 'i', 'f', 0, 0};
  for (; marker != nullptr; marker = marker->next) {
    if (marker->data_length >= kTag.size() && std::equal(kTag.begin(), kTag.end(), marker->data)) {
      return {marker->data + kTag.size(), marker->data + marker->data_length};
    }
  }
  return {};
}

/// Adobe's files, which are nearly all, store the absence of each ink.
void inks_to_rgb(FileBytes inks, bool are_inverted, std::uint8_t* rgb) {
  const auto light = [&](std::size_t i) { return are_inverted ? inks[i] : 255 - inks[i]; };
  for (std::size_t pixel = 0; pixel < inks.size(); pixel += 4) {
    for (std::size_t ink = 0; ink < 3; ++ink) *rgb++ = (light(pixel + ink) * light(pixel + 3) + 127) / 255;
  }
}

}  // namespace

Decoded decode_jpeg(FileBytes bytes, const std::string& name) {
  Session<jpeg_decompress_struct> session("read", name);
  jpeg_decompress_struct& codec = session.codec;
  session.attempt([&] {
    jpeg_create_decompress(&codec);
    jpeg_mem_src(&codec, bytes.data(), bytes.size());
    jpeg_save_markers(&codec, JPEG_APP0 + 1, 0xFFFF);
    jpeg_read_header(&codec, TRUE);
  });
  const std::int64_t width = codec.image_width;
  check_claimed_size(width, codec.image_height, name);
  Decoded decoded{Tensor(DType::uint8, {codec.image_height, width, 3}), find_exif(codec.marker_list)};
  const bool has_inks = codec.num_components == 4;
  std::vector<std::uint8_t> inks(has_inks ? 4 * width : 0);
  session.attempt([&] {
    codec.out_color_space = has_inks ? JCS_CMYK : JCS_RGB;
    jpeg_start_decompress(&codec);
    while (codec.output_scanline < codec.output_height) {
      std::uint8_t* row = decoded.pixels.data<std::uint8_t>() + 3 * width * codec.output_scanline;
      JSAMPROW target = has_inks ? inks.data() : row;
      jpeg_read_scanlines(&codec, &target, 1);
      inks_to_rgb(inks, codec.saw_Adobe_marker != 0, row);
    }
  });
  return decoded;
}

std::vector<std::uint8_t> encode_jpeg(const TensorView& pixels, const std::string& name) {
  constexpr int kQuality = 92;
  // libjpeg takes memory of its own only if this overflows, and it is as much as the worst case needs.
  std::vector<std::uint8_t> bytes(6 * (pixels.shape[0] + 16) * (pixels.shape[1] + 16) + 2048);
  unsigned char* start = bytes.data();
  unsigned long size = bytes.size();
  Session<jpeg_compress_struct> session("write", name);
  jpeg_compress_struct& codec = session.codec;
  session.attempt([&] {
    jpeg_create_compress(&codec);
    jpeg_mem_dest(&codec, &start, &size);
    codec.image_height = pixels.shape[0];
    codec.image_width = pixels.shape[1];
    codec.input_components = pixels.shape.size() == 3 ? 3 : 1;
    codec.in_color_space = pixels.shape.size() == 3 ? JCS_RGB : JCS_GRAYSCALE;
    jpeg_set_defaults(&codec);
    jpeg_set_quality(&codec, kQuality, TRUE);
    jpeg_start_compress(&codec, TRUE);
    while (codec.next_scanline < codec.image_height) {
      JSAMPROW row =
          static_cast<JSAMPROW>(pixels.data) + pixels.shape[1] * codec.input_components * codec.next_scanline;
      jpeg_write_scanlines(&codec, &row, 1);
    }
    jpeg_finish_compress(&codec);
  });
  if (start != bytes.data()) fail(ErrorCode::internal, "the JPEG picture '{}' outgrew its worst case", name);
  bytes.resize(size);
  return bytes;
}

}  // namespace tiercel::vision
