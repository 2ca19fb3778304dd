#include "cli/open.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <filesystem>

#include "cli/adapter_flags.h"
#include "cli/inputs/npz.h"
#include "cli/terminal.h"
#include "core/fail.h"
#include "core/precision.h"
#include "core/system/files.h"
#include "core/system/model_file.h"

namespace tiercel::cli {
namespace {

namespace fs = std::filesystem;

Precision parse_precision(const std::string& name) {
  for (const Precision precision : kPrecisions) {
    if (to_string(precision) == name) return precision;
  }
  throw UsageError(fmt::format("'{}' is not a precision; use fp32, tf32, fp16, bf16, int8 or fp8", name));
}

std::pair<std::string, Dims> parse_named_shape(const std::string& text, const char* flag) {
  const std::size_t equals = text.rfind('=');
  if (equals == std::string::npos) throw UsageError(fmt::format("{} takes NAME=SHAPE, not '{}'", flag, text));
  return {text.substr(0, equals), parse_shape(std::string_view(text).substr(equals + 1), flag)};
}

std::pair<std::string, std::int64_t> parse_cap(const std::string& text) {
  const std::size_t equals = text.rfind('=');
  const char* end = text.data() + text.size();
  std::int64_t room = 0;
  if (equals == std::string::npos ||
      std::from_chars(text.data() + equals + 1, end, room) != std::from_chars_result{end, {}}) {
    throw UsageError(fmt::format("--cap takes NAME=COUNT, not '{}'", text));
  }
  return {text.substr(0, equals), room};
}

}  // namespace

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (std::size_t end = 0; end != std::string_view::npos; text.remove_prefix(std::min(end + 1, text.size()))) {
    end = text.find(separator);
    parts.push_back(text.substr(0, end));
  }
  return parts;
}

Dims parse_shape(std::string_view text, std::string_view flag) {
  Dims shape;
  if (text == "scalar") return shape;
  for (const std::string_view part : split(text, 'x')) {
    std::int64_t dim = -1;
    if (std::from_chars(part.data(), part.data() + part.size(), dim).ptr != part.data() + part.size() || dim < 0) {
      throw UsageError(fmt::format("'{}' in {} is not a shape; write one such as 1x3x224x224, or scalar", text, flag));
    }
    shape.push_back(dim);
  }
  return shape;
}

std::map<std::string, Profile> parse_shape_flags(const std::vector<std::string>& flags) {
  std::map<std::string, Profile> profiles;
  for (const std::string& flag : flags) {
    const std::size_t equals = flag.rfind('=');
    const std::vector<std::string_view> texts = split(std::string_view(flag).substr(equals + 1), ':');
    if (equals == std::string::npos || (texts.size() != 1 && texts.size() != 3)) {
      throw UsageError(fmt::format("--shape takes NAME=SHAPE or NAME=MIN:OPT:MAX, not '{}'", flag));
    }
    const auto shape = [&](std::size_t which) { return parse_shape(texts[which % texts.size()], "--shape"); };
    if (!profiles.emplace(flag.substr(0, equals), Profile{shape(0), shape(1), shape(2)}).second) {
      throw UsageError(fmt::format("--shape names '{}' twice", flag.substr(0, equals)));
    }
  }
  return profiles;
}

bool is_engine_file(const std::string& path) {
  const InputFile file(path);
  std::string start(std::min(file.size(), kEngineMagic.size()), '\0');
  file.read(0, std::as_writable_bytes(std::span(start)));
  // A damaged engine is better explained by the loader than by the ONNX reader.
  const bool looks_like_onnx = start.starts_with('\x08');
  return start == kEngineMagic || (fs::path(path).extension() == ".engine" && !looks_like_onnx);
}

BuildOptions build_options(const EngineFlags& flags) {
  BuildOptions options{.device = flags.device,
                       .precision = parse_precision(flags.precision.value_or("fp32")),
                       .shapes = parse_shape_flags(flags.shapes),
                       .architecture = flags.architecture,
                       .threads = flags.threads,
                       .cache_directory = flags.cache_directory,
                       .progress = show_progress,
                       .fp32_nodes = flags.fp32_nodes,
                       .tolerance = flags.tolerance,
                       .dump_directory = flags.dump_directory};
  for (const std::string& text : flags.multiple_of) {
    const auto [entry, is_new] = options.multiple_of.insert(parse_named_shape(text, "--multiple-of"));
    if (!is_new) throw UsageError(fmt::format("--multiple-of names '{}' twice", entry->first));
  }
  for (const std::string& text : flags.tune_for) {
    auto [input, shape] = parse_named_shape(text, "--tune-for");
    options.tune_for[input].push_back(std::move(shape));
  }
  for (const std::string& text : flags.caps) {
    const auto [entry, is_new] = options.caps.insert(parse_cap(text));
    if (!is_new) throw UsageError(fmt::format("--cap names '{}' twice", entry->first));
  }
  add_adapters(flags, options);
  return options;
}

Engine build_engine(const EngineFlags& flags) {
  BuildOptions options = build_options(flags);
  for (const std::string& file : flags.calibration) options.calibration.push_back(read_npz(file));
  const ProgressBar bar;
  return build(flags.file, options);
}

Engine open_engine(const EngineFlags& flags) {
  if (!is_engine_file(flags.file)) return build_engine(flags);
  const auto refuse = [&](bool given, const char* flag) {
    if (given)
      throw UsageError(fmt::format("{} applies to an ONNX model, and '{}' is built already", flag, flags.file));
  };
  refuse(flags.precision.has_value(), "--precision");
  refuse(!flags.shapes.empty(), "--shape");
  refuse(!flags.multiple_of.empty(), "--multiple-of");
  refuse(!flags.tune_for.empty(), "--tune-for");
  refuse(!flags.caps.empty(), "--cap");
  refuse(!flags.fp32_nodes.empty(), "--fp32-node");
  refuse(!flags.calibration.empty(), "--calibrate");
  refuse(!flags.state.empty(), "--state");
  refuse(!flags.preprocess.empty(), "--preprocess");
  refuse(!flags.warps.empty(), "--warp");
  refuse(!flags.architecture.empty(), "--arch");
  const ProgressBar bar;
  return load(flags.file, {.device = flags.device,
                           .threads = flags.threads,
                           .cache_directory = flags.cache_directory,
                           .progress = show_progress});
}

void refuse_to_overwrite(const std::string& input, std::span<const std::string> outputs) {
  std::error_code ignored;
  if (std::ranges::none_of(outputs, [&](const std::string& output) { return fs::exists(output, ignored); })) return;
  std::vector<fs::path> files = external_data_of(input);
  files.emplace_back(input);
  for (const fs::path& file : files) {
    for (const std::string& output : outputs) refuse_to_replace(file, output);
  }
}

void refuse_to_overwrite(const std::string& input, const std::string& output) {
  refuse_to_overwrite(input, std::span(&output, 1));
}

void make_folder(const std::string& path) {
  std::error_code problem;
  fs::create_directories(path, problem);
  if (problem) fail(ErrorCode::io, "cannot make the folder '{}': {}", path, problem.message());
}

void check_writable(const std::string& path) {
  const fs::path folder = fs::path(path).has_parent_path() ? fs::path(path).parent_path() : ".";
  if (::access(folder.c_str(), W_OK) != 0) {
    fail(ErrorCode::io, "cannot write '{}': {}", path, std::generic_category().message(errno));
  }
  if (fs::is_directory(path)) fail(ErrorCode::io, "cannot write '{}': it is a folder; name a file", path);
  refuse_to_replace_model(path);
}

}  // namespace tiercel::cli
