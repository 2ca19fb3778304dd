#include <algorithm>
#include <cstdlib>
#include <list>

#include "vision/sam2/bank.h"
#include "vision/sam2/masks.h"
#include "vision/sam2/prompts.h"

namespace tiercel::vision {
namespace {

namespace fs = std::filesystem;
using Role = Bank::Role;

/// The decoders' outputs, and where each goes.
constexpr std::array<std::pair<const char*, Bank::Part>, 4> kResults{{{"masks", Bank::logits},
                                                                      {"iou_predictions", Bank::scores},
                                                                      {"object_score", Bank::presences},
                                                                      {"pointer", Bank::pointer}}};

fs::path model_in(const fs::path& folder, std::string_view part) {
  fs::path path = folder / fmt::format("sam2_{}.onnx", part);
  if (std::error_code problem; !fs::exists(path, problem)) {
    fail(ErrorCode::io,
         "there is no '{}'; write a Tracker's models with: python -m tiercel.export sam2 --video -o FOLDER",
         path.string());
  }
  return path;
}

Bank::Sizes read_sizes(const fs::path& attention) {
  const Network network(attention);
  std::map<std::string, std::string> metadata = network.metadata();
  const auto ring = [&](const std::string& key) {
    constexpr std::int64_t kLongest = 256;
    const std::int64_t length = std::strtoll(metadata[key].c_str(), nullptr, 10);
    if (length < 1 || length > kLongest) {
      fail(ErrorCode::invalid_model, "'{}' does not state its {}; export it again", attention.string(), key);
    }
    return length;
  };
  const auto after = [&](const char* input, const Dims& form, int leading) {
    const TensorInfo info = network.describe(input);
    require_shape(info, form, "SAM2 memory attention");
    return Dims(info.shape.begin() + leading, info.shape.end());
  };
  const Dims features = after("image_embed", {1, -1, -1, -1}, 1);
  return {ring("recent_memories"),
          ring("recent_pointers"),
          after("memories", {-1, -1, -1, -1}, 2),
          after("pointers", {-1, -1, -1}, 2),
          features,
          {4 * features[1], 4 * features[2]}};
}

/// A model that is built for the very shapes it is given. They change only with the objects, and not with the frames.
class FixedShapes {
 public:
  FixedShapes(const Opener& opener, fs::path path) : opener_(opener), path_(std::move(path)) {}

  void enqueue(const Inputs& inputs, const Inputs& outputs, const Stream& stream) {
    constexpr std::size_t kMostStages = 3;
    const auto known = std::ranges::find_if(stages_, [&](const Stage& stage) {
      return std::ranges::all_of(stage.engine().inputs(), [&](const TensorInfo& input) {
        return (input.profile ? input.profile->opt : input.shape) == given(inputs, input).shape;
      });
    });
    if (known != stages_.end()) {
      stages_.splice(stages_.begin(), stages_, known);
    } else {
      stages_.emplace_front(
          opener_.open(path_, [&](const TensorInfo& input) { return Profile::fixed(given(inputs, input).shape); }));
      if (stages_.size() > kMostStages) stages_.pop_back();
    }
    for (const Inputs* side : {&inputs, &outputs}) {
      for (const auto& [name, tensor] : *side) stages_.front().bind(name, tensor);
    }
    stages_.front().enqueue(stream.handle());
  }

  void wait() {
    if (!stages_.empty()) stages_.front().wait();
  }

 private:
  [[nodiscard]] const TensorView& given(const Inputs& inputs, const TensorInfo& input) const {
    if (inputs.contains(input.name)) return inputs.at(input.name);
    fail(ErrorCode::invalid_model, "a Tracker has nothing for the input '{}' of '{}'; export it again", input.name,
         path_.string());
  }

  const Opener& opener_;
  fs::path path_;
  std::list<Stage> stages_;  ///< The latest used first.
};

/// Background points alone say what is wrong with a mask, and not what the object is.
bool stands_alone(const Prompt& prompt) { return !prompt.points.empty() || prompt.box || prompt.logits; }

}  // namespace

struct Tracker::State {
  State(const fs::path& folder, const BuildOptions& options)
      : opener(options, {}),
        stream(opener.device()),
        uploads(stream.device().kind == DeviceKind::cpu ? stream : Stream(stream.device())),
        bank(read_sizes(model_in(folder, "memory_attention")), stream),
        attention(opener, model_in(folder, "memory_attention")),
        tracking(opener, model_in(folder, "tracking_decoder")),
        memorising(opener, model_in(folder, "memory_encoder")),
        prompted(opener.open(model_in(folder, "prompted_decoder"), click_profile)),
        encoder(opener.open(model_in(folder, "encoder"))),
        image(require_named(encoder.engine().inputs(), {"image"}, "SAM2 encoder")),
        resizer(opener.helper_options()),
        masks(opener.helper_options(), stream),
        no_mask(filled(DType::float32, {1, 1, bank.sizes().logits[0], bank.sizes().logits[1]}, {0}, stream.device())) {
    require_shape(image, {1, 3, -1, -1}, "SAM2 encoder");
  }

