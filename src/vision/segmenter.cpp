#include <algorithm>
#include <cmath>

#include "vision/models.h"
#include "vision/stage.h"

namespace tiercel::vision {
namespace {

constexpr std::string_view kEncoder = "SAM2 encoder";
constexpr std::string_view kDecoder = "SAM2 decoder";
const Preprocess kNormalisation{.mean = {0.485, 0.456, 0.406}, .std = {0.229, 0.224, 0.225}};
constexpr std::int64_t kUsualSide = 1024;
constexpr std::int64_t kMostPoints = 256;
constexpr std::int64_t kLargestBatch = 16;

enum Label : std::int8_t { padding = -1, background, object, top_left, bottom_right };

const std::array<Names, 3> kFeatureNames{{{"high_res_feats_0", "image_features_0"},
                                          {"high_res_feats_1", "image_features_1"},
                                          {"image_embed", "image_embeddings"}}};

/// The decoder's tensors, under whichever names its exporter chose.
struct DecoderPorts {
  explicit DecoderPorts(const Engine& decoder)
      : coordinates(require_named(decoder.inputs(), {"point_coords"}, kDecoder)),
        labels(require_named(decoder.inputs(), {"point_labels"}, kDecoder)),
        mask(require_named(decoder.inputs(), {"mask_input", "input_masks"}, kDecoder)),
        has_mask(require_named(decoder.inputs(), {"has_mask_input", "has_input_masks"}, kDecoder)),
        size(find_named(decoder.inputs(), {"orig_im_size", "original_image_size"})),
        masks(require_named(decoder.outputs(), {"low_res_masks", "masks"}, kDecoder)),
        scores(require_named(decoder.outputs(), {"iou_predictions"}, kDecoder)) {
    require_shape(coordinates, {-1, -1, 2}, kDecoder);
    require_shape(labels, {-1, -1}, kDecoder);
    require_shape(mask, {-1, 1, -1, -1}, kDecoder);
    require_shape(has_mask, {-1}, kDecoder);
  }

  const TensorInfo& coordinates;
  const TensorInfo& labels;
  const TensorInfo& mask;
  const TensorInfo& has_mask;
  const TensorInfo* size;  ///< Only in an export that resizes the masks itself.
  const TensorInfo& masks;
  const TensorInfo& scores;
};

Dims with_open_axes(Dims shape, std::int64_t first, std::int64_t others) {
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] < 0) shape[axis] = axis == 0 ? first : others;
  }
  return shape;
}

std::optional<Profile> encoder_profile(const TensorInfo& input) {
  return Profile::fixed(with_open_axes(input.shape, 1, kUsualSide));
}

/// Tuned for the latency of one click.
std::optional<Profile> decoder_profile(const TensorInfo& input) {
  const auto with = [&](std::int64_t others) { return with_open_axes(input.shape, 1, others); };
  if (input.name.starts_with("point_")) return Profile{with(1), with(1), with(kMostPoints)};
  return std::ranges::count(with(-1), -1) == 0 ? std::optional(Profile::fixed(with(-1))) : std::nullopt;
}

/// The least and the most that an input allows along an axis.
std::pair<std::int64_t, std::int64_t> range_of(const TensorInfo& input, int axis) {
  if (input.profile) return {input.profile->min[axis], input.profile->max[axis]};
  if (input.shape[axis] >= 0) return {input.shape[axis], input.shape[axis]};
  return {1, std::numeric_limits<std::int64_t>::max()};
}

/// Takes the mask with the highest score, and brings it to the size of an empty input [0, H, W].
Network mask_chooser(const TensorView& masks, const TensorView& scores) {
  Network net;
  const auto add_real = [&](const char* name, const TensorView& like) {
    return net.add("Cast", {net.add_input(name, like.dtype, like.shape)}, {{"to", DType::float32}});
  };
  const std::string all = add_real("masks", masks);
  const std::string ratings = add_real("scores", scores);
  const std::string size = net.add("Shape", {net.add_input("size", DType::uint8, {0, -1, -1})}, {{"start", 1}});
  std::string logits = net.add("Gather", {all, add_integers(net, {0})});
  std::string score = net.add("Gather", {ratings, add_integers(net, {0})});
  for (std::int64_t other = 1; other < masks.shape[0]; ++other) {
    const std::string rating = net.add("Gather", {ratings, add_integers(net, {other})});
    const std::string wins = net.add("Greater", {rating, score});
    logits = net.add("Where", {wins, net.add("Gather", {all, add_integers(net, {other})}), logits});
    score = net.add("Where", {wins, rating, score});
  }
  logits = net.add("Squeeze", {logits, add_integers(net, {0})});
  const std::string resized = net.add("Resize", {logits, "", "", size}, {{"mode", "linear"}});
  net.mark_output(net.add("Greater", {resized, add_floats(net, {0})}), "mask");
  net.mark_output(logits, "logits");
  net.mark_output(score, "score");
  return net;
}

