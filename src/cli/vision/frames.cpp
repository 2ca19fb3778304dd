#include "cli/vision/frames.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <system_error>
#include <utility>

#include "core/fail.h"

namespace tiercel::cli {
namespace {

[[noreturn]] void refuse_file(const std::string& path) {
  fail(ErrorCode::io, "cannot read '{}': {}", path, std::generic_category().message(errno));
}

}  // namespace

FrameReader::Child::~Child() {
  if (id == 0) return;
  ::kill(id, SIGKILL);
  ::waitpid(id, nullptr, 0);
}

FrameReader::FrameReader(std::string path, const FrameLayout& layout, std::size_t frame_bytes)
    : path_(std::move(path)), layout_(layout), frame_bytes_(frame_bytes) {
  file_.reset(path_ == "-" ? ::fdopen(::dup(STDIN_FILENO), "rb") : std::fopen(path_.c_str(), "rbe"));
  struct stat status{};
  if (!file_ || ::fstat(::fileno(file_.get()), &status) != 0) refuse_file(path_);
  if (S_ISREG(status.st_mode)) frame_count_ = static_cast<std::size_t>(status.st_size) / frame_bytes;
}

FrameReader::FrameReader(std::string path) : path_(std::move(path)), is_video_(true) {
  if (::access(path_.c_str(), R_OK) != 0) refuse_file(path_);
  start_ffmpeg();
  int width = 0;
  int height = 0;
  if (std::sscanf(read_line().c_str(), "YUV4MPEG2 W%8d H%8d", &width, &height) != 2) {
    finish_ffmpeg();
    fail(ErrorCode::io, "ffmpeg found no frames in '{}'", path_);
  }
  layout_ = FrameLayout::tight(width, height);
  frame_bytes_ = static_cast<std::size_t>(layout_.bytes());
}

// YUV4MPEG is the one raw format that states its size, so no second program has to ask for that.
void FrameReader::start_ffmpeg() {
  std::vector<std::string> words{
      "ffmpeg",   "-nostdin", "-v", "error",        "-i", "file:" + path_, "-vf", "crop=trunc(iw/2)*2:trunc(ih/2)*2",
      "-pix_fmt", "yuv420p",  "-f", "yuv4mpegpipe", "-"};
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) refuse_file(path_);
  file_.reset(::fdopen(ends[0], "rb"));
  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  pid_t id = 0;
  const int problem = ::posix_spawnp(&id, "ffmpeg", &actions, nullptr, arguments.data(), environ);
  ::posix_spawn_file_actions_destroy(&actions);
  ::close(ends[1]);
  if (problem != 0) {
    fail(ErrorCode::unavailable,
         "cannot run ffmpeg to read '{}' as a video: {}; install ffmpeg, or give --frame-size for raw NV12", path_,
         std::generic_category().message(problem));
  }
  ffmpeg_.id = id;
  if (!file_) throw std::bad_alloc();
}

void FrameReader::finish_ffmpeg() {
  int status = 0;
  file_.reset();
  ::waitpid(std::exchange(ffmpeg_.id, 0), &status, 0);
  if (status != 0) fail(ErrorCode::io, "ffmpeg could not read '{}' as a video; raw NV12 needs --frame-size", path_);
}

std::string FrameReader::read_line() {
  std::array<char, 512> line{};
  return std::fgets(line.data(), line.size(), file_.get()) != nullptr ? line.data() : "";
}

bool FrameReader::read(std::span<std::uint8_t> frame) {
  if (is_video_ && !read_line().starts_with("FRAME")) {
    finish_ffmpeg();
    return false;
  }
  const std::size_t count = std::fread(frame.data(), 1, frame.size(), file_.get());
  if (std::ferror(file_.get()) != 0) refuse_file(path_);
  if (count == 0 && !is_video_) return false;
  if (count < frame.size()) {
    fail(ErrorCode::io, "'{}' ends {} bytes into a frame of {}; check the frames' size and layout", path_, count,
         frame.size());
  }
  if (is_video_) {
    const std::span chroma = frame.subspan(layout_.uv_offset);
    const std::vector<std::uint8_t> planes(chroma.begin(), chroma.end());
    for (std::size_t i = 0; i < chroma.size(); ++i) chroma[i] = planes[i % 2 * (planes.size() / 2) + i / 2];
  }
  return true;
}

}  // namespace tiercel::cli
