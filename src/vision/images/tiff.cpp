#include <tiffio.h>

#include <array>
#include <cstdarg>
#include <cstdio>
#include <memory>

#include "vision/images/codecs.h"

namespace tiercel::vision {

Tensor decode_tiff(const std::string& path) {
  using Message = std::array<char, 1024>;
  Message message{};
  const TIFFErrorHandlerExtR keep = [](TIFF*, void* kept, const char*, const char* format, va_list arguments) {
    auto* text = static_cast<Message*>(kept);
    if (text != nullptr && text->front() == '\0') std::vsnprintf(text->data(), text->size(), format, arguments);
    return 1;
  };
  const auto require = [&](bool holds) {
    if (!holds) fail(ErrorCode::io, "cannot read the TIFF picture '{}': {}", path, message.data());
  };
  const std::unique_ptr<TIFFOpenOptions, void (*)(TIFFOpenOptions*)> options(TIFFOpenOptionsAlloc(),
                                                                             TIFFOpenOptionsFree);
  if (!options) throw std::bad_alloc();
  TIFFOpenOptionsSetErrorHandlerExtR(options.get(), keep, &message);
  TIFFOpenOptionsSetWarningHandlerExtR(options.get(), keep, nullptr);
  // With "m" the file is not mapped, which would be a crash if it shrank meanwhile.
  const std::unique_ptr<TIFF, void (*)(TIFF*)> file(TIFFOpenExt(path.c_str(), "rm", options.get()), TIFFClose);
  require(file != nullptr);

  std::uint32_t width = 0;
  std::uint32_t height = 0;
  std::uint16_t orientation = ORIENTATION_TOPLEFT;
  TIFFGetField(file.get(), TIFFTAG_IMAGEWIDTH, &width);
  TIFFGetField(file.get(), TIFFTAG_IMAGELENGTH, &height);
  TIFFGetField(file.get(), TIFFTAG_ORIENTATION, &orientation);
  check_claimed_size(width, height, path);
  std::vector<std::uint32_t> packed(std::size_t{width} * height);
  // libtiff can mirror but not transpose, so it is asked for the order that the file has.
  require(TIFFReadRGBAImageOriented(file.get(), width, height, packed.data(), orientation, 1) != 0);

  const Tensor stored(DType::uint8, {height, width, 3});
  auto* rgb = stored.data<std::uint8_t>();
  for (const std::uint32_t pixel : packed) {
    // The colours come multiplied by their opacity.
    for (const std::uint32_t colour : {TIFFGetR(pixel), TIFFGetG(pixel), TIFFGetB(pixel)}) {
      *rgb++ = std::min(colour + 255 - TIFFGetA(pixel), 255U);
    }
  }
  return upright(stored, orientation);
}

}  // namespace tiercel::vision
