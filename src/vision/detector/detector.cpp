#include <algorithm>
#include <cmath>
#include <list>
#include <numeric>

#include "vision/detector/layouts.h"
#include "vision/stage.h"

namespace tiercel::vision {
namespace {

constexpr const char* kPlacement = "tiercel.placement";
constexpr const char* kDetections = "tiercel.detections";
constexpr std::size_t kRowLength = 6;  ///< Corners, score and class.
constexpr int kSmallestSide = 32;

Network read_network(const std::filesystem::path& path) {
  if (holds_an_engine(path)) {
    fail(ErrorCode::invalid_argument,
         "'{}' is an engine, but a Detector builds its own, with the preprocessing and the decoding inside; give it "
         "the ONNX model",
         path.string());
  }
  return Network(path);
}

const DetectorOptions& checked(const DetectorOptions& options) {
  for (const std::optional<float>& share : {options.threshold, options.iou}) {
    if (share && !(*share >= 0 && *share <= 1)) {
      fail(ErrorCode::invalid_argument, "a detector's threshold and IoU are from 0 to 1, not {}", *share);
    }
  }
  if (options.max_detections < 1) {
    fail(ErrorCode::invalid_argument, "the most detections must be 1 or more, not {}", options.max_detections);
  }
  if (options.preprocess && options.preprocess->size) {
    fail(ErrorCode::invalid_argument, "a Detector takes images of any size; leave the size out of its preprocessing");
  }
  return options;
}

/// At least as many boxes as a model that needs suppression can propose, to bound the room for those that are kept.
std::int64_t most_proposals(const Description& model) {
  const Dims& table = model.outputs[0].shape;
  const Size size = model.size.value_or(Size());
  return table[1] > 0 && table[2] > 0 ? std::max(table[1], table[2]) : std::int64_t{size.width} * size.height;
}

/// The numbers of the rows that suppression keeps, and then -1.
/// Each class is moved to a cell of its own in a grid, so that one pass does for all.
std::string suppress(Nodes& nodes, const Candidates& found, const Description& model, float threshold, float iou,
                     int most) {
  const Size size = model.size.value_or(Size());
  constexpr double kCellsInRow = 64;  // A single row would leave float32 too few digits for a thousand classes.
  const std::string row = nodes("Floor", {nodes("Mul", {found.classes, nodes.number(1 / kCellsInRow)})});
  const std::string column = nodes("Sub", {found.classes, nodes("Mul", {row, nodes.number(kCellsInRow)})});
  const std::string shift =
      nodes("Mul", {nodes.join({column, row, column, row}), nodes.number(4.0 * std::max(size.width, size.height))});
  return nodes.unsuppressed(nodes("Add", {found.boxes, shift}), found.scores, threshold, iou,
                            std::min<std::int64_t>(most, most_proposals(model)));
}

/// For a network that takes each picture in its own proportions, as DETR does.
struct Sides {
  double shortest = 800;
  double longest = 1333;

