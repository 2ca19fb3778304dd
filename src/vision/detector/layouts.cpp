#include "vision/detector/layouts.h"

#include <algorithm>
#include <array>

namespace tiercel::vision {
namespace {

using Name = std::string;

constexpr std::int64_t kBox = 4;

// What the outputs look like.

/// The first output's last two sizes, where it is [1, rows, length]. They may be -1.
struct Table {
  explicit Table(const Description& model) {
    if (model.outputs.empty() || model.outputs[0].shape.size() != 3) return;
    name = model.outputs[0].name;
    rows = model.outputs[0].shape[1];
    length = model.outputs[0].shape[2];
  }

  Name name;
  std::int64_t rows = 0;
  std::int64_t length = 0;
};

/// The strides of the feature maps that have this many cells in all. Empty where no usual ones do.
std::vector<int> strides_with(const Description& model, std::int64_t cells) {
  if (!model.size) return {};
  for (const auto& strides : {std::vector{8, 16, 32}, {8, 16, 32, 64}, {4, 8, 16, 32}, {16, 32}}) {
    std::int64_t count = 0;
    for (const int stride : strides) count += std::int64_t{model.size->width / stride} * (model.size->height / stride);
    if (count == cells) return strides;
  }
  return {};
}

bool has_one_box_per_cell(const Description& model, std::int64_t boxes) { return !strides_with(model, boxes).empty(); }
bool has_three_boxes_per_cell(const Description& model, std::int64_t boxes) {
  return boxes % 3 == 0 && has_one_box_per_cell(model, boxes / 3);
}

/// Whether `length` holds `others` numbers and a score for each class. Masks' and keypoints' numbers may follow.
bool has_room(const Description& model, std::int64_t length, std::int64_t others) {
  return length >= others + std::max<std::int64_t>(std::ssize(model.names), 1);
}
bool has_exactly(const Description& model, std::int64_t length, std::int64_t others) {
  return !model.names.empty() && length == others + std::ssize(model.names);
}
bool has_extras(const Description& model) { return model.text("task") == "segment" || model.text("task") == "pose"; }

bool says_rtdetr(const Description& model) {
  const std::string text = lower_case(model.text("description"));
  return text.find("rtdetr") != std::string::npos || text.find("rt-detr") != std::string::npos;
}

bool says_end_to_end(const Description& model) {
  return model.text("end2end") == "True" || model.text("args").find("'nms': True") != std::string::npos;
}

Suits verdict(bool is_possible, bool is_likely) {
  if (!is_possible) return Suits::no;
  return is_likely ? Suits::likely : Suits::possible;
}

Suits suits_yolov5(const Description& model) {
  const Table table(model);
  return verdict(has_room(model, table.length, kBox + 1),
                 !says_end_to_end(model) &&
                     (has_three_boxes_per_cell(model, table.rows) || has_exactly(model, table.length, kBox + 1) ||
                      has_one_box_per_cell(model, table.rows)));
}

Suits suits_yolov8(const Description& model) {
  const Table table(model);
  const bool is_named = has_exactly(model, table.rows, kBox) || (has_extras(model) && !model.names.empty());
  return verdict(has_room(model, table.rows, kBox),
                 !says_end_to_end(model) && (is_named || has_one_box_per_cell(model, table.length)));
}

Suits suits_end_to_end(const Description& model) {
  const Table table(model);
  const bool is_raw = has_one_box_per_cell(model, table.rows) || has_three_boxes_per_cell(model, table.rows);
  return verdict(table.length >= kBox + 2,
                 !says_rtdetr(model) && (says_end_to_end(model) || (table.length == kBox + 2 && !is_raw)));
}

Suits suits_yolov7(const Description& model) {
  const bool fits = model.outputs.size() == 1 && model.outputs[0].shape.size() == 2 && model.outputs[0].shape[1] == 7;
  return verdict(fits, true);
}

// Nothing in a file shows whether YOLOX has decoded its boxes, so these two are always likely together.
Suits suits_yolox(const Description& model) {
  const Table table(model);
  return verdict(has_room(model, table.length, kBox + 1) && has_one_box_per_cell(model, table.rows), true);
}

Suits suits_ultralytics_rtdetr(const Description& model) {
  const Table table(model);
  return verdict(has_room(model, table.length, kBox), has_exactly(model, table.length, kBox) && says_rtdetr(model));
}

const TensorInfo* logits_of(const Description& model) { return find_named(model.outputs, {"logits", "pred_logits"}); }

Suits suits_queries(const Description& model) {
  const TensorInfo* logits = logits_of(model);
  return verdict(logits != nullptr && logits->shape.size() == 3 && logits->shape[1] > 0 && logits->shape[2] > 0 &&
                     find_named(model.outputs, {"pred_boxes"}) != nullptr,
                 true);
}

/// The outputs of a graph that has chosen its boxes itself. The scores may be a fifth column of the boxes.
struct Lists {
  explicit Lists(const Description& model)
      : boxes(find_named(model.outputs, {"boxes", "det_boxes", "detection_boxes", "nmsed_boxes", "bboxes", "dets"})),
        scores(find_named(model.outputs, {"scores", "det_scores", "detection_scores", "nmsed_scores"})),
        classes(find_named(model.outputs,
                           {"labels", "classes", "det_classes", "detection_classes", "nmsed_classes", "class_ids"})),
        count(find_named(model.outputs, {"num_dets", "num_detections", "count"})) {
    if (boxes != nullptr || model.outputs.size() != 3) return;
    // Three outputs under other names differ in rank and type.
    const TensorInfo& widest =
        *std::ranges::max_element(model.outputs, {}, [](const TensorInfo& x) { return x.shape.size(); });
    for (const TensorInfo& output : model.outputs) {
      const bool is_integer = output.dtype == DType::int64 || output.dtype == DType::int32;
      (&output == &widest ? boxes : (is_integer ? classes : scores)) = &output;
    }
  }

