#include "cuda/run/conditional_graph.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <utility>

#include "device/cuda/driver.h"
#include "plan/fault_word.h"

namespace tiercel::cuda {
namespace {

/// CUgraphNodeParams for a conditional node, which the headers of CUDA 12.2 lack.
struct ConditionalParameters {
  int node_type = 13;
  std::array<int, 3> reserved{};
  cuuint64_t handle = 0;
  int repeats = 0;
  unsigned body_count = 1;
  CUgraph* bodies = nullptr;
  CUcontext context = nullptr;
  std::array<std::int64_t, 26> padding{};
};

#if CUDA_VERSION >= 12040
static_assert(sizeof(ConditionalParameters) == sizeof(CUgraphNodeParams) &&
              offsetof(ConditionalParameters, context) == offsetof(CUgraphNodeParams, conditional.ctx));
static_assert(ConditionalParameters().node_type == CU_GRAPH_NODE_TYPE_CONDITIONAL && CU_GRAPH_COND_TYPE_IF == 0 &&
              CU_GRAPH_COND_TYPE_WHILE == 1);
#endif

CUcontext current_context() {
  CUcontext context = nullptr;
  TIERCEL_CU(cuCtxGetCurrent, &context);
  return context;
}

constexpr unsigned kSteeringThreads = 512;

}  // namespace

/// The argument of `steer.cuh`.
struct ConditionalGraph::Steering {
  enum class Decision : std::int32_t { none, branch, first_step, next_step };  // NOLINT(performance-enum-size)
  struct Move {
    plan::DeviceCopy copy;
    std::size_t step_bytes;  ///< How much further on it lands in each step.
  };

