#include <algorithm>
#include <cmath>

#include "vision/models.h"
#include "vision/stage.h"

namespace tiercel::vision {
namespace {

constexpr std::string_view kExtractor = "extractor";
constexpr std::string_view kMatcher = "matcher";
constexpr std::string_view kPipeline = "matching pipeline";
/// What a model of any size can take: SuperPoint works in cells of 8, and the corner detector has a margin.
constexpr int kCell = 8;
constexpr int kShortestSide = 64;

const ModelSource* given(const std::optional<ModelSource>& source) { return source ? &*source : nullptr; }

std::optional<Profile> one_pair(const TensorInfo& input) {
  const bool only_batch_is_open = input.shape[0] < 0 && std::ranges::count(input.shape, -1) == 1;
  if (!only_batch_is_open) return std::nullopt;
  Dims shape = input.shape;
  shape[0] = 2;
  return Profile::fixed(shape);
}

/// The size at which a model sees a picture.
Size size_for(const TensorInfo& input, Size picture, int longest_side) {
  double scale = std::min(1.0, static_cast<double>(longest_side) / std::max(picture.width, picture.height));
  if (input.profile) {
    const Dims& most = input.profile->max;
    scale =
        std::min({scale, static_cast<double>(most[2]) / picture.height, static_cast<double>(most[3]) / picture.width});
  }
  const auto side = [&](int axis, int original) {
    std::int64_t chosen = std::max<std::int64_t>(std::lround(original * scale / kCell) * kCell, kShortestSide);
    if (input.profile) chosen = std::clamp(chosen, input.profile->min[axis], input.profile->max[axis]);
    return static_cast<int>(input.shape[axis] >= 0 ? input.shape[axis] : chosen);
  };
  return {side(3, picture.width), side(2, picture.height)};
}

Point to_original(const float* xy, Size seen, Size original) {
  const auto along = [](float x, int from, int to) { return static_cast<float>((x + 0.5) * to / from - 0.5); };
  return {along(xy[0], seen.width, original.width), along(xy[1], seen.height, original.height)};
}

[[noreturn]] void refuse_outputs(std::string_view model, std::string_view problem) {
  fail(ErrorCode::invalid_argument, "the {} gave {}; check that it is the right model", model, problem);
}

}  // namespace

struct Features::OnDevice {
  std::shared_ptr<const void> maker;
  Size size;
  /// As the matcher takes them. There may be more than the keypoints, for a matcher of a fixed size.
  TensorView normalised;
  TensorView descriptors;
  Picture picture;  ///< Instead of those, for a whole-pipeline model.
};

struct Matcher::State {
  State(const MatcherModels& models, const BuildOptions& options, const Opener& opener)
      : device(opener.device()), longest_side(models.longest_side), stream(device), resizer(opener.helper_options()) {
    if (models.pipeline) {
      finder.emplace(opener.open(*models.pipeline, one_pair));
    } else if (models.extractor && models.matcher) {
      finder.emplace(opener.open(*models.extractor));
      matcher.emplace(opener.open(*models.matcher));
      always_antialiases = states(finder->engine(), "antialias");
      masks_padding = states(matcher->engine(), "masks_padding");
    } else {
      BuildOptions classical = options;
      classical.device = to_string(device);
      finder.emplace(build(corner_extractor(), classical));
      matcher.emplace(build(correlation_matcher(), classical));
    }
    const std::string_view role = matcher ? kExtractor : kPipeline;
    image = &require_named(finder->engine().inputs(), {"image", "images"}, role);
    require_shape(*image, {matcher ? 1 : 2, image->shape.size() == 4 && image->shape[1] == 3 ? 3 : 1, -1, -1}, role);
    require_named(finder->engine().outputs(), {"keypoints"}, role);
    const Engine& last = matcher ? matcher->engine() : finder->engine();
    pairs = &require_named(last.outputs(), {"matches0", "matches"}, matcher ? kMatcher : kPipeline);
    pair_scores = &require_named(last.outputs(), {"mscores0", "mscores", "scores"}, matcher ? kMatcher : kPipeline);
    if (!matcher) return;
    require_named(finder->engine().outputs(), {"descriptors"}, kExtractor);
    for (const std::string_view name : {"kpts0", "kpts1", "desc0", "desc1"}) {
      require_shape(require_named(last.inputs(), {name}, kMatcher), {1, -1, -1}, kMatcher);
    }
  }

  [[nodiscard]] Dims input_shape(Size size) const {
    return {1, std::max<std::int64_t>(image->shape[1], 1), size.height, size.width};
  }

