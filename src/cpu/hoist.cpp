#include "cpu/hoist.h"

#include <algorithm>
#include <numeric>

#include "cpu/tile/grid.h"

namespace tiercel::cpu {
namespace {

constexpr double kHoistedBytes = 1 << 20;

double upper_bytes(const plan::KernelBuffer& buffer) {
  return static_cast<double>(buffer.elements.upper()) * static_cast<double>(item_size(buffer.dtype));
}

}  // namespace

plan::Schedule hoist_late_readers(plan::Schedule schedule) {
  const std::vector<plan::KernelBuffer>& buffers = schedule.buffers;
  const auto count = static_cast<int>(schedule.kernels.size());
  std::vector<int> last_reader(buffers.size(), -1);
  for (int k = 0; k < count; ++k) {
    for (const int buffer : schedule.kernels[k].reads()) last_reader[buffer] = k;
  }

  // A kernel's place is its own number, or that of the kernel behind which it moves. Ties keep their order.
  std::vector<int> places(count);
  std::vector<int> last_use(buffers.size(), -1);
  for (int k = 0; k < count; ++k) {
    const std::vector<int> reads = schedule.kernels[k].reads();
    const std::vector<int> writes = schedule.kernels[k].writes();
    double freed = 0;
    double written = 0;
    int earliest = -1;
    for (const int buffer : reads) {
      if (buffers[buffer].kind == plan::KernelBuffer::Kind::temporary && last_reader[buffer] == k)
        freed += upper_bytes(buffers[buffer]);
    }
    for (const int buffer : writes) written += upper_bytes(buffers[buffer]);
    for (const int buffer : reads + writes) earliest = std::max(earliest, last_use[buffer]);
    places[k] = freed >= kHoistedBytes && written < freed ? earliest : k;
    for (const int buffer : reads + writes) {
      if (buffers[buffer].kind != plan::KernelBuffer::Kind::constant) last_use[buffer] = places[k];
    }
  }

  std::vector<int> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int k) { return places[k]; });
  std::vector<plan::Kernel> kernels;
  kernels.reserve(count);
  for (const int k : order) kernels.push_back(std::move(schedule.kernels[k]));
  schedule.kernels = std::move(kernels);
  return schedule;
}

}  // namespace tiercel::cpu
