#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace tiercel {

/// A whole file, read-only. A failure is an `io` error that names the path and the cause.
struct MappedFile {
  std::span<const std::byte> data;
  std::shared_ptr<const void> owner;
};
/// Only for files that are replaced by renaming, as a cache's are: reading a mapping of a truncated file is a crash.
MappedFile map_file(const std::string& path);

/// An open regular file. It stays readable after its name is removed or given to another.
class InputFile {
 public:
  explicit InputFile(std::string path);
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile();

  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] int descriptor() const { return descriptor_; }
  /// Fills `into`. Reaching the end first is an `io` error.
  void read(std::size_t offset, std::span<std::byte> into) const;
  [[nodiscard]] std::vector<std::byte> read_all() const;

 private:
  std::string path_;
  int descriptor_ = -1;
  std::size_t size_ = 0;
};

/// Fails where `path` is an ONNX model, or the external data of one in its folder or the folder above.
void refuse_to_replace_model(const std::string& path);
/// Fails where `path` is the file `input`, under any name.
void refuse_to_replace(const std::string& input, const std::string& path);

/// Writes the pieces to a temporary file and renames it, so that `path` is either the old file or the whole new one.
/// It never replaces a model. What can be made again passes `durable` as false, and does not wait for the disk.
void write_file_atomically(const std::string& path, std::span<const std::span<const std::byte>> pieces,
                           bool durable = true);
/// The same for a cache's entry: only its owner can read it, and it replaces whatever has its name.
void write_private_file(const std::string& path, std::span<const std::span<const std::byte>> pieces);

}  // namespace tiercel
