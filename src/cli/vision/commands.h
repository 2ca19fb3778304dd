#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/commands.h"

namespace tiercel::cli {

struct SegmentFlags {
  std::string picture, encoder, decoder;
  std::vector<std::string> points, background, boxes;
  std::string output_folder = ".";
};

struct MatchFlags {
  std::string first, second;
  std::string extractor, matcher, pipeline;
  int longest_side = 1024;
  std::string output_folder = ".";
};

struct SequenceFlags {
  std::string input;
  std::string output_folder = ".";
  int most_frames = 0;
  bool skips_drawing = false;
  bool prints = false;
};

struct DetectFlags {
  std::string model, layout, preprocess, size, names;
  std::optional<float> threshold, iou;
  int most = 300;
};

struct TrackFlags {
  std::string model;
  std::vector<std::string> points, background, boxes;
  bool writes_masks = false;
};

/// An empty text is a flag that was not given.
struct WarpFlags {
  std::string input;
  std::string frame_size, stride, uv_offset, frame_bytes;
  bool qualcomm = false;
  std::string matrix, calibration, focal_length;
  bool wide = false;
  std::string size, history, fill, cameras;
  bool bilinear = false;
  std::string load, save;
  std::string output_folder, preview;
  int most_frames = 0;
};

/// These take the device, the precision, the threads and the cache from `engine`.
void segment_command(const EngineFlags& engine, const SegmentFlags& flags, bool json);
void match_command(const EngineFlags& engine, const MatchFlags& flags, bool json);
void warp_command(const EngineFlags& engine, const WarpFlags& flags);
void detect_command(const EngineFlags& engine, const SequenceFlags& sequence, const DetectFlags& flags);
void track_command(const EngineFlags& engine, const SequenceFlags& sequence, const TrackFlags& flags);
/// Becomes the Python that serves the page. `arguments` follow the command's name, and end with null.
[[noreturn]] void page_command(char** arguments);

}  // namespace tiercel::cli
