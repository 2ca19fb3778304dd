#include "cuda/plan/fuse_pools.h"

#include <algorithm>

#include "cuda/tactics/programs.h"

namespace tiercel::cuda {
namespace {

/// Whether `pool` takes the maxima of 2×2 squares of a whole NHWC tensor, as it lies in its buffer.
bool halves_image(const plan::Kernel& pool) {
  const auto* op = pool.anchored_by<ir::WindowReduce>();
  if (op == nullptr || op->combine != ir::ScalarOp::max || op->windows.size() != 4) return false;
  const Shape& image = pool.operands[0].space;
  const plan::Address* address = pool.operands[0].as_load();
  return address != nullptr && is_dense(*address, image) &&
         op->windows == std::vector<ir::Window>{{1, 1, 1, 0, image[0]},
                                                {2, 2, 1, 0, image[1] / 2},
                                                {2, 2, 1, 0, image[2] / 2},
                                                {1, 1, 1, 0, image[3]}};
}

bool only_stores_convolution(const plan::Kernel& kernel, const Shape& image) {
  const plan::ScalarProgram& epilogue = kernel.epilogue;
  return kernel.anchored_by<ir::Conv>() != nullptr && !is_pooled(kernel) && epilogue.space == image &&
         epilogue.instructions.size() == 1 && epilogue.stores.size() == 1 &&
         is_dense(epilogue.stores[0].address, image);
}

}  // namespace

bool is_pooled(const plan::Kernel& kernel) {
  const auto* conv = kernel.anchored_by<ir::Conv>();
  return conv != nullptr && conv->windows.size() == 2 && conv->windows[0].output != kernel.epilogue.space[1];
}

void fuse_pools(plan::Schedule& schedule, const std::function<bool(const plan::Kernel&)>& has_fast_kernel) {
  std::vector<int> users(schedule.buffers.size());
  std::vector<plan::Kernel*> writer(schedule.buffers.size());
  for (plan::Kernel& kernel : schedule.kernels) {
    for (const int buffer : kernel.reads()) ++users[buffer];
    for (const int buffer : kernel.writes()) {
      ++users[buffer];
      writer[buffer] = &kernel;
    }
  }
  for (plan::Kernel& pool : schedule.kernels) {
    if (!halves_image(pool)) continue;
    const int between = pool.operands[0].as_load()->buffer;
    if (schedule.buffers[between].kind != plan::KernelBuffer::Kind::temporary || users[between] != 2) continue;
    plan::Kernel* conv = writer[between];
    if (conv == nullptr || !only_stores_convolution(*conv, pool.operands[0].space)) continue;
    plan::Kernel joined{conv->anchor, conv->operands, pool.epilogue, conv->origins};
    ir::merge_origins(joined.origins, pool.origins);
    if (std::ranges::binary_search(joined.reads(), between) || !is_pooled(joined) || !has_fast_kernel(joined)) continue;
    pool = std::move(joined);
    conv->epilogue.stores.clear();
  }
  std::erase_if(schedule.kernels, [](const plan::Kernel& kernel) { return kernel.epilogue.stores.empty(); });
}

}  // namespace tiercel::cuda
