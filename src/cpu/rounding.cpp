#include "cpu/rounding.h"

#include <limits>

#include "cpu/staging.h"

namespace tiercel::cpu {

plan::FusionPolicy rounding_policy(const plan::CompileOptions& options) {
  plan::FusionPolicy policy = fusion_policy();
  policy.storage = plan::storage_type(options.precision);
  policy.pins = options.pins;
  policy.finishes_products = false;
  policy.reads_in_place = [fast = policy.reads_in_place](const plan::OperandAccess& access) {
    return access.stored_as == access.dense_type && fast(access);
  };
  return policy;
}

void check_narrowing_stores(plan::Schedule& schedule) {
  using enum ir::ScalarOp;
  constexpr double kRoundsToInfinity = 65520;
  for (plan::Kernel& kernel : schedule.kernels) {
    std::vector<plan::Instruction>& instructions = kernel.epilogue.instructions;
    const auto append = [&](plan::Instruction instruction) {
      instructions.push_back(std::move(instruction));
      return static_cast<int>(instructions.size()) - 1;
    };
    const auto test = [&](ir::ScalarOp op, std::vector<int> operands) {
      return append({plan::Apply{op, std::move(operands)}, DType::boolean});
    };
    for (plan::Store& store : kernel.epilogue.stores) {
      const plan::KernelBuffer& buffer = schedule.buffers[store.address.buffer];
      if (buffer.dtype != DType::float16 || instructions[store.value].dtype != DType::float32) continue;
      const int size = append({plan::Apply{abs, {store.value}}, DType::float32});
      const int limit = append({plan::Literal{kRoundsToInfinity}, DType::float32});
      const int infinity = append({plan::Literal{std::numeric_limits<double>::infinity()}, DType::float32});
      const int overflows = test(bit_and, {test(less_equal, {limit, size}), test(less, {size, infinity})});
      store.value = append({plan::Check{store.value, test(bit_not, {overflows}), store.address.guards, buffer.overflow},
                            DType::float32});
    }
  }
}

}  // namespace tiercel::cpu
