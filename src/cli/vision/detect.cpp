#include <fstream>

#include "cli/adapter_flags.h"
#include "cli/open.h"
#include "cli/terminal.h"
#include "cli/vision/sequence.h"
#include "core/fail.h"

namespace tiercel::cli {
namespace {

std::vector<std::string> read_names(const std::string& path) {
  std::ifstream file(path);
  if (!file) fail(ErrorCode::io, "cannot read '{}': {}", path, std::generic_category().message(errno));
  std::vector<std::string> names;
  for (std::string line; std::getline(file, line);) {
    if (names.empty() && line.starts_with("\xEF\xBB\xBF")) line.erase(0, 3);
    names.push_back(line.erase(line.find_last_not_of(" \t\r") + 1));
  }
  while (!names.empty() && names.back().empty()) names.pop_back();
  const auto has_zeros = [](const std::string& name) { return name.find('\0') != std::string::npos; };
  if (names.empty() || std::ranges::any_of(names, has_zeros)) {
    fail(ErrorCode::io, "'{}' is not UTF-8 text with a class's name on each line", path);
  }
  return names;
}

vision::DetectorOptions detector_options(const DetectFlags& flags) {
  vision::DetectorOptions options{
      .layout = flags.layout, .threshold = flags.threshold, .iou = flags.iou, .max_detections = flags.most};
  if (!flags.size.empty()) options.size = parse_size(flags.size, "--size WxH");
  if (!flags.names.empty()) options.names = read_names(flags.names);
  if (flags.preprocess.empty()) return options;
  options.preprocess = build_options({.preprocess = {"image=" + flags.preprocess}}).preprocess.at("image");
  if (options.preprocess->format != PixelFormat::rgb) {
    throw UsageError(
        "files are read as RGB, so --preprocess takes no format here; for a BGR model, say model_takes_bgr");
  }
  return options;
}

Json report_detections(const vision::Detections& found, Canvas* canvas) {
  Json entries = Json::array();
  for (std::size_t i = 0; i < found.scores.size(); ++i) {
    Json box = Json::array();
    for (const float edge : found.boxes[i]) box.push_back(rounded(edge, 100));
    entries.push_back({{"box", box},
                       {"score", rounded(found.scores[i], 1e4)},
                       {"class", found.classes[i]},
                       {"name", found.names[i]}});
  }
  // The labels lie over all boxes, with the best on top.
  for (std::size_t i = 0; canvas != nullptr && i < found.scores.size(); ++i) {
    const auto [left, top, right, bottom] = found.boxes[i];
    draw_box(*canvas, {left, top}, {right, bottom}, colour_of_number(found.classes[i]));
  }
  for (std::size_t i = found.scores.size(); canvas != nullptr && i-- > 0;) {
    canvas->label({found.boxes[i][0], found.boxes[i][1]}, fmt::format("{} {:.2f}", found.names[i], found.scores[i]),
                  colour_of_number(found.classes[i]));
  }
  return {{"detections", entries}};
}

}  // namespace

void detect_command(const EngineFlags& engine, const SequenceFlags& sequence, const DetectFlags& flags) {
  const ProgressBar bar;
  vision::Detector detector(flags.model, detector_options(flags), build_options(engine));
  Sequence(sequence, "detections", detector.device())
      .run("detecting", [&](const Tensor& pixels, std::size_t /*number*/) {
        return std::bind_front(report_detections, detector.detect({pixels}));
      });
}

}  // namespace tiercel::cli
