#include "core/system/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <filesystem>
#include <random>
#include <set>
#include <system_error>

#include "core/fail.h"
#include "core/system/model_file.h"

namespace tiercel {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail_io(const char* verb, const std::string& path, int error = errno) {
  fail(ErrorCode::io, "cannot {} '{}': {}", verb, path, std::generic_category().message(error));
}

/// The file that is to become `target`. Where the file system allows, it has no name until it is whole, so that a
/// killed process leaves nothing behind.
class Replacement {
 public:
  Replacement(const fs::path& target, const std::string& shown_as, mode_t mode)
      : target_(target), folder_(target.has_parent_path() ? target.parent_path() : "."), shown_as_(shown_as) {
    std::random_device random;
    name_ = folder_ / fmt::format(".tiercel-{:08x}{:08x}.part", random(), random());
    if (::access("/proc/self/fd", X_OK) == 0) {
      descriptor_ = ::open(folder_.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
    }
    if (descriptor_ >= 0) return;
    descriptor_ = ::open(name_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode);
    check(descriptor_ >= 0);
    named_ = true;
  }
  Replacement(const Replacement&) = delete;
  Replacement& operator=(const Replacement&) = delete;
  ~Replacement() {
    ::close(descriptor_);
    if (named_) ::unlink(name_.c_str());
  }

  void write(std::span<const std::byte> bytes) const {
    while (!bytes.empty()) {
      const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
      if (written < 0 && errno == EINTR) continue;
      check(written >= 0);
      bytes = bytes.subspan(static_cast<std::size_t>(written));
    }
  }

  void keep_old_mode() const {
    struct stat old{};
    if (::stat(target_.c_str(), &old) == 0) ::fchmod(descriptor_, old.st_mode & 0777);
  }

  void commit(bool durable) {
    if (durable) check(::fsync(descriptor_) == 0);
    if (!named_) {
      const std::string self = fmt::format("/proc/self/fd/{}", descriptor_);
      check(::linkat(AT_FDCWD, self.c_str(), AT_FDCWD, name_.c_str(), AT_SYMLINK_FOLLOW) == 0);
      named_ = true;
    }
    check(::rename(name_.c_str(), target_.c_str()) == 0);
    named_ = false;
    if (durable) flush_folder();
  }

 private:
  void check(bool succeeded) const {
    if (!succeeded) fail_io("write", shown_as_);
  }

  void flush_folder() const {
    const int folder = ::open(folder_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0) return;
    ::fsync(folder);
    ::close(folder);
  }

  fs::path target_;
  fs::path folder_;
  fs::path name_;
  std::string shown_as_;
  int descriptor_ = -1;
  bool named_ = false;
};

/// Whether it is of a kind that Tiercel writes. That spares reading the models nearby each time a result is replaced.
bool is_earlier_result(const std::string& path) {
  const InputFile file(path);
  std::string start(std::min<std::size_t>(file.size(), 8), '\0');
  file.read(0, std::as_writable_bytes(std::span(start)));
  return std::ranges::any_of(
      std::array<std::string_view, 6>{kEngineMagic, "\x93NUMPY", "\x89PNG", "\xFF\xD8\xFF", "{\n ", "[\n "},
      [&](std::string_view magic) { return start.starts_with(magic); });
}

void refuse_to_replace_data(const fs::path& folder, const std::string& path) {
  std::error_code problem;
  for (fs::directory_iterator file(folder, problem); !problem && file != end(file); file.increment(problem)) {
    if (file->path().extension() != ".onnx") continue;
    for (const fs::path& data : external_data_of(file->path())) {
      std::error_code missing;
      if (!fs::equivalent(data, path, missing)) continue;
      fail(ErrorCode::io, "writing '{}' would destroy the external data of '{}'; choose another name", path,
           file->path().string());
    }
  }
}

}  // namespace

InputFile::InputFile(std::string path) : path_(std::move(path)) {
  // Without O_NONBLOCK, opening a pipe waits for a writer.
  descriptor_ = ::open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor_ < 0) fail_io("read", path_);
  struct stat status{};
  if (::fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) {
    ::close(descriptor_);
    fail(ErrorCode::io, "cannot read '{}': it is {}", path_,
         S_ISDIR(status.st_mode) ? "a folder" : "not a regular file");
  }
  size_ = static_cast<std::size_t>(status.st_size);
}

InputFile::~InputFile() { ::close(descriptor_); }

void InputFile::read(std::size_t offset, std::span<std::byte> into) const {
  while (!into.empty()) {
    const ssize_t count = ::pread(descriptor_, into.data(), into.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_io("read", path_);
    if (count == 0) fail(ErrorCode::io, "cannot read '{}': it was cut short while it was open", path_);
    offset += static_cast<std::size_t>(count);
    into = into.subspan(static_cast<std::size_t>(count));
  }
}

std::vector<std::byte> InputFile::read_all() const {
  std::vector<std::byte> bytes(size_);
  read(0, bytes);
  return bytes;
}

MappedFile map_file(const std::string& path) {
  const InputFile file(path);
  const std::size_t size = file.size();
  if (size == 0) return {};
  void* start = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.descriptor(), 0);
  if (start == MAP_FAILED) fail_io("map", path);
  return {{static_cast<const std::byte*>(start), size},
          std::shared_ptr<void>(start, [size](void* mapping) { ::munmap(mapping, size); })};
}

void refuse_to_replace_model(const std::string& path) {
  std::error_code problem;
  if (!fs::is_regular_file(path, problem) || is_earlier_result(path)) return;
  if (is_model_file(path)) fail(ErrorCode::io, "writing '{}' would destroy an ONNX model; choose another name", path);
  // The model may lie beside a link, or beside the file that it leads to.
  std::set<fs::path> folders;
  for (const fs::path& name : {fs::absolute(path, problem).lexically_normal(), fs::canonical(path, problem)}) {
    folders.insert({name.parent_path(), name.parent_path().parent_path()});
  }
  for (const fs::path& folder : folders) refuse_to_replace_data(folder, path);
}

void refuse_to_replace(const std::string& input, const std::string& path) {
  std::error_code either_is_missing;
  if (fs::equivalent(input, path, either_is_missing)) {
    fail(ErrorCode::io, "writing '{}' would destroy an input; choose another place for the output", path);
  }
}

void write_private_file(const std::string& path, std::span<const std::span<const std::byte>> pieces) {
  Replacement file(path, path, S_IRUSR | S_IWUSR);
  for (const auto piece : pieces) file.write(piece);
  file.commit(false);
}

void write_file_atomically(const std::string& path, std::span<const std::span<const std::byte>> pieces, bool durable) {
  // A symbolic link is written through, and a device or a pipe is never replaced.
  std::error_code missing;
  fs::path target = fs::canonical(path, missing);
  if (missing) {
    target = path;
  } else if (!fs::is_regular_file(target, missing)) {
    fail(ErrorCode::io, "cannot write '{}': it exists and is not a regular file", path);
  }
  refuse_to_replace_model(path);
  Replacement file(target, path, 0666);
  file.keep_old_mode();
  for (const auto piece : pieces) file.write(piece);
  file.commit(durable);
}

}  // namespace tiercel
