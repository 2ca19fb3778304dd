#include <webp/decode.h>
#include <webp/demux.h>

#include <memory>

#include "vision/images/codecs.h"

namespace tiercel::vision {

Decoded decode_webp(FileBytes bytes, const std::string& name) {
  const auto require = [&](bool holds) {
    if (!holds) fail(ErrorCode::io, "cannot read the WebP picture '{}': it is damaged or cut short", name);
  };
  int width = 0;
  int height = 0;
  require(WebPGetInfo(bytes.data(), bytes.size(), &width, &height) != 0);
  check_claimed_size(width, height, name);
  // This decoder takes still pictures too, and gives an animation's first frame.
  const WebPData data{bytes.data(), bytes.size()};
  const std::unique_ptr<WebPAnimDecoder, void (*)(WebPAnimDecoder*)> decoder(WebPAnimDecoderNew(&data, nullptr),
                                                                             WebPAnimDecoderDelete);
  std::uint8_t* rgba = nullptr;
  int time = 0;
  require(decoder && WebPAnimDecoderGetNext(decoder.get(), &rgba, &time) != 0);

  Decoded decoded{over_white(rgba, width, height), {}};
  WebPChunkIterator chunk{};
  if (WebPDemuxGetChunk(WebPAnimDecoderGetDemuxer(decoder.get()), "EXIF", 1, &chunk) != 0) {
    // Some writers keep the prefix that JPEG needs.
    constexpr std::string_view kPrefix("Exif\0\0", 6);
    const std::string_view exif(reinterpret_cast<const char*>(chunk.chunk.bytes), chunk.chunk.size);
    decoded.exif.assign(exif.begin() + (exif.starts_with(kPrefix) ? kPrefix.size() : 0), exif.end());
  }
  return decoded;
}

}  // namespace tiercel::vision