  /// Before anything changes.
  void check(const Prompts& prompts, bool is_new_frame) {
    constexpr std::int64_t kMostObjects = 64;
    const auto is_new = [&](const auto& entry) { return bank.row_of(entry.first) < 0; };
    if (const auto count = std::ssize(bank.objects()) + std::ranges::count_if(prompts, is_new); count > kMostObjects) {
      fail(ErrorCode::invalid_argument, "a Tracker follows up to {} objects, not {}", kMostObjects, count);
    }
    for (const auto& [id, prompt] : prompts) {
      check_prompt(prompt, bank.sizes().logits);
      const std::int64_t row = bank.row_of(id);
      const Role role = row < 0 ? Role::none : bank.objects()[row].role;
      const bool is_followed = role == Role::tracked || (is_new_frame && role == Role::prompted);
      if (!is_followed && !stands_alone(prompt)) {
        fail(ErrorCode::invalid_argument,
             "object {} needs a point on it, a box or a mask: there is no earlier frame to find it by", id);
      }
    }
  }

  void admit(const Prompts& prompts) {
    std::vector<int> ids = bank.ids();
    for (const auto& [id, prompt] : prompts) {
      if (bank.row_of(id) < 0) ids.push_back(id);
    }
    if (ids.size() > bank.objects().size()) bank.keep(ids);
  }

  /// Small values that change with each frame, at an address that does not.
  TensorView send(const std::string& name, const Tensor& values) {
    TensorView sent = rooms[name].fit(values.dtype(), values.shape(), stream.device());
    stream.copy(sent, values);
    return sent;
  }

  void track() {
    attention.enqueue({{"image_embed", encoder.output("image_embed")},
                       {"memories", bank.all(Bank::memories)},
                       {"memory_ages", send("memory_ages", bank.ages(Bank::memories, frame))},
                       {"pointers", bank.all(Bank::pointers)},
                       {"pointer_ages", send("pointer_ages", bank.ages(Bank::pointers, frame))}},
                      {{"features", bank.all(Bank::features)}}, stream);
    Inputs results;
    for (const auto& [name, part] : kResults) results.emplace(name, bank.all(part));
    tracking.enqueue({{"image_embed", bank.all(Bank::features)},
                      {"high_res_feats_0", encoder.output("high_res_feats_0")},
                      {"high_res_feats_1", encoder.output("high_res_feats_1")}},
                     results, stream);
  }

  void apply(const Prompt& prompt, std::int64_t row) {
    Bank::Object& object = bank.objects()[row];
    const std::vector<LabelledPoint> points = points_of(prompt, *size, image.shape);
    const Tensor coordinates(DType::float32, {1, std::ssize(points), 2});
    const Tensor labels(DType::float32, {1, std::ssize(points)});
    for (std::int64_t i = 0; i < std::ssize(points); ++i) {
      set_element(coordinates, 2 * i, points[i].x);
      set_element(coordinates, 2 * i + 1, points[i].y);
      set_element(labels, i, static_cast<int>(points[i].label));
    }
    prompted.bind("image_embed",
                  object.role == Role::tracked ? bank.row(Bank::features, row) : encoder.output("image_embed"));
    for (const char* name : {"high_res_feats_0", "high_res_feats_1"}) prompted.bind(name, encoder.output(name));
    prompted.bind("point_coords", send("point_coords", coordinates));
    prompted.bind("point_labels", send("point_labels", labels));
    prompted.bind("mask_input", prompt.logits ? send("mask_input", Tensor(part_of(*prompt.logits, 0, no_mask.shape())))
                                              : TensorView(no_mask));
    prompted.bind("has_mask_input",
                  send("has_mask_input", filled(DType::float32, {1}, {prompt.logits ? 1.0 : 0.0}, {})));
    prompted.enqueue(stream.handle());
    for (const auto& [name, part] : kResults) stream.copy(bank.row(part, row), prompted.output(name));
    if (object.role == Role::none) object.role = Role::prompted;
    object.has_prompt = true;
  }

  void memorise() {
    if (is_memorised || bank.objects().empty()) return;
    std::vector<double> flags;
    for (const Bank::Object& object : bank.objects()) flags.push_back(object.has_prompt ? 1 : 0);
    memorising.enqueue({{"image_embed", encoder.output("image_embed")},
                        {"masks", bank.all(Bank::logits)},
                        {"object_score", bank.all(Bank::presences)},
                        {"has_prompt", send("has_prompt", filled(DType::float32, {std::ssize(flags), 1}, flags, {}))}},
                       {{"memory", bank.all(Bank::memory)}}, stream);
    is_memorised = true;
  }

