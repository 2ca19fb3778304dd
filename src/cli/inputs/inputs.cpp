#include "cli/inputs/inputs.h"

#include <algorithm>
#include <cstring>
#include <random>

#include "cli/commands.h"
#include "cli/inputs/image_inputs.h"
#include "cli/inputs/npy.h"
#include "cli/inputs/npz.h"
#include "core/conform.h"
#include "core/fail.h"
#include "core/narrow_type.h"
#include "tiercel/vision.h"

namespace tiercel::cli {
namespace {

TensorView read_picture_input(const InputFlag& flag) {
  const auto& [input, file, how] = flag;
  if (how == nullptr || how->format == PixelFormat::nv12) {
    fail(ErrorCode::invalid_argument,
         "'{0}' is a picture, which input '{1}' does not take; build the engine with --preprocess {1}=rgb, or give a "
         ".npy file",
         file, input->name);
  }
  TensorView pixels = vision::read_picture(file);
  auto* bytes = static_cast<std::uint8_t*>(pixels.data);
  for (std::int64_t i = 0; i < pixels.shape[0] * pixels.shape[1]; ++i) {
    std::uint8_t* rgb = bytes + 3 * i;
    if (how->format == PixelFormat::bgr) std::swap(rgb[0], rgb[2]);
    if (how->format == PixelFormat::grey) bytes[i] = (299 * rgb[0] + 587 * rgb[1] + 114 * rgb[2] + 500) / 1000;
  }
  if (how->format == PixelFormat::grey) pixels.shape.pop_back();
  if (input->shape.size() > pixels.shape.size()) pixels.shape.insert(pixels.shape.begin(), 1);
  return pixels;
}

}  // namespace

std::vector<InputFlag> parse_input_flags(const Engine& engine, const std::vector<std::string>& flags) {
  std::vector<InputFlag> parsed;
  for (const std::string& flag : flags) {
    if (flag.find('=') == std::string::npos) throw UsageError(fmt::format("--input takes NAME=FILE, not '{}'", flag));
    const TensorInfo* named = nullptr;
    std::string names;
    for (const TensorInfo& input : engine.inputs()) {
      names += fmt::format("{}'{}'", names.empty() ? "" : ", ", input.name);
      if (flag.starts_with(input.name + "=") && (named == nullptr || input.name.size() > named->name.size())) {
        named = &input;
      }
    }
    if (named == nullptr) {
      fail(ErrorCode::invalid_argument, "the engine has no input '{}'; its inputs are {}",
           flag.substr(0, flag.rfind('=')), names);
    }
    if (std::ranges::count(parsed, named, &InputFlag::input) > 0) {
      throw UsageError(fmt::format("--input names '{}' twice", named->name));
    }
    const auto how = engine.preprocess().find(named->name);
    parsed.push_back(
        {named, flag.substr(named->name.size() + 1), how == engine.preprocess().end() ? nullptr : &how->second});
  }
  return parsed;
}

Inputs read_arrays(const std::string& archive, const std::vector<TensorInfo>& tensors) {
  return read_npz(archive, [&](const std::string& name) {
    const auto named = std::ranges::find(tensors, name, &TensorInfo::name);
    return named == tensors.end() ? DType::bfloat16 : named->dtype;
  });
}

Inputs read_inputs(const Engine& engine, const InputFlags& flags) {
  Inputs inputs;
  for (const InputFlag& flag : parse_input_flags(engine, flags.files)) {
    const auto& [input, file, how] = flag;
    inputs[input->name] = vision::is_picture_file(file)
                              ? read_picture_input(flag)
                              : conform(read_npy(file, input->dtype), input->dtype, input->name, "'" + file + "'");
  }
  if (flags.archive.empty()) return inputs;
  for (const auto& [name, tensor] : read_arrays(flags.archive, engine.inputs())) {
    const auto input = std::ranges::find(engine.inputs(), name, &TensorInfo::name);
    if (input == engine.inputs().end()) {
      fail(ErrorCode::invalid_argument,
           "'{}' holds '{}', which is not an input; save each array under its input's name", flags.archive, name);
    }
    if (!inputs.emplace(name, conform(Tensor(tensor), input->dtype, name, "'" + flags.archive + "'")).second) {
      throw UsageError(fmt::format("--input and --inputs both give '{}'", name));
    }
  }
  return inputs;
}

Dims default_shape(const TensorInfo& input) {
  Dims shape = input.profile ? input.profile->opt : input.shape;
  std::ranges::replace(shape, -1, 1);
  return shape;
}

bool is_open_ended(const TensorInfo& input) {
  return !input.profile && (!input.has_rank || std::ranges::count(input.shape, -1) > 0);
}

std::optional<Dims> usual_camera_shape(const Engine& engine, const TensorInfo& input) {
  constexpr Size kUsual{1280, 720};
  if (const auto warp = engine.warps().find(input.name); warp != engine.warps().end()) {
    return Dims{warp->second.layout.value_or(FrameLayout::tight(kUsual.width, kUsual.height)).bytes()};
  }
  const auto how = engine.preprocess().find(input.name);
  if (how == engine.preprocess().end()) return std::nullopt;
  const PixelFormat format = how->second.format;
  Dims shape = default_shape(input);
  const std::size_t row = shape.size() - (format == PixelFormat::rgb || format == PixelFormat::bgr ? 3 : 2);
  if (input.shape[row] < 0) shape[row] = format == PixelFormat::nv12 ? kUsual.height / 2 * 3 : kUsual.height;
  if (input.shape[row + 1] < 0) shape[row + 1] = kUsual.width;
  return shape;
}

Tensor make_up_input(DType dtype, const Dims& shape) {
  Tensor tensor(dtype, shape);
  std::memset(tensor.data(), 0, tensor.bytes());
  if (!is_float(dtype)) return tensor;
  Array elements = elements_of(tensor);
  std::minstd_rand random;
  std::uniform_real_distribution<double> unit;
  for (std::int64_t position = 0; position < elements.size(); ++position) elements.set(position, unit(random));
  return tensor;
}

Array elements_of(const Tensor& tensor) {
  const TensorView& view = tensor;
  return {is_narrow(view.dtype) ? DType::uint8 : view.dtype, view.shape, {view.owner, tensor.data<std::byte>()}};
}

}  // namespace tiercel::cli
