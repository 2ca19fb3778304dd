#include <tiffio.h>

#include <array>
#include <cstdarg>
#include <cstdio>
#include <memory>
#include <mutex>

#include "vision/images/codecs.h"

namespace tiercel::vision {
namespace {

/// With "m" the file is not mapped, which would be a crash if it shrank meanwhile.
constexpr const char* kTiffMode = "rm";

/// Keeps the first error of the files that it opens, and drops their warnings. It must outlive them.
class TiffOpener {
 public:
  TiffOpener(const TiffOpener&) = delete;
  TiffOpener& operator=(const TiffOpener&) = delete;

  [[nodiscard]] const char* error() const { return error_.data(); }

#if TIFFLIB_VERSION >= 20221213
  TiffOpener() = default;
  ~TiffOpener() = default;

  TIFF* open(const std::string& path) {
    const TIFFErrorHandlerExtR handle = [](TIFF*, void* opener, const char*, const char* format, va_list arguments) {
      if (opener != nullptr) static_cast<TiffOpener*>(opener)->keep(format, arguments);
      return 1;
    };
    const std::unique_ptr<TIFFOpenOptions, void (*)(TIFFOpenOptions*)> options(TIFFOpenOptionsAlloc(),
                                                                               TIFFOpenOptionsFree);
    if (!options) throw std::bad_alloc();
    TIFFOpenOptionsSetErrorHandlerExtR(options.get(), handle, this);
    TIFFOpenOptionsSetWarningHandlerExtR(options.get(), handle, nullptr);
    return TIFFOpenExt(path.c_str(), kTiffMode, options.get());
  }
#else
  // Before 4.5, as on Ubuntu 22.04, the handlers are the whole process's, so one file is read at a time.
  TiffOpener() { current_ = this; }
  ~TiffOpener() {
    TIFFSetErrorHandler(earlier_errors_);
    TIFFSetWarningHandler(earlier_warnings_);
    current_ = nullptr;
  }

  static TIFF* open(const std::string& path) { return TIFFOpen(path.c_str(), kTiffMode); }

 private:
  static inline std::mutex mutex_;
  static inline thread_local TiffOpener* current_ = nullptr;
  std::lock_guard<std::mutex> lock_{mutex_};
  TIFFErrorHandler earlier_warnings_ = TIFFSetWarningHandler(nullptr);
  TIFFErrorHandler earlier_errors_ = TIFFSetErrorHandler([](const char*, const char* format, va_list arguments) {
    if (current_ != nullptr) current_->keep(format, arguments);
  });
#endif

 private:
  void keep(const char* format, va_list arguments) {
    if (error_.front() == '\0') std::vsnprintf(error_.data(), error_.size(), format, arguments);
  }

  std::array<char, 1024> error_{};
};

}  // namespace

Tensor decode_tiff(const std::string& path) {
  TiffOpener opener;
  const auto require = [&](bool holds) {
    if (!holds) fail(ErrorCode::io, "cannot read the TIFF picture '{}': {}", path, opener.error());
  };
  const std::unique_ptr<TIFF, void (*)(TIFF*)> file(opener.open(path), TIFFClose);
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
