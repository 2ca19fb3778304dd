#include "cli/subject.h"

#include <algorithm>
#include <random>

#include "cli/inputs/inputs.h"
#include "cli/open.h"
#include "cli/terminal.h"
#include "core/fail.h"

namespace tiercel::cli {
namespace {

Dims guess_shape(const TensorInfo& input) {
  if (is_open_ended(input)) {
    warn(fmt::format("input '{0}' is dynamic and is run at {1}; choose its shape with --shape {0}=SHAPE", input.name,
                     format_shape(default_shape(input))));
  }
  return default_shape(input);
}

void fill(const TensorView& tensor, int value) {
  Array elements = elements_of(Tensor(tensor));
  for (std::int64_t position = 0; position < elements.size(); ++position) elements.set(position, value);
}

void fill_with_noise(const TensorView& bytes) {
  std::generate_n(static_cast<std::uint8_t*>(bytes.data), bytes.bytes(), std::minstd_rand());
}

bool accepts(const Subject& subject) {
  try {
    subject.engine.create_context().infer(subject.inputs);
    return true;
  } catch (const Error&) {
    return false;
  }
}

/// Zeros would make a mask hide everything and a length leave nothing, so integers are ones wherever the model takes
/// that. A padding mask is true where it hides, and bytes with the axes of an image are noise.
void choose_integers(const Subject& subject, const std::vector<std::string>& made_up) {
  std::vector<TensorView> counts;
  for (const std::string& name : made_up) {
    const TensorView& tensor = subject.inputs.at(name);
    const bool is_mask = name.find("mask") != std::string::npos;
    if (is_float(tensor.dtype) || (is_mask && name.find("pad") != std::string::npos)) continue;
    const bool is_image =
        usual_camera_shape(subject.engine, *std::ranges::find(subject.engine.inputs(), name, &TensorInfo::name)) ||
        (tensor.dtype == DType::uint8 && tensor.shape.size() >= 3 && !is_mask);
    if (is_image) {
      fill_with_noise(tensor);
    } else {
      fill(counts.emplace_back(tensor), 1);
    }
  }
  if (counts.empty() || accepts(subject)) return;
  // An index into an axis of one element must be zero.
  for (const TensorView& tensor : counts) fill(tensor, 0);
  for (const TensorView& tensor : counts) {
    fill(tensor, 1);
    if (!accepts(subject)) fill(tensor, 0);
  }
}

void make_up_the_rest(Subject& subject, std::map<std::string, Profile> shapes) {
  Inputs& inputs = subject.inputs;
  std::vector<std::string> made_up;
  for (const TensorInfo& input : subject.engine.inputs()) {
    const auto chosen = shapes.extract(input.name);
    // With preprocessing, --shape is that of the model's own input, behind the image.
    const std::optional<Dims> usual = usual_camera_shape(subject.engine, input);
    if (!inputs.contains(input.name)) {
      inputs[input.name] =
          make_up_input(input.dtype, usual ? *usual : (chosen ? chosen.mapped().opt : guess_shape(input)));
      made_up.push_back(input.name);
    } else if (!usual && chosen && chosen.mapped().min == chosen.mapped().max &&
               chosen.mapped().opt != inputs[input.name].shape) {
      throw UsageError(fmt::format("--shape and --input give '{}' different shapes", input.name));
    }
  }
  for (const TensorInfo& state : subject.engine.state()) shapes.erase(state.name);
  if (!shapes.empty()) fail(ErrorCode::invalid_argument, "the engine has no input '{}'", shapes.begin()->first);
  subject.has_made_up_inputs = !made_up.empty();
  choose_integers(subject, made_up);
}

}  // namespace

std::string Subject::title(const std::string& file) const {
  std::string text = fmt::format("{} on {} in {}", file, to_string(engine.device()), to_string(engine.precision()));
  for (const TensorInfo& input : engine.inputs()) {
    text += fmt::format(", {} {}", input.name, format_shape(inputs.at(input.name).shape));
  }
  return printable(text);
}

Subject open_subject(const EngineFlags& flags, const InputFlags& inputs, ImageUse use) {
  // For an engine that is built already, a shape only says what to run.
  const std::map<std::string, Profile> shapes = parse_shape_flags(flags.shapes);
  EngineFlags opening = flags;
  const auto is_one_shape = [](const auto& entry) { return entry.second.min == entry.second.max; };
  if (std::ranges::all_of(shapes, is_one_shape) && is_engine_file(flags.file)) opening.shapes.clear();
  Subject subject{open_engine(with_image_inputs(opening, inputs.files, use))};
  subject.inputs = read_inputs(subject.engine, inputs);
  make_up_the_rest(subject, shapes);
  return subject;
}

}  // namespace tiercel::cli
