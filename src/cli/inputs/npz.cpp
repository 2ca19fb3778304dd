#include "cli/inputs/npz.h"

#include <minizip/unzip.h>

#include <algorithm>
#include <cstdio>
#include <memory>
#include <vector>

#include "cli/inputs/npy.h"
#include "core/fail.h"
#include "core/system/files.h"

namespace tiercel::cli {
namespace {

/// Deflate can do no better.
constexpr std::uint64_t kBestRatio = 1032;
constexpr std::uint64_t kMostUnpackedBytes = std::uint64_t{1} << 31U;

unzFile open_in_memory(std::span<const std::byte>& bytes) {
  zlib_filefunc64_def functions{};
  fill_fopen64_filefunc(&functions);
  functions.zopen64_file = [](void* /*opaque*/, const void* memory, int /*mode*/) -> void* {
    const auto& whole = *static_cast<const std::span<const std::byte>*>(memory);
    return ::fmemopen(const_cast<std::byte*>(whole.data()), whole.size(), "rb");
  };
  return unzOpen2_64(&bytes, &functions);
}

class Archive {
 public:
  Archive(std::span<const std::byte> bytes, const std::string& name) : bytes_(bytes), name_(name) {
    if (bytes.size() < 2 || bytes[0] != std::byte{'P'} || bytes[1] != std::byte{'K'}) {
      refuse("it is not an .npz file; save the arrays, by name, with numpy.savez");
    }
    zip_.reset(open_in_memory(bytes_));
    if (!zip_) refuse("it is cut short, damaged or empty");
  }

  Inputs read_all(const OpaqueType& opaque_type) {
    Inputs arrays;
    for (int status = unzGoToFirstFile(zip_.get()); status != UNZ_END_OF_LIST_OF_FILE;
         status = unzGoToNextFile(zip_.get())) {
      unz_file_info64 info{};
      std::string member(UINT16_MAX, '\0');
      if (status != UNZ_OK ||
          unzGetCurrentFileInfo64(zip_.get(), &info, member.data(), member.size(), nullptr, 0, nullptr, 0) != UNZ_OK) {
        refuse("its directory is damaged");
      }
      member.resize(info.size_filename);
      if (!member.ends_with(".npy")) refuse(fmt::format("it holds '{}', which is not an array", member));
      const std::string name = member.substr(0, member.size() - 4);
      arrays[name] = parse_npy(unpack(member, info), fmt::format("{}:{}", name_, member),
                               opaque_type ? opaque_type(name) : DType::bfloat16);
    }
    return arrays;
  }

 private:
  [[noreturn]] void refuse(const std::string& cause) const {
    fail(ErrorCode::invalid_argument, "cannot read the arrays '{}': {}", name_, cause);
  }

  std::vector<std::byte> unpack(const std::string& member, const unz_file_info64& info) {
    // Members that overlap could unpack one piece any number of times.
    const std::uint64_t ratio = info.compression_method == 0 ? 1 : kBestRatio;
    if (info.compressed_size > bytes_.size() - packed_bytes_ || info.uncompressed_size > info.compressed_size * ratio) {
      refuse(fmt::format("the size of '{}' is wrong", member));
    }
    packed_bytes_ += info.compressed_size;
    if (ratio > 1 && info.uncompressed_size > kMostUnpackedBytes) {
      refuse(fmt::format("'{}' unpacks to more than 2 GiB; save it with numpy.savez", member));
    }
    if (unzOpenCurrentFile(zip_.get()) != UNZ_OK) {
      refuse(fmt::format("'{}' is damaged, or compressed in a way that NumPy does not use", member));
    }
    constexpr std::size_t kMostAtOnce = std::size_t{1} << 30U;
    std::vector<std::byte> data(info.uncompressed_size);
    for (std::span rest(data); !rest.empty();) {
      const int count = unzReadCurrentFile(zip_.get(), rest.data(), std::min(rest.size(), kMostAtOnce));
      if (count <= 0) refuse(fmt::format("'{}' is damaged", member));
      rest = rest.subspan(count);
    }
    if (unzCloseCurrentFile(zip_.get()) != UNZ_OK) refuse(fmt::format("the checksum of '{}' is wrong", member));
    return data;
  }

  std::span<const std::byte> bytes_;
  const std::string& name_;
  std::unique_ptr<void, int (*)(unzFile)> zip_{nullptr, unzClose};
  std::size_t packed_bytes_ = 0;
};

}  // namespace

Inputs parse_npz(std::span<const std::byte> bytes, const std::string& name, const OpaqueType& opaque_type) {
  return Archive(bytes, name).read_all(opaque_type);
}

Inputs read_npz(const std::string& path, const OpaqueType& opaque_type) {
  return parse_npz(InputFile(path).read_all(), path, opaque_type);
}

}  // namespace tiercel::cli
