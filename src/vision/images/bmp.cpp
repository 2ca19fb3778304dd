#define STB_IMAGE_IMPLEMENTATION
#define STB_IMAGE_STATIC
#define STBI_ONLY_BMP
#define STBI_NO_STDIO
#define STBI_NO_LINEAR
#define STBI_FAILURE_USERMSG
#define STBI_ASSERT(condition)
#include <stb/stb_image.h>

#include <algorithm>
#include <memory>

#include "vision/images/codecs.h"

namespace tiercel::vision {
namespace {

/// stb takes what is missing from a file for zeros, so this notes whether it asked for any.
struct BmpSource {
  FileBytes rest;
  bool ran_out = false;

  FileBytes take(int count) {
    const FileBytes taken = rest.first(std::min<std::size_t>(count, rest.size()));
    rest = rest.subspan(taken.size());
    return taken;
  }
};

}  // namespace

Tensor decode_bmp(FileBytes bytes, const std::string& name) {
  const stbi_io_callbacks callbacks{[](void* user, char* into, int count) {
                                      auto& source = *static_cast<BmpSource*>(user);
                                      source.ran_out |= source.rest.empty();
                                      return static_cast<int>(std::ranges::copy(source.take(count), into).out - into);
                                    },
                                    [](void* user, int count) { static_cast<BmpSource*>(user)->take(count); },
                                    [](void* user) { return static_cast<BmpSource*>(user)->rest.empty() ? 1 : 0; }};
  int width = 0;
  int height = 0;
  BmpSource source{bytes};
  if (stbi_info_from_callbacks(&callbacks, &source, &width, &height, nullptr) != 0) {
    check_claimed_size(std::abs(std::int64_t{width}), std::abs(std::int64_t{height}), name);
  }
  source = {bytes};
  const std::unique_ptr<stbi_uc, void (*)(void*)> rgba(
      stbi_load_from_callbacks(&callbacks, &source, &width, &height, nullptr, STBI_rgb_alpha), stbi_image_free);
  if (!rgba || source.ran_out) {
    fail(ErrorCode::io, "cannot read the BMP picture '{}': {}", name,
         source.ran_out ? "it is cut short" : stbi_failure_reason());
  }
  return over_white(rgba.get(), width, height);
}

}  // namespace tiercel::vision