  /// `afterwards` queues work that the results need not wait for.
  Segments collect(MaskPlace place, const std::function<void()>& afterwards) {
    const std::vector<Bank::Object>& objects = bank.objects();
    masks.begin(objects.size());
    for (std::int64_t row = 0; row < std::ssize(objects); ++row) {
      const Dims& shape = bank.sizes().logits;
      masks.add(row, part_of(bank.row(Bank::logits, row), 0, {1, shape[0], shape[1]}),
                part_of(bank.row(Bank::scores, row), 0, {1}), *size, place);
    }
    const Tensor presences = pinned.take(DType::float32, {std::ssize(objects), 1}, stream.device(), true);
    if (!objects.empty()) stream.copy(presences, bank.all(Bank::presences));
    const Event ready = stream.record();
    afterwards();
    ready.wait();
    encoder.wait();
    attention.wait();
    tracking.wait();
    prompted.wait();
    Segments segments;
    for (Segment& segment : masks.finish()) {
      segment.visible = presences.data<float>()[segments.size()] > 0;
      segments.emplace(objects[segments.size()].id, std::move(segment));
    }
    return segments;
  }

  Segments step(const Picture& picture, const Prompts& prompts, MaskPlace place) {
    const Size new_size = picture.size();
    check(prompts, true);
    // The frame travels while the memory of the one before is still being made.
    const Picture arrived{upload(picture.pixels, uploaded, uploads), picture.format, picture.encoding};
    if (arrived.pixels.data != picture.pixels.data) stream.wait_for(uploads.record());
    encoder.bind(image.name, resizer.run(arrived, kImageNetBytes, image.dtype, image.shape, stream).first);
    with_repairs([&](bool is_again) {
      if (is_again) is_memorised = false;
      memorise();
      memorising.wait();
    });
    size.reset();
    with_repairs([&](bool /*is_again*/) { encoder.enqueue(stream.handle()); });
    bank.remember(frame++);
    admit(prompts);

    const auto is_followed = [&](const Bank::Object& object) {
      return !object.prompted_frames.empty() && !(prompts.contains(object.id) && stands_alone(prompts.at(object.id)));
    };
    return with_repairs([&](bool is_again) {
      if (is_again) encoder.enqueue(stream.handle());
      if (std::ranges::any_of(bank.objects(), is_followed)) track();
      for (Bank::Object& object : bank.objects()) object.role = is_followed(object) ? Role::tracked : Role::none;
      size = new_size;
      is_memorised = false;
      for (const auto& [id, prompt] : prompts) apply(prompt, bank.row_of(id));
      return collect(place, [&] { memorise(); });
    });
  }

  Segments correct(const Prompts& prompts, MaskPlace place) {
    if (!size) fail(ErrorCode::invalid_argument, "there is no frame to correct; call step first");
    check(prompts, false);
    admit(prompts);
    is_memorised = false;
    return with_repairs([&](bool /*is_again*/) {
      for (const auto& [id, prompt] : prompts) apply(prompt, bank.row_of(id));
      return collect(place, [] {});  // More clicks may follow, so the memory waits for the next frame.
    });
  }

  Opener opener;
  Stream stream, uploads;
  Bank bank;
  FixedShapes attention, tracking, memorising;
  Stage prompted, encoder;
  const TensorInfo& image;
  Resizer resizer;
  MaskMaker masks;
  Tensor no_mask;
  Room uploaded;
  std::map<std::string, Room> rooms;
  Recycler pinned;
  std::int64_t frame = -1;   ///< The latest one's number.
  std::optional<Size> size;  ///< The latest frame's.
  bool is_memorised = true;
  std::mutex mutex;
};

Tracker::Tracker(const fs::path& folder, const BuildOptions& options)
    : state_(std::make_unique<State>(folder, options)) {}
Tracker::Tracker(Tracker&& other) noexcept = default;
Tracker& Tracker::operator=(Tracker&& other) noexcept = default;
Tracker::~Tracker() = default;

Device Tracker::device() const { return state_->stream.device(); }

Tracker::Segments Tracker::step(const Picture& frame, const Prompts& prompts, MaskPlace place) {
  const auto lock = hold(state_->mutex, "Tracker");
  try {
    return state_->step(frame, prompts, place);
  } catch (...) {
    state_->stream.synchronize();  // The caller may free the frame.
    throw;
  }
}

Tracker::Segments Tracker::correct(const Prompts& prompts, MaskPlace place) {
  const auto lock = hold(state_->mutex, "Tracker");
  return state_->correct(prompts, place);
}

void Tracker::remove(int object) {
  const auto lock = hold(state_->mutex, "Tracker");
  std::vector<int> ids = state_->bank.ids();
  if (std::erase(ids, object) == 0) fail(ErrorCode::invalid_argument, "there is no object {} to remove", object);
  state_->bank.keep(ids);
}

void Tracker::reset() {
  const auto lock = hold(state_->mutex, "Tracker");
  state_->bank.keep({});
  state_->frame = -1;
  state_->size.reset();
}

}  // namespace tiercel::vision
