#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "cli/vision/commands.h"
#include "cli/vision/outputs.h"

namespace tiercel::cli {

/// An image, a folder of images or a video, which becomes a line of JSON and a drawing for each frame.
class Sequence {
 public:
  /// Gives a frame's entries for its line, and draws on the canvas if there is one. It runs on another thread.
  using Report = std::function<Json(Canvas* canvas)>;
  using Process = std::function<Report(const Tensor& pixels, std::size_t number)>;

  /// The outputs' names begin with `stem`. Nothing is written yet.
  Sequence(SequenceFlags flags, const std::string& stem, Device device);

  /// Reading a frame, processing the one before and writing the one before that overlap. Damaged input is an error
  /// only once all the results that there are have been written. Gives the number of frames.
  std::size_t run(std::string_view phase, const Process& process);

 private:
  struct Frame {
    Tensor pixels;
    std::size_t number;
    double seconds;
  };

  std::optional<Frame> read();
  void write(const Frame& frame, const Report& report);

  SequenceFlags flags_;
  bool is_folder_;
  std::vector<std::string> files_;
  std::optional<vision::VideoReader> video_;
  std::size_t next_ = 0;
  std::vector<std::string> problems_;

  std::string lines_path_, drawing_path_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> lines_{nullptr, std::fclose};
  std::optional<vision::VideoWriter> drawn_video_;
};

}  // namespace tiercel::cli
