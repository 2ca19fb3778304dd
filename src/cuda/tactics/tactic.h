#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "device/cuda/device.h"
#include "plan/kernel.h"

namespace tiercel::cuda {

/// What kernels are planned for.
struct GpuTarget {
  DeviceDescription device;
  Precision precision = Precision::fp32;
  Dims typical_sizes;

  [[nodiscard]] Capabilities capabilities() const { return capabilities_of(device.architecture); }
  [[nodiscard]] bool has_wgmma() const { return capabilities().has_wgmma; }
  /// The shared memory that each of `blocks` resident blocks may ask for.
  [[nodiscard]] int shared_bytes_each(int blocks) const {
    return std::min(capabilities().shared_bytes_each(blocks), device.shared_bytes_per_block);
  }
};

/// A buffer as one kernel sees it. Numbering them afresh in each kernel makes equal layers equal text.
struct Slot {
  enum class Kind : std::uint8_t { activation, constant, workspace, derived };

  Kind kind = Kind::activation;
  DType dtype = DType::uint8;
  Expr elements;
  /// A derived slot holds the constant in slot `source`, converted, with each row of `row_length` elements `pitch`
  /// after the last and its elements `step` apart, and zeros everywhere else.
  int source = 0;
  std::int64_t row_length = 0;
  std::int64_t pitch = 0;
  std::int64_t step = 1;
  /// Of each float32 element, a derived slot may hold only the nearest tf32 value, or only the rest. Or it holds
  /// one float32 for each row: its total. Or it is shuffled: tensor cores then meet each 32 elements in the order in
  /// which a quad of threads holds 8 neighbours each.
  enum class Part : std::uint8_t { whole, high, low, row_total, shuffled } part = Part::whole;
  ir::Fault overflow;  ///< As in `plan::KernelBuffer`.

  [[nodiscard]] bool is_constant() const { return kind == Kind::constant || kind == Kind::derived; }
  [[nodiscard]] Expr bytes() const { return elements * static_cast<std::int64_t>(item_size(dtype)); }
};
Array derive(const Slot& slot, const Array& source);

/// One kernel of the schedule or a pair, whose buffer numbers are slots.
struct Problem {
  plan::Kernel kernel;
  std::vector<Slot> slots;
  const GpuTarget* target = nullptr;
  /// In a pair: the second kernel, the slot through which it reads the first's result, and whether nothing else does.
  std::optional<plan::Kernel> next;
  int passed = 0;
  bool passes_privately = false;

  [[nodiscard]] std::string kind() const;
  [[nodiscard]] std::vector<int> reads() const;
  /// The slots that other steps may read afterwards.
  [[nodiscard]] std::vector<int> writes() const;

  [[nodiscard]] std::int64_t typical(const Expr& size) const { return size.evaluate(target->typical_sizes); }
  [[nodiscard]] int processors() const { return target->device.multiprocessors; }
};

/// A descriptor for Hopper's tensor memory accelerator (TMA). Axes are innermost first.
struct TensorMap {
  int slot = 0;
  Expr offset;
  Shape dims;
  Shape strides;  ///< In elements, for each axis but the first.
  Dims box;       ///< Its first entry sets the swizzle. For windows: the channels and the pixels.
  /// For the windows of a convolution, along each spatial axis: the first window's corner, how far beyond the last
  /// pixel the last corner lies, and the stride.
  Shape first_corner;
  Shape last_corner;
  Dims window_strides;
  int element_bytes = 2;
  bool rounds_to_tf32 = false;
};

/// How a plugin's kernel is launched. Its `slots` are the inputs and then the results, with `arguments` between.
struct PluginLaunch {
  std::string id;  ///< Empty for Tiercel's own kernels.
  bool is_source = false;
  int inputs = 0;
  Shape geometry;  ///< The grid, the block, and the bytes of shared memory.
  Shape arguments;
};

/// The kernel takes one struct: the tensor maps, a pointer for each of `slots`, each of `sizes`, its direction,
/// where to record a fault, and later kernels' weights.
struct KernelLaunch {
  std::string entry;
  std::string source;  ///< Dropped once it is compiled into `module`.
  int module = -1;
  Expr blocks;
  int threads = 0;
  int shared_bytes = 0;
  std::vector<TensorMap> maps;
  std::vector<int> slots;
  std::vector<int> sizes;
  PluginLaunch plugin;

  [[nodiscard]] bool is_plugin() const { return !plugin.id.empty(); }
};

/// Whether a kernel takes later kernels' weights, to bring them into the L2 cache.
inline bool prefetches_later_weights(std::string_view entry) { return entry == "gemm_wgmma"; }

/// A strided tensor for a library. A slot of -1 means that there is none.
struct LibraryTensor {
  int slot = -1;
  DType dtype = DType::float32;
  std::int64_t offset = 0;
  Dims dims;
  Dims strides;
};

/// `result = relu?(operation(operands) + bias + residual)`, at static sizes.
struct LibraryCall {
  enum class Kind : std::uint8_t { matmul, convolution, attention };
  static constexpr std::int64_t kMostWorkspaceBytes = std::int64_t{64} << 20U;

  Kind kind = Kind::matmul;
  std::vector<LibraryTensor> operands;
  LibraryTensor bias;
  LibraryTensor residual;
  LibraryTensor result;
  bool relu = false;
  bool allows_tf32 = false;
  double scale = 1;  ///< Attention's.
  Dims pads_before, pads_after, strides, dilations;
  int workspace = 0;
  /// Which of the library's suggestions it is. That holds for one version of it, on one kind of GPU.
  int choice = 0;
};

using Launch = std::variant<KernelLaunch, LibraryCall>;

/// One way to run a problem: launches that follow each other.
struct Tactic {
  std::string name;
  std::vector<Slot> slots;  ///< The problem's, and then its own.
  std::vector<Launch> launches;
  /// What its kernels can report, by the number in their text. The names stay out of that, so equal layers share code.
  std::vector<ir::Fault> faults;

  int add_fault(ir::Fault fault) {
    faults.push_back(std::move(fault));
    return static_cast<int>(faults.size()) - 1;
  }
  int add_slot(Slot slot) {
    slots.push_back(std::move(slot));
    return static_cast<int>(slots.size()) - 1;
  }
  int add_workspace(DType dtype, const Expr& elements) { return add_slot({Slot::Kind::workspace, dtype, elements}); }
  /// By slot: whether a launch touches it.
  [[nodiscard]] std::vector<bool> used_slots() const;
  [[nodiscard]] bool calls_library() const;
};

}  // namespace tiercel::cuda