  /// Keypoint models' own pipelines average over an area, which plain bilinear does too until it starts to skip pixels.
  TensorView resized(const Picture& picture, Size seen) {
    const Size size = picture.size();
    const bool skips_pixels = size.width > 2 * seen.width || size.height > 2 * seen.height;
    return resizer
        .run(picture, {.antialias = always_antialiases || skips_pixels}, image->dtype, input_shape(seen), stream)
        .first;
  }

  /// [1, rows, length] with `used` rows from `source`, and zeros after them.
  TensorView keep(Recycler& memory, const TensorView& source, std::int64_t used, std::int64_t rows) const {
    constexpr std::int64_t kRowsAtOnce = 1024;
    const std::int64_t length = source.shape.back();
    const TensorView kept = memory.take(source.dtype, {(rows / kRowsAtOnce + 1) * kRowsAtOnce, length}, device);
    if (used > 0) stream.copy(part_of(kept, 0, {used, length}), part_of(source, 0, {used, length}));
    const TensorView padding = part_of(kept, used * length, {rows - used, length});
    const std::vector<std::byte> zeros(padding.bytes());
    if (rows > used) stream.copy(padding, {zeros.data(), padding.dtype, padding.shape}).wait();
    return part_of(kept, 0, {1, rows, length});
  }

  Features keep_picture(const Picture& picture) {
    const Size size = picture.size();
    const Tensor pixels = kept_pictures.take(DType::uint8, picture.pixels.shape, device);
    stream.copy(pixels, picture.pixels).wait();
    Features features;
    features.on_device_ = std::make_shared<Features::OnDevice>(
        Features::OnDevice{identity, size, {}, {}, {pixels, picture.format, picture.encoding}});
    return features;
  }

  Features extract(const Picture& picture) {
    if (!matcher) return keep_picture(picture);
    const Size size = picture.size();
    const Size seen = size_for(*image, size, longest_side);
    finder->bind(image->name, resized(picture, seen));
    finder->run(stream.handle());
    std::vector<float> xy = fetch<float>(finder->output("keypoints"), stream);
    const TensorView descriptors = finder->output("descriptors");
    const std::int64_t found = std::ssize(xy) / 2;
    const bool has_scores = find_named(finder->engine().outputs(), {"scores"}) != nullptr;
    Features features;
    features.scores_ = has_scores ? fetch<float>(finder->output("scores"), stream) : std::vector<float>(found, 1);
    if (descriptors.shape.size() < 2 || element_count(descriptors.shape) != found * descriptors.shape.back() ||
        std::ssize(features.scores_) != found) {
      refuse_outputs(kExtractor, "different numbers of keypoints, scores and descriptors");
    }
    // An extractor of a fixed size ends its list with entries that have no score.
    while (!features.scores_.empty() && !(features.scores_.back() > 0)) features.scores_.pop_back();
    const std::int64_t count = std::ssize(features.scores_);
    for (std::int64_t i = 0; i < count; ++i) features.keypoints_.push_back(to_original(&xy[2 * i], seen, size));

    const TensorInfo& taken = *find_named(matcher->engine().inputs(), {"kpts0"});
    const std::int64_t rows =
        taken.shape[1] >= 0 ? taken.shape[1] : std::max(count, taken.profile ? taken.profile->min[1] : 0);
    if (count > rows) {
      fail(ErrorCode::invalid_argument,
           "the extractor found {} keypoints, but the matcher takes {}; export both for one number", count, rows);
    }
    if (count > 0 && count < rows && !masks_padding) {
      fail(ErrorCode::invalid_argument,
           "the extractor found {} keypoints, but the matcher takes {}, and padding would change its answer; export it "
           "for any number, or with python -m tiercel.export, which masks the padding",
           count, rows);
    }
    const auto half = static_cast<float>(std::max(seen.width, seen.height)) / 2;
    for (std::size_t i = 0; i < xy.size(); ++i)
      xy[i] = (xy[i] - static_cast<float>(i % 2 == 0 ? seen.width : seen.height) / 2) / half;
    const Tensor normalised = converted({xy.data(), DType::float32, {found, 2}}, taken.dtype);
    features.on_device_ = std::make_shared<Features::OnDevice>(
        Features::OnDevice{identity, size, keep(kept_keypoints, normalised, count, rows),
                           keep(kept_descriptors, descriptors, count, rows)});
    stream.synchronize();
    return features;
  }

