// The process's plugins, and the libraries that add them.
#include <dlfcn.h>

#include <algorithm>
#include <mutex>
#include <set>
#include <utility>

#include "core/fail.h"
#include "core/system/disk_cache.h"
#include "core/system/files.h"
#include "tiercel/plugin.h"

namespace tiercel::plugin {
namespace {

struct Registry {
  std::mutex mutex;
  std::map<std::string, std::shared_ptr<const Definition>, std::less<>> definitions;
  std::recursive_mutex loading;
  std::set<void*> libraries;
};

/// It is never destroyed, since the code behind its functions may be gone by then.
Registry& registry() {
  static auto* const instance = new Registry;
  return *instance;
}

/// The digest of the library that this thread is loading, so that compiling a plugin again also tunes it again.
thread_local std::string library_digest;

void check(const Definition& definition) {
  const std::string& id = definition.id;
  const std::size_t colons = id.find("::");
  if (colons == 0 || colons == std::string::npos || colons + 2 == id.size() || std::ranges::count(id, ':') != 2) {
    fail(ErrorCode::invalid_argument, "'{}' is not a plugin's id; write it as namespace::name", id);
  }
  if (!definition.describe || definition.inputs < 0 || definition.outputs < 1) {
    fail(ErrorCode::invalid_argument, "the plugin '{}' needs a `describe` function and at least one output", id);
  }
  std::set<std::string_view> names{"outputs", "stream", "tactic", "aot", "plugin_namespace", "plugin_version"};
  for (const AttributeSpec& spec : definition.attributes) {
    if (!names.insert(spec.name).second) {
      fail(ErrorCode::invalid_argument, "the plugin '{}' cannot have an attribute '{}': the name is reserved or taken",
           id, spec.name);
    }
    if (spec.element > DType::bfloat16) {
      fail(ErrorCode::invalid_argument, "the attribute '{}' cannot hold {}", spec.name, to_string(*spec.element));
    }
  }
}

}  // namespace

void add(Definition definition) {
  check(definition);
  definition.version += library_digest;
  const auto shared = std::make_shared<const Definition>(std::move(definition));
  const std::lock_guard lock(registry().mutex);
  if (!registry().definitions.emplace(shared->id, shared).second) {
    fail(ErrorCode::invalid_argument, "the plugin '{}' is registered already", shared->id);
  }
}

bool remove(std::string_view id) {
  std::shared_ptr<const Definition> removed;  // Its functions are destroyed outside the lock.
  const std::lock_guard lock(registry().mutex);
  const auto found = registry().definitions.find(id);
  if (found == registry().definitions.end()) return false;
  removed = std::move(found->second);
  registry().definitions.erase(found);
  return true;
}

std::shared_ptr<const Definition> find(std::string_view id) {
  const std::lock_guard lock(registry().mutex);
  const auto found = registry().definitions.find(id);
  return found == registry().definitions.end() ? nullptr : found->second;
}

std::vector<std::string> registered() {
  const std::lock_guard lock(registry().mutex);
  std::vector<std::string> ids;
  for (const auto& [id, definition] : registry().definitions) ids.push_back(id);
  return ids;
}

void load_library(const std::filesystem::path& library) {
  const std::string path = library;
  const std::string contents = digest(map_file(path).data);
  const std::lock_guard lock(registry().loading);
  // Python loads Tiercel privately. This lets a library find its functions there too, without being linked to it.
  if (Dl_info own{}; ::dladdr(reinterpret_cast<void*>(&registry), &own) != 0) {
    ::dlopen(own.dli_fname, RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL);
  }
  void* handle = ::dlopen(std::filesystem::absolute(library).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) {
    fail(ErrorCode::unavailable, "the plugin library '{}' cannot be loaded ({}); compile it against this release", path,
         ::dlerror());
  }
  if (registry().libraries.contains(handle)) return;
  const auto version = reinterpret_cast<int (*)()>(::dlsym(handle, "tiercel_plugin_interface"));
  const auto add_plugins = reinterpret_cast<void (*)()>(::dlsym(handle, "tiercel_add_plugins"));
  if (version == nullptr || add_plugins == nullptr) {
    fail(ErrorCode::invalid_argument, "'{}' is not a library of Tiercel plugins: it has no TIERCEL_PLUGINS()", path);
  }
  if (const int found = version(); found != kInterfaceVersion) {
    ::dlclose(handle);
    fail(ErrorCode::unsupported,
         "'{}' is for version {} of the plugin interface, and this is {}; compile it against this release", path, found,
         kInterfaceVersion);
  }
  const std::string outer = std::exchange(library_digest, contents);
  try {
    add_plugins();
  } catch (const std::exception& error) {
    library_digest = outer;
    fail(ErrorCode::invalid_argument, "'{}' could not add its plugins: {}", path, error.what());
  }
  library_digest = outer;
  registry().libraries.insert(handle);
}

}  // namespace tiercel::plugin
