#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "cli/commands.h"
#include "tiercel/engine.h"

namespace tiercel::cli {

std::vector<std::string_view> split(std::string_view text, char separator);
/// "1x3x64x64" or "scalar". `flag` is for messages.
Dims parse_shape(std::string_view text, std::string_view flag);
std::map<std::string, Profile> parse_shape_flags(const std::vector<std::string>& flags);

/// Judges by the file's contents, not its name.
bool is_engine_file(const std::string& path);

BuildOptions build_options(const EngineFlags& flags);
Engine build_engine(const EngineFlags& flags);
/// Loads an engine, or builds an ONNX model. A flag that only a build can honour is refused for an engine.
Engine open_engine(const EngineFlags& flags);

/// Fails where writing `output` would destroy `input` or, if that is a model, its external data.
void refuse_to_overwrite(const std::string& input, std::span<const std::string> outputs);
void refuse_to_overwrite(const std::string& input, const std::string& output);
/// Fails where `path` plainly cannot be written, so that no long build is wasted.
void check_writable(const std::string& path);
void make_folder(const std::string& path);

}  // namespace tiercel::cli