  Matches match(const Features& first, const Features& second) {
    if (first.on_device_->maker != identity || second.on_device_->maker != identity) {
      fail(ErrorCode::invalid_argument, "these features come from another Matcher; extract them with this one");
    }
    if (!matcher) return run_pipeline(*first.on_device_, *second.on_device_);
    if (first.keypoints_.empty() || second.keypoints_.empty()) return {};
    matcher->bind("kpts0", first.on_device_->normalised);
    matcher->bind("kpts1", second.on_device_->normalised);
    matcher->bind("desc0", first.on_device_->descriptors);
    matcher->bind("desc1", second.on_device_->descriptors);
    matcher->run(stream.handle());
    const std::vector<std::int64_t> indices = fetch<std::int64_t>(matcher->output(pairs->name), stream);
    const std::vector<float> scores = fetch<float>(matcher->output(pair_scores->name), stream);
    // Either each keypoint's partner, with -1 for none, or a list of pairs.
    const bool lists_pairs = indices.size() == 2 * scores.size();
    if (!lists_pairs && indices.size() != scores.size())
      refuse_outputs(kMatcher, "matches and scores that do not agree");

    Matches matches;
    for (std::int64_t i = 0; i < std::ssize(scores); ++i) {
      const std::int64_t left = lists_pairs ? indices[2 * i] : i;
      const std::int64_t right = indices[lists_pairs ? 2 * i + 1 : i];
      if (left < 0 || right < 0 || left >= std::ssize(first.keypoints_) || right >= std::ssize(second.keypoints_))
        continue;
      matches.first.push_back(first.keypoints_[left]);
      matches.second.push_back(second.keypoints_[right]);
      matches.scores.push_back(scores[i]);
    }
    return matches;
  }

  Matches run_pipeline(const Features::OnDevice& first, const Features::OnDevice& second) {
    const Size seen = size_for(*image, first.size, longest_side);
    const Dims one = input_shape(seen);
    const TensorView both = pair_of_inputs.fit(image->dtype, {2, one[1], one[2], one[3]}, device);
    stream.copy(part_of(both, 0, one), resized(first.picture, seen));
    stream.copy(part_of(both, element_count(one), one), resized(second.picture, seen));
    finder->bind(image->name, both);
    finder->run(stream.handle());
    const std::vector<float> xy = fetch<float>(finder->output("keypoints"), stream);
    const std::vector<std::int64_t> triples = fetch<std::int64_t>(finder->output(pairs->name), stream);
    Matches matches{.scores = fetch<float>(finder->output(pair_scores->name), stream)};
    if (triples.size() != 3 * matches.scores.size()) refuse_outputs(kPipeline, "matches that are not [S, 3]");
    const std::int64_t count = std::ssize(xy) / 4;
    for (std::size_t i = 0; i < triples.size(); i += 3) {
      const auto [least, most] = std::minmax(triples[i + 1], triples[i + 2]);
      if (least < 0 || most >= count) refuse_outputs(kPipeline, "a match between keypoints that it does not have");
      matches.first.push_back(to_original(&xy[2 * triples[i + 1]], seen, first.size));
      matches.second.push_back(to_original(&xy[2 * (count + triples[i + 2])], seen, second.size));
    }
    return matches;
  }

  Device device;
  int longest_side;
  Stream stream;
  Resizer resizer;
  std::optional<Stage> finder;   ///< The extractor, or the whole pipeline.
  std::optional<Stage> matcher;  ///< Absent for a whole pipeline.
  const TensorInfo* image;
  const TensorInfo* pairs;
  const TensorInfo* pair_scores;
  bool always_antialiases = false;
  bool masks_padding = false;  ///< Whether the matcher ignores keypoints whose descriptors are zero.
  Room pair_of_inputs;
  Recycler kept_keypoints, kept_descriptors, kept_pictures;
  std::shared_ptr<const void> identity = std::make_shared<char>();
  std::mutex mutex;
};

Matcher::Matcher(const MatcherModels& models, const BuildOptions& options) {
  if (models.extractor.has_value() != models.matcher.has_value() || (models.pipeline && models.matcher)) {
    fail(ErrorCode::invalid_argument,
         "a Matcher takes an extractor with a matcher, or one whole-pipeline model, or none");
  }
  if (models.longest_side < kShortestSide) {
    fail(ErrorCode::invalid_argument, "the longest side must be {} or more, not {}", kShortestSide,
         models.longest_side);
  }
  const Opener opener(options, {given(models.extractor), given(models.matcher), given(models.pipeline)});
  state_ = std::make_unique<State>(models, options, opener);
}

Matcher::Matcher(Matcher&& other) noexcept = default;
Matcher& Matcher::operator=(Matcher&& other) noexcept = default;
Matcher::~Matcher() = default;

Device Matcher::device() const { return state_->device; }

Features Matcher::extract(const Picture& picture) {
  const auto lock = hold(state_->mutex, "Matcher");
  return state_->extract(picture);
}

Matches Matcher::match(const Features& first, const Features& second) {
  const auto lock = hold(state_->mutex, "Matcher");
  return state_->match(first, second);
}

Matches Matcher::match(const Picture& first, const Picture& second) { return match(extract(first), extract(second)); }

}  // namespace tiercel::vision
