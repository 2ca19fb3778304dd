#include "vision/stage.h"

#include <algorithm>

#include "tiercel/network.h"

namespace tiercel::vision {

std::unique_lock<std::mutex> hold(std::mutex& mutex, std::string_view pipeline) {
  std::unique_lock lock(mutex, std::try_to_lock);
  if (!lock) fail(ErrorCode::busy, "another thread is using this {}; give each thread its own", pipeline);
  return lock;
}

TensorView Room::fit(DType dtype, const Dims& shape, Device device) {
  TensorView view(static_cast<void*>(nullptr), dtype, shape, device);
  if (!bytes_ || bytes_->bytes() < view.bytes()) {
    const std::size_t grown = std::max(view.bytes(), bytes_ ? bytes_->bytes() / 2 * 3 : 0);
    bytes_ = Tensor(DType::uint8, {static_cast<std::int64_t>(grown)}, device);
  }
  view.data = bytes_->data();
  view.owner = static_cast<const TensorView&>(*bytes_).owner;
  return view;
}

Tensor Recycler::take(DType dtype, const Dims& shape, Device device, bool pinned) {
  constexpr std::size_t kMostKept = 16;
  const Device place = pinned ? Device() : device;
  const auto is_free = [](const TensorView& kept) { return kept.owner.use_count() == 1; };
  const auto is_other = [&](const TensorView& kept) {
    return kept.dtype != dtype || kept.shape != shape || kept.device != place;
  };
  std::erase_if(kept_, is_other);
  if (const auto found = std::ranges::find_if(kept_, is_free); found != kept_.end()) return *found;
  if (kept_.size() == kMostKept) return {dtype, shape, place};
  return kept_.emplace_back(pinned ? Tensor::pinned(dtype, shape, device) : Tensor(dtype, shape, device));
}

TensorView part_of(TensorView whole, std::int64_t offset, Dims shape) {
  whole.data = static_cast<std::byte*>(whole.data) + offset * static_cast<std::int64_t>(item_size(whole.dtype));
  whole.shape = std::move(shape);
  return whole;
}

TensorView seen_from(Device device, TensorView pinned) {
  pinned.device = device;
  return pinned;
}

Tensor filled(DType dtype, const Dims& shape, const std::vector<double>& cycle, Device device) {
  const Tensor host(dtype, shape);
  for (std::int64_t i = 0; i < element_count(shape); ++i) set_element(host, i, cycle[i % cycle.size()]);
  return host.to(device);
}

TensorView upload(const TensorView& pixels, Room& room, const Stream& stream) {
  if (pixels.device == stream.device()) return pixels;
  if (pixels.device.kind != DeviceKind::cpu) {
    fail(ErrorCode::invalid_argument, "the picture is on {}, but the models are on {}; move it there",
         to_string(pixels.device), to_string(stream.device()));
  }
  TensorView uploaded = room.fit(DType::uint8, pixels.shape, stream.device());
  stream.copy(uploaded, pixels);
  return uploaded;
}

Stage::Stage(Engine engine) : engine_(std::move(engine)), context_(engine_.create_context()) {
  for (const TensorInfo& input : engine_.inputs()) ports_.push_back({input.name});
  for (const TensorInfo& output : engine_.outputs()) ports_.push_back({output.name, std::nullopt, Room()});
}

Stage::Port& Stage::port(const std::string& name) {
  const auto found = std::ranges::find(ports_, name, &Port::name);
  if (found == ports_.end()) fail(ErrorCode::invalid_argument, "the model has no tensor '{}'", name);
  return *found;
}

void Stage::bind(const std::string& name, const TensorView& tensor) {
  Port& chosen = port(name);
  const bool keeps_shape = chosen.bound && chosen.bound->shape == tensor.shape;
  if (keeps_shape && chosen.bound->data == tensor.data && (chosen.bound->owner || !tensor.owner)) return;
  context_.bind(name, tensor);
  shapes_changed_ |= !keeps_shape;
  chosen.bound = tensor;
  chosen.room.reset();
}

void Stage::place_outputs() {
  for (const TensorInfo& info : engine_.outputs()) {
    Port& output = port(info.name);
    if (!output.room) continue;
    const Dims shape = context_.shape(info.name);
    if (!output.bound && (!info.has_rank || std::ranges::count(shape, -1) > 0)) {
      output.room.reset();
      continue;
    }
    output.bound = output.room->fit(info.dtype, shape, engine_.device());
    context_.bind(info.name, *output.bound);
  }
}

Completion Stage::enqueue(StreamHandle stream) {
  if (shapes_changed_) place_outputs();
  shapes_changed_ = false;
  latest_ = {};
  return latest_ = context_.enqueue(stream);
}

void Stage::run(StreamHandle stream) {
  with_repairs([&](bool /*is_again*/) { enqueue(stream).wait(); });
}

TensorView Stage::output(const std::string& name) {
  const std::optional<TensorView>& bound = port(name).bound;
  return bound ? *bound : TensorView(context_.output(name));
}

Preprocess preprocess_for(const Picture& picture, Preprocess how, bool is_first) {
  how.format = picture.format;
  how.encoding = picture.encoding;
  if (how.antialias && is_first) how.size = picture.size();
  return how;
}

bool takes_format(const Preprocess& how, const Picture& picture) {
  return how.format == picture.format && (how.format != PixelFormat::nv12 || how.encoding == picture.encoding);
}

std::pair<TensorView, Completion> Resizer::run(const Picture& picture, const Preprocess& how, DType dtype,
                                               const Dims& shape, const Stream& stream) {
  constexpr std::size_t kMostStages = 8;
  const auto built_for = [](const Stage& stage) -> const Preprocess& {
    return stage.engine().preprocess().at("picture");
  };
  const auto known = std::ranges::find_if(stages_, [&](const Stage& stage) {
    return takes_format(built_for(stage), picture) && built_for(stage).antialias == how.antialias &&
           stage.engine().outputs()[0].shape == shape;
  });
  if (known != stages_.end() && built_for(*known).size.value_or(picture.size()) == picture.size()) {
    stages_.splice(stages_.begin(), stages_, known);
  } else {
    Network network;
    network.mark_output(network.add("Identity", {network.add_input("picture", dtype, shape)}), "input");
    options_.preprocess = {{"picture", preprocess_for(picture, how, known == stages_.end())}};
    stages_.emplace_front(build(network, options_));
    if (known != stages_.end()) stages_.erase(known);
    if (stages_.size() > kMostStages) stages_.pop_back();
  }

  Stage& stage = stages_.front();
  stage.bind("picture", upload(picture.pixels, upload_, stream));
  Completion read = stage.enqueue(stream.handle());
  return {stage.output("input"), std::move(read)};
}

}  // namespace tiercel::vision
