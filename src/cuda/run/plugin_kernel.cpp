#include "cuda/run/plugin_kernel.h"

#include <algorithm>
#include <array>
#include <limits>

#include "core/fail.h"
#include "core/log.h"
#include "cuda/run/kernel_code.h"
#include "device/cuda/driver.h"

namespace tiercel::cuda {
namespace {

/// Triton gives its kernels scratch pointers after their own parameters. They get nulls.
constexpr std::size_t kMostHiddenPointers = 4;
constexpr std::int64_t kMostThreads = 1024;

[[noreturn]] void refuse_kernel(const KernelLaunch& launch, const std::string& problem) {
  fail(ErrorCode::invalid_argument, "the kernel '{}' of the plugin '{}' {}", launch.entry, launch.plugin.id, problem);
}

std::string text_of_result(CUresult result) {
  const char* text = nullptr;
  return driver().cuGetErrorString(result, &text) == CUDA_SUCCESS ? text : "an unknown error";
}

std::string describe_arguments(const KernelLaunch& launch) {
  const PluginLaunch& plugin = launch.plugin;
  return fmt::format("{} pointers to inputs, {} int32 values, and {} pointers to outputs and workspace", plugin.inputs,
                     plugin.arguments.size(), launch.slots.size() - plugin.inputs);
}

/// For drivers before CUDA 12.4, which cannot tell a kernel's parameters.
void check_parameter_count(const KernelLaunch& launch, std::optional<std::size_t> count) {
  const PluginLaunch& plugin = launch.plugin;
  if (!count) {
    return log_warning(
        fmt::format("the parameters of the kernel '{}' of the plugin '{}' go unchecked, which takes a "
                    "driver for CUDA 12.4",
                    launch.entry, plugin.id));
  }
  const std::size_t passed = launch.slots.size() + plugin.arguments.size();
  if (*count >= passed && *count <= passed + (plugin.is_source ? 0 : kMostHiddenPointers)) return;
  refuse_kernel(launch, fmt::format("has {} parameters, but is given {}", *count, describe_arguments(launch)));
}

void check_parameters(const KernelLaunch& launch, const std::string& code, CUfunction function) {
  // The driver tells the count only by refusing an index, which compute-sanitizer reports as an error.
  const std::optional<std::size_t> count = count_parameters(code, launch.entry);
  if (driver().cuFuncGetParamInfo == nullptr) return check_parameter_count(launch, count);
  std::vector<std::size_t> found;
  std::size_t offset = 0;
  std::size_t bytes = 0;
  while (found.size() != count && driver().cuFuncGetParamInfo(function, found.size(), &offset, &bytes) == CUDA_SUCCESS)
    found.push_back(bytes);

  const PluginLaunch& plugin = launch.plugin;
  std::vector<std::size_t> passed(launch.slots.size(), sizeof(void*));
  passed.insert(passed.begin() + plugin.inputs, plugin.arguments.size(), sizeof(std::int32_t));
  if (!plugin.is_source && found.size() > passed.size() && found.size() <= passed.size() + kMostHiddenPointers) {
    passed.resize(found.size(), sizeof(void*));
  }
  if (found == passed) return;
  std::string sizes;
  for (const std::size_t size : found) sizes += fmt::format("{}{}", sizes.empty() ? "" : ", ", size);
  refuse_kernel(launch,
                fmt::format("has parameters of ({}) bytes, but is given {}", sizes, describe_arguments(launch)));
}

}  // namespace

CUmodule load_plugin_module(const KernelLaunch& launch, const std::string& code) {
  constexpr std::uintptr_t kLogBytes = 4096;
  std::string log(kLogBytes + 1, '\0');
  std::array options{CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver takes numbers so.
  std::array<void*, 2> values{log.data(), reinterpret_cast<void*>(kLogBytes)};
  CUmodule module = nullptr;
  const CUresult result =
      driver().cuModuleLoadDataEx(&module, code.c_str(), options.size(), options.data(), values.data());
  if (launch.plugin.is_source) check_code(result, "cuModuleLoadDataEx");
  if (result != CUDA_SUCCESS) {
    refuse_kernel(launch, fmt::format("does not load on this GPU: {}{}{}", text_of_result(result),
                                      log[0] != '\0' ? "\n" : "", log.c_str()));
  }
  return module;
}

CUfunction load_plugin_function(const KernelLaunch& launch, const std::string& code, CUmodule module,
                                const DeviceDescription& device) {
  CUfunction function = nullptr;
  const CUresult result = driver().cuModuleGetFunction(&function, module, launch.entry.c_str());
  if (result == CUDA_ERROR_NOT_FOUND) refuse_kernel(launch, "is not in its code; check the name");
  if (result != CUDA_SUCCESS) refuse_kernel(launch, "does not load on this GPU: " + text_of_result(result));
  check_parameters(launch, code, function);
  if (launch.plugin.geometry.back() != 0) {
    int fixed = 0;
    TIERCEL_CU(cuFuncGetAttribute, &fixed, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function);
    TIERCEL_CU(cuFuncSetAttribute, function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
               device.shared_bytes_per_block - fixed);
  }
  return function;
}

void with_plugin_parameters(const KernelLaunch& launch, CUfunction function, std::span<std::byte* const> pointers,
                            std::span<const std::int64_t> sizes,
                            const std::function<void(const CUDA_KERNEL_NODE_PARAMS&)>& use) {
  using Limits = std::numeric_limits<std::int32_t>;
  const Dims geometry = evaluate(launch.plugin.geometry, sizes);
  if (std::ranges::count(std::span(geometry).first(3), 0) > 0) return;
  const auto refuse_launch = [&](const char* cause) {
    refuse_kernel(launch, fmt::format("cannot be launched with the grid {}, the block {} and {} shared bytes: {}",
                                      to_string(to_shape(std::span(geometry).first(3))),
                                      to_string(to_shape(std::span(geometry).subspan(3, 3))), geometry.back(), cause));
  };
  if (std::ranges::min(geometry) < 0 || std::ranges::max(geometry) > Limits::max())
    refuse_launch("one is out of range");
  const Dims block(geometry.begin() + 3, geometry.begin() + 6);
  if (std::ranges::min(block) == 0 || std::ranges::max(block) > kMostThreads || element_count(block) > kMostThreads) {
    refuse_launch("a block has from 1 to 1024 threads");
  }

  // A parameter of four bytes reads the low half of its word.
  std::vector<std::int64_t> words;
  words.reserve(launch.slots.size());
  for (const int slot : launch.slots) words.push_back(reinterpret_cast<std::int64_t>(pointers[slot]));
  const Dims arguments = evaluate(launch.plugin.arguments, sizes);
  for (const std::int64_t argument : arguments) {
    if (argument < Limits::min() || argument > Limits::max()) {
      refuse_kernel(launch, fmt::format("would get the argument {}, which int32 cannot hold", argument));
    }
  }
  words.insert(words.begin() + launch.plugin.inputs, arguments.begin(), arguments.end());
  words.resize(words.size() + kMostHiddenPointers);
  std::vector<void*> addresses;
  addresses.reserve(words.size());
  for (std::int64_t& word : words) addresses.push_back(&word);
  const std::vector<unsigned> numbers(geometry.begin(), geometry.end());
  try {
    use({function, numbers[0], numbers[1], numbers[2], numbers[3], numbers[4], numbers[5], numbers[6],
         addresses.data()});
  } catch (const Error& error) {
    if (error.code() != ErrorCode::device) throw;
    refuse_launch(error.what());
  }
}

}  // namespace tiercel::cuda
