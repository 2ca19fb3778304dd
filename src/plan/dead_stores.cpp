#include "plan/dead_stores.h"

#include <algorithm>

namespace tiercel::plan {

void remove_dead_stores(Schedule& schedule) {
  std::vector<bool> is_read(schedule.buffers.size());
  for (auto kernel = schedule.kernels.rbegin(); kernel != schedule.kernels.rend(); ++kernel) {
    ScalarProgram& epilogue = kernel->epilogue;
    // Such a kernel writes all its results, read or not.
    if (kernel->anchor && ir::stands_alone(*kernel->anchor)) {
      for (const int buffer : kernel->writes()) is_read[buffer] = true;
    }
    std::erase_if(epilogue.stores, [&](const Store& store) {
      const int buffer = store.address.buffer;
      return product(epilogue.space) == 0 || ir::never_holds(store.address.guards) ||
             (schedule.buffers[buffer].kind == KernelBuffer::Kind::temporary && !is_read[buffer]);
    });
    if (epilogue.stores.empty()) continue;
    epilogue.remove_dead_instructions();
    for (const int buffer : kernel->reads()) is_read[buffer] = true;
  }
  std::erase_if(schedule.kernels, [](const Kernel& kernel) { return kernel.epilogue.stores.empty(); });

  std::vector<int> numbers(schedule.buffers.size());
  std::vector<KernelBuffer> kept;
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    const KernelBuffer::Kind kind = schedule.buffers[i].kind;
    numbers[i] = static_cast<int>(kept.size());
    if (is_read[i] || kind == KernelBuffer::Kind::input || kind == KernelBuffer::Kind::output) {
      kept.push_back(std::move(schedule.buffers[i]));
    }
  }
  schedule.buffers = std::move(kept);
  for (Kernel& kernel : schedule.kernels) {
    kernel.for_each_address([&](Address& address) { address.buffer = numbers[address.buffer]; });
  }
}

void trim_unread_columns(Schedule& schedule) {
  std::vector<std::vector<Address>> uses(schedule.buffers.size());
  for (Kernel& kernel : schedule.kernels) {
    kernel.for_each_address([&](const Address& address) { uses[address.buffer].push_back(address); });
  }
  for (Kernel& kernel : schedule.kernels) {
    const Shape& space = kernel.epilogue.space;
    if (kernel.epilogue.stores.size() < 2 || space.empty() || !space.back().is_constant()) continue;
    for (Store& store : kernel.epilogue.stores) {
      Address& target = store.address;
      std::vector<Address>& others = uses[target.buffer];
      if (schedule.buffers[target.buffer].kind != KernelBuffer::Kind::temporary || !target.lookups.empty() ||
          target.offset != flatten(indices_of(space), space)) {
        continue;
      }
      // A load with the very address of the store stays in the list, and so keeps every column.
      others.erase(std::ranges::find(others, target));
      std::int64_t first = space.back().constant();
      std::int64_t last = 0;
      for (const Address& other : others) {
        const Expr column = other.lookups.empty() ? other.offset % space.back() : indices_of(space).back();
        first = std::min(first, column.lower());
        last = std::max(last, column.upper());
      }
      ir::add_guard(target.guards, indices_of(space).back() - first);
      ir::add_guard(target.guards, last - indices_of(space).back());
      others.push_back(target);
    }
  }
}

}  // namespace tiercel::plan