  [[nodiscard]] Size fit(Size picture) const {
    const double low = std::min(picture.width, picture.height);
    const double high = std::max(picture.width, picture.height);
    const double exact = high / low * shortest > longest ? longest * low / high : shortest;
    const auto side = [&](double length) {
      return static_cast<int>(std::clamp<double>(length, kSmallestSide, longest));
    };
    const bool fits_already = low == std::nearbyint(exact);
    const Size lying{side(fits_already ? high : exact * high / low), side(std::nearbyint(exact))};
    return picture.width >= picture.height ? lying : Size{lying.height, lying.width};
  }
};

/// An engine, with what is bound to it for pictures of one size.
struct Rig {
  Stage stage;
  Size seen;  ///< By the network.
  Size picture;
  std::optional<Tensor> rows;  ///< Where the detections arrive on the host, if their number is fixed.
};

}  // namespace

struct Detector::State {
  State(const std::filesystem::path& path, const DetectorOptions& options, const BuildOptions& building)
      : opener(building, {}),
        stream(opener.device()),
        network(read_network(path)),
        model(network, options),
        layout(choose_layout(model, options.layout)),
        how(choose_preprocess(model, layout, options)),
        threshold(options.threshold.value_or(layout.threshold)),
        most(options.max_detections),
        resizer(opener.helper_options()) {
    if (options.iou && !layout.iou) {
      fail(ErrorCode::invalid_argument, "a model of the layout '{}' needs no suppression, so it takes no IoU",
           layout.name);
    }
    for (const TensorInfo& input : model.inputs) {
      if (input.name == model.image.name || input.name == "pixel_mask" || input.name == "orig_target_sizes") continue;
      fail(ErrorCode::unsupported,
           "a Detector has nothing to give the input '{}'; export the model with a constant there", input.name);
    }
    if (!model.size) choose_sides();
    add_decoding(options.iou ? options.iou : layout.iou);
  }

  void choose_sides() {
    const std::vector<double> stated = model.numbers("image_sides");
    if (stated.size() == 2) sides = {stated[0], stated[1]};
    if ((stated.size() == 2 || layout.name == "detr") && !layout.iou && sides.shortest >= kSmallestSide &&
        sides.shortest <= sides.longest && sides.longest < 1e5) {
      return;
    }
    fail(ErrorCode::invalid_argument,
         "the detector takes images of any size, and does not say which is best; give a size");
  }

  void add_decoding(std::optional<float> iou) {
    Nodes nodes(network);
    const Candidates found = layout.decode(nodes, model, most);
    const std::string placement = network.add_input(kPlacement, DType::float32, {1, 12});
    const auto part = [&](std::int64_t number) { return nodes.columns(placement, 4 * number, 4); };
    const std::string moved = nodes("Mul", {nodes("Sub", {found.boxes, part(0)}), part(1)});
    std::string rows = nodes.join({nodes("Min", {nodes("Relu", {moved}), part(2)}), found.scores, found.classes});
    if (iou) {
      // The number -1 picks this last row, whose score passes no threshold.
      const std::string blank = nodes.numbers(std::vector<float>(kRowLength), {1, kRowLength});
      rows = nodes("Gather", {nodes("Concat", {rows, blank}, {{"axis", 0}}),
                              suppress(nodes, found, model, threshold, *iou, most)});
    }
    // The outputs that are read stay outputs, so that in 16 bits they are as exact as the model's own.
    count = found.count;
    for (const std::string& output : network.outputs()) {
      if (output != count && std::ranges::count(found.sources, output) == 0) network.unmark_output(output);
    }
    network.mark_output(network.add("Identity", {rows}), kDetections);
    decoding = nodes.added();
  }

  [[nodiscard]] Dims shape_of(const TensorInfo& input, Size seen) const {
    if (input.name == model.image.name) return model.image_shape(seen);
    if (input.name == "orig_target_sizes") return {1, 2};
    return input.shape.size() == 3 && input.shape[1] > 0 ? Dims{1, input.shape[1], input.shape[2]}
                                                         : Dims{1, seen.height, seen.width};
  }

  [[nodiscard]] Rig build_rig(Size least, Size usual, Size largest, const std::optional<Preprocess>& preprocess) const {
    BuildOptions options = opener.options();
    for (const TensorInfo& input : model.inputs) {
      if (std::ranges::count(input.shape, -1) == 0) continue;
      options.shapes[input.name] = {shape_of(input, least), shape_of(input, usual), shape_of(input, largest)};
    }
    if (preprocess) options.preprocess[model.image.name] = *preprocess;
    if (options.precision != Precision::fp32 && options.precision != Precision::tf32) options.fp32_nodes = decoding;
    Rig rig{Stage(build(network, options)), usual};
    const auto rows = std::ranges::find(rig.stage.engine().outputs(), kDetections, &TensorInfo::name);
    if (rows->has_rank && std::ranges::count(rows->shape, -1) == 0 && rows->dtype == DType::float32) {
      rig.rows = Tensor::pinned(rows->dtype, rows->shape, stream.device());
      rig.stage.bind(kDetections, seen_from(stream.device(), *rig.rows));
    }
    return rig;
  }

