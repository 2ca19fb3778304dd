#include <sys/socket.h>

#include <cmath>

#include "vision/stage.h"
#include "vision/video/process.h"

namespace tiercel::vision {
namespace {

namespace fs = std::filesystem;

constexpr std::int64_t kTicksPerSecond = 90'000;
constexpr int kLargestSide = 0xFFFF;

std::string little_endian(std::uint64_t value, int bytes) {
  std::string text;
  for (int i = 0; i < bytes; ++i, value >>= 8U) text += static_cast<char>(value & 0xFFU);
  return text;
}

}  // namespace

// The frames reach ffmpeg as IVF, the simplest container that gives each a time of its own.
struct VideoWriter::State {
  explicit State(const fs::path& file)
      : path(file),
        unfinished(fs::path(file).replace_extension(".part" + file.extension().string())),
        ffmpeg(
            {"ffmpeg", "-v", "error", "-y", "-f", "ivf", "-c:v", "rawvideo", "-i", "pipe:0",
             // Players want 4:2:0, and that wants even sides.
             "-vf", "pad=ceil(iw/2)*2:ceil(ih/2)*2,scale=out_color_matrix=bt709,format=yuv420p", "-colorspace", "bt709",
             "-color_primaries", "bt709", "-color_trc", "bt709", "-preset", "veryfast", "-crf", "18", "-fps_mode",
             "passthrough", "-enc_time_base", fmt::format("1:{}", kTicksPerSecond), "file:" + unfinished.string()},
            {0}) {}

  void send(std::string_view bytes) {
    while (!bytes.empty()) {
      const ssize_t sent = ::send(::fileno(ffmpeg.end(0)), bytes.data(), bytes.size(), MSG_NOSIGNAL);
      if (sent < 0 && errno != EINTR) finish("ffmpeg takes no more frames");
      bytes.remove_prefix(std::max<ssize_t>(sent, 0));
    }
  }

  void finish(std::string failure) {
    is_open = false;
    if (const std::string complaint = ffmpeg.finish(); size && !complaint.empty()) failure = complaint;
    std::error_code problem;
    if (failure.empty()) fs::rename(unfinished, path, problem);
    if (problem) failure = problem.message();
    if (failure.empty()) return;
    fs::remove(unfinished, problem);
    fail(ErrorCode::io, "cannot write the video '{}': {}", path.string(), failure);
  }

  fs::path path, unfinished;
  Process ffmpeg;
  std::optional<Size> size;
  std::int64_t tick = -1;  ///< The latest frame's.
  bool is_open = true;
  std::mutex mutex;
};

VideoWriter::VideoWriter(const fs::path& path) {
  const std::string extension = extension_of(path);
  if (extension != ".mp4" && extension != ".mov" && extension != ".mkv") {
    fail(ErrorCode::invalid_argument, "cannot write the video '{}': its name must end in .mp4, .mov or .mkv",
         path.string());
  }
  state_ = std::make_unique<State>(path);
}

VideoWriter::VideoWriter(VideoWriter&& other) noexcept = default;

VideoWriter::~VideoWriter() {
  try {
    if (state_) close();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): whoever wants to know calls `close`.
  }
}

void VideoWriter::write(const TensorView& pixels, double seconds) {
  State& state = *state_;
  const auto lock = hold(state.mutex, "VideoWriter");
  const Size size = Picture{pixels}.size();
  if (!state.is_open) fail(ErrorCode::invalid_argument, "the video '{}' is closed", state.path.string());
  if (size != state.size.value_or(size) || std::max(size.width, size.height) > kLargestSide) {
    fail(ErrorCode::invalid_argument, "a video's frames have one size, with sides up to {}; this one is {}x{}",
         kLargestSide, size.width, size.height);
  }
  if (!(std::abs(seconds) < 1e12)) fail(ErrorCode::invalid_argument, "a frame cannot be at {} seconds", seconds);
  const TensorView host = pixels.device == Device() ? pixels : TensorView(Tensor(pixels).to({}));
  if (!std::exchange(state.size, size)) {
    state.send("DKIF" + little_endian(0, 2) + little_endian(32, 2) + "RGB\x18" + little_endian(size.width, 2) +
               little_endian(size.height, 2) + little_endian(kTicksPerSecond, 4) + little_endian(1, 4) +
               little_endian(0, 8));
  }
  state.tick = std::max<std::int64_t>(std::llround(seconds * kTicksPerSecond), state.tick + 1);
  state.send(little_endian(host.bytes(), 4) + little_endian(state.tick, 8));
  state.send({static_cast<const char*>(host.data), host.bytes()});
}

void VideoWriter::close() {
  const auto lock = hold(state_->mutex, "VideoWriter");
  if (state_->is_open) state_->finish(state_->size ? "" : "it has no frames");
}

}  // namespace tiercel::vision
