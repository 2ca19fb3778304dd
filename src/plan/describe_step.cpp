#include "plan/describe_step.h"

#include <algorithm>
#include <map>

namespace tiercel::plan {
namespace {

bool is_product(const Kernel& kernel) {
  return kernel.anchored_by<ir::MatMul>() != nullptr || kernel.anchored_by<ir::Conv>() != nullptr ||
         kernel.anchored_by<ir::Attention>() != nullptr || kernel.anchored_by<ir::PackedMatMul>() != nullptr;
}

Expr multiply_adds(const Kernel& kernel) {
  const Shape& left = kernel.operands[0].space;
  const Shape& right = kernel.operands[1].space;
  if (const auto* conv = kernel.anchored_by<ir::Conv>()) {
    Expr count = left[0] * product(right);
    for (const ir::Window& window : conv->windows) count = count * window.output;
    return count;
  }
  const Expr pairs = product(std::span(left).first(left.size() - 1)) * right[right.size() - 2];
  const bool is_attention = kernel.anchored_by<ir::Attention>() != nullptr;
  return pairs * (is_attention ? left.back() + kernel.operands[2].space.back() : left.back());
}

Expr scalar_operations(const ScalarProgram& program) {
  const auto applies = [](const Instruction& instruction) { return std::holds_alternative<Apply>(instruction.what); };
  return product(program.space) * static_cast<std::int64_t>(std::ranges::count_if(program.instructions, applies));
}

Expr operations_of(const Kernel& kernel) {
  if (is_product(kernel)) return multiply_adds(kernel) * 2;
  if (kernel.anchored_by<ir::Recurrent>() != nullptr) {
    return product(kernel.operands[0].space) * kernel.operands[0].space.back() * 2;
  }
  Expr count = scalar_operations(kernel.epilogue);
  for (const ScalarProgram& operand : kernel.operands)
    count = count + product(operand.space) + scalar_operations(operand);
  return count;
}

/// How many different elements an address can name.
Expr reach_of(const Address& address, const Shape& space) {
  Expr count = 1;
  for (int axis = 0; axis < std::ssize(space); ++axis) {
    if (!address.lookups.empty() || address.offset.uses_index(axis)) count = count * space[axis];
  }
  return count;
}

/// By buffer, the elements that are touched.
struct Traffic {
  std::map<int, Expr> read;
  std::map<int, Expr> written;

  void add(const ScalarProgram& program) {
    const auto count = [&](std::map<int, Expr>& side, const Address& address) {
      side[address.buffer] = side[address.buffer] + reach_of(address, program.space);
    };
    for (const Instruction& instruction : program.instructions) {
      if (const auto* load = std::get_if<Load>(&instruction.what)) count(read, load->address);
    }
    for (const Store& store : program.stores) count(written, store.address);
  }
};

/// The inputs and outputs have the model's types whatever the precision, so they count only where nothing else does.
DType widest_type(const Traffic& traffic, std::span<const KernelBuffer> buffers) {
  const auto rank = [](const KernelBuffer& buffer) {
    return std::tuple(is_float(buffer.dtype), buffer.kind == KernelBuffer::Kind::temporary, item_size(buffer.dtype));
  };
  const KernelBuffer* widest = nullptr;
  for (const auto* side : {&traffic.read, &traffic.written}) {
    for (const auto& [number, elements] : *side) {
      if (widest == nullptr || rank(buffers[number]) > rank(*widest)) widest = &buffers[number];
    }
  }
  return widest != nullptr ? widest->dtype : DType::float32;
}

}  // namespace

StepInfo describe_step(std::span<const Kernel* const> kernels, std::span<const KernelBuffer> buffers,
                       std::span<const int> private_buffers) {
  StepInfo info{.shape = kernels.front()->epilogue.space};
  ir::Origins origins;
  Traffic traffic;
  std::map<int, int> tensors;
  for (const Kernel* kernel : kernels) {
    if (!info.kind.empty()) info.kind += "+";
    info.kind += kernel->anchor ? ir::name_of(*kernel->anchor) : "Elementwise";
    ir::merge_origins(origins, kernel->origins);
    info.operations = info.operations + operations_of(*kernel);
    // Packed weights are widened to the type of what they multiply.
    const std::size_t operand = kernel->anchored_by<ir::PackedMatMul>() != nullptr ? 0 : 1;
    if (is_product(*kernel)) info.multiplies = buffers[kernel->operands[operand].as_load()->buffer].dtype;
    for (const ScalarProgram& operand : kernel->operands) traffic.add(operand);
    traffic.add(kernel->epilogue);
    if (kernel->anchor && ir::stands_alone(*kernel->anchor) && kernel->anchored_by<ir::Plugin>() == nullptr) {
      info.shape = kernel->operands[0].space;
      for (const int buffer : kernel->writes()) traffic.written[buffer] = buffers[buffer].elements;
    }
    for (const Store& store : kernel->epilogue.stores) tensors[store.address.buffer] = store.tensor;
  }
  for (const auto& origin : origins) info.origins.push_back(*origin);
  info.dtype = widest_type(traffic, buffers);

  for (const int number : private_buffers) {
    traffic.read.erase(number);
    traffic.written.erase(number);
    tensors.erase(number);
  }
  for (const auto* side : {&traffic.read, &traffic.written}) {
    for (const auto& [number, elements] : *side) {
      const KernelBuffer& buffer = buffers[number];
      info.bytes = info.bytes + min(elements, buffer.elements) * static_cast<std::int64_t>(item_size(buffer.dtype));
    }
  }
  if (const auto* plugin = kernels.front()->anchored_by<ir::Plugin>(); plugin != nullptr && plugin->builtin) {
    info.shape = plugin->results[0].type.shape;
    info.operations = plugin->builtin->cost().operations;
    info.bytes = plugin->builtin->cost().bytes;
  }
  for (const auto& [number, tensor] : tensors) {
    if (tensor >= 0) info.results.push_back({number, tensor, buffers[number].dtype, buffers[number].elements});
  }
  return info;
}

}  // namespace tiercel::plan
