#pragma once

#include <sys/types.h>

#include <cstdio>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "tiercel/input_formats.h"

namespace tiercel::cli {

/// NV12 frames, one after another.
class FrameReader {
 public:
  /// Raw frames of `frame_bytes` each, from a file, a pipe, or "-" for stdin.
  FrameReader(std::string path, const FrameLayout& layout, std::size_t frame_bytes);
  /// A video, which the `ffmpeg` program decodes.
  explicit FrameReader(std::string path);
  FrameReader(const FrameReader&) = delete;
  FrameReader& operator=(const FrameReader&) = delete;
  ~FrameReader() = default;

  [[nodiscard]] const FrameLayout& layout() const { return layout_; }
  [[nodiscard]] std::size_t frame_bytes() const { return frame_bytes_; }
  /// Zero where that is not known beforehand.
  [[nodiscard]] std::size_t frame_count() const { return frame_count_; }
  /// False at the end. An end inside a frame is an error.
  bool read(std::span<std::uint8_t> frame);

 private:
  /// A child process, which is ended if it is dropped before it has been waited for.
  struct Child {
    ~Child();
    pid_t id = 0;
  };

  void start_ffmpeg();
  /// At the end of its output. Fails if it did.
  void finish_ffmpeg();
  std::string read_line();

  std::string path_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_{nullptr, std::fclose};
  Child ffmpeg_;  ///< It ends before the pipe closes, or it would complain of that.
  FrameLayout layout_;
  std::size_t frame_bytes_ = 0;
  std::size_t frame_count_ = 0;
  bool is_video_ = false;
};

}  // namespace tiercel::cli
