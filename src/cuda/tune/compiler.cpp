#include "cuda/tune/compiler.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <set>
#include <utility>

#include "core/fail.h"
#include "cuda/tactics/tactic.h"
#include "cuda/tune/nvrtc_library.h"
#include "device/cuda/driver.h"
#include "device/cuda/toolkit.h"

namespace tiercel::cuda {
namespace {

struct KernelFile {
  std::string_view name;
  std::string_view text;
};
constexpr KernelFile kKernelFiles[] = {
#include "kernel_files.inc"
};

void append_expanded(std::string& out, std::string_view text, std::set<std::string_view>& included) {
  constexpr std::string_view kDirective = "#include \"";
  for (std::size_t at = text.find(kDirective); at != std::string_view::npos; at = text.find(kDirective)) {
    const std::size_t end = text.find('"', at + kDirective.size());
    const std::string_view name = text.substr(at + kDirective.size(), end - at - kDirective.size());
    const auto* file = std::ranges::find(kKernelFiles, name, &KernelFile::name);
    out += text.substr(0, file != std::end(kKernelFiles) ? at : end + 1);
    if (file != std::end(kKernelFiles) && included.insert(name).second) append_expanded(out, file->text, included);
    text.remove_prefix(end + 1);
  }
  out += text;
}

/// Where a plugin may find CUDA's headers: beside NVRTC, in a toolkit or a wheel.
std::vector<std::string> include_options() {
  std::vector<std::filesystem::path> roots{std::filesystem::path(nvrtc_library().path()).parent_path().parent_path()};
  const char* const toolkits[] = {std::getenv("CUDA_HOME"), std::getenv("CUDA_PATH"), "/usr/local/cuda"};
  std::copy_if(std::begin(toolkits), std::end(toolkits), std::back_inserter(roots),
               [](const char* x) { return x != nullptr; });
  std::vector<std::string> options;
  for (const std::filesystem::path& root : roots) {
    for (const char* folder : {"include", "include/cccl"}) options.push_back("-I" + (root / folder).string());
  }
  return options;
}

}  // namespace

Compiler::Compiler(int architecture, const plan::CompileOptions& options, bool optimizes)
    : options_(&options),
      architecture_option_(
          fmt::format("--gpu-architecture=sm_{}{}", architecture, capabilities_of(architecture).has_wgmma ? "a" : "")),
      cache_(options.cache_directory, "kernels") {
  hurries_ = !optimizes && nvrtc_version() >= 13000;
  const std::string facts =
      fmt::format("{} {}{}", cuda_version_text(nvrtc_version()), architecture_option_, hurries_ ? " hurried" : "");
  fingerprint_ = digest(facts);
}

std::string Compiler::expanded(const std::string& source) {
  std::string text;
  std::set<std::string_view> included;
  append_expanded(text, source, included);
  return text;
}

std::string Compiler::key_of(const std::string& source) const { return digest(fingerprint_ + expanded(source)); }

void Compiler::request(const std::string& source) {
  const auto [entry, is_new] = code_.try_emplace(source);
  if (!is_new) return;
  if (auto cached = cache_.find(key_of(source))) {
    entry->second = std::move(*cached);
  } else {
    queue_.push_back(&*entry);
  }
}

void Compiler::request(const Tactic& tactic) {
  for (const Launch& launch : tactic.launches) {
    if (const auto* kernel = std::get_if<KernelLaunch>(&launch)) request(kernel->source);
  }
}

WorkAhead Compiler::start() {
  const std::size_t count = queue_.size();
  const auto pool = std::make_shared<NvrtcPool>(count);
  return {count, [this, pool, queue = std::exchange(queue_, {})](std::size_t number, std::size_t thread) {
            auto& [source, code] = *queue[number];
            code = compile(pool->for_thread(thread), source);
            cache_.keep(key_of(source), code);
          }};
}

void Compiler::finish() {
  const std::size_t count = queued();
  if (count == 0) return;
  const auto report = [&](std::size_t done) {
    if (options_->progress) options_->progress("compiling kernels", done, count);
  };
  report(0);
  start().wait_for(count, report);
  report(count);
}

std::string Compiler::compile(const Nvrtc& nvrtc, const std::string& source) const {
  std::vector<const char*> names;
  std::vector<const char*> texts;
  for (const KernelFile& file : kKernelFiles) {
    names.push_back(file.name.data());
    texts.push_back(file.text.data());
  }
  NvrtcProgram program(nvrtc, source, "kernel.cu", names, texts);

  std::vector options{architecture_option_.c_str(), "--std=c++17", "--device-as-default-execution-space", "-w"};
  if (hurries_) options.push_back("--Ofast-compile=max");
  const nvrtcResult result = program.compile(options);
  if (result == NVRTC_SUCCESS) return program.cubin();
  if (result != NVRTC_ERROR_COMPILATION) {
    fail(ErrorCode::unavailable, "NVRTC {} cannot compile with {}{}: {}", cuda_version_text(nvrtc_version()),
         architecture_option_, result == NVRTC_ERROR_INVALID_OPTION ? ", which may take a newer NVRTC" : "",
         program.log());
  }
  fail(ErrorCode::internal, "a generated kernel does not compile, please report it:\n{}\n{}", program.log(), source);
}

void Compiler::adopt_plugin(KernelLaunch& launch) {
  if (!launch.plugin.is_source) {
    code_.try_emplace(launch.source, launch.source);
    return;
  }
  const std::string key = digest(fmt::format("{} {}\n{}", fingerprint_, launch.entry, launch.source));
  if (!code_.contains(key)) {
    const std::optional<std::string> cached = cache_.find(key);
    code_[key] = cached ? *cached : compile_plugin(launch);
    if (!cached) cache_.keep(key, code_[key]);
  }
  const std::string& compiled = code_[key];
  const std::size_t newline = compiled.find('\n');
  launch.entry = compiled.substr(0, newline);
  launch.source = key + " code";
  code_.try_emplace(launch.source, compiled.substr(newline + 1));
}

std::string Compiler::compile_plugin(const KernelLaunch& launch) const {
  NvrtcProgram program(shared_nvrtc(), launch.source, "plugin.cu");
  program.add_name(launch.entry);
  const std::vector<std::string> includes = include_options();
  std::vector options{architecture_option_.c_str(), "--std=c++17", "--device-as-default-execution-space"};
  for (const std::string& option : includes) options.push_back(option.c_str());
  if (program.compile(options) != NVRTC_SUCCESS) {
    fail(ErrorCode::invalid_argument,
         "the code for the kernel '{}' of the plugin '{}' is neither PTX nor a cubin, and does not compile as CUDA "
         "C++:\n{}",
         launch.entry, launch.plugin.id, program.log());
  }
  return program.lowered_name(launch.entry) + "\n" + program.cubin();
}

}  // namespace tiercel::cuda