  [[nodiscard]] bool is_whole() const {
    if (boxes == nullptr || classes == nullptr || boxes->shape.size() < 2) return false;
    const auto has_one_each = [&](const TensorInfo& list) {
      return list.shape.size() + 1 == boxes->shape.size() ||
             (list.shape.size() == boxes->shape.size() && list.shape.back() == 1);
    };
    return has_one_each(*classes) &&
           (scores == nullptr ? boxes->shape.back() == kBox + 1 : boxes->shape.back() == kBox && has_one_each(*scores));
  }

  const TensorInfo* boxes;
  const TensorInfo* scores;
  const TensorInfo* classes;
  const TensorInfo* count;
};

bool takes_target_size(const Description& model) { return find_named(model.inputs, {"orig_target_sizes"}) != nullptr; }
Suits suits_boxes(const Description& model) { return verdict(Lists(model).is_whole(), !takes_target_size(model)); }
Suits suits_deployed_rtdetr(const Description& model) {
  return verdict(Lists(model).is_whole() && takes_target_size(model), true);
}
Suits suits_tensorflow(const Description& model) {
  const Lists lists(model);
  return verdict(lists.is_whole(), lists.boxes != nullptr && lists.boxes->name == "detection_boxes");
}

// How they are read.

Name corners(Nodes& nodes, const Name& centres, const Name& sizes) {
  const Name half = nodes("Mul", {sizes, nodes.number(0.5)});
  return nodes.join({nodes("Sub", {centres, half}), nodes("Add", {centres, half})});
}
Name corners(Nodes& nodes, const Name& rows) {
  return corners(nodes, nodes.columns(rows, 0, 2), nodes.columns(rows, 2, 2));
}

Candidates with_best_class(Nodes& nodes, const Name& boxes, const Name& scores, std::vector<Name> sources) {
  return {boxes, nodes.row_maximum(scores), nodes.real(nodes("ArgMax", {scores}, {{"axis", 1}})), std::move(sources)};
}

/// The class scores, which follow `first` other numbers in rows of `length`.
Name class_scores(Nodes& nodes, const Description& model, const Name& rows, std::int64_t length, std::int64_t first) {
  // A segmenter also gives its prototype masks, [1, M, H, W], and a row ends with a weight for each.
  const bool has_masks = model.outputs.size() == 2 && model.outputs[1].shape.size() == 4;
  const std::int64_t classes =
      model.names.empty() ? length - first - (has_masks ? model.outputs[1].shape[1] : 0) : std::ssize(model.names);
  if (first + classes != length && !has_masks && !has_extras(model)) {
    fail(ErrorCode::invalid_argument, "there are {} names, but the detector scores {} classes", classes,
         length - first);
  }
  return nodes.columns(rows, first, classes);
}

Candidates with_objectness(Nodes& nodes, const Description& model, const Name& rows, const Name& boxes) {
  const Table table(model);
  Candidates found =
      with_best_class(nodes, boxes, class_scores(nodes, model, rows, table.length, kBox + 1), {table.name});
  found.scores = nodes("Mul", {found.scores, nodes.columns(rows, kBox, 1)});
  return found;
}

Candidates decode_yolov5(Nodes& nodes, const Description& model, int /*most*/) {
  const Table table(model);
  const Name rows = nodes.rows(table.name, table.length);
  return with_objectness(nodes, model, rows, corners(nodes, rows));
}

Candidates decode_yolox(Nodes& nodes, const Description& model, int /*most*/) {
  const Table table(model);
  const Size size = model.size.value_or(Size());
  std::vector<float> cells;
  std::vector<float> strides;
  for (const int stride : strides_with(model, table.rows)) {
    for (int y = 0; y < size.height / stride; ++y) {
      for (int x = 0; x < size.width / stride; ++x) {
        cells.insert(cells.end(), {static_cast<float>(x), static_cast<float>(y)});
        strides.push_back(static_cast<float>(stride));
      }
    }
  }
  const Name rows = nodes.rows(table.name, table.length);
  const Name stride = nodes.numbers(strides, {table.rows, 1});
  const Name centres = nodes("Add", {nodes.columns(rows, 0, 2), nodes.numbers(cells, {table.rows, 2})});
  const Name sizes = nodes("Exp", {nodes.columns(rows, 2, 2)});
  return with_objectness(nodes, model, rows,
                         corners(nodes, nodes("Mul", {centres, stride}), nodes("Mul", {sizes, stride})));
}

Candidates decode_yolov8(Nodes& nodes, const Description& model, int /*most*/) {
  const Table table(model);
  const Name rows = nodes("Transpose", {nodes.reshape(nodes.real(table.name), {table.rows, -1})});
  return with_best_class(nodes, corners(nodes, rows), class_scores(nodes, model, rows, table.rows, kBox), {table.name});
}

Candidates decode_end_to_end(Nodes& nodes, const Description& model, int /*most*/) {
  const Table table(model);
  const Name rows = nodes.rows(table.name, table.length);
  return {nodes.columns(rows, 0, kBox), nodes.columns(rows, kBox, 1), nodes.columns(rows, kBox + 1, 1), {table.name}};
}

Candidates decode_yolov7(Nodes& nodes, const Description& model, int /*most*/) {
  const Name rows = nodes.real(model.outputs[0].name);
  return {nodes.columns(rows, 1, kBox), nodes.columns(rows, 6, 1), nodes.columns(rows, 5, 1), {model.outputs[0].name}};
}

Candidates decode_ultralytics_rtdetr(Nodes& nodes, const Description& model, int /*most*/) {
  const Table table(model);
  const Name rows = nodes.rows(table.name, table.length);
  return with_best_class(nodes, corners(nodes, rows), class_scores(nodes, model, rows, table.length, kBox),
                         {table.name});
}

/// The last class stands for no object.
Candidates decode_detr(Nodes& nodes, const Description& model, int /*most*/) {
  const TensorInfo& logits = *logits_of(model);
  const Name shares = nodes("Softmax", {nodes.rows(logits.name, logits.shape[2])}, {{"axis", 1}});
  return with_best_class(nodes, corners(nodes, nodes.rows("pred_boxes", kBox)),
                         nodes.columns(shares, 0, logits.shape[2] - 1), {logits.name, "pred_boxes"});
}

/// Each class of each query is scored by itself, so one box may be found as several things.
Candidates decode_rtdetr(Nodes& nodes, const Description& model, int most) {
  const TensorInfo& logits = *logits_of(model);
  const std::vector<Name> best =
      nodes.largest(nodes.reshape(nodes.real(logits.name), {-1}), std::min<std::int64_t>(most, logits.shape[1]));
  const Name classes = nodes.integers({logits.shape[2]});
  const Name query = nodes("Div", {best[1], classes});
  return {nodes("Gather", {corners(nodes, nodes.rows("pred_boxes", kBox)), query}),
          nodes.reshape(nodes("Sigmoid", {best[0]}), {-1, 1}),
          nodes.rows(nodes("Sub", {best[1], nodes("Mul", {query, classes})}), 1),
          {logits.name, "pred_boxes"}};
}

Candidates decode_boxes(Nodes& nodes, const Description& model, int /*most*/) {
  const Lists lists(model);
  const Name rows = nodes.rows(lists.boxes->name, lists.boxes->shape.back());
  return {nodes.columns(rows, 0, kBox),
          lists.scores != nullptr ? nodes.rows(lists.scores->name, 1) : nodes.columns(rows, kBox, 1),
          nodes.rows(lists.classes->name, 1),
          {lists.boxes->name},
          lists.count != nullptr ? lists.count->name : ""};
}

Candidates decode_tensorflow(Nodes& nodes, const Description& model, int most) {
  Candidates found = decode_boxes(nodes, model, most);
  found.boxes = nodes("Gather", {found.boxes, nodes.integers({1, 0, 3, 2})}, {{"axis", 1}});
  return found;
}

const std::vector<Layout>& all_layouts() {
  constexpr std::uint8_t kGrey = 114;
  static const Preprocess yolo{.fit = Fit::letterbox, .padding = kGrey};
  static const Preprocess yolox{.fit = Fit::top_left, .padding = kGrey, .model_takes_bgr = true, .scale = 1};
  static const Preprocess smooth{.antialias = true, .rounds = true};
  static const std::vector<Layout> layouts{
      {"yolov5", "[1, N, 5 + classes]", suits_yolov5, decode_yolov5, yolo, 0.25F, 0.45F},
      {"yolov8", "[1, 4 + classes, N]", suits_yolov8, decode_yolov8, yolo, 0.25F, 0.7F},
      {"yolo_end_to_end", "[1, N, 6]: corners, score, class", suits_end_to_end, decode_end_to_end, yolo},
      {"yolov7_end_to_end", "[N, 7]: image, corners, class, score", suits_yolov7, decode_yolov7, yolo},
      {"yolox", "[1, N, 5 + classes] by grid cell, as exported by default", suits_yolox, decode_yolox, yolox, 0.25F,
       0.45F},
      {"yolox_decoded", "the same in pixels", suits_yolox, decode_yolov5, yolox, 0.25F, 0.45F},
      {"detr", "logits for a softmax, and pred_boxes", suits_queries, decode_detr, kImageNetBytes, 0.5F, {}, true},
      {"rtdetr", "logits for a sigmoid, and pred_boxes", suits_queries, decode_rtdetr, smooth, 0.5F, {}, true},
      {"rtdetr_deployed", "labels, boxes and scores for orig_target_sizes", suits_deployed_rtdetr, decode_boxes, smooth,
       0.5F},
      {"rtdetr_ultralytics",
       "[1, N, 4 + classes]",
       suits_ultralytics_rtdetr,
       decode_ultralytics_rtdetr,
       Preprocess(),
       0.25F,
       {},
       true},
      {"boxes", "boxes as left, top, right, bottom in pixels, scores and labels", suits_boxes, decode_boxes},
      {"tensorflow",
       "boxes as top, left, bottom, right from 0 to 1, scores and classes",
       suits_tensorflow,
       decode_tensorflow,
       {},
       0.25F,
       {},
       true}};
  return layouts;
}

std::string list_layouts(const Description& model, Suits least) {
  std::string text;
  for (const Layout& layout : all_layouts()) {
    if (layout.suits(model) >= least) text += fmt::format("\n  {:<20}{}", layout.name, layout.form);
  }
  return text;
}

std::string list_outputs(const Description& model) {
  std::string text;
  for (const TensorInfo& output : model.outputs) {
    text += fmt::format("{}'{}' {}", text.empty() ? "" : ", ", output.name, format_dims(output.shape));
  }
  return text;
}

}  // namespace

const Layout& choose_layout(const Description& model, const std::string& name) {
  if (const std::string task = model.text("task"); task == "obb" || task == "classify") {
    fail(ErrorCode::unsupported, "the model's task is '{}', and a Detector finds upright boxes", task);
  }
  const std::vector<Layout>& layouts = all_layouts();
  if (const std::string wanted = name.empty() ? model.text("detector_layout") : name; !wanted.empty()) {
    const auto named = std::ranges::find(layouts, wanted, &Layout::name);
    if (named != layouts.end() && named->suits(model) != Suits::no) return *named;
    if (named == layouts.end()) {
      fail(ErrorCode::invalid_argument, "'{}' is not a detector's layout; they are:{}", wanted,
           list_layouts(model, Suits::no));
    }
    fail(ErrorCode::invalid_argument, "the layout '{}' is {}, but the model gives {}{}", wanted, named->form,
         list_outputs(model), model.names.empty() ? "" : fmt::format(" for {} classes", model.names.size()));
  }
  const auto is_likely = [&](const Layout& layout) { return layout.suits(model) == Suits::likely; };
  const auto likely = std::ranges::count_if(layouts, is_likely);
  if (likely == 1) return *std::ranges::find_if(layouts, is_likely);
  const std::string choices = list_layouts(model, likely > 1 ? Suits::likely : Suits::possible);
  if (choices.empty()) {
    fail(ErrorCode::unsupported, "the model gives {}, which is none of a detector's layouts:{}", list_outputs(model),
         list_layouts(model, Suits::no));
  }
  fail(ErrorCode::invalid_argument,
       "the model gives {}, which does not show its layout for certain; name one of these as the layout:{}",
       list_outputs(model), choices);
}

Preprocess choose_preprocess(const Description& model, const Layout& layout, const DetectorOptions& options) {
  if (options.preprocess) return *options.preprocess;
  for (const std::string& key : {"tiercel.preprocess." + model.image.name, std::string("tiercel.preprocess")}) {
    if (!model.metadata.contains(key)) continue;
    fail(ErrorCode::invalid_argument, "the model's metadata asks for the preprocessing '{}'; give the Detector that",
         model.text(key));
  }
  // Ultralytics' exporters leave their class names, and RT-DETR's own its second input.
  const bool is_certain = !options.layout.empty() || model.metadata.contains("detector_layout") ||
                          model.metadata.contains("names") || takes_target_size(model);
  const bool takes_bytes = item_size(model.image.dtype) == 1;
  if (!layout.preprocess || takes_bytes || !is_certain) {
    fail(
        ErrorCode::invalid_argument,
        "the model does not say how its images are prepared; {}give the preprocessing: stretch, letterbox or top_left, "
        "RGB or BGR, and the scale, mean and std",
        layout.preprocess && !takes_bytes
            ? fmt::format("name the layout '{}' to take that family's own, or ", layout.name)
            : "");
  }
  Preprocess how = *layout.preprocess;
  for (const auto& [key, channels] : {std::pair{"image_mean", &how.mean}, {"image_std", &how.std}}) {
    const std::vector<double> stated = model.numbers(key);
    for (std::size_t i = 0; i < channels->size() && !stated.empty(); ++i) (*channels)[i] = stated[i % stated.size()];
  }
  return how;
}

}  // namespace tiercel::vision