  /// The engine that goes from this picture to boxes. Null for a network that follows its pictures' sizes, once there
  /// has been a second size: building it again for each would take far longer than running it.
  Rig* whole_rig(const Picture& picture, Size seen) {
    constexpr std::size_t kMostRigs = 4;
    const auto format_of = [&](const Rig& rig) -> const Preprocess& {
      return rig.stage.engine().preprocess().at(model.image.name);
    };
    const auto known =
        std::ranges::find_if(rigs, [&](const Rig& rig) { return takes_format(format_of(rig), picture); });
    const bool is_first = known == rigs.end();
    if (!is_first && known->seen == seen && format_of(*known).size.value_or(picture.size()) == picture.size())
      return &*known;
    if (!is_first && !model.size) return nullptr;
    rigs.push_front(build_rig(seen, seen, seen, preprocess_for(picture, how, is_first)));
    if (!is_first) rigs.erase(known);
    if (rigs.size() > kMostRigs) rigs.pop_back();
    return &rigs.front();
  }

  /// A side of the resized picture, where the network has `room` for it.
  [[nodiscard]] std::int64_t inner(std::int64_t side, std::int64_t room, std::int64_t other,
                                   std::int64_t other_room) const {
    if (how.fit == Fit::stretch) return room;
    const std::int64_t rounding = how.fit == Fit::letterbox ? other : 0;
    return std::clamp<std::int64_t>((2 * side * other_room + rounding) / (2 * other), 1, room);
  }

  /// Gives the engine what it needs to undo the letterbox: a shift, a scale and a limit for each coordinate.
  void place(Rig& rig, Size picture, Size seen) const {
    const std::array<std::int64_t, 2> whole{picture.width, picture.height};
    const std::array<std::int64_t, 2> room{seen.width, seen.height};
    std::vector<double> numbers(12);
    for (std::size_t i = 0; i < 4; ++i) {
      const std::size_t axis = i % 2;
      const std::int64_t used = inner(whole[axis], room[axis], whole[1 - axis], room[1 - axis]);
      const std::int64_t margin = how.fit == Fit::letterbox ? (room[axis] - used) / 2 : 0;
      const double unit = layout.is_normalised ? static_cast<double>(room[axis]) : 1;
      numbers[i] = static_cast<double>(margin) / unit;
      numbers[4 + i] = unit * static_cast<double>(whole[axis]) / static_cast<double>(used);
      numbers[8 + i] = static_cast<double>(whole[axis]);
    }
    rig.stage.bind(kPlacement, filled(DType::float32, {1, 12}, numbers, stream.device()));
    for (const TensorInfo& input : model.inputs) {
      if (input.name == model.image.name) continue;
      const std::vector<double> values =
          input.name == "pixel_mask" ? std::vector{1.0} : std::vector<double>(room.begin(), room.end());
      rig.stage.bind(input.name, filled(input.dtype, shape_of(input, seen), values, stream.device()));
    }
    rig.picture = picture;
  }