void check_prompt(const Prompt& prompt, const Dims& logits_shape) {
  if (prompt.points.empty() && prompt.background.empty() && !prompt.box && !prompt.logits) {
    fail(ErrorCode::invalid_argument, "a prompt needs a point, a box or an earlier mask");
  }
  const auto is_finite = [](const Point& point) { return std::isfinite(point.x) && std::isfinite(point.y); };
  const auto [first, last] = prompt.box.value_or(std::array<Point, 2>{});
  if (!std::ranges::all_of(prompt.points, is_finite) || !std::ranges::all_of(prompt.background, is_finite) ||
      !is_finite(first) || !is_finite(last)) {
    fail(ErrorCode::invalid_argument, "a prompt's coordinates must be finite");
  }
  if (first.x > last.x || first.y > last.y) {
    fail(ErrorCode::invalid_argument, "a box is left, top, right, bottom, so {}, {}, {}, {} is inside out", first.x,
         first.y, last.x, last.y);
  }
  if (prompt.logits && (prompt.logits->dtype() != DType::float32 || prompt.logits->shape() != logits_shape)) {
    fail(ErrorCode::invalid_argument, "an earlier mask is given as its logits, float32 {}, not as {} {}",
         format_dims(logits_shape), to_string(prompt.logits->dtype()), format_dims(prompt.logits->shape()));
  }
}

std::int64_t count_points(const Prompt& prompt) {
  return std::ssize(prompt.points) + std::ssize(prompt.background) + (prompt.box ? 2 : 0);
}

Tensor filled(DType dtype, const Dims& shape, const std::vector<double>& cycle, Device device) {
  const Tensor host(dtype, shape);
  for (std::int64_t i = 0; i < element_count(shape); ++i) set_element(host, i, cycle[i % cycle.size()]);
  return host.to(device);
}

}  // namespace

struct Segmenter::State {
  State(const ModelSource& encoder_source, const ModelSource& decoder_source, const Opener& opener)
      : device(opener.device()),
        helper_options(opener.helper_options()),
        stream(device),
        resizer(helper_options, kNormalisation),
        decoder(opener.open(decoder_source, decoder_profile)),
        ports(decoder.engine()),
        encoder(opener.open(encoder_source, encoder_profile)),
        image(require_named(encoder.engine().inputs(), {"image"}, kEncoder)),
        image_shape(image.profile ? image.profile->opt : with_open_axes(image.shape, 1, kUsualSide)),
        logits_shape(low_resolution()),
        flags{filled(ports.has_mask.dtype, flag_shape(), {0}, device),
              filled(ports.has_mask.dtype, flag_shape(), {1}, device)} {
    for (const Names names : kFeatureNames) {
      features.emplace_back(require_named(encoder.engine().outputs(), names, kEncoder).name,
                            require_named(decoder.engine().inputs(), names, kDecoder).name);
    }
    if (ports.size == nullptr) return;
    // Asked for its own low resolution, such a decoder leaves the logits as they are.
    const std::vector<double> size(logits_shape.begin(), logits_shape.end());
    decoder.bind(ports.size->name, filled(ports.size->dtype, {2}, size, device));
  }

  [[nodiscard]] Dims low_resolution() const {
    require_shape(image, {1, 3, -1, -1}, kEncoder);
    const Dims shape = with_open_axes(ports.mask.shape, 1, image_shape[3] / 4);
    return {shape[2], shape[3]};
  }
  [[nodiscard]] Dims flag_shape() const { return {range_of(ports.has_mask, 0).first}; }

