#include "cuda/run/launch_graph.h"

#include <algorithm>

#include "core/fail.h"
#include "cuda/run/plugin_kernel.h"
#include "device/cuda/driver.h"

namespace tiercel::cuda {
namespace {

void launch_call(const PreparedCall& call, std::span<std::byte* const> pointers, CUstream stream) {
  if (stream == call.stream()) return call.launch(pointers);
  CUgraphExec graph = nullptr;
  TIERCEL_CU(cuGraphInstantiateWithFlags, &graph, call.record(pointers).get(), 0);
  const std::unique_ptr<CUgraphExec_st, decltype(&cuGraphExecDestroy)> owner(graph, driver().cuGraphExecDestroy);
  TIERCEL_CU(cuGraphLaunch, graph, stream);
}

}  // namespace

LaunchGraph::LaunchGraph(std::shared_ptr<Device> device, Dims sizes, FaultTarget faults)
    : device_(std::move(device)), sizes_(std::move(sizes)), faults_(faults) {
  TIERCEL_CU(cuGraphCreate, &graph_, 0);
}

LaunchGraph::LaunchGraph(std::shared_ptr<Device> device, Dims sizes, FaultTarget faults, const CaptureSoFar& place,
                         bool overlaps_kernels)
    : device_(std::move(device)),
      sizes_(std::move(sizes)),
      faults_(faults),
      graph_(place.graph),
      owns_graph_(false),
      overlaps_kernels_(overlaps_kernels),
      ends_(place.ends) {
  for (CUgraphNode end : place.ends) beginning_.push_back({end, false});
}

LaunchGraph::~LaunchGraph() {
  if (!owns_graph_) return;
  const Device::Scope scope(*device_, std::nothrow);
  if (!scope.active()) return;
  if (executable_ != nullptr) driver().cuGraphExecDestroy(executable_);
  driver().cuGraphDestroy(graph_);
}

void LaunchGraph::with_parameters(const GraphStep& step, std::size_t launch,
                                  const std::function<void(const CUDA_KERNEL_NODE_PARAMS&)>& use) const {
  const auto& kernel = std::get<KernelLaunch>(step.tactic->tactic->launches[launch]);
  if (kernel.is_plugin())
    return with_plugin_parameters(kernel, step.tactic->functions[launch], step.pointers, sizes_, use);
  const std::int64_t blocks = kernel.blocks.evaluate(sizes_);
  if (blocks == 0) return;
  if (blocks > std::numeric_limits<std::int32_t>::max()) {
    fail(ErrorCode::unsupported, "a tensor is too large for the GPU: its kernel would need {} blocks", blocks);
  }
  Arguments arguments = pack_arguments(kernel, *step.tactic, step.pointers, sizes_, faults_);
  void* only_argument = arguments.data();
  use({.func = step.tactic->functions[launch],
       .gridDimX = static_cast<unsigned>(blocks),
       .gridDimY = 1,
       .gridDimZ = 1,
       .blockDimX = static_cast<unsigned>(kernel.threads),
       .blockDimY = 1,
       .blockDimZ = 1,
       .sharedMemBytes = static_cast<unsigned>(
           blocks <= step.tactic->most_spread_blocks ? spreading_bytes(device_->description()) : kernel.shared_bytes),
       .kernelParams = &only_argument});
}

void LaunchGraph::connect(const Node& from, const Node& to) {
  // Tiercel's kernels wait for their predecessors themselves, so they may be launched ahead of time.
  add_edge(graph_, from.handle, to.handle,
           from.is_kernel && to.waits_by_itself && launches_ahead() && overlaps_kernels_);
  std::erase(ends_, from.handle);
}

void LaunchGraph::add(const LoadedTactic* tactic, std::vector<std::byte*> pointers, std::span<const int> predecessors) {
  GraphStep step{tactic, std::move(pointers), {}, predecessors.empty() ? beginning_ : std::vector<Node>()};
  for (const int earlier : predecessors) {
    for (const Node& node : steps_[earlier].ends) {
      if (std::ranges::count(step.ends, node.handle, &Node::handle) == 0) step.ends.push_back(node);
    }
  }
  for (std::size_t launch = 0; tactic != nullptr && launch < tactic->calls.size(); ++launch) {
    Node node{nullptr, tactic->calls[launch] == nullptr};
    if (node.is_kernel) {
      node.waits_by_itself = !std::get<KernelLaunch>(tactic->tactic->launches[launch]).is_plugin();
      with_parameters(step, launch, [&](const CUDA_KERNEL_NODE_PARAMS& parameters) {
        TIERCEL_CU(cuGraphAddKernelNode, &node.handle, graph_, nullptr, 0, &parameters);
      });
    } else {
      TIERCEL_CU(cuGraphAddChildGraphNode, &node.handle, graph_, nullptr, 0,
                 tactic->calls[launch]->record(step.pointers).get());
    }
    step.nodes.push_back(node.handle);
    if (node.handle == nullptr) continue;
    for (const Node& end : step.ends) connect(end, node);
    step.ends = {node};
    ends_.push_back(node.handle);
  }
  steps_.push_back(std::move(step));
}

void LaunchGraph::add(const Event& event, std::span<const int> predecessors) {
  add(nullptr, {}, predecessors);
  Node node{nullptr, false};
  TIERCEL_CU(cuGraphAddEventRecordNode, &node.handle, graph_, nullptr, 0, event.get());
  for (const Node& end : steps_.back().ends) connect(end, node);
  steps_.back().ends = {node};
}

void LaunchGraph::instantiate() { TIERCEL_CU(cuGraphInstantiateWithFlags, &executable_, graph_, 0); }

void LaunchGraph::repoint(int number, std::vector<std::byte*> pointers) {
  GraphStep& step = steps_[number];
  if (step.pointers == pointers) return;
  step.pointers = std::move(pointers);
  update_nodes(step);
}

bool LaunchGraph::resize(std::span<const std::int64_t> sizes,
                         const std::function<std::vector<std::byte*>(int step)>& pointers_of) {
  for (const GraphStep& step : steps_) {
    for (std::size_t launch = 0; launch < step.nodes.size(); ++launch) {
      const auto* kernel = std::get_if<KernelLaunch>(&step.tactic->tactic->launches[launch]);
      if (kernel == nullptr) continue;
      if (kernel->is_plugin() || (kernel->blocks.evaluate(sizes) == 0) != (step.nodes[launch] == nullptr)) return false;
    }
  }
  sizes_.assign(sizes.begin(), sizes.end());
  for (int number = 0; number < std::ssize(steps_); ++number) {
    steps_[number].pointers = pointers_of(number);
    update_nodes(steps_[number]);
  }
  return true;
}

void LaunchGraph::update_nodes(const GraphStep& step) {
  for (std::size_t launch = 0; launch < step.nodes.size(); ++launch) {
    if (step.tactic->calls[launch] != nullptr) {
      TIERCEL_CU(cuGraphExecChildGraphNodeSetParams, executable_, step.nodes[launch],
                 step.tactic->calls[launch]->record(step.pointers).get());
      continue;
    }
    with_parameters(step, launch, [&](const CUDA_KERNEL_NODE_PARAMS& parameters) {
      TIERCEL_CU(cuGraphExecKernelNodeSetParams, executable_, step.nodes[launch], &parameters);
    });
  }
}

void LaunchGraph::launch(CUstream stream) const { TIERCEL_CU(cuGraphLaunch, executable_, stream); }

void LaunchGraph::launch_step(std::size_t number, CUstream stream) const {
  const GraphStep& step = steps_[number];
  if (step.tactic != nullptr) launch_directly(*step.tactic, step.pointers, stream, false);
}

bool LaunchGraph::launch_directly(const LoadedTactic& tactic, std::vector<std::byte*> pointers, CUstream stream,
                                  bool follows_kernel) const {
  const GraphStep step{&tactic, std::move(pointers), {}, {}};
  for (std::size_t launch = 0; launch < tactic.calls.size(); ++launch) {
    if (tactic.calls[launch] != nullptr) {
      launch_call(*tactic.calls[launch], step.pointers, stream);
      follows_kernel = false;
      continue;
    }
    const bool is_own = !std::get<KernelLaunch>(tactic.tactic->launches[launch]).is_plugin();
    with_parameters(step, launch, [&](const CUDA_KERNEL_NODE_PARAMS& node) {
      CUlaunchAttribute ahead{.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION};
      ahead.value.programmaticStreamSerializationAllowed = 1;
      const unsigned attributes = follows_kernel && is_own && launches_ahead() ? 1 : 0;
      const CUlaunchConfig config{node.gridDimX,  node.gridDimY,       node.gridDimZ, node.blockDimX, node.blockDimY,
                                  node.blockDimZ, node.sharedMemBytes, stream,        &ahead,         attributes};
      TIERCEL_CU(cuLaunchKernelEx, &config, node.func, node.kernelParams, nullptr);
      follows_kernel = true;
    });
  }
  return follows_kernel;
}

}  // namespace tiercel::cuda
