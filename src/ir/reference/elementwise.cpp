#include <array>
#include <cmath>
#include <cstring>
#include <functional>

#include "ir/reference/ops.h"

namespace tiercel::ir::reference {
namespace {

constexpr std::int64_t kElementsBetweenPolls = 4096;

/// The arithmetic that folding applies to whole weights. In float32 each gives what rounding the double result gives.
bool compute_in_float32(ScalarOp op, std::span<const Array> operands, Array& result) {
  const auto run = [&](auto function) {
    const float* a = operands.front().data<float>();
    const float* b = operands.back().data<float>();
    auto* out = result.data<float>();
    for (std::int64_t i = 0, count = result.size(); i < count; ++i) out[i] = function(a[i], b[i]);
    return true;
  };
  switch (op) {
    case ScalarOp::add: return run(std::plus{});
    case ScalarOp::sub: return run(std::minus{});
    case ScalarOp::mul: return run(std::multiplies{});
    case ScalarOp::div: return run(std::divides{});
    case ScalarOp::neg: return run([](float a, float) { return -a; });
    case ScalarOp::min: return run([](float a, float b) { return a < b || std::isnan(a) ? a : b; });
    case ScalarOp::max: return run([](float a, float b) { return a > b || std::isnan(a) ? a : b; });
    default: return false;
  }
}

}  // namespace

Array compute(const Elementwise& op, const Call& call) {
  if (op.op == ScalarOp::cast) return call.operands[0].converted(op.dtype);
  Array result(call.dtype, call.dims);
  if (result.size() == 0) return result;
  if (op.op == ScalarOp::bitcast) {
    std::memcpy(result.data(), call.operands[0].data(), result.bytes());
    return result;
  }
  if (op.dtype == DType::float32 && compute_in_float32(op.op, call.operands, result)) return result;

  const DType operand_type = call.operands.back().dtype();
  std::array<Scalar, 3> storage;
  const std::span values(storage.data(), call.operands.size());
  for (std::int64_t i = 0; i < result.size(); ++i) {
    if (i % kElementsBetweenPolls == 0) InterruptScope::poll();
    for (std::size_t k = 0; k < values.size(); ++k) values[k] = call.operands[k].get(i);
    result.set(i, ir::apply(op.op, operand_type, op.dtype, values));
  }
  return result;
}

}  // namespace tiercel::ir::reference
