#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "cpu/environment.h"
#include "cpu/team.h"
#include "cpu/tile/grid.h"

namespace tiercel::cpu {

/// A kernel planned for one set of sizes. Its epilogue's space is not empty.
class Step {
 public:
  virtual ~Step() = default;
  virtual void run(Team& team) const = 0;
};

/// One way to run a kernel, at any sizes. The kernels that its functions take have their sizes filled in.
struct Tactic {
  std::string name;
  /// Estimated cycles at the typical sizes. Only the order among one kernel's tactics matters.
  double cost = 0;
  /// `packed` is what `pack` returned, or null.
  std::function<std::unique_ptr<Step>(const plan::Kernel&, const Environment&, const float* packed)> make;
  /// Optional: rearranges the later operands, which are constant, into `memory`. Steps then leave their buffers alone.
  std::function<const float*(const plan::Kernel&, const Environment&, Team&, Scratch& memory)> pack;
  /// How many operands that is, where it is not all of them.
  std::size_t packed_operands = std::dynamic_extent;
};

/// A kernel for which tactics are sought. What holds for `general` holds at all sizes.
struct Request {
  const plan::Kernel& general;
  const plan::Kernel& typical;
  const Environment& environment;
};

std::vector<Tactic> elementwise_tactics(const Request& request);
/// Softmax, Norm, Scan, ArgReduce and TopK.
std::vector<Tactic> row_tactics(const Request& request);
std::vector<Tactic> reduce_tactics(const Request& request);
std::vector<Tactic> pool_tactics(const Request& request);
std::vector<Tactic> resample_tactics(const Request& request);
std::vector<Tactic> matmul_tactics(const Request& request);
std::vector<Tactic> conv_tactics(const Request& request);
std::vector<Tactic> attention_tactics(const Request& request);
std::vector<Tactic> compact_tactics(const Request& request);
std::vector<Tactic> nms_tactics(const Request& request);
std::vector<Tactic> recurrent_tactics(const Request& request);
std::vector<Tactic> builtin_tactics(const Request& request);

/// A tactic whose step is made from the kernel and the environment alone.
template <typename StepType>
Tactic tactic_of(std::string name, double cost = 0) {
  return {std::move(name), cost, [](const plan::Kernel& kernel, const Environment& environment, const float*) {
            return std::make_unique<StepType>(kernel, environment);
          }};
}

inline int rank_of(const plan::ScalarProgram& program) { return static_cast<int>(program.space.size()); }
inline DType dtype_of(const plan::ScalarProgram& operand) { return operand.instructions.back().dtype; }
inline bool multiplies_bytes(const plan::Kernel& kernel) {
  return (kernel.anchored_by<ir::MatMul>() || kernel.anchored_by<ir::Conv>()) &&
         is_8_bit_integer(dtype_of(kernel.operands[0]));
}
/// For a WindowReduce: whether it reads its operand as bytes, and not as lanes.
inline bool pools_bytes(const plan::Kernel& kernel) {
  return kernel.anchored_by<ir::WindowReduce>()->combine == ir::ScalarOp::max &&
         is_8_bit_integer(dtype_of(kernel.operands[0]));
}
inline Index extent_of(const plan::ScalarProgram& program, const Axes& axes) {
  Index count = 1;
  for (const int axis : axes) count *= program.space[axis].constant();
  return count;
}

/// How many tasks some work should fall into. A unit of work is one pass over one element.
/// Little work stays on one thread; more is cut finely enough to even out threads that run at different speeds.
inline Index task_count(const Environment& environment, double work) {
  constexpr double kLeastTask = 12'000;
  constexpr Index kTasksPerThread = 8;
  if (environment.threads == 1 || work < 2 * kLeastTask) return 1;
  const auto most = static_cast<double>(kTasksPerThread * environment.threads);
  const auto tasks = static_cast<Index>(work / kLeastTask < most ? work / kLeastTask : most);
  return tasks < environment.threads ? tasks : tasks / environment.threads * environment.threads;
}

/// Cuts a count into nearly equal parts, whose ends are multiples of a grain.
class Partition {
 public:
  Partition() = default;
  Partition(Index count, Index parts, Index grain = 1)
      : count_(count), grain_(grain), grains_(divide_up(count, grain)), parts_(parts < grains_ ? parts : grains_) {}

  [[nodiscard]] Index parts() const { return parts_; }
  [[nodiscard]] Index first(Index part) const { return part == parts_ ? count_ : grains_ * part / parts_ * grain_; }
  [[nodiscard]] Index size(Index part) const { return first(part + 1) - first(part); }

 private:
  Index count_ = 0;
  Index grain_ = 1;
  Index grains_ = 0;
  Index parts_ = 0;
};

}  // namespace tiercel::cpu
