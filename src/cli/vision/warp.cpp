#include <algorithm>
#include <cmath>
#include <limits>

#include "cli/adapter_flags.h"
#include "cli/inputs/npy.h"
#include "cli/open.h"
#include "cli/terminal.h"
#include "cli/vision/canvas.h"
#include "cli/vision/commands.h"
#include "cli/vision/frames.h"
#include "core/fail.h"
#include "tiercel/camera.h"

namespace tiercel::cli {
namespace {

namespace fs = std::filesystem;

int integer_or(const std::string& text, std::string_view form, std::int64_t otherwise) {
  return text.empty() ? static_cast<int>(otherwise)
                      : parse_integers(text, ',', 1, std::numeric_limits<int>::max(), form)[0];
}

void check_usage(const WarpFlags& flags, const EngineFlags& engine) {
  const auto refuse_if = [](bool is_wrong, const char* message) {
    if (is_wrong) throw UsageError(message);
  };
  const bool has_outputs = !flags.output_folder.empty() || !flags.preview.empty();
  const bool has_numbers = !flags.stride.empty() || !flags.uv_offset.empty();
  refuse_if(flags.input.empty() && (flags.save.empty() || has_outputs),
            "name the frames to warp, or only --save a warp");
  refuse_if(!flags.input.empty() && !has_outputs, "say what to write, with --output-dir or --preview");
  refuse_if(!flags.input.empty() && !engine.architecture.empty(), "--arch goes only with --save, and no frames");
  refuse_if(
      flags.frame_size.empty() && (flags.input == "-" || flags.qualcomm || has_numbers || !flags.frame_bytes.empty()),
      "raw frames need --frame-size");
  refuse_if(flags.qualcomm && has_numbers, "--qualcomm sets the stride and the UV offset itself");
  refuse_if(!flags.matrix.empty() && !flags.calibration.empty(), "give --matrix or --calibration, not both");
  refuse_if(flags.calibration.empty() != flags.focal_length.empty(), "--calibration and --focal-length go together");
  refuse_if(flags.wide && flags.calibration.empty(), "--wide goes with --calibration");
  refuse_if(!flags.load.empty() && (!flags.size.empty() || !flags.history.empty() || !flags.fill.empty() ||
                                    flags.bilinear || !flags.cameras.empty() || !engine.architecture.empty()),
            "a warp from --load has its size, history, sampling, fill, cameras and architecture already");
}

camera::Warp open_warp(const WarpFlags& flags, const EngineFlags& engine) {
  const ProgressBar bar;
  const BuildOptions building = build_options(engine);
  if (!flags.load.empty()) {
    return camera::Warp::load(flags.load,
                              {building.device, building.threads, building.cache_directory, building.progress});
  }
  camera::WarpOptions options{.sampling = flags.bilinear ? Sampling::bilinear : Sampling::nearest,
                              .cameras = integer_or(flags.cameras, "--cameras N", 1)};
  options.history = integer_or(flags.history, "--history N", options.history);
  if (!flags.size.empty()) options.size = parse_size(flags.size, "--size WxH");
  if (!flags.fill.empty()) options.fill = parse_fill(flags.fill, ',', "--fill Y,U,V");
  return camera::Warp(options, building);
}

FrameReader open_frames(const WarpFlags& flags) {
  if (flags.frame_size.empty()) return FrameReader(flags.input);
  const auto [width, height] = parse_size(flags.frame_size, "--frame-size WxH");
  FrameLayout layout = flags.qualcomm ? FrameLayout::qualcomm(width, height) : FrameLayout::tight(width, height);
  if (!flags.qualcomm) {
    layout.stride = integer_or(flags.stride, "--stride BYTES", width);
    layout.uv_offset = integer_or(flags.uv_offset, "--uv-offset BYTES", std::int64_t{layout.stride} * height);
  }
  const std::int64_t least = layout.bytes();
  const std::int64_t usual =
      flags.qualcomm ? FrameLayout::qualcomm_bytes(width, height) : least + layout.stride - width;
  const int frame_bytes = integer_or(flags.frame_bytes, "--frame-bytes BYTES", usual);
  if (frame_bytes < least) throw UsageError(fmt::format("--frame-bytes must be {} or more for this layout", least));
  std::error_code is_a_pipe;
  const std::uintmax_t file_bytes = fs::file_size(flags.input, is_a_pipe);
  if (!is_a_pipe && !flags.qualcomm && flags.frame_bytes.empty() && file_bytes % frame_bytes != 0) {
    fail(ErrorCode::io,
         "'{}' has {} bytes, which is no whole number of frames of {}; if they are padded, give --qualcomm, or "
         "--stride, "
         "--uv-offset and --frame-bytes",
         flags.input, file_bytes, frame_bytes);
  }
  return {flags.input, layout, static_cast<std::size_t>(frame_bytes)};
}

/// With neither a matrix nor a calibration, the whole frame is stretched to the warp's size.
camera::Matrix choose_matrix(const WarpFlags& flags, const FrameLayout& frame, Size size) {
  if (!flags.calibration.empty()) {
    const std::vector<double> angles = parse_numbers(flags.calibration, ',', 3, "--calibration ROLL,PITCH,YAW");
    const double focal_length = parse_numbers(flags.focal_length, ',', 1, "--focal-length PIXELS")[0];
    return camera::matrix_from_calibration({angles[0], angles[1], angles[2]},
                                           {focal_length, frame.width / 2.0, frame.height / 2.0},
                                           flags.wide ? camera::kWideModel : camera::kRoadModel);
  }
  const double across = static_cast<double>(frame.width) / size.width;
  const double down = static_cast<double>(frame.height) / size.height;
  std::vector<double> numbers{across, 0, (across - 1) / 2, 0, down, (down - 1) / 2, 0, 0, 1};
  if (!flags.matrix.empty()) numbers = parse_numbers(flags.matrix, ',', 9, "--matrix, which takes nine numbers");
  camera::Matrix matrix{};
  std::ranges::copy(numbers, matrix.begin());
  return matrix;
}

/// The oldest frame beside the newest, unpacked, and coloured as limited-range BT.601.
Canvas draw_preview(const Tensor& result, Size size) {
  constexpr int kGap = 8;
  Canvas canvas({2 * size.width + kGap, size.height});
  const std::int64_t channel_bytes = std::int64_t{size.width / 2} * (size.height / 2);
  const auto byte = [](double value) { return static_cast<std::uint8_t>(std::lround(std::clamp(value, 0.0, 255.0))); };
  for (int frame = 0; frame < 2; ++frame) {
    for (int y = 0; y < size.height; ++y) {
      for (int x = 0; x < size.width; ++x) {
        const auto at = [&](int channel) {
          return result.data<std::uint8_t>()[(6 * frame + channel) * channel_bytes + y / 2 * (size.width / 2) + x / 2];
        };
        const double luma = 1.164 * (at(2 * (x % 2) + y % 2) - 16);
        const int u = at(4) - 128;
        const int v = at(5) - 128;
        canvas.blend(frame * (size.width + kGap) + x, y,
                     {byte(luma + 1.596 * v), byte(luma - 0.392 * u - 0.813 * v), byte(luma + 2.017 * u)}, 1);
      }
    }
  }
  return canvas;
}

void warp_frames(camera::Warp& warp, const WarpFlags& flags) {
  FrameReader reader = open_frames(flags);
  const Size size = warp.options().size;
  const camera::Matrix matrix = choose_matrix(flags, reader.layout(), size);
  if (!flags.output_folder.empty()) make_folder(flags.output_folder);
  if (!flags.preview.empty()) {
    refuse_to_overwrite(flags.input, flags.preview);
    check_writable(flags.preview);
  }
  const std::size_t limit = flags.most_frames > 0 ? flags.most_frames : std::numeric_limits<std::size_t>::max();
  const Tensor frame = Tensor::pinned(DType::uint8, {static_cast<std::int64_t>(reader.frame_bytes())}, warp.device());
  const ProgressBar bar;
  std::optional<Tensor> result;
  std::size_t count = 0;
  for (; count < limit && reader.read({frame.data<std::uint8_t>(), frame.bytes()}); ++count) {
    result = warp.process({{"camera", {frame, reader.layout()}}}, {{"camera", matrix}}).at("camera");
    if (!flags.output_folder.empty()) {
      const fs::path file = fs::path(flags.output_folder) / fmt::format("{:06}.npy", count);
      refuse_to_overwrite(flags.input, file);
      write_npy(file, result->to({}));
    }
    show_progress("warping", count + 1, std::min(limit, reader.frame_count()));
  }
  if (!result) fail(ErrorCode::io, "'{}' holds no frames", flags.input);
  clear_progress();
  std::vector<std::vector<std::string>> rows{
      {"frames", fmt::format("{} of {}x{}", count, reader.layout().width, reader.layout().height)}};
  if (!flags.output_folder.empty()) {
    rows.push_back({"tensors", fmt::format("{}, uint8 {} each", flags.output_folder, format_shape(result->shape()))});
  }
  if (!flags.preview.empty()) {
    vision::write_picture(flags.preview, draw_preview(result->to({}), size).pixels());
    rows.push_back({"preview", flags.preview});
  }
  print_table(rows);
}

}  // namespace

void warp_command(const EngineFlags& engine, const WarpFlags& flags) {
  check_usage(flags, engine);
  camera::Warp warp = open_warp(flags, engine);
  if (!flags.save.empty()) {
    refuse_to_overwrite(flags.input, flags.save);
    warp.save(flags.save);
    print_table({{"warp", flags.save}});
  }
  if (!flags.input.empty()) warp_frames(warp, flags);
}

}  // namespace tiercel::cli
