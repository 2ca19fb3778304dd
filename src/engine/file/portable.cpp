#include "engine/file/portable.h"

#include <algorithm>

#include "core/errors.h"
#include "core/precision.h"
#include "core/system/model_file.h"
#include "engine/file/file_kind.h"

namespace tiercel::detail {
namespace {

namespace fs = std::filesystem;

bool is_inside(const fs::path& file, const fs::path& folder) {
  return !folder.empty() && std::ranges::mismatch(folder, file).in1 == folder.end();
}

void check_profile(const std::string& input, const Profile& profile) {
  const auto& [min, opt, max] = profile;
  if (!std::ranges::equal(min, opt, std::less_equal()) || !std::ranges::equal(opt, max, std::less_equal()) ||
      std::ranges::any_of(min, [](std::int64_t dim) { return dim < 0; })) {
    fail(
        ErrorCode::invalid_argument,
        "the shapes for input '{}' must have one rank, and 0 <= min <= opt <= max on each axis; they are {}, {} and {}",
        input, format_dims(min), format_dims(opt), format_dims(max));
  }
}

}  // namespace

void check_multiples(const std::string& input, const Dims& steps, const std::map<std::string, Profile>& shapes) {
  const auto profile = shapes.find(input);
  if (profile == shapes.end()) {
    fail(ErrorCode::invalid_argument, "multiple_of names input '{}', which has no profile; give it shapes too", input);
  }
  const auto& [min, opt, max] = profile->second;
  const auto divides = [](std::int64_t step, std::int64_t dim) { return step > 0 && dim % step == 0; };
  for (const Dims& shape : {min, opt, max}) {
    if (std::ranges::equal(steps, shape, divides)) continue;
    fail(ErrorCode::invalid_argument, "input '{}' has the shape {} in its profile, which is no multiple of {}", input,
         format_dims(shape), format_dims(steps));
  }
}

namespace {

std::vector<InputShapes> grouped(const std::map<std::string, std::vector<Dims>>& by_input) {
  std::vector<InputShapes> groups(by_input.empty() ? 0 : by_input.begin()->second.size());
  for (const auto& [input, shapes] : by_input) {
    if (shapes.size() != groups.size()) {
      fail(ErrorCode::invalid_argument,
           "there are {} shapes to tune input '{}' for, and {} for input '{}'; give as many", groups.size(),
           by_input.begin()->first, shapes.size(), input);
    }
    for (std::size_t i = 0; i < shapes.size(); ++i) groups[i][input] = shapes[i];
  }
  return groups;
}

}  // namespace

void check_caps(const std::map<std::string, std::int64_t>& caps) {
  constexpr std::int64_t kLargestCap = std::int64_t{1} << 31U;
  for (const auto& [name, room] : caps) {
    if (room >= 1 && room <= kLargestCap) continue;
    fail(ErrorCode::invalid_argument, "the cap for '{}' must lie between 1 and {}, but is {}", name, kLargestCap, room);
  }
}

Portable portable_from(Bytes model, std::string name, const BuildOptions& options) {
  if (starts_with(model.data, kEngineMagic)) {
    fail(ErrorCode::invalid_model, "'{}' is not an ONNX model: it is a Tiercel engine; load it instead", name);
  }
  if (const auto mistake = recognise_mistake(model.data)) {
    fail(ErrorCode::invalid_model, "'{}' is not an ONNX model: it is {}", name, *mistake);
  }
  for (const auto& [input, profile] : options.shapes) check_profile(input, profile);
  for (const auto& [input, steps] : options.multiple_of) check_multiples(input, steps, options.shapes);
  check_caps(options.caps);
  return {.name = std::move(name),
          .model = blob_of(std::move(model)),
          .precision = options.precision,
          .shapes = options.shapes,
          .adapters = {options.state, options.preprocess, options.warps},
          .multiple_of = options.multiple_of,
          .tuned_shapes = grouped(options.tune_for),
          .caps = options.caps};
}

void refuse_to_replace_source(const Portable& portable, const fs::path& path) {
  if (portable.source.empty()) return;
  refuse_to_replace(portable.source, path);
  for (const auto& [location, data] : portable.external_files) {
    refuse_to_replace(portable.source.parent_path() / location, path);
  }
  std::error_code missing;
  // A quantised model has taken its external data in.
  if (!is_8_bit(portable.precision) || !fs::exists(path, missing)) return;
  for (const fs::path& file : external_data_of(portable.source)) refuse_to_replace(file, path);
}

bool stays_in_folder(const std::string& location) {
  const fs::path relative = fs::path(location).lexically_normal();
  return !relative.empty() && !relative.is_absolute() && *relative.begin() != ".." &&
         location.find('\0') == std::string::npos;
}

Bytes read_external_file(const fs::path& model, const std::string& location) {
  const auto refuse = [&] {
    fail(ErrorCode::invalid_model,
         "'{}' names the external data '{}', which is outside its folder; move the file there", model.string(),
         location);
  };
  if (!stays_in_folder(location)) refuse();
  const fs::path relative = fs::path(location).lexically_normal();
  const fs::path folder = model.has_parent_path() ? model.parent_path() : ".";
  std::error_code problem;
  const fs::path file = fs::canonical(folder / relative, problem);
  if (problem) {
    fail(ErrorCode::io, "cannot read '{}', the external data of '{}': {}; keep the two files together",
         (folder / relative).string(), model.string(), problem.message());
  }
  // In a Hugging Face cache the model and its data are both links into one other folder.
  if (!is_inside(file, fs::canonical(folder, problem)) &&
      file.parent_path() != fs::canonical(model, problem).parent_path()) {
    refuse();
  }
  Bytes bytes = read_file(file);
  if (starts_with(bytes.data, "version https://git-lfs")) {
    fail(ErrorCode::invalid_model, "'{}' is {}", file.string(), recognise_mistake(bytes.data).value_or(""));
  }
  return bytes;
}

}  // namespace tiercel::detail
