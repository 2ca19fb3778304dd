#include "cuda/run/kernel_code.h"

#include <gtest/gtest.h>

#include "cuda/tactics/tactic.h"
#include "cuda/tune/compiler.h"
#include "newest_architecture.h"

namespace tiercel::test {
namespace {

constexpr std::string_view kPtx = R"(// .entry add(.param .u64 x)
/* a comment */ .version 8.0
.target sm_75
.func (.param .b32 result) helper(.param .b32 x) { ret; }
.visible .entry add_one(.param .u64 x) { ret; }
.visible .entry idle { ret; }
.visible .entry add(
  .param .u64 .ptr .global .align 16 x,  // .param, in a comment (with brackets)
  .param.u32 count,.param .align 8 .b8 pair[16]
) .reqntid 128 { .param .b32 argument; ret; }
)";

TEST(KernelCode, TellsSourceFromWhatTheDriverLoads) {
  EXPECT_FALSE(cuda::is_cuda_source(kPtx));
  EXPECT_FALSE(cuda::is_cuda_source("\177ELF"));
  EXPECT_FALSE(cuda::is_cuda_source("\x50\xED\x55\xBA"));
  for (const char* source : {"", "/* .version", "// .version 8.0\n__global__ void k() {}"})
    EXPECT_TRUE(cuda::is_cuda_source(source)) << source;
}

TEST(KernelCode, CountsParametersInPtx) {
  EXPECT_EQ(cuda::count_parameters(kPtx, "add"), 3);
  EXPECT_EQ(cuda::count_parameters(kPtx, "add_one"), 1);
  for (const char* entry : {"idle", "helper", "ad"}) EXPECT_EQ(cuda::count_parameters(kPtx, entry), std::nullopt);
}

TEST(KernelCode, CountsParametersInCubins) {
  const plan::CompileOptions options;
  for (const int architecture : {75, 90, newest_architecture()}) {
    for (const auto& [entry, count] : {std::pair{"add<float>", 4}, {"large", 2}}) {
      cuda::KernelLaunch launch{.entry = entry, .source = R"(
          template <class T> __global__ void add(const T* x, int unused, int amount, T* y) { *y = *x + amount; }
          struct Table { float values[2000]; };
          __global__ void large(Table table, float* y) { *y = table.values[threadIdx.x]; })"};
      launch.plugin = {.id = "test::p", .is_source = true};
      cuda::Compiler compiler(architecture, options);
      compiler.adopt_plugin(launch);
      const std::string& cubin = compiler.code(launch.source);
      EXPECT_EQ(cuda::count_parameters(cubin, launch.entry), count) << entry << " for sm_" << architecture;
      EXPECT_EQ(cuda::count_parameters(cubin, "absent"), std::nullopt);
      EXPECT_EQ(cuda::count_parameters(cubin.substr(0, 100), launch.entry), std::nullopt);
    }
  }
}

}  // namespace
}  // namespace tiercel::test