  /// Rows beyond the prompts, and points beyond a prompt's own, are padding.
  void send_points(std::span<const Prompt* const> prompts, std::int64_t rows) {
    const auto [least, most] = range_of(ports.coordinates, 1);
    const std::int64_t count = std::max({count_points(*prompts[0]), least, std::int64_t{1}});
    if (count > most) {
      fail(ErrorCode::invalid_argument,
           "a prompt has {} points, counting two for a box, but this decoder takes at most {}", count, most);
    }
    // Both tensors go in one copy. The labels start where the back ends can read them in place.
    constexpr std::int64_t kAlignment = 16;
    const auto bytes_of = [&](const TensorInfo& info, std::int64_t each) {
      return (rows * count * each * static_cast<std::int64_t>(item_size(info.dtype)) / kAlignment + 1) * kAlignment;
    };
    const std::int64_t labels_start = bytes_of(ports.coordinates, 2);
    const Dims total{labels_start + bytes_of(ports.labels, 1)};
    const auto split = [&](const TensorView& bytes) {
      std::pair parts{part_of(bytes, 0, {rows, count, 2}), part_of(bytes, labels_start, {rows, count})};
      parts.first.dtype = ports.coordinates.dtype;
      parts.second.dtype = ports.labels.dtype;
      return parts;
    };
    const std::int64_t blocks = total[0] / kPointBlock + 1;
    const TensorView host = part_of(pinned_points.take(DType::uint8, {blocks * kPointBlock}, device, true), 0, total);
    const TensorView coordinates = split(host).first;
    const TensorView labels = split(host).second;
    std::int64_t next = 0;
    const auto add = [&](const Point& point, Label label) {
      set_element(coordinates, 2 * next, double{point.x} * static_cast<double>(image_shape[3]) / size->width);
      set_element(coordinates, 2 * next + 1, double{point.y} * static_cast<double>(image_shape[2]) / size->height);
      set_element(labels, next++, label);
    };
    for (const Prompt* prompt : prompts) {
      const std::int64_t end = next + count;
      if (prompt->box) {
        add((*prompt->box)[0], top_left);
        add((*prompt->box)[1], bottom_right);
      }
      for (const Point& point : prompt->points) add(point, object);
      for (const Point& point : prompt->background) add(point, background);
      while (next < end) add({}, padding);
    }
    while (next < rows * count) add({}, padding);

    const TensorView sent = points.fit(DType::uint8, total, device);
    stream.copy(sent, host);
    decoder.bind(ports.coordinates.name, split(sent).first);
    decoder.bind(ports.labels.name, split(sent).second);
  }

  void send_masks(std::span<const Prompt* const> prompts, std::int64_t rows) {
    const bool has_masks = prompts[0]->logits.has_value();
    // The decoder multiplies an absent mask by zero, so it must still be finite.
    if (!masks || masks->shape()[0] < rows) {
      masks = filled(ports.mask.dtype, {rows, 1, logits_shape[0], logits_shape[1]}, {0}, device);
    }
    if (!no_masks || no_masks->shape()[0] < rows) no_masks = masks->to(device);
    for (std::size_t row = 0; has_masks && row < prompts.size(); ++row) {
      const TensorView target =
          part_of(*masks, static_cast<std::int64_t>(row) * element_count(logits_shape), logits_shape);
      const Tensor& given = *prompts[row]->logits;
      if (target.dtype == DType::float32) {
        stream.copy(target, given);
      } else {
        stream.copy(target, converted(given.to({}), target.dtype));
      }
    }
    decoder.bind(ports.mask.name,
                 part_of(has_masks ? *masks : *no_masks, 0, {rows, 1, logits_shape[0], logits_shape[1]}));
    decoder.bind(ports.has_mask.name, flags[has_masks ? 1 : 0]);
  }

  /// Queues the work on one row of the decoder's results. `score` is pinned.
  Segment choose(std::int64_t row, MaskPlace place, const TensorView& score) {
    const TensorView all = decoder.output(ports.masks.name);
    const TensorView ratings = decoder.output(ports.scores.name);
    if (all.shape.size() != 4 || ratings.shape != Dims{all.shape[0], all.shape[1]} || all.shape[1] == 0) {
      fail(ErrorCode::invalid_argument, "the {} gave masks of {} and scores of {}, not [B, M, H, W] and [B, M]",
           kDecoder, format_dims(all.shape), format_dims(ratings.shape));
    }
    const Dims each(all.shape.begin() + 1, all.shape.end());
    const TensorView candidates = part_of(all, row * element_count(each), each);
    const TensorView their_scores = part_of(ratings, row * each[0], {each[0]});
    if (!chooser) chooser.emplace(build(mask_chooser(candidates, their_scores), helper_options));

    const Dims shape{size->height, size->width};
    const bool downloads = place == MaskPlace::host && device.kind != DeviceKind::cpu;
    Segment segment{given_masks.take(DType::boolean, shape, device, downloads), 0,
                    given_logits.take(DType::float32, {each[1], each[2]}, device)};
    const TensorView mask = downloads ? mask_on_device.fit(DType::boolean, shape, device) : TensorView(segment.mask);
    TensorView empty = part_of(flags[0], 0, {0, shape[0], shape[1]});
    empty.dtype = DType::uint8;
    chooser->bind("masks", candidates);
    chooser->bind("scores", their_scores);
    chooser->bind("size", empty);
    chooser->bind("mask", mask);
    chooser->bind("logits", segment.logits);
    chooser->bind("score", seen_from(device, score));
    chooser->enqueue(stream.handle());
    if (downloads) stream.copy(segment.mask, mask);
    return segment;
  }

