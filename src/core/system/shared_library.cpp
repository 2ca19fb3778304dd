#include "core/system/shared_library.h"

#include <dlfcn.h>
#include <glob.h>
#include <link.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <string_view>
#include <vector>

#include "core/fail.h"

namespace tiercel {
namespace {

constexpr int kOpenFlags = RTLD_LAZY | RTLD_LOCAL;

std::vector<std::string> expand(const std::string& folder, const char* pattern) {
  std::string escaped;
  for (const char letter : folder) {
    if (std::string_view("*?[\\").find(letter) != std::string_view::npos) escaped += '\\';
    escaped += letter;
  }
  glob_t matches{};
  std::vector<std::string> paths;
  if (::glob((escaped + pattern).c_str(), 0, nullptr, &matches) == 0) {
    paths.assign(matches.gl_pathv, matches.gl_pathv + matches.gl_pathc);
  }
  ::globfree(&matches);
  return paths;
}

/// Python's package folders, recognised in the paths of what the process has loaded: Tiercel itself, or NumPy.
std::vector<std::string> package_folders() {
  std::vector<std::string> folders;
  ::dl_iterate_phdr(
      [](dl_phdr_info* object, std::size_t, void* argument) {
        auto& found = *static_cast<std::vector<std::string>*>(argument);
        constexpr std::string_view kMark = "-packages/";
        const std::string_view path = object->dlpi_name;
        if (const std::size_t mark = path.rfind(kMark); mark != std::string_view::npos) {
          const std::string folder(path.substr(0, mark + kMark.size() - 1));
          if (std::ranges::find(found, folder) == found.end()) found.push_back(folder);
        }
        return 0;
      },
      &folders);
  if (const char* environment = std::getenv("VIRTUAL_ENV")) {
    for (std::string& folder : expand(environment, "/lib/python*/site-packages")) folders.push_back(std::move(folder));
  }
  return folders;
}

std::vector<std::string> nvidia_folders() {
  std::vector<std::string> folders;
  const char* const toolkits[] = {std::getenv("CUDA_HOME"), std::getenv("CUDA_PATH"), "/usr/local/cuda"};
  for (const char* toolkit : toolkits) {
    if (toolkit == nullptr || *toolkit == '\0') continue;
    folders.push_back(std::string(toolkit) + "/lib64");
    folders.push_back(std::string(toolkit) + "/lib");
  }
  for (const std::string& packages : package_folders()) {
    for (std::string& folder : expand(packages, "/nvidia/*/lib")) folders.push_back(std::move(folder));
  }
  return folders;
}

/// NVRTC opens its built-in functions by bare name, which fails outside the loader's path unless they are loaded.
void load_companions(const std::string& file) {
  const std::size_t slash = file.rfind("/libnvrtc.");
  if (slash == std::string::npos) return;
  for (const std::string& path : expand(file.substr(0, slash), "/libnvrtc-builtins.so.*"))
    ::dlopen(path.c_str(), kOpenFlags);
}

}  // namespace

SharedLibrary::SharedLibrary(std::span<const char* const> names, const std::string& purpose,
                             const std::string& remedy) {
  std::string obstacle;  // Why a file that exists would not load.
  const auto open = [&](const std::string& file, int flags) {
    name_ = file;
    handle_ = ::dlopen(file.c_str(), flags);
    if (handle_ != nullptr) {
      load_companions(file);
      std::error_code ignored;
      written_ = std::filesystem::last_write_time(path(), ignored);
      return true;
    }
    const char* error = ::dlerror();
    if (error != nullptr && !std::string_view(error).starts_with(file + ": cannot open")) obstacle = error;
    return false;
  };

  for (const int flags : {kOpenFlags | RTLD_NOLOAD, kOpenFlags}) {
    for (const char* name : names) {
      if (open(name, flags)) return;
    }
  }
  const std::vector<std::string> folders = nvidia_folders();
  std::string tried;
  for (const char* name : names) {
    for (const std::string& folder : folders) {
      if (open(folder + "/" + name, kOpenFlags)) return;
    }
    tried += (tried.empty() ? "" : " or ") + std::string(name);
  }
  if (!obstacle.empty()) fail(ErrorCode::unavailable, "{} cannot be loaded ({}); {}", purpose, obstacle, remedy);
  fail(ErrorCode::unavailable, "{} was not found (no {} on the loader's path, in CUDA_HOME or in NVIDIA's wheels); {}",
       purpose, tried, remedy);
}

std::string SharedLibrary::path() const {
  const link_map* map = nullptr;
  return ::dlinfo(handle_, RTLD_DI_LINKMAP, static_cast<void*>(&map)) == 0 ? map->l_name : name_;
}

std::shared_ptr<const SharedLibrary> SharedLibrary::copy() const {
  // The loader tells libraries apart by their files, so the copy needs one, whose name stays taken while it is loaded.
  const int descriptor = ::memfd_create("tiercel-library", MFD_CLOEXEC);
  const std::shared_ptr<SharedLibrary> copy(new SharedLibrary(*this), [descriptor](const SharedLibrary* library) {
    if (library->handle_ != nullptr) ::dlclose(library->handle_);
    ::close(descriptor);
    delete library;
  });
  copy->handle_ = nullptr;
  const std::string original = path();
  const std::string file = fmt::format("/proc/self/fd/{}", descriptor);
  std::error_code problem;
  if (std::filesystem::last_write_time(original, problem) != written_)
    fail(ErrorCode::unavailable, "{} has been replaced since it was loaded", original);
  // Writing past this limit would end the process.
  if (rlimit limit{}; ::getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY)
    fail(ErrorCode::unavailable, "{} is not copied, since the size of files is limited", original);
  if (!std::filesystem::copy_file(original, file, std::filesystem::copy_options::overwrite_existing, problem))
    fail(ErrorCode::unavailable, "{} cannot be copied: {}", original, problem.message());
  load_companions(original);
  copy->handle_ = ::dlopen(file.c_str(), kOpenFlags);
  if (copy->handle_ == nullptr)
    fail(ErrorCode::unavailable, "a copy of {} cannot be loaded: {}", original, ::dlerror());
  return copy;
}

bool SharedLibrary::has(const char* symbol) const { return ::dlsym(handle_, symbol) != nullptr; }

void* SharedLibrary::address_of(const char* symbol) const {
  void* address = ::dlsym(handle_, symbol);
  if (address == nullptr) {
    fail(ErrorCode::unavailable, "{} has no function {}; install a newer version of it", path(), symbol);
  }
  return address;
}

}  // namespace tiercel
