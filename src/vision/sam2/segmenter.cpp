#include <algorithm>

#include "vision/sam2/masks.h"
#include "vision/sam2/prompts.h"

namespace tiercel::vision {
namespace {

constexpr std::string_view kEncoder = "SAM2 encoder";
constexpr std::string_view kDecoder = "SAM2 decoder";
constexpr std::int64_t kUsualSide = 1024;
constexpr std::int64_t kLargestBatch = 16;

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

std::optional<Profile> encoder_profile(const TensorInfo& input) {
  return Profile::fixed(with_open_axes(input.shape, 1, kUsualSide));
}

/// The least and the most that an input allows along an axis.
std::pair<std::int64_t, std::int64_t> range_of(const TensorInfo& input, int axis) {
  if (input.profile) return {input.profile->min[axis], input.profile->max[axis]};
  if (input.shape[axis] >= 0) return {input.shape[axis], input.shape[axis]};
  return {1, std::numeric_limits<std::int64_t>::max()};
}

}  // namespace

struct Segmenter::State {
  State(const ModelSource& encoder_source, const ModelSource& decoder_source, const Opener& opener)
      : device(opener.device()),
        stream(device),
        resizer(opener.helper_options()),
        maker(opener.helper_options(), stream),
        decoder(opener.open(decoder_source, click_profile)),
        masks_padding(states(decoder.engine(), "masks_padding")),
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
    const std::int64_t given = std::ssize(points_of(*prompts[0], *size, image_shape));
    const std::int64_t count = std::max(given, least);
    if (count > most) {
      fail(ErrorCode::invalid_argument,
           "a prompt has {} points, counting two for a box, but this decoder takes at most {}", count, most);
    }
    if (given < count && !masks_padding) {
      fail(ErrorCode::invalid_argument,
           "a prompt has {} points, counting two for a box, but this decoder takes {}, and padding would change its "
           "answer; export it for any number, or with python -m tiercel.export, which masks the padding",
           given, count);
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
    for (std::int64_t row = 0, next = 0; row < rows; ++row) {
      std::vector<LabelledPoint> own;
      if (row < std::ssize(prompts)) own = points_of(*prompts[row], *size, image_shape);
      own.resize(count);
      for (const auto& [x, y, label] : own) {
        set_element(coordinates, 2 * next, x);
        set_element(coordinates, 2 * next + 1, y);
        set_element(labels, next++, static_cast<int>(label));
      }
    }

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

  /// One row of the decoder's results: the logits [M, H, W], and their scores.
  std::pair<TensorView, TensorView> candidates(std::int64_t row) {
    const TensorView all = decoder.output(ports.masks.name);
    const TensorView ratings = decoder.output(ports.scores.name);
    if (all.shape.size() != 4 || ratings.shape != Dims{all.shape[0], all.shape[1]} || all.shape[1] == 0) {
      fail(ErrorCode::invalid_argument, "the {} gave masks of {} and scores of {}, not [B, M, H, W] and [B, M]",
           kDecoder, format_dims(all.shape), format_dims(ratings.shape));
    }
    const Dims each(all.shape.begin() + 1, all.shape.end());
    return {part_of(all, row * element_count(each), each), part_of(ratings, row * each[0], {each[0]})};
  }

  void check(std::span<const Prompt> prompts) const {
    if (!size) fail(ErrorCode::invalid_argument, "there is no picture to segment; call set_picture first");
    for (const Prompt& prompt : prompts) check_prompt(prompt, logits_shape);
  }

  void wait() {
    stream.synchronize();
    encoder.wait();
    decoder.wait();
  }

  /// The encoder's faults show only in the first prediction, which then needs its work again.
  std::vector<Segment> repairing(const std::function<std::vector<Segment>()>& prediction) {
    return with_repairs([&](bool is_again) {
      if (is_again) encoder.enqueue(stream.handle());
      return prediction();
    });
  }

  void decode(std::span<const Prompt* const> batch) {
    const std::int64_t rows = std::max(std::ssize(batch), range_of(ports.coordinates, 0).first);
    send_points(batch, rows);
    send_masks(batch, rows);
    decoder.enqueue(stream.handle());
  }

  std::vector<Segment> predict_all(const Prompt& prompt, MaskPlace place) {
    decode(std::array{&prompt});
    const auto [logits, scores] = candidates(0);
    const Dims one{1, logits.shape[1], logits.shape[2]};
    maker.begin(logits.shape[0]);
    for (std::int64_t i = 0; i < logits.shape[0]; ++i) {
      maker.add(i, part_of(logits, i * element_count(one), one), part_of(scores, i, {1}), *size, place);
    }
    wait();
    std::vector<Segment> segments = maker.finish();
    std::ranges::stable_sort(segments, std::greater(), &Segment::score);
    return segments;
  }

  std::vector<Segment> predict(std::span<const Prompt> prompts, MaskPlace place) {
    // Padding would change a prompt's answer, so only prompts of one kind share a run.
    std::map<std::pair<std::size_t, bool>, std::vector<const Prompt*>> kinds;
    for (const Prompt& prompt : prompts)
      kinds[{points_of(prompt, *size, image_shape).size(), prompt.logits.has_value()}].push_back(&prompt);
    const auto [least_rows, most_rows] = range_of(ports.coordinates, 0);
    const auto batch_size = static_cast<std::size_t>(std::max(least_rows, std::min(most_rows, kLargestBatch)));

    maker.begin(prompts.size());
    for (const auto& [kind, alike] : kinds) {
      for (std::size_t first = 0; first < alike.size(); first += batch_size) {
        const auto batch = std::span(alike).subspan(first, std::min(batch_size, alike.size() - first));
        decode(batch);
        for (std::int64_t row = 0; row < std::ssize(batch); ++row) {
          const auto [logits, scores] = candidates(row);
          maker.add(batch[row] - prompts.data(), logits, scores, *size, place);
        }
      }
    }
    wait();
    return maker.finish();
  }

  static constexpr std::int64_t kPointBlock = 4096;

  Device device;
  Stream stream;
  Resizer resizer;
  MaskMaker maker;
  Stage decoder;  ///< It is opened first, since a mistake in it shows in far less time.
  bool masks_padding;
  DecoderPorts ports;
  Stage encoder;
  const TensorInfo& image;
  Dims image_shape;
  Dims logits_shape;
  std::array<Tensor, 2> flags;                                ///< For a prompt with no earlier mask, and with one.
  std::vector<std::pair<std::string, std::string>> features;  ///< Each one's names in the encoder and the decoder.
  std::optional<Size> size;                                   ///< The picture's, once there is one.
  std::optional<Tensor> masks, no_masks;
  Room points;
  Recycler pinned_points;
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
  const auto [input, read] = state.resizer.run(picture, kImageNet, state.image.dtype, state.image_shape, state.stream);
  state.size.reset();
  state.encoder.bind(state.image.name, input);
  with_repairs([&](bool /*is_again*/) { state.encoder.enqueue(state.stream.handle()); });
  for (const auto& [from, to] : state.features) state.decoder.bind(to, state.encoder.output(from));
  read.wait();
  state.size = size;
}

Segment Segmenter::predict(const Prompt& prompt, MaskPlace place) { return predict({&prompt, 1}, place).front(); }

std::vector<Segment> Segmenter::predict(std::span<const Prompt> prompts, MaskPlace place) {
  const auto lock = hold(state_->mutex, "Segmenter");
  state_->check(prompts);
  if (prompts.empty()) return {};
  return state_->repairing([&] { return state_->predict(prompts, place); });
}

std::vector<Segment> Segmenter::predict_all(const Prompt& prompt, MaskPlace place) {
  const auto lock = hold(state_->mutex, "Segmenter");
  state_->check({&prompt, 1});
  return state_->repairing([&] { return state_->predict_all(prompt, place); });
}

}  // namespace tiercel::vision
