// cuBLASLt and cuDNN as tactics. They take a bias, a residual and a ReLU; any other epilogue is a second launch.
#include <algorithm>
#include <array>

#include "core/fail.h"
#include "cuda/codegen/functor.h"
#include "cuda/codegen/kernel_source.h"
#include "cuda/tactics/products/product.h"
#include "cuda/tactics/programs.h"

namespace tiercel::cuda {
namespace {

using plan::ScalarProgram;

std::optional<LibraryTensor> strided(const std::vector<Slot>& slots, const plan::Address& address, const Shape& space) {
  const std::optional<Affine> affine = as_affine(address.offset, static_cast<int>(space.size()));
  if (!affine || !address.guards.empty() || !address.lookups.empty() || !is_static(space) ||
      !is_static(affine->strides) || !affine->base.is_constant() || product(space) == 0) {
    return std::nullopt;
  }
  LibraryTensor tensor{address.buffer, slots[address.buffer].dtype, affine->base.constant(), evaluate(space, {}),
                       evaluate(affine->strides, {})};
  // Libraries check the stride of an axis of size 1 too.
  std::int64_t packed = 1;
  for (auto axis = std::ssize(space) - 1; axis >= 0; --axis) {
    if (tensor.dims[axis] == 1) tensor.strides[axis] = packed;
    packed = std::max(packed, tensor.strides[axis] * tensor.dims[axis]);
  }
  const bool is_usable = tensor.strides.back() == 1 && std::ranges::min(tensor.strides) >= 0;
  return is_usable ? std::optional(tensor) : std::nullopt;
}

/// Fills in the call's bias, residual, ReLU and result, if those are the whole epilogue.
bool take_epilogue(const ScalarProgram& epilogue, Tactic& tactic, LibraryCall& call) {
  const DType dtype = call.operands[0].dtype;
  const auto whole = [&](const plan::Address& address) {
    const bool fits = is_dense(address, epilogue.space) && tactic.slots[address.buffer].dtype == dtype;
    return fits ? strided(tactic.slots, address, epilogue.space) : std::nullopt;
  };
  const std::optional<LibraryTensor> result = whole(epilogue.stores[0].address);
  if (epilogue.stores.size() != 1 || !result) return false;
  call.result = *result;

  const Expr& columns = epilogue.space.back();
  const Expr column = Expr::index(static_cast<int>(epilogue.space.size()) - 1, columns);
  const auto takes = [&](ir::ScalarOp op, const plan::Instruction& operand) {
    if (op == ir::ScalarOp::max && call.bias.slot < 0 && call.residual.slot < 0) {
      const auto* literal = std::get_if<plan::Literal>(&operand.what);
      return literal != nullptr && literal->value.is_zero() && (call.relu = true);
    }
    const auto* load = std::get_if<plan::Load>(&operand.what);
    if (op != ir::ScalarOp::add || load == nullptr) return false;
    if (const auto residual = whole(load->address); residual && call.residual.slot < 0) {
      call.residual = *residual;
      return true;
    }
    const int slot = load->address.buffer;
    if (call.bias.slot >= 0 || load->address != plan::Address{slot, column, {}, {}} ||
        tactic.slots[slot].kind != Slot::Kind::constant || tactic.slots[slot].elements != columns) {
      return false;
    }
    const int converted =
        tactic.add_slot({Slot::Kind::derived, dtype, columns, slot, columns.constant(), columns.constant()});
    call.bias = {converted, dtype, 0, {columns.constant()}, {1}};
    return true;
  };
  for (int value = epilogue.stores[0].value;;) {
    if (std::holds_alternative<plan::AnchorResult>(epilogue.instructions[value].what)) return true;
    const auto* apply = std::get_if<plan::Apply>(&epilogue.instructions[value].what);
    if (apply == nullptr || apply->operands.size() != 2 || call.kind == LibraryCall::Kind::attention) return false;
    if (takes(apply->op, epilogue.instructions[apply->operands[1]])) {
      value = apply->operands[0];
    } else if (takes(apply->op, epilogue.instructions[apply->operands[0]])) {
      value = apply->operands[1];
    } else {
      return false;
    }
  }
}

/// Follows a call that rounds float32 values to float16.
void launch_overflow_search(const Problem& problem, const LibraryCall& call, Tactic& tactic) {
  constexpr int kSearchThreads = 512;
  const auto is_float32_result = [](const plan::Instruction& x) {
    return std::holds_alternative<plan::AnchorResult>(x.what) && x.dtype == DType::float32;
  };
  if (call.result.dtype != DType::float16 || call.kind == LibraryCall::Kind::attention ||
      std::ranges::none_of(problem.kernel.epilogue.instructions, is_float32_result)) {
    return;
  }
  const Shape flat{element_count(call.result.dims)};
  const auto dense = [&](int slot) { return load_of(dense_address(slot, flat), flat, DType::float32); };
  const ScalarProgram zeros{flat, {{plan::Literal{}, DType::float32}}, {}};
  const int width = widest_vector(flat[0], 8);
  const std::array operands{call.operands[0].slot, call.operands[1].slot};
  const Slot& result = tactic.slots[call.result.slot];
  const bool is_raw = result.kind == Slot::Kind::workspace;
  KernelSource(problem, tactic)
      .constant("kThreads", kSearchThreads)
      .narrowing("kFault", DType::float32, DType::float16,
                 is_raw ? plan::overflow_of_operands(problem.kernel.origins) : result.overflow)
      .size("vectors", flat[0] / width)
      .loader("Result", dense(call.result.slot), width)
      .loader("Residual", call.residual.slot >= 0 ? dense(call.residual.slot) : zeros, width)
      .pointers("operand", DType::float16, operands)
      .sizes("operand_size", Shape{tactic.slots[operands[0]].elements, tactic.slots[operands[1]].elements})
      .launch("find_overflow", min(ceil_div(flat[0] / width, kSearchThreads), 4 * problem.processors()),
              kSearchThreads);
}

void add_choices(const Problem& problem, const std::string& library, const LibraryCall& bare,
                 const ScalarProgram& epilogue, bool fuses, int choices, Candidates& candidates) {
  Tactic tactic{library, problem.slots, {}};
  LibraryCall call = bare;
  if (fuses && !take_epilogue(epilogue, tactic, call)) return;
  call.workspace = tactic.add_workspace(DType::uint8, LibraryCall::kMostWorkspaceBytes);
  if (fuses) {
    tactic.launches.emplace_back(call);
  } else {
    const plan::Address raw =
        dense_address(tactic.add_workspace(call.operands[0].dtype, product(epilogue.space)), epilogue.space);
    call.result = strided(tactic.slots, raw, epilogue.space).value_or(LibraryTensor{});
    tactic.launches.emplace_back(call);
    ScalarProgram rest = epilogue;
    for (plan::Instruction& instruction : rest.instructions) {
      if (std::holds_alternative<plan::AnchorResult>(instruction.what)) instruction.what = plan::Load{raw};
    }
    launch_pointwise(problem, tactic, rest);
  }
  launch_overflow_search(problem, call, tactic);
  for (int choice = 0; choice < choices; ++choice) {
    std::get<LibraryCall>(tactic.launches[0]).choice = choice;
    tactic.name = fmt::format("{} {}{}", library, choice, fuses ? "" : " and epilogue");
    candidates.tactics.push_back(tactic);
  }
}

bool set_windows(const Problem& problem, const ir::Conv& conv, LibraryCall& call) {
  for (std::size_t i = 0; i < conv.windows.size(); ++i) {
    const ir::Window& window = conv.windows[i];
    const Expr reach = (window.output - 1) * window.stride + (window.size - 1) * window.dilation + 1;
    const Expr after = max(reach - window.pad - problem.kernel.operands[0].space[i + 1], 0);
    if (!window.pad.is_constant() || !after.is_constant() || window.pad.constant() < 0) return false;
    // Even padding has the best kernels, and gives the same size wherever the excess is less than a stride.
    const std::int64_t excess = (problem.kernel.operands[0].space[i + 1] + window.pad * 2 - reach).upper();
    call.pads_before.push_back(window.pad.constant());
    call.pads_after.push_back(excess >= 0 && excess < window.stride ? window.pad.constant() : after.constant());
    call.strides.push_back(window.stride);
    call.dilations.push_back(window.dilation);
  }
  return conv.windows.size() == 2 || conv.windows.size() == 3;
}

}  // namespace

void add_library_calls(const Problem& problem, Candidates& candidates) {
  const plan::Kernel& kernel = problem.kernel;
  LibraryCall call;
  call.allows_tf32 = Arithmetic::of(problem).is_tf32();
  std::vector<ScalarProgram> operands = kernel.operands;
  ScalarProgram epilogue = kernel.epilogue;
  const int rank = static_cast<int>(epilogue.space.size());
  if (const auto* conv = kernel.anchored_by<ir::Conv>()) {
    call.kind = LibraryCall::Kind::convolution;
    if (kernel.pools_result || !set_windows(problem, *conv, call)) return;
  } else if (const auto* attention = kernel.anchored_by<ir::Attention>()) {
    call.kind = LibraryCall::Kind::attention;
    call.scale = attention->scale;
    // Its plans take long to build, and short sequences are not where it is strong.
    constexpr std::int64_t kFewestTokens = 256;
    const auto is_short = [&](const ScalarProgram& operand) { return operand.space[rank - 2].lower() < kFewestTokens; };
    if (operands.size() > 3 || !attention->is_plain() || !is_16_bit_float(Arithmetic::of(problem).element) ||
        std::ranges::any_of(operands, is_short)) {
      return;
    }
    const int heads = std::max(rank - 3, 0);
    const std::vector<std::vector<int>> groups{
        axes_between(0, heads), axes_between(heads, rank - 2), {rank - 2}, {rank - 1}};
    for (ScalarProgram& operand : operands) operand = grouped(operand, groups);
    epilogue = grouped(epilogue, groups);
  } else {
    const Product product(problem);
    operands = {product.left, product.right};
    epilogue = product.epilogue;
  }
  for (const ScalarProgram& operand : operands) {
    const std::optional<LibraryTensor> tensor = strided(problem.slots, *operand.as_load(), operand.space);
    if (!tensor || (!call.operands.empty() && tensor->dtype != call.operands[0].dtype)) return;
    call.operands.push_back(*tensor);
  }
  const DType dtype = call.operands[0].dtype;
  if (!is_static(epilogue.space) || (dtype != DType::float32 && !is_16_bit_float(dtype))) return;

  const bool is_matmul = call.kind == LibraryCall::Kind::matmul;
  const std::string library = is_matmul ? "cuBLASLt" : "cuDNN";
  const int choices = call.kind == LibraryCall::Kind::attention ? 1 : 3;
  const std::size_t before = candidates.tactics.size();
  add_choices(problem, library, call, epilogue, true, choices, candidates);
  // cuDNN's fused kernels cover fewer convolutions than its bare ones.
  const bool is_bare = epilogue.instructions.size() == 1;
  if (candidates.tactics.size() == before || (!is_matmul && !is_bare)) {
    add_choices(problem, library, call, epilogue, false, std::min(choices, 2), candidates);
  }
}

}  // namespace tiercel::cuda