  std::vector<Segment> predict(std::span<const Prompt> prompts, MaskPlace place) {
    constexpr std::int64_t kScoreStride = 4;  // Keeps each score aligned for a GPU.
    const Tensor scores = pinned_scores.take(DType::float32, {std::ssize(prompts) * kScoreStride}, device, true);
    // Padding would change a prompt's answer, so only prompts of one kind share a run.
    std::map<std::pair<std::int64_t, bool>, std::vector<const Prompt*>> kinds;
    for (const Prompt& prompt : prompts) kinds[{count_points(prompt), prompt.logits.has_value()}].push_back(&prompt);
    const auto [least_rows, most_rows] = range_of(ports.coordinates, 0);
    const auto batch_size = static_cast<std::size_t>(std::max(least_rows, std::min(most_rows, kLargestBatch)));

    std::map<const Prompt*, Segment> found;
    for (const auto& [kind, alike] : kinds) {
      for (std::size_t first = 0; first < alike.size(); first += batch_size) {
        const auto batch = std::span(alike).subspan(first, std::min(batch_size, alike.size() - first));
        send_points(batch, std::max(std::ssize(batch), least_rows));
        send_masks(batch, std::max(std::ssize(batch), least_rows));
        decoder.enqueue(stream.handle());
        for (std::int64_t row = 0; row < std::ssize(batch); ++row) {
          const std::int64_t number = batch[row] - prompts.data();
          found.emplace(batch[row], choose(row, place, part_of(scores, number * kScoreStride, {1})));
        }
      }
    }
    stream.synchronize();
    std::vector<Segment> segments;
    for (auto& [prompt, segment] : found) {
      segment.score = scores.data<float>()[std::ssize(segments) * kScoreStride];
      segments.push_back(std::move(segment));
    }
    return segments;
  }

  static constexpr std::int64_t kPointBlock = 4096;

  Device device;
  BuildOptions helper_options;
  Stream stream;
  Resizer resizer;
  Stage decoder;  ///< It is opened first, since a mistake in it shows in far less time.
  DecoderPorts ports;
  Stage encoder;
  const TensorInfo& image;
  Dims image_shape;
  Dims logits_shape;
  std::array<Tensor, 2> flags;                                ///< For a prompt with no earlier mask, and with one.
  std::vector<std::pair<std::string, std::string>> features;  ///< Each one's names in the encoder and the decoder.
  std::optional<Stage> chooser;
  std::optional<Size> size;  ///< The picture's, once there is one.
  std::optional<Tensor> masks, no_masks;
  Room points, mask_on_device;
  Recycler pinned_points, pinned_scores, given_masks, given_logits;
  std::mutex mutex;
};

Segmenter::Segmenter(const ModelSource& encoder, const ModelSource& decoder, const BuildOptions& options)
    : state_(std::make_unique<State>(encoder, decoder, Opener(options, {&encoder, &decoder}))) {}
Segmenter::Segmenter(Segmenter&& other) noexcept = default;
Segmenter& Segmenter::operator=(Segmenter&& other) noexcept = default;
Segmenter::~Segmenter() = default;

Device Segmenter::device() const { return state_->device; }

void Segmenter::set_picture(const Picture& picture) {
  State& state = *state_;
  const auto lock = hold(state.mutex, "Segmenter");
  const Size size = picture.size();
  const auto [input, read] = state.resizer.run(picture, state.image.dtype, state.image_shape, state.stream);
  state.size.reset();
  state.encoder.bind(state.image.name, input);
  state.encoder.enqueue(state.stream.handle());
  for (const auto& [from, to] : state.features) state.decoder.bind(to, state.encoder.output(from));
  read.wait();
  state.size = size;
}

Segment Segmenter::predict(const Prompt& prompt, MaskPlace place) { return predict({&prompt, 1}, place).front(); }

std::vector<Segment> Segmenter::predict(std::span<const Prompt> prompts, MaskPlace place) {
  const auto lock = hold(state_->mutex, "Segmenter");
  if (!state_->size) fail(ErrorCode::invalid_argument, "there is no picture to segment; call set_picture first");
  for (const Prompt& prompt : prompts) check_prompt(prompt, state_->logits_shape);
  return prompts.empty() ? std::vector<Segment>() : state_->predict(prompts, place);
}

}  // namespace tiercel::vision
