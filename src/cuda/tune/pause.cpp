#include "cuda/tune/pause.h"

#include "device/cuda/driver.h"

namespace tiercel::cuda {

std::string Pause::source() { return "#include \"prelude.cuh\"\n#include \"idle.cuh\"\n"; }

Pause::Pause(const Compiler& compiler, Loader& loader, CUstream stream, double microseconds)
    : function_(loader.function(compiler.code(source()), "idle")),
      stream_(stream),
      nanoseconds_(static_cast<std::uint64_t>(1e3 * microseconds)) {}

void Pause::launch(std::span<std::byte* const> /*pointers*/) const {
  std::uint64_t nanoseconds = nanoseconds_;
  void* argument = &nanoseconds;
  const CUlaunchConfig config{1, 1, 1, 1, 1, 1, 0, stream_, nullptr, 0};
  TIERCEL_CU(cuLaunchKernelEx, &config, function_, &argument, nullptr);
}

GraphOwner Pause::record(std::span<std::byte* const> /*pointers*/) const {
  CUgraph created = nullptr;
  TIERCEL_CU(cuGraphCreate, &created, 0);
  GraphOwner graph(created, driver().cuGraphDestroy);
  std::uint64_t nanoseconds = nanoseconds_;
  void* argument = &nanoseconds;
  const CUDA_KERNEL_NODE_PARAMS parameters{function_, 1, 1, 1, 1, 1, 1, 0, &argument};
  CUgraphNode node = nullptr;
  TIERCEL_CU(cuGraphAddKernelNode, &node, created, nullptr, 0, &parameters);
  return graph;
}

}  // namespace tiercel::cuda
