#include "plan/joins.h"

#include <algorithm>

namespace tiercel::plan {
namespace {

/// Whether `pool` takes the maxima of 2×2 squares of a whole NHWC tensor, as it lies in its buffer.
bool halves_image(const Kernel& pool) {
  const auto* op = pool.anchored_by<ir::WindowReduce>();
  if (op == nullptr || op->combine != ir::ScalarOp::max || op->windows.size() != 4) return false;
  const Shape& image = pool.operands[0].space;
  const Address* address = pool.operands[0].as_load();
  return address != nullptr && is_dense(*address, image) &&
         op->windows == std::vector<ir::Window>{{1, 1, 1, 0, image[0]},
                                                {2, 2, 1, 0, image[1] / 2},
                                                {2, 2, 1, 0, image[2] / 2},
                                                {1, 1, 1, 0, image[3]}};
}

bool only_stores_convolution(const Kernel& kernel, const Shape& image) {
  const ScalarProgram& epilogue = kernel.epilogue;
  return kernel.anchored_by<ir::Conv>() != nullptr && !kernel.pools_result && epilogue.space == image &&
         epilogue.instructions.size() == 1 && epilogue.stores.size() == 1 &&
         is_dense(epilogue.stores[0].address, image);
}

bool may_pair(const Kernel& first, const Kernel& next) {
  if (first.anchored_by<ir::Conv>() != nullptr) {
    // The second reads beyond the pixels that it writes, so it must not overwrite what the first still needs.
    std::vector<int> overwritten;
    std::ranges::set_intersection(first.reads(), next.writes(), std::back_inserter(overwritten));
    return overwritten.empty() &&
           (next.anchored_by<ir::Conv>() != nullptr || next.anchored_by<ir::WindowReduce>() != nullptr);
  }
  const auto is_product = [](const Kernel& x) { return x.anchored_by<ir::MatMul>() != nullptr; };
  const auto is_either = [&](const Kernel& x) { return is_product(x) || x.anchored_by<ir::Norm>() != nullptr; };
  return is_either(first) && is_either(next) && (is_product(first) || is_product(next));
}

}  // namespace

void fuse_pools(Schedule& schedule, const FusionPolicy& policy) {
  std::vector<int> users(schedule.buffers.size());
  std::vector<Kernel*> writer(schedule.buffers.size());
  for (Kernel& kernel : schedule.kernels) {
    for (const int buffer : kernel.reads()) ++users[buffer];
    for (const int buffer : kernel.writes()) {
      ++users[buffer];
      writer[buffer] = &kernel;
    }
  }
  for (Kernel& pool : schedule.kernels) {
    if (!halves_image(pool)) continue;
    const int between = pool.operands[0].as_load()->buffer;
    if (schedule.buffers[between].kind != KernelBuffer::Kind::temporary || users[between] != 2) continue;
    Kernel* conv = writer[between];
    if (conv == nullptr || !only_stores_convolution(*conv, pool.operands[0].space)) continue;
    Kernel joined{conv->anchor, conv->operands, pool.epilogue, conv->origins, true};
    ir::merge_origins(joined.origins, pool.origins);
    if (std::ranges::binary_search(joined.reads(), between) || !policy.takes_pooled(schedule, joined)) continue;
    pool = std::move(joined);
    conv->epilogue.stores.clear();
  }
  std::erase_if(schedule.kernels, [](const Kernel& kernel) { return kernel.epilogue.stores.empty(); });
}

std::vector<KernelPair> find_pairs(const Schedule& schedule) {
  std::vector<int> readers(schedule.buffers.size());
  std::vector<int> stores(schedule.buffers.size());
  for (const Kernel& kernel : schedule.kernels) {
    for (const int buffer : kernel.reads()) ++readers[buffer];
    for (const Store& store : kernel.epilogue.stores) ++stores[store.address.buffer];
  }
  std::vector<KernelPair> pairs;
  for (std::size_t i = 0; i + 1 < schedule.kernels.size(); ++i) {
    const Kernel& first = schedule.kernels[i];
    const Kernel& next = schedule.kernels[i + 1];
    if (!may_pair(first, next)) continue;
    std::vector<int> shared;
    std::ranges::set_intersection(first.writes(), next.reads(), std::back_inserter(shared));
    if (shared.size() != 1 || stores[shared[0]] != 1) continue;
    const bool is_temporary = schedule.buffers[shared[0]].kind == KernelBuffer::Kind::temporary;
    pairs.push_back({i, shared[0], is_temporary && readers[shared[0]] == 1});
  }
  return pairs;
}

}  // namespace tiercel::plan