  /// Shrinking by a whole factor, without antialiasing, reads only the middle one or two of so many rows. Copying the
  /// picture is most of what a Detector adds to its network, so the others stay behind.
  TensorView upload_for(const Picture& picture, Size seen) {
    const Size size = picture.size();
    const std::int64_t rows = inner(size.height, seen.height, size.width, seen.width);
    const std::int64_t factor = size.height / rows;
    if (factor <= 2 || size.height % rows != 0 || how.antialias || picture.format == PixelFormat::nv12 ||
        picture.pixels.device.kind != DeviceKind::cpu || stream.device().kind == DeviceKind::cpu) {
      return upload(picture.pixels, uploaded, stream);
    }
    const auto row_bytes = static_cast<std::int64_t>(picture.pixels.bytes()) / size.height;
    const Dims groups{rows, factor * row_bytes};
    TensorView whole = uploaded.fit(DType::uint8, picture.pixels.shape, stream.device());
    stream.copy_columns(part_of(whole, 0, groups), part_of(picture.pixels, 0, groups), (factor - 1) / 2 * row_bytes,
                        (2 - (factor % 2)) * row_bytes);
    return whole;
  }

  Rig& run(const Picture& picture) {
    const Size size = picture.size();
    const Size seen = model.size ? *model.size : sides.fit(size);
    Rig* rig = whole_rig(picture, seen);
    const bool is_whole = rig != nullptr;
    if (!is_whole) {
      const auto longest = static_cast<int>(sides.longest);
      if (!any_size)
        any_size.emplace(build_rig({kSmallestSide, kSmallestSide}, seen, {longest, longest}, std::nullopt));
      rig = &*any_size;
    }
    if (rig->picture != size) place(*rig, size, seen);
    rig->stage.bind(model.image.name,
                    is_whole ? upload_for(picture, seen)
                             : resizer.run(picture, how, model.image.dtype, model.image_shape(seen), stream).first);
    rig->stage.run(stream.handle());
    return *rig;
  }

  Detections detect(const Picture& picture) {
    Rig& rig = run(picture);
    Stage& stage = rig.stage;
    const std::vector<float> rows =
        rig.rows ? std::vector(rig.rows->data<float>(), rig.rows->data<float>() + element_count(rig.rows->shape()))
                 : fetch<float>(stage.output(kDetections), stream);
    std::size_t total = rows.size() / kRowLength;
    if (!count.empty()) total = std::min<std::size_t>(total, fetch<std::int64_t>(stage.output(count), stream).at(0));
    std::vector<const float*> kept;
    for (std::size_t i = 0; i < total; ++i) {
      if (rows[i * kRowLength + 4] > threshold) kept.push_back(&rows[i * kRowLength]);
    }
    std::ranges::stable_sort(kept, std::greater(), [](const float* row) { return row[4]; });
    kept.resize(std::min<std::size_t>(kept.size(), most));

    Detections found;
    for (const float* row : kept) {
      const auto number = static_cast<int>(std::lround(row[5]));
      found.boxes.push_back({row[0], row[1], row[2], row[3]});
      found.scores.push_back(row[4]);
      found.classes.push_back(number);
      found.names.push_back(number >= 0 && number < std::ssize(model.names) ? model.names[number]
                                                                            : std::to_string(number));
    }
    return found;
  }

  Opener opener;
  Stream stream;
  Network network;
  Description model;
  const Layout& layout;
  Preprocess how;
  float threshold;
  int most;
  Sides sides;
  std::string count;
  std::vector<std::string> decoding;  ///< The nodes behind the model.
  std::list<Rig> rigs;                ///< One for each pixel format.
  std::optional<Rig> any_size;
  Resizer resizer;
  Room uploaded;
  std::mutex mutex;
};

Detector::Detector(const std::filesystem::path& model, const DetectorOptions& options, const BuildOptions& building)
    : state_(std::make_unique<State>(model, checked(options), building)) {}
Detector::Detector(Detector&& other) noexcept = default;
Detector& Detector::operator=(Detector&& other) noexcept = default;
Detector::~Detector() = default;

Device Detector::device() const { return state_->stream.device(); }
std::string_view Detector::layout() const { return state_->layout.name; }
const std::vector<std::string>& Detector::names() const { return state_->model.names; }

Detections Detector::detect(const Picture& picture) {
  const auto lock = hold(state_->mutex, "Detector");
  return state_->detect(picture);
}

}  // namespace tiercel::vision
