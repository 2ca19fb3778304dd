#include <filesystem>
#include <set>

#include "cli/commands.h"
#include "cli/inputs/image_inputs.h"
#include "cli/inputs/inputs.h"
#include "cli/inputs/npy.h"
#include "cli/open.h"
#include "cli/terminal.h"
#include "core/fail.h"
#include "core/system/files.h"

namespace tiercel::cli {
namespace {

namespace fs = std::filesystem;

/// A name as one harmless file name: it cannot lead to another folder.
std::string to_stem(std::string name) {
  constexpr std::size_t kLongest = 200;
  name.resize(std::min(name.size(), kLongest));
  for (char& letter : name) {
    if (letter == '/' || letter == '\\' || static_cast<unsigned char>(letter) < 0x20) letter = '_';
  }
  return name;
}

/// A different file for each output. A name that needs no change keeps its own.
std::map<std::string, fs::path> choose_files(const std::vector<TensorInfo>& outputs, const fs::path& folder) {
  std::set<std::string> taken;
  for (const TensorInfo& output : outputs) taken.insert(output.name);
  std::map<std::string, fs::path> files;
  for (const TensorInfo& output : outputs) {
    const std::string plain = to_stem(output.name);
    std::string stem = plain;
    for (int number = 2; plain != output.name && !taken.insert(stem).second; ++number) {
      stem = fmt::format("{}.{}", plain, number);
    }
    files.emplace(output.name, folder / (stem + ".npy"));
  }
  return files;
}

}  // namespace

void run_command(const EngineFlags& flags, const InputFlags& inputs, const std::string& output_folder) {
  const Engine engine = open_engine(with_image_inputs(flags, inputs.files, ImageUse::answers));
  const std::map<std::string, fs::path> files = choose_files(engine.outputs(), output_folder);
  std::vector<std::string> paths;
  for (const auto& [name, file] : files) refuse_to_replace_model(paths.emplace_back(file));
  refuse_to_overwrite(flags.file, paths);
  refuse_to_overwrite(inputs.archive, paths);
  for (const InputFlag& input : parse_input_flags(engine, inputs.files)) refuse_to_overwrite(input.file, paths);
  const Outputs outputs = engine.create_context().infer(read_inputs(engine, inputs));

  make_folder(output_folder);
  std::vector<std::vector<std::string>> rows;
  for (const TensorInfo& info : engine.outputs()) {
    const Tensor& tensor = outputs.at(info.name);
    write_npy(files.at(info.name), tensor);
    rows.push_back(
        {info.name, std::string(to_string(tensor.dtype())), format_shape(tensor.shape()), files.at(info.name)});
  }
  print_table(rows);
}

}  // namespace tiercel::cli
