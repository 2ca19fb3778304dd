#include "cli/vision/sequence.h"

#include <algorithm>
#include <cstring>
#include <future>

#include "cli/open.h"
#include "cli/terminal.h"
#include "core/fail.h"

namespace tiercel::cli {
namespace {

namespace fs = std::filesystem;

/// In the order in which a person would put them: 2.jpg comes before 10.jpg.
std::vector<std::string> images_in(const std::string& folder) {
  std::vector<std::string> images;
  std::vector<std::string> others;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (entry.is_directory() || entry.path().filename().string().starts_with('.')) continue;
    (vision::is_picture_file(entry.path()) ? images : others).push_back(entry.path());
  }
  if (images.empty()) fail(ErrorCode::io, "the folder '{}' holds no JPEG, PNG, WebP, BMP or TIFF image", folder);
  if (!others.empty()) warn(fmt::format("left out, as no image that Tiercel reads: {}", list_nodes(others)));
  std::ranges::sort(images,
                    [](const std::string& a, const std::string& b) { return ::strverscmp(a.c_str(), b.c_str()) < 0; });
  return images;
}

}  // namespace

Sequence::Sequence(SequenceFlags flags, const std::string& stem, Device device)
    : flags_(std::move(flags)), is_folder_(fs::is_directory(flags_.input)) {
  if (is_folder_) {
    files_ = images_in(flags_.input);
  } else if (vision::is_picture_file(flags_.input)) {
    files_ = {flags_.input};
  } else {
    video_.emplace(flags_.input, device);
  }
  lines_path_ = prepare_output(flags_.output_folder, stem + ".jsonl", {flags_.input});
  if (flags_.skips_drawing) return;
  if (is_folder_) {
    drawing_path_ = (fs::path(flags_.output_folder) / stem).lexically_normal();
    refuse_to_overwrite(flags_.input, drawing_path_);
    make_folder(drawing_path_);
  } else {
    drawing_path_ = prepare_output(flags_.output_folder, stem + (video_ ? ".mp4" : ".png"), {flags_.input});
  }
}

std::optional<Sequence::Frame> Sequence::read() {
  while ((flags_.most_frames == 0 || std::cmp_less(next_, flags_.most_frames)) && (video_ || next_ < files_.size())) {
    const std::size_t number = next_++;
    try {
      if (!video_) return Frame{vision::read_picture(files_[number]), number, 0};
      const std::optional<vision::VideoFrame> frame = video_->read();
      return frame ? std::optional(Frame{frame->pixels, number, frame->seconds}) : std::nullopt;
    } catch (const Error& error) {
      if (error.code() != ErrorCode::io) throw;
      problems_.emplace_back(error.what());
    }
  }
  return std::nullopt;
}

void Sequence::write(const Frame& frame, const Report& report) {
  const Size size = vision::Picture{frame.pixels}.size();
  std::optional<Canvas> canvas;
  if (!flags_.skips_drawing) canvas.emplace(size).paste(frame.pixels, 0);
  Json line{{"frame", frame.number}};
  line.update(video_ ? Json{{"seconds", rounded(frame.seconds, 1e6)}} : Json{{"file", files_[frame.number]}});
  line.update(Json{{"width", size.width}, {"height", size.height}});
  line.update(report(canvas ? &*canvas : nullptr));

  const std::string text = line.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
  if (!lines_) lines_.reset(std::fopen(lines_path_.c_str(), "we"));
  if (!lines_ || std::fputs(text.c_str(), lines_.get()) < 0 || std::fflush(lines_.get()) != 0) {
    fail(ErrorCode::io, "cannot write '{}': {}", lines_path_, std::generic_category().message(errno));
  }
  if (flags_.prints) {
    clear_progress();
    std::fputs(text.c_str(), stdout);
    std::fflush(stdout);
  }
  if (!canvas) return;
  if (video_) {
    if (!drawn_video_) drawn_video_.emplace(drawing_path_);
    return drawn_video_->write(canvas->pixels(), frame.seconds);
  }
  fs::path path = drawing_path_;
  if (is_folder_) path /= fs::path(files_[frame.number]).filename();
  if (path.extension() != ".jpg" && path.extension() != ".png") path += ".jpg";
  refuse_to_overwrite(files_[frame.number], path);
  vision::write_picture(path, canvas->pixels());
}

std::size_t Sequence::run(std::string_view phase, const Process& process) {
  std::size_t total = video_ ? video_->frame_count() : files_.size();
  if (flags_.most_frames > 0 && (total == 0 || std::cmp_greater(total, flags_.most_frames))) total = flags_.most_frames;
  const auto read_ahead = [&] { return std::async(std::launch::async, [&] { return read(); }); };
  std::size_t count = 0;
  std::future<void> written;
  for (auto next = read_ahead(); const std::optional<Frame> frame = next.get();) {
    next = read_ahead();
    Report report = process(frame->pixels, frame->number);
    if (written.valid()) written.get();
    written =
        std::async(std::launch::async, [this, done = *frame, report = std::move(report)] { write(done, report); });
    ++count;
    show_progress(phase, count, std::max(total, count));
  }
  if (written.valid()) written.get();
  if (drawn_video_) drawn_video_->close();
  clear_progress();

  std::vector<std::vector<std::string>> rows{{"frames", std::to_string(count)}, {"results", lines_path_}};
  if (!flags_.skips_drawing) rows.push_back({"drawn", drawing_path_});
  if (!flags_.prints && count > 0) print_table(rows);
  if (problems_.empty()) return count;
  for (const std::string& problem : std::span(problems_).first(problems_.size() - 1)) report("error", problem);
  fail(ErrorCode::io, "{}{}", problems_.back(),
       count == 0 ? "" : fmt::format("; the results of {} frames are kept", count));
}

}  // namespace tiercel::cli
