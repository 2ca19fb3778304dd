#include "cpu/in_place.h"

#include <algorithm>
#include <numeric>

#include "cpu/tile/grid.h"

namespace tiercel::cpu {
namespace {

/// A tensor last used longer ago has left the cache, and a sum made over it could not pass on in bands.
constexpr int kFarthestKernels = 32;

/// The buffers that the epilogue loads at its one store's position, and that the kernel uses nowhere else.
std::vector<int> find_candidates(plan::Kernel& kernel) {
  const plan::ScalarProgram& epilogue = kernel.epilogue;
  if (epilogue.stores.size() != 1 || !epilogue.stores[0].address.lookups.empty()) return {};
  std::vector<int> used;
  kernel.for_each_address([&](const plan::Address& address) { used.push_back(address.buffer); });

  std::vector<int> candidates;
  plan::Address stored = epilogue.stores[0].address;
  for (const plan::Instruction& instruction : epilogue.instructions) {
    const auto* load = std::get_if<plan::Load>(&instruction.what);
    if (!load) continue;
    stored.buffer = load->address.buffer;
    if (load->address == stored && std::ranges::count(used, stored.buffer) == 1) candidates.push_back(stored.buffer);
  }
  return candidates;
}

}  // namespace

plan::Schedule update_in_place(plan::Schedule schedule) {
  const std::vector<plan::KernelBuffer>& buffers = schedule.buffers;
  std::vector<const plan::Kernel*> last_reader(buffers.size());
  std::vector<int> writers(buffers.size());
  for (const plan::Kernel& kernel : schedule.kernels) {
    for (const int buffer : kernel.reads()) last_reader[buffer] = &kernel;
    for (const int buffer : kernel.writes()) ++writers[buffer];
  }

  std::vector<int> homes(buffers.size());
  std::iota(homes.begin(), homes.end(), 0);
  std::vector<const plan::Kernel*> last_user(buffers.size());
  for (plan::Kernel& kernel : schedule.kernels) {
    const std::vector<int> used = kernel.reads() + kernel.writes();
    for (const int source : find_candidates(kernel)) {
      const int target = kernel.epilogue.stores[0].address.buffer;
      const plan::KernelBuffer& from = buffers[source];
      const plan::KernelBuffer& to = buffers[target];
      if (from.kind == plan::KernelBuffer::Kind::temporary && to.kind == from.kind && to.dtype == from.dtype &&
          to.elements == from.elements && last_reader[source] == &kernel && writers[target] == 1 && last_user[source] &&
          &kernel - last_user[source] <= kFarthestKernels) {
        homes[target] = homes[source];
      }
    }
    for (const int buffer : used) last_user[buffer] = &kernel;
    kernel.for_each_address([&](plan::Address& address) { address.buffer = homes[address.buffer]; });
  }
  return schedule;
}

}  // namespace tiercel::cpu
