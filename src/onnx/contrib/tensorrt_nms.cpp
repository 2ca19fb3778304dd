// The TensorRT plugins that exported detectors end in. Each gives a fixed number of detections, the best first.
#include <algorithm>
#include <array>
#include <cmath>

#include "onnx/ops/operators.h"
#include "onnx/ops/shared.h"

namespace tiercel::onnx {
namespace {

/// A plugin's inputs, laid out as `Suppression` takes them.
struct Proposals {
  Traced boxes;   ///< [batch, 1 or classes, boxes, 4]
  Traced scores;  ///< [batch, classes, boxes]
};

/// Each [batch, detections].
struct Detections {
  Traced is_real;
  Traced class_numbers;
  Traced box_numbers;
};

Proposals proposals_of(Node& node) {
  // Nothing but TensorRT's registry reads these.
  node.disregard("plugin_version");
  node.disregard("plugin_namespace");
  const Traced scores = with_rank(node[1].rank() == 4 ? squeeze(node[1], {3}) : node[1], 3, "the scores");
  const Traced given = node[0].rank() == 3 ? unsqueeze(node[0], 2) : with_rank(node[0], 4, "the boxes");
  const Traced boxes = assume_shape(given, {scores.dim(0), scores.dim(1), given.dim(2) == 1 ? 1 : scores.dim(2), 4});
  return {move_axis(widened(boxes), 2, 1), transposed(widened(scores))};
}

Traced is_foreground(const Traced& scores, std::int64_t background) {
  return ~equal(along(iota(scores.context(), scores.dim(1)), 1, 3), background);
}

/// Suppresses within each class, and gives the best `count` over all classes.
Detections detect_best(Suppression task, std::int64_t count) {
  const Traced& scores = task.scores;
  task.most_kept = from_size(scores.context(), count);
  // This also keeps the node apart from that of a NonMaxSuppression, which may be told to stop sooner.
  task.op.enough = std::min(count, ir::Nms::kMostBoxes - 1);
  const Traced kept = cast(non_max_suppression(task).numbers, DType::int64);
  const auto in_a_row = [&](const Traced& x, Scalar fill) {
    const Traced row = merge_axes(x, 1, 2);
    return pad(row, 1, 0, max(count - row.dim(1), 0), fill);
  };
  // One class's boxes are in order already.
  if (scores.dim(1) == 1) {
    const Traced box_numbers = assume_shape(in_a_row(kept, -1), {scores.dim(0), count});
    return {less_equal(0, box_numbers), broadcast(box_numbers.number(0), box_numbers.shape()), box_numbers};
  }
  const Traced kept_scores = maximum(take_along(scores, 2, kept), std::numeric_limits<float>::lowest());
  const Traced order = top(in_a_row(select(less(kept, 0), -kInfinity, kept_scores), -kInfinity), count, true).positions;
  const Traced box_numbers = take_along(in_a_row(kept, -1), 1, order);
  return {less_equal(0, box_numbers), order / max(kept.dim(2), 1), box_numbers};
}

Traced boxes_of(const Detections& found, const Traced& boxes) {
  const Shape space{found.is_real.dim(0), found.is_real.dim(1), 4};
  const Traced chosen = gather(boxes, space,
                               {Expr::index(0, space[0]), unsqueeze(found.class_numbers, 2),
                                unsqueeze(found.box_numbers, 2), Expr::index(2, 4)});
  return select(unsqueeze(found.is_real, 2), chosen, 0);
}

Traced scores_of(const Detections& found, const Traced& scores) {
  const Shape& space = found.is_real.shape();
  return select(found.is_real,
                gather(scores, space, {Expr::index(0, space[0]), found.class_numbers, found.box_numbers}), 0);
}

Traced count_of(const Detections& found) { return sum(cast(found.is_real, DType::int32), {1}); }

/// As corners. With anchors, the boxes are corrections to those.
Traced decoded_boxes(Node& node, const Traced& boxes) {
  const std::int64_t coding = node.integer("box_coding", 0);
  check(coding == 0 || coding == 1, "'box_coding' must be 0 or 1");
  if (!node.optional(2)) return coding == 0 ? boxes : corners_from_centres(boxes);
  const Traced anchors = unsqueeze(cast(with_rank(node[2], 3, "the anchors"), boxes.dtype()), 1);
  if (coding == 0) return ordered_corners(boxes) + ordered_corners(anchors);
  const TracedList correction = split_into(boxes, 3, {2, 2});
  const TracedList anchor = split_into(anchors, 3, {2, 2});
  return corners_from_centres(concat({anchor[0] + (correction[0] * anchor[1]), anchor[1] * exp(correction[1])}, 3));
}

Results import_efficient_nms(Node& node) {
  const auto [given, scores] = proposals_of(node);
  const Traced boxes = decoded_boxes(node, given);
  const Traced confidence = node.flag("score_activation") ? sigmoid(scores) : scores;
  const Traced is_candidate = less_equal(node.real("score_threshold"), confidence) &
                              is_foreground(scores, node.integer("background_class", -1));
  // It drops a box whose overlap equals the threshold, too.
  const float most_overlap = std::nextafter(static_cast<float>(node.real("iou_threshold")), -1.0F);
  Suppression task{.boxes = boxes,
                   .scores = select(is_candidate, maximum(scores, std::numeric_limits<float>::lowest()), -kInfinity),
                   .most_overlap = boxes.number(most_overlap),
                   .threshold = scores.number(-kInfinity),
                   .op = {.orders_corners = true}};
  const bool is_one_class = node.flag("class_agnostic");
  if (is_one_class) {
    task.boxes = broadcast(task.boxes, {scores.dim(0), scores.dim(1), scores.dim(2), 4});
    for (Traced* x : {&task.boxes, &task.scores}) *x = unsqueeze(merge_axes(*x, 1, 2), 1);
  }
  Detections found = detect_best(task, node.positive("max_output_boxes"));
  if (is_one_class) {
    found.class_numbers = found.box_numbers / scores.dim(2);
    found.box_numbers = apply(ScalarOp::rem, found.box_numbers, scores.dim(2));
  }
  return {count_of(found), cast(boxes_of(found, boxes), node[0].dtype()),
          cast(scores_of(found, confidence), node[1].dtype()),
          cast(select(found.is_real, found.class_numbers, 0), DType::int32)};
}

/// What NVIDIA's and mmdeploy's batched plugins share, under their different names.
struct BatchedSettings {
  std::int64_t classes;
  std::int64_t background;
  std::int64_t most_by_class;  ///< Before suppression. Not positive for no limit.
  std::int64_t count;
  double score_threshold;
  double iou_threshold;
};

Detections batched_detections(const Traced& boxes, const Traced& scores, const BatchedSettings& settings) {
  ImportContext& context = scores.context();
  require_equal(context, scores.dim(1), settings.classes,
                {"it is made for {} classes, but the scores have {}", Expr(settings.classes), scores.dim(1)});
  const bool has_limit = settings.most_by_class > 0 && settings.most_by_class < ir::Nms::kMostBoxes;
  return detect_best(
      {.boxes = boxes,
       .scores =
           settings.background < 0 ? scores : select(is_foreground(scores, settings.background), scores, -kInfinity),
       .most_overlap = boxes.number(settings.iou_threshold),
       .threshold = scores.number(settings.score_threshold),
       .op = {.most_candidates = has_limit ? settings.most_by_class : ir::Nms::kMostBoxes}},
      settings.count);
}

template <bool IsDynamic>
Results import_batched_nms(Node& node) {
  const auto [boxes, scores] = proposals_of(node);
  // The boxes' shape says whether classes share them. Fewer bits only make a sort quicker.
  node.disregard("shareLocation");
  node.disregard("scoreBits");
  Traced corners = ordered_corners(boxes);
  // In Caffe's pixels, a box includes its last row and column.
  if (const bool follows_caffe = node.flag("caffeSemantics", true); !node.flag("isNormalized", true) && follows_caffe) {
    corners = corners + cast(less(1, iota(node.context(), 4)), corners.dtype());
  }
  const Detections found =
      batched_detections(corners, scores,
                         {node.positive("numClasses"), node.integer("backgroundLabelId", -1), node.integer("topK"),
                          node.positive("keepTopK"), node.real("scoreThreshold"), node.real("iouThreshold")});
  const DType dtype = node[0].dtype();
  return {IsDynamic ? count_of(found) : squeeze(count_of(found), {1}),
          cast(boxes_of(found, node.flag("clipBoxes", true) ? clamp(boxes, 0, 1) : boxes), dtype),
          cast(scores_of(found, scores), dtype), cast(select(found.is_real, found.class_numbers, -1), dtype)};
}

Results import_mmdeploy_nms(Node& node) {
  const auto [boxes, scores] = proposals_of(node);
  // It measures boxes in the same way whatever their unit, and naming the third output says the rest.
  node.disregard("is_normalized");
  node.disregard("return_index");
  const Detections found =
      batched_detections(boxes, scores,
                         {node.positive("num_classes"), node.integer("background_label_id", -1), node.integer("topk"),
                          node.positive("keep_topk"), node.real("score_threshold"), node.real("iou_threshold")});
  const Traced rows = concat({boxes_of(found, node.flag("clip_boxes", true) ? clamp(boxes, 0, 1) : boxes),
                              unsqueeze(cast(scores_of(found, scores), boxes.dtype()), 2)},
                             2);
  const Traced place = boxes.dim(1) == 1 ? found.box_numbers : found.box_numbers + (found.class_numbers * boxes.dim(2));
  const auto unless_missing = [&](const Traced& x) { return cast(select(found.is_real, x, -1), DType::int32); };
  return {cast(rows, node[0].dtype()), unless_missing(found.class_numbers), unless_missing(place)};
}

}  // namespace

std::span<const Operator> tensorrt_nms_operators() {
  static constexpr auto kOperators = std::to_array<Operator>({
      {"BatchedNMSDynamic_TRT", import_batched_nms<true>},
      {"BatchedNMS_TRT", import_batched_nms<false>},
      {"EfficientNMS_TRT", import_efficient_nms},
      {"TRTBatchedNMS", import_mmdeploy_nms},
  });
  return kOperators;
}

}  // namespace tiercel::onnx
