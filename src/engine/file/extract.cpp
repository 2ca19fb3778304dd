#include <algorithm>
#include <array>

#include "core/errors.h"
#include "engine/file/engine_file.h"
#include "tiercel/engine.h"

namespace tiercel {
namespace {

namespace fs = std::filesystem;

/// Whether the file is there already. It is never replaced, since it may be another model's.
bool has_same_data(const fs::path& file, const detail::Blob& data) {
  std::error_code missing;
  if (!fs::exists(fs::symlink_status(file, missing))) return false;
  if (std::ranges::equal(detail::read_file(file).data, data().data)) return true;
  fail(ErrorCode::io, "writing the model's external data would destroy '{}'; extract it into another folder",
       file.string());
}

std::vector<fs::path> write_model(const fs::path& engine, const fs::path& model) {
  const detail::Portable portable = detail::read_engine_file(engine.string()).portable;
  std::error_code problem;
  if (fs::equivalent(engine, model, problem)) {
    fail(ErrorCode::io, "writing '{}' would destroy the engine; choose another name for the model", model.string());
  }
  refuse_to_replace_model(model);
  const detail::Bytes bytes = portable.model();

  std::vector<fs::path> files{model};
  std::map<fs::path, detail::Blob> missing;
  for (const auto& [location, data] : portable.external_files) {
    if (!detail::stays_in_folder(location)) {
      fail(ErrorCode::invalid_engine, "'{}' names the external data '{}', which is outside the model's folder",
           engine.string(), location);
    }
    const fs::path& file = files.emplace_back((model.parent_path() / location).lexically_normal());
    if (file == model.lexically_normal()) {
      fail(ErrorCode::io, "'{}' is the name of the model's external data; choose another for the model", location);
    }
    if (!has_same_data(file, data)) missing[file] = data;
  }
  // The model comes last, so that it never stands without its data.
  for (const auto& [file, data] : missing) {
    fs::create_directories(file.parent_path(), problem);
    write_file_atomically(file, std::array{data().data});
  }
  write_file_atomically(model, std::array{bytes.data});
  return files;
}

}  // namespace

std::vector<fs::path> extract(const fs::path& engine, const fs::path& model) {
  return detail::guarded([&] { return write_model(engine, model); });
}

}  // namespace tiercel
