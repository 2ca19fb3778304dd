#include <gtest/gtest.h>
#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <future>
#include <sstream>
#include <thread>

#include "cuda/tune/nvrtc_library.h"
#include "device/cuda/toolkit.h"
#include "tiercel/error.h"

namespace tiercel::test {
namespace {

constexpr std::size_t kManyKernels = 1000;
constexpr std::size_t kLateThread = 15;

/// On a thread that then ends, as the pool asks.
std::string code_by(const cuda::Nvrtc& nvrtc) {
  const auto compile = [&] {
    cuda::NvrtcProgram program(nvrtc, "extern \"C\" __global__ void wave(float* x) { *x = sinf(*x); }", "wave.cu");
    EXPECT_EQ(program.compile({"--gpu-architecture=sm_80"}), NVRTC_SUCCESS) << program.log();
    return program.cubin();
  };
  return std::async(std::launch::async, compile).get();
}

bool has_copy_mapped() {
  std::ostringstream maps;
  maps << std::ifstream("/proc/self/maps").rdbuf();
  return maps.str().find("tiercel-library") != std::string::npos;
}

auto open_files() { return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {}); }

TEST(NvrtcPool, ACopyGivesTheSameCodeAndLeavesWithThePool) {
  const std::string expected = code_by(cuda::shared_nvrtc());
  const auto files = open_files();
  for (int round = 0; round < 2; ++round) {
    {
      cuda::NvrtcPool pool(kManyKernels);
      const cuda::Nvrtc& copy = *std::async(std::launch::async, [&] { return &pool.for_thread(kLateThread); }).get();
      EXPECT_NE(copy.nvrtcCompileProgram, cuda::shared_nvrtc().nvrtcCompileProgram);
      EXPECT_EQ(code_by(copy), expected);
      EXPECT_TRUE(has_copy_mapped());
    }
    EXPECT_FALSE(has_copy_mapped());
    EXPECT_EQ(open_files(), files);
  }
}

TEST(NvrtcPool, CompilingAtOnceLeavesSignalsAndTheStacksLimitAsTheyWere) {
  struct sigaction usual{};
  struct sigaction own{};
  own.sa_sigaction = [](int, siginfo_t*, void*) {};
  own.sa_flags = SA_SIGINFO;
  ASSERT_EQ(sigaction(SIGTERM, &own, &usual), 0);
  rlimit before{};
  ASSERT_EQ(getrlimit(RLIMIT_STACK, &before), 0);
  {
    cuda::NvrtcPool pool(kManyKernels);
    std::vector<std::jthread> threads;
    for (std::size_t i = 0; i <= kLateThread; ++i) threads.emplace_back([&pool, i] { code_by(pool.for_thread(i)); });
  }
  struct sigaction found{};
  ASSERT_EQ(sigaction(SIGTERM, &usual, &found), 0);
  EXPECT_EQ(found.sa_sigaction, own.sa_sigaction);
  EXPECT_EQ(found.sa_flags & (SA_SIGINFO | SA_RESTART), SA_SIGINFO);
  rlimit after{};
  ASSERT_EQ(getrlimit(RLIMIT_STACK, &after), 0);
  EXPECT_EQ(after.rlim_cur, before.rlim_cur);
}

TEST(NvrtcPool, TheOwnersThreadAndASmallBatchNeedNoCopy) {
  EXPECT_EQ(&cuda::NvrtcPool(kManyKernels).for_thread(0), &cuda::shared_nvrtc());
  EXPECT_EQ(&cuda::NvrtcPool(8).for_thread(kLateThread), &cuda::shared_nvrtc());
}

TEST(NvrtcPool, ALibraryThatWasUpgradedMeanwhileIsNotCopied) {
  namespace fs = std::filesystem;
  const fs::path file =
      fs::read_symlink("/proc/self/exe").parent_path() / ("upgraded-" + std::to_string(getpid()) + ".so");
  fs::copy_file(cuda::nvrtc_library().path(), file);
  const SharedLibrary library(std::array{file.c_str()}, "NVRTC", "");
  EXPECT_NO_THROW(static_cast<void>(library.copy()));
  fs::last_write_time(file, fs::last_write_time(file) + std::chrono::hours(1));
  EXPECT_THROW(static_cast<void>(library.copy()), Error);
  fs::remove(file);
}

TEST(NvrtcPool, ThreadsShareWhereNoCopyCanBeWritten) {
  rlimit usual{};
  ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &usual), 0);
  const rlimit small{.rlim_cur = 1U << 20U, .rlim_max = usual.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &small), 0);
  cuda::NvrtcPool pool(kManyKernels);
  const cuda::Nvrtc& found = pool.for_thread(kLateThread);
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &usual), 0);
  EXPECT_EQ(&found, &cuda::shared_nvrtc());
}

}  // namespace
}  // namespace tiercel::test
