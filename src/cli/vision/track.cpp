#include <limits>

#include "cli/adapter_flags.h"
#include "cli/open.h"
#include "cli/terminal.h"
#include "cli/vision/sequence.h"
#include "core/fail.h"

namespace tiercel::cli {
namespace {

using vision::Tracker;
using PromptsByFrame = std::map<std::size_t, Tracker::Prompts>;

/// A flag's value: [OBJECT[@FRAME]:]NUMBERS.
struct Mark {
  Mark(std::string_view text, std::size_t count, std::string_view form, int unnamed) : object(unnamed) {
    if (const std::size_t colon = text.find(':'); colon != std::string_view::npos) {
      const std::string_view prefix = text.substr(0, colon);
      const bool has_frame = prefix.find('@') != std::string_view::npos;
      const std::vector<int> parts =
          parse_integers(prefix, '@', has_frame ? 2 : 1, std::numeric_limits<int>::max(), form);
      object = parts[0];
      frame = has_frame ? parts[1] : 0;
      text.remove_prefix(colon + 1);
    }
    const std::vector<double> numbers = parse_numbers(text, ',', count, form);
    for (std::size_t i = 0; i < count; i += 2)
      points.push_back({static_cast<float>(numbers[i]), static_cast<float>(numbers[i + 1])});
  }

  int object;
  std::size_t frame = 0;
  std::vector<vision::Point> points;
};

PromptsByFrame parse_marks(const TrackFlags& flags) {
  if (flags.points.empty() && flags.boxes.empty()) throw UsageError("say what to track, with --point or --box");
  PromptsByFrame prompts;
  int unnamed_boxes = 0;
  for (const std::string& text : flags.boxes) {
    if (text.find(':') == std::string::npos) ++unnamed_boxes;
    const Mark mark(text, 4, "--box [OBJECT[@FRAME]:]LEFT,TOP,RIGHT,BOTTOM", unnamed_boxes);
    if (mark.points[0].x > mark.points[1].x || mark.points[0].y > mark.points[1].y) {
      throw UsageError(fmt::format("the box '{}' is inside out; write LEFT,TOP,RIGHT,BOTTOM", text));
    }
    auto& box = prompts[mark.frame][mark.object].box;
    if (box) throw UsageError(fmt::format("object {} has two boxes on frame {}", mark.object, mark.frame));
    box = std::array{mark.points[0], mark.points[1]};
  }
  for (const auto& [texts, list] :
       {std::pair{&flags.points, &vision::Prompt::points}, {&flags.background, &vision::Prompt::background}}) {
    for (const std::string& text : *texts) {
      if (unnamed_boxes > 1 && text.find(':') == std::string::npos) {
        throw UsageError(fmt::format("say which object the point '{0}' belongs to, as in 2:{0}", text));
      }
      const Mark mark(text, 2, "a point, [OBJECT[@FRAME]:]X,Y", 1);
      (prompts[mark.frame][mark.object].*list).push_back(mark.points[0]);
    }
  }
  return prompts;
}

/// `masks` begins the names of the masks' files, or is empty for none.
Json report_segments(const Tracker::Segments& segments, const Tracker::Prompts& prompts, const std::string& masks,
                     Canvas* canvas) {
  Json entries = Json::array();
  for (const auto& [object, segment] : segments) {
    Json& entry = entries.emplace_back(
        Json{{"object", object}, {"visible", segment.visible}, {"score", rounded(segment.score, 1e4)}});
    entry.update(measure_mask(segment.mask));
    if (!masks.empty()) write_mask(entry["mask"] = fmt::format("{}_{}.png", masks, object), segment.mask);
    if (canvas == nullptr || entry["box"].is_null()) continue;
    draw_mask(*canvas, segment.mask, colour_of_number(object));
    canvas->label({entry["box"][0], entry["box"][1]}, std::to_string(object), colour_of_number(object));
  }
  for (const auto& [object, prompt] : prompts) {
    if (canvas != nullptr) draw_prompt(*canvas, prompt, colour_of_number(object));
  }
  return {{"objects", entries}};
}

}  // namespace

void track_command(const EngineFlags& engine, const SequenceFlags& sequence, const TrackFlags& flags) {
  PromptsByFrame waiting = parse_marks(flags);
  BuildOptions options = build_options(engine);
  options.device = to_string(find_device(options.device));
  Sequence frames(sequence, "tracks", find_device(options.device));
  const std::filesystem::path masks = (std::filesystem::path(sequence.output_folder) / "masks").lexically_normal();
  if (flags.writes_masks) {
    refuse_to_overwrite(sequence.input, masks);
    make_folder(masks);
  }

  const ProgressBar bar;
  std::optional<Tracker> tracker;
  Tracker::Segments segments;
  const std::size_t count = frames.run("tracking", [&](const Tensor& pixels, std::size_t number) {
    const Tracker::Prompts prompts = std::move(waiting[number]);
    waiting.erase(number);
    // Clicks refine an object that is being followed, and a box shows it anew.
    Tracker::Prompts fresh;
    Tracker::Prompts corrections;
    for (const auto& [object, prompt] : prompts) {
      check_inside(prompt, vision::Picture{pixels}.size());
      (segments.contains(object) && !prompt.box ? corrections : fresh).emplace(object, prompt);
    }
    if (!tracker && !prompts.empty()) tracker.emplace(flags.model, options);
    if (tracker) segments = tracker->step({pixels}, fresh);
    if (tracker && !corrections.empty()) segments = tracker->correct(corrections);
    return std::bind_front(report_segments, segments, prompts,
                           flags.writes_masks ? (masks / fmt::format("{:06}", number)).string() : "");
  });
  if (waiting.empty()) return;
  fail(ErrorCode::invalid_argument, "a prompt is for frame {}, but there were only {} frames, from 0",
       waiting.begin()->first, count);
}

}  // namespace tiercel::cli
