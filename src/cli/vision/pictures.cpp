// The commands `segment` and `match`.
#include "cli/vision/commands.h"

#include <algorithm>
#include <cmath>

#include "cli/adapter_flags.h"
#include "cli/open.h"
#include "cli/terminal.h"
#include "cli/vision/outputs.h"
#include "core/fail.h"
#include "core/system/files.h"

namespace tiercel::cli {
namespace {

namespace fs = std::filesystem;
using vision::Point;

void save_json(const Json& report, const std::string& path, bool print) {
  const std::string text = report.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
  write_file_atomically(path, std::array{std::as_bytes(std::span(text))});
  if (print) fmt::print("{}", text);
}

Json to_json(Point point) { return {rounded(point.x, 100), rounded(point.y, 100)}; }
Json describe_picture(const std::string& path, Size size) {
  return {{"file", path}, {"width", size.width}, {"height", size.height}};
}

std::vector<Point> parse_points(const std::vector<std::string>& flags, std::string_view form) {
  std::vector<Point> points;
  for (const std::string& flag : flags) {
    const std::vector<double> xy = parse_numbers(flag, ',', 2, form);
    points.push_back({static_cast<float>(xy[0]), static_cast<float>(xy[1])});
  }
  return points;
}

/// The points and one box are one object. Each of several boxes is an object of its own.
std::vector<vision::Prompt> parse_prompts(const SegmentFlags& flags) {
  const vision::Prompt common{parse_points(flags.points, "--point X,Y"),
                              parse_points(flags.background, "--background X,Y")};
  if (flags.points.empty() && flags.boxes.empty()) throw UsageError("say what to segment, with --point or --box");
  if (flags.boxes.size() > 1 && !(flags.points.empty() && flags.background.empty())) {
    throw UsageError("points belong to one object, so they go with at most one --box");
  }
  std::vector<vision::Prompt> prompts(std::max<std::size_t>(flags.boxes.size(), 1), common);
  for (std::size_t i = 0; i < flags.boxes.size(); ++i) {
    const std::vector<double> edges = parse_numbers(flags.boxes[i], ',', 4, "--box LEFT,TOP,RIGHT,BOTTOM");
    if (edges[0] > edges[2] || edges[1] > edges[3]) {
      throw UsageError(fmt::format("the box '{}' is inside out; write LEFT,TOP,RIGHT,BOTTOM", flags.boxes[i]));
    }
    const std::vector<float> at(edges.begin(), edges.end());
    prompts[i].box = std::array{Point{at[0], at[1]}, Point{at[2], at[3]}};
  }
  return prompts;
}

/// Side by side. A match's colour follows its place in the first picture, so that a wrong one stands out in the second.
Canvas draw_matches(const std::array<Tensor, 2>& pictures, Size first, Size second, const vision::Matches& matches) {
  constexpr std::size_t kMostLines = 80;
  const double pen = pen_for({first.width + second.width, std::max(first.height, second.height)});
  const int shift = first.width + static_cast<int>(8 * pen);
  Canvas canvas({shift + second.width, std::max(first.height, second.height)});
  canvas.paste(pictures[0], 0);
  canvas.paste(pictures[1], shift);
  const auto end_of = [&](std::size_t i) {
    return Point{matches.second[i].x + static_cast<float>(shift), matches.second[i].y};
  };
  const auto colour_of = [&](std::size_t i) { return colour_of_hue(0.8 * matches.first[i].y / first.height); };
  // Every match gets its dots, but more lines than this would hide the pictures.
  const std::size_t count = matches.scores.size();
  for (std::size_t i = 0; i < count; i += (count - 1) / kMostLines + 1) {
    canvas.line(matches.first[i], end_of(i), 1.2 * pen, colour_of(i), 0.8);
  }
  for (std::size_t i = 0; i < count; ++i) {
    for (const Point& point : {matches.first[i], end_of(i)}) {
      canvas.line(point, point, 7 * pen, kBlack);
      canvas.line(point, point, 5 * pen, colour_of(i));
    }
  }
  return canvas;
}

std::optional<vision::ModelSource> model_named(const std::string& flag) {
  return flag.empty() ? std::nullopt : std::optional<vision::ModelSource>(fs::path(flag));
}

}  // namespace

void segment_command(const EngineFlags& engine, const SegmentFlags& flags, bool json) {
  const std::vector<vision::Prompt> prompts = parse_prompts(flags);
  const BuildOptions options = build_options(engine);
  const Tensor pixels = vision::read_picture(flags.picture);
  const Size size = vision::Picture{pixels}.size();
  check_inside(prompts[0], size);
  const auto output = [&](const std::string& name) {
    return prepare_output(flags.output_folder, name, {flags.picture});
  };
  const std::string overlay = output("overlay.png");
  const std::string report = output("segment.json");
  std::vector<std::string> masks;
  for (std::size_t i = 1; i <= prompts.size(); ++i) {
    masks.push_back(output(prompts.size() == 1 ? "mask.png" : fmt::format("mask{}.png", i)));
  }

  const ProgressBar bar;
  vision::Segmenter segmenter(fs::path(flags.encoder), fs::path(flags.decoder), options);
  show_progress("segmenting", 0, 1);
  segmenter.set_picture({pixels});
  const std::vector<vision::Segment> segments = segmenter.predict(prompts);
  clear_progress();

  Canvas canvas(size);
  canvas.paste(pixels, 0);
  const auto colour_of = [](std::size_t i) { return colour_of_number(static_cast<std::int64_t>(i)); };
  Json entries = Json::array();
  std::vector<std::vector<std::string>> rows;
  for (std::size_t i = 0; i < segments.size(); ++i) {
    write_mask(masks[i], segments[i].mask);
    Json& entry = entries.emplace_back(Json{{"mask", masks[i]}, {"score", rounded(segments[i].score, 1e4)}});
    entry.update(measure_mask(segments[i].mask));
    draw_mask(canvas, segments[i].mask, colour_of(i));
    rows.push_back({"mask", masks[i], fmt::format("score {:.3f}, {} pixels", segments[i].score, entry["area"].dump())});
  }
  for (std::size_t i = 0; i < prompts.size(); ++i) draw_prompt(canvas, prompts[i], colour_of(i));
  vision::write_picture(overlay, canvas.pixels());
  save_json({{"picture", describe_picture(flags.picture, size)}, {"overlay", overlay}, {"segments", entries}}, report,
            json);
  rows.insert(rows.end(), {{"overlay", overlay}, {"report", report}});
  if (!json) print_table(rows);
}

void match_command(const EngineFlags& engine, const MatchFlags& flags, bool json) {
  if (flags.extractor.empty() != flags.matcher.empty() || (!flags.pipeline.empty() && !flags.matcher.empty())) {
    throw UsageError("give --extractor with --matcher, or --pipeline alone, or none of them");
  }
  const BuildOptions options = build_options(engine);
  const std::array pictures{vision::read_picture(flags.first), vision::read_picture(flags.second)};
  const Size first = vision::Picture{pictures[0]}.size();
  const Size second = vision::Picture{pictures[1]}.size();
  const std::string drawing = prepare_output(flags.output_folder, "matches.png", {flags.first, flags.second});
  const std::string report = prepare_output(flags.output_folder, "matches.json", {flags.first, flags.second});

  const ProgressBar bar;
  vision::Matcher matcher(
      {model_named(flags.extractor), model_named(flags.matcher), model_named(flags.pipeline), flags.longest_side},
      options);
  show_progress("matching", 0, 1);
  const vision::Matches matches = matcher.match(vision::Picture{pictures[0]}, vision::Picture{pictures[1]});
  clear_progress();

  vision::write_picture(drawing, draw_matches(pictures, first, second, matches).pixels());
  Json entries = Json::array();
  for (std::size_t i = 0; i < matches.scores.size(); ++i) {
    entries.push_back({{"first", to_json(matches.first[i])},
                       {"second", to_json(matches.second[i])},
                       {"score", rounded(matches.scores[i], 1e4)}});
  }
  save_json({{"first", describe_picture(flags.first, first)},
             {"second", describe_picture(flags.second, second)},
             {"drawing", drawing},
             {"matches", entries}},
            report, json);
  if (!json) print_table({{"matches", std::to_string(entries.size())}, {"drawing", drawing}, {"report", report}});
}

}  // namespace tiercel::cli
