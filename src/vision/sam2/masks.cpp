#include "vision/sam2/masks.h"

#include "vision/models.h"

namespace tiercel::vision {
namespace {

constexpr std::int64_t kScoreStride = 4;  ///< Keeps each score aligned for a GPU.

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

}  // namespace

void MaskMaker::begin(std::size_t count) {
  segments_.clear();
  const auto length = static_cast<std::int64_t>(count + 1) * kScoreStride;
  if (!scores_ || scores_->shape()[0] < length) scores_ = Tensor::pinned(DType::float32, {length}, stream_.device());
}

void MaskMaker::add(std::size_t position, const TensorView& logits, const TensorView& scores, Size size,
                    MaskPlace place) {
  if (!stages_.contains(logits.shape)) stages_.emplace(logits.shape, build(mask_chooser(logits, scores), options_));
  Stage& stage = stages_.at(logits.shape);
  const Device device = stream_.device();
  const Dims shape{size.height, size.width};
  const bool downloads = place == MaskPlace::host && device.kind != DeviceKind::cpu;
  Segment segment{given_masks_.take(DType::boolean, shape, device, downloads), 0,
                  given_logits_.take(DType::float32, {logits.shape[1], logits.shape[2]}, device)};
  const TensorView mask = downloads ? mask_on_device_.fit(DType::boolean, shape, device) : TensorView(segment.mask);
  stage.bind("masks", logits);
  stage.bind("scores", scores);
  stage.bind("size", part_of(empty_, 0, {0, shape[0], shape[1]}));
  stage.bind("mask", mask);
  stage.bind("logits", segment.logits);
  stage.bind("score",
             seen_from(device, part_of(scores_.value(), static_cast<std::int64_t>(position) * kScoreStride, {1})));
  stage.enqueue(stream_.handle());
  if (downloads) stream_.copy(segment.mask, mask);
  segments_.emplace(position, std::move(segment));
}

std::vector<Segment> MaskMaker::finish() {
  std::vector<Segment> segments;
  for (auto& [position, segment] : std::exchange(segments_, {})) {
    segment.score = scores_.value().data<float>()[position * kScoreStride];
    segments.push_back(std::move(segment));
  }
  return segments;
}

}  // namespace tiercel::vision