  std::array<Move, 16> moves{};
  std::int32_t move_count = 0;
  Decision decision = Decision::none;
  std::array<cuuint64_t, 2> handles{};  ///< A branch sets the second to the opposite of the first.
  const void* condition = nullptr;
  const void* most_steps = nullptr;
  void* step = nullptr;
  const void* faults = nullptr;
};

bool has_conditional_nodes() {
  constexpr int kFirstWithLoops = 12040;
  return driver().version >= kFirstWithLoops && driver().cuGraphConditionalHandleCreate != nullptr &&
         driver().cuGraphAddNode_v1 != nullptr;
}

ConditionalGraph::ConditionalGraph(std::shared_ptr<Device> device, CUfunction steer, CUstream stream)
    : device_(std::move(device)), steer_(steer) {
  const Device::Scope scope(*device_);
  if (is_capturing(stream)) {
    place_ = capture_on(stream);
  } else {
    TIERCEL_CU(cuGraphCreate, &own_graph_, 0);
    place_.graph = own_graph_;
  }
}

ConditionalGraph::~ConditionalGraph() {
  const Device::Scope scope(*device_, std::nothrow);
  if (!scope.active()) return;
  const RelaxedCapture relaxed;
  if (executable_ != nullptr) driver().cuGraphExecDestroy(executable_);
  if (own_graph_ != nullptr) driver().cuGraphDestroy(own_graph_);
}

void ConditionalGraph::add_copy(const plan::DeviceCopy& copy) {
  const Device::Scope scope(*device_);
  add_steering({}, {copy});
}

// One node with two bodies would need CUDA 12.8.
void ConditionalGraph::add_branch(const void* condition, const Body& then_branch, const Body& else_branch) {
  const Device::Scope scope(*device_);
  const RelaxedCapture relaxed;
  const Steering steering{
      .decision = Steering::Decision::branch, .handles = {new_handle(), new_handle()}, .condition = condition};
  add_steering(steering, {});
  add_conditional(steering.handles[0], false, then_branch);
  add_conditional(steering.handles[1], false, else_branch);
}

void ConditionalGraph::add_loop(plan::LoopFrame& frame, const Body& body) {
  const Device::Scope scope(*device_);
  const RelaxedCapture relaxed;
  Steering steering{.decision = Steering::Decision::first_step,
                    .handles = {new_handle()},
                    .condition = frame.starts,
                    .most_steps = frame.most_steps,
                    .step = frame.step,
                    .faults = frame.faults != nullptr ? frame.faults->address() : nullptr};
  add_steering(steering, frame.first_states);
  add_conditional(steering.handles[0], true, [&] {
    body();
    steering.decision = Steering::Decision::next_step;
    steering.condition = frame.goes_on;
    add_steering(steering, frame.next_states, frame.rows);
  });
}

void ConditionalGraph::launch(std::uintptr_t stream) {
  const Device::Scope scope(*device_);
  auto* const on = reinterpret_cast<CUstream>(stream);  // NOLINT(performance-no-int-to-ptr)
  if (own_graph_ == nullptr) {
    keep_with_capture(on, std::make_shared<decltype(kept_)>(std::move(kept_)));
    // A recording ends in a conditional node.
    return continue_capture(on, place_.ends.front());
  }
  if (executable_ == nullptr) {
    const RelaxedCapture relaxed;
    TIERCEL_CU(cuGraphInstantiateWithFlags, &executable_, own_graph_, 0);
  }
  TIERCEL_CU(cuGraphLaunch, executable_, on);
}

cuuint64_t ConditionalGraph::new_handle() const {
  cuuint64_t handle = 0;
  TIERCEL_CU(cuGraphConditionalHandleCreate, &handle, place_.graph, current_context(), 0, 0);
  return handle;
}

void ConditionalGraph::add_conditional(cuuint64_t handle, bool repeats, const Body& body) {
  ConditionalParameters parameters{.handle = handle, .repeats = repeats ? 1 : 0, .context = current_context()};
  CUgraphNode node = nullptr;
  TIERCEL_CU(cuGraphAddNode_v1, &node, place_.graph, place_.ends.data(), place_.ends.size(), &parameters);
  CUgraph outer = std::exchange(place_, {parameters.bodies[0], {}}).graph;
  ++depth_;
  body();
  --depth_;
  place_ = {outer, {node}};
}

void ConditionalGraph::add_steering(const Steering& steering, const std::vector<plan::DeviceCopy>& copies,
                                    const std::vector<plan::DeviceCopy>& rows) {
  constexpr std::size_t kBytesOfABlock = std::size_t{kSteeringThreads} * 16;
  Steering next{.step = steering.step};
  std::size_t largest = 0;
  const auto blocks = [&] {
    return std::clamp<std::size_t>((largest + kBytesOfABlock - 1) / kBytesOfABlock, 1,
                                   4 * device_->description().multiprocessors);
  };
  const auto flush = [&] {
    add_kernel(next, blocks());
    next.move_count = 0;
    largest = 0;
  };
  for (const auto* list : {&copies, &rows}) {
    for (const plan::DeviceCopy& copy : *list) {
      if (next.move_count == std::ssize(next.moves)) flush();
      next.moves.at(next.move_count++) = {copy, list == &rows ? copy.bytes : 0};
      largest = std::max(largest, copy.bytes);
    }
  }
  // The first block would change the step's number while others still place rows by it.
  if (!rows.empty() && blocks() > 1) flush();
  Steering last = steering;
  last.moves = next.moves;
  last.move_count = next.move_count;
  add_kernel(last, blocks());
}

void ConditionalGraph::add_kernel(Steering steering, unsigned blocks) {
  void* only_argument = &steering;
  const CUDA_KERNEL_NODE_PARAMS parameters{steer_, blocks, 1, 1, kSteeringThreads, 1, 1, 0, &only_argument};
  CUgraphNode node = nullptr;
  TIERCEL_CU(cuGraphAddKernelNode, &node, place_.graph, place_.ends.data(), place_.ends.size(), &parameters);
  place_.ends = {node};
}

}  // namespace tiercel::cuda
