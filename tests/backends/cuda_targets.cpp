#ifdef TIERCEL_WITH_CUDA

#include <cstdlib>
#include <filesystem>

#include "backends/suite.h"
#include "core/fail.h"
#include "cuda/backend.h"
#include "device/cuda/device.h"
#include "device/cuda/transfer.h"
#include "tiercel/error.h"

namespace tiercel::test {
namespace {

/// The suite compiles most kernels many times over, so they are kept beside the test program.
class WithCache final : public plan::Backend {
 public:
  explicit WithCache(std::unique_ptr<plan::Backend> backend) : backend_(std::move(backend)) {}

  std::unique_ptr<plan::Executable> compile(const ir::Graph& graph, const plan::CompileOptions& options) override {
    plan::CompileOptions cached = options;
    cached.cache_directory = std::filesystem::read_symlink("/proc/self/exe").parent_path() / "kernel-cache";
    return backend_->compile(graph, cached);
  }
  ir::Graph optimize(const ir::Graph& graph, const plan::CompileOptions& options) const override {
    return backend_->optimize(graph, options);
  }
  std::unique_ptr<plan::Executable> restore(std::span<const std::byte> plan) override {
    return backend_->restore(plan);
  }

 private:
  std::unique_ptr<plan::Backend> backend_;
};

/// There are thousands of kernels, so the graphs take turns at the tactics unless all are asked for.
int stride_for(int turns) {
  return std::getenv("TIERCEL_EVERY_KERNEL") != nullptr ? 1 : turns;  // NOLINT(concurrency-mt-unsafe)
}

Target on_gpu(Precision precision, double tolerance, int turns) {
  Target target{.name = std::string(to_string(precision)), .precision = precision, .tolerance = tolerance};
  target.products_only = precision == Precision::tf32;
  target.tactic_stride = stride_for(turns);
  try {
    cuda::describe_device(0);
  } catch (const Error& error) {
    target.skip_reason = error.what();
  }
  target.make_backend = [] { return std::make_unique<WithCache>(cuda::make_backend(cuda::Device::open(0))); };
  target.upload = [](std::span<const std::byte> bytes) {
    const auto device = cuda::Device::open(0);
    const cuda::Device::Scope scope(*device);
    std::shared_ptr<std::byte> memory = device->allocate(bytes.size());
    cuda::copy_and_wait(memory.get(), bytes.data(), bytes.size(), nullptr);
    return memory;
  };
  target.download = [](const std::byte* from, std::span<std::byte> to) {
    const cuda::Device::Scope scope(*cuda::Device::open(0));
    cuda::copy_and_wait(to.data(), from, to.size(), nullptr);
  };
  return target;
}

/// Plans every tactic within an architecture's limits, and compiles a share of them. That needs NVRTC but no GPU.
Target compiled_for(int architecture, Precision precision, int turns) {
  Target target{.name = fmt::format("CompiledForSm{}In{}", architecture, to_string(precision)),
                .precision = precision,
                .compile_only = true};
  target.products_only = architecture != 90 || precision != Precision::fp16;
  target.tactic_stride = stride_for(turns);
  if (architecture != 90) target.graph_stride = stride_for(turns) > 1 ? 50 : 1;
  target.make_backend = [architecture] {
    return std::make_unique<WithCache>(cuda::make_offline_backend(architecture, /*optimizes=*/false));
  };
  return target;
}

std::vector<Target> gpu_targets() {
  // Each tolerance is about 16 times the rounding error of its type.
  std::vector targets{on_gpu(Precision::fp32, 2e-5, 3),      on_gpu(Precision::tf32, 8e-3, 3),
                      on_gpu(Precision::fp16, 8e-3, 1),      on_gpu(Precision::bf16, 6e-2, 4),
                      compiled_for(90, Precision::tf32, 24), compiled_for(90, Precision::fp32, 24),
                      compiled_for(86, Precision::fp32, 8),  compiled_for(75, Precision::fp32, 2)};
  for (const cuda::Capabilities& gpu : cuda::known_architectures())
    targets.push_back(compiled_for(gpu.architecture, Precision::fp16, 8));
  return targets;
}

INSTANTIATE_TEST_SUITE_P(Cuda, Backends, testing::ValuesIn(gpu_targets()), Backends::name_of);

}  // namespace
}  // namespace tiercel::test

#endif
