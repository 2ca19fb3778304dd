#include <cinttypes>
#include <future>

#include "vision/stage.h"
#include "vision/video/process.h"

namespace tiercel::vision {
namespace {

constexpr int kFrames = 1;
constexpr int kTimes = 3;

/// Containers only. A playlist would have ffmpeg open other files, or the network.
constexpr const char* kFormats =
    "mov,matroska,avi,mpegts,mpeg,flv,ogg,asf,mxf,nut,ivf,dv,gif,h264,hevc,m4v,mpegvideo,mjpeg,jpeg_pipe,yuv4mpegpipe";

std::vector<std::string> reading(const char* program, const std::filesystem::path& path,
                                 std::initializer_list<std::string> rest) {
  std::vector<std::string> words{program, "-v", "error", "-protocol_whitelist", "file", "-format_whitelist", kFormats};
  words.insert(words.end(), {"-i", "file:" + path.string()});
  words.insert(words.end(), rest);
  return words;
}

[[noreturn]] void refuse_video(const std::filesystem::path& path, const std::string& complaint) {
  fail(ErrorCode::io, "cannot read '{}' as a video: {}", path.string(),
       complaint.empty() ? "it has no frames" : complaint);
}

/// What a file says of itself. Zero is unknown.
struct Claims {
  explicit Claims(const std::filesystem::path& path) {
    if (read_file(path, 1).empty()) refuse_video(path, "it is empty");
    Process ffprobe(reading("ffprobe", path,
                            {"-select_streams", "V:0", "-show_entries",
                             "stream=nb_frames,avg_frame_rate:format=duration", "-of", "default=nw=1"}),
                    {1});
    double frames_in_time = 0;
    double time = 0;
    for (std::string line; !(line = ffprobe.read_line(1)).empty();) {
      std::sscanf(line.c_str(), "nb_frames=%zu", &frames);
      std::sscanf(line.c_str(), "avg_frame_rate=%lf/%lf", &frames_in_time, &time);
      std::sscanf(line.c_str(), "duration=%lf", &seconds);
    }
    if (time == 0 && frames == 0 && seconds == 0) {
      if (const std::string complaint = ffprobe.finish(); !complaint.empty()) refuse_video(path, complaint);
    }
    rate = time > 0 ? frames_in_time / time : 0;
  }

  std::size_t frames = 0;
  double seconds = 0;
  double rate = 0;
};

}  // namespace

struct VideoReader::State {
  // ffmpeg turns the frames upright, and converts them with the matrix and range that they are tagged with. PPM states
  // each frame's size, and the filter prints its time in microseconds.
  State(const std::filesystem::path& file, Device place)
      : path(file),
        device(place),
        claims(file),
        ffmpeg(reading("ffmpeg", file,
                       {"-nostdin", "-map", "0:V:0", "-vf",
                        R"(settb=AVTB,metadata=add:key=t:value=1,metadata=print:direct=1:file='pipe\:3')", "-fps_mode",
                        "passthrough", "-enc_time_base", "1:1000000", "-c:v", "ppm", "-pix_fmt", "rgb24", "-f",
                        "image2pipe", "pipe:1"}),
               {kFrames, kTimes}) {
    if (!read_header()) refuse_video(path, ffmpeg.finish());
    read_ahead(true);
  }
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() { ffmpeg.kill(); }

  bool read_header() {
    return ffmpeg.read_line(kFrames) == "P6\n" &&
           std::sscanf(ffmpeg.read_line(kFrames).c_str(), "%8d %8d", &size.width, &size.height) == 2 &&
           ffmpeg.read_line(kFrames) == "255\n";
  }

  /// Every frame has the size of the first, to which ffmpeg scales any that differ.
  void read_ahead(bool has_header) {
    const Tensor pixels = memory.take(DType::uint8, {size.height, size.width, 3}, device, true);
    next = std::async(std::launch::async, [this, pixels, has_header]() -> std::optional<VideoFrame> {
      if (!has_header && !read_header()) return std::nullopt;
      if (std::fread(pixels.data(), 1, pixels.bytes(), ffmpeg.end(kFrames)) != pixels.bytes()) return std::nullopt;
      std::int64_t microseconds = 0;
      const bool is_timed = std::sscanf(ffmpeg.read_line(kTimes).c_str(), "frame:%*d pts:%" SCNd64, &microseconds) == 1;
      static_cast<void>(ffmpeg.read_line(kTimes));
      return VideoFrame{pixels, is_timed ? static_cast<double>(microseconds) / 1e6 : seconds};
    });
  }

  void check_end() {
    // An edit list hides frames, and sound may outlast the picture, so neither shortfall alone shows damage.
    constexpr double kSlack = 1;
    std::string complaint = ffmpeg.finish();
    if (complaint.empty() && count < claims.frames &&
        seconds + kSlack < static_cast<double>(claims.frames) / claims.rate && claims.rate > 0) {
      complaint = fmt::format("it should have {}", claims.frames);
    }
    if (complaint.empty()) return;
    fail(ErrorCode::io, "the video '{}' is damaged or cut short, and gave {} frames: {}", path.string(), count,
         complaint);
  }

  std::filesystem::path path;
  Device device;
  Claims claims;
  Process ffmpeg;
  Size size;
  Recycler memory;
  std::size_t count = 0;
  double seconds = 0;  ///< The latest frame's.
  std::mutex mutex;
  std::future<std::optional<VideoFrame>> next;  ///< Last, so that its thread has ended before the rest goes.
};

VideoReader::VideoReader(const std::filesystem::path& path, Device device)
    : state_(std::make_unique<State>(path, device)) {}
VideoReader::VideoReader(VideoReader&& other) noexcept = default;
VideoReader& VideoReader::operator=(VideoReader&& other) noexcept = default;
VideoReader::~VideoReader() = default;

std::size_t VideoReader::frame_count() const {
  const Claims& claims = state_->claims;
  return claims.frames > 0 ? claims.frames
                           : static_cast<std::size_t>(std::clamp(claims.seconds * claims.rate + 0.5, 0.0, 1e15));
}

std::optional<VideoFrame> VideoReader::read() {
  State& state = *state_;
  const auto lock = hold(state.mutex, "VideoReader");
  if (!state.next.valid()) return std::nullopt;
  std::optional<VideoFrame> frame = state.next.get();
  if (frame) {
    ++state.count;
    state.seconds = frame->seconds;
    state.read_ahead(false);
  } else {
    state.check_end();
  }
  return frame;
}

}  // namespace tiercel::vision
