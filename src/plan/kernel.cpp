#include "plan/kernel.h"

#include <algorithm>
#include <functional>

#include "core/fail.h"

namespace tiercel::plan {
namespace {

using Substitution = std::function<Expr(const Expr&)>;

void substitute(ir::Guards& guards, const Substitution& change) {
  ir::Guards changed;
  for (const Expr& guard : guards) ir::add_guard(changed, change(guard));
  guards = std::move(changed);
}

void substitute(Address& address, const Substitution& change) {
  address.offset = change(address.offset);
  substitute(address.guards, change);
  for (Lookup& lookup : address.lookups) {
    lookup.extent = change(lookup.extent);
    lookup.stride = change(lookup.stride);
  }
}

ScalarProgram substituted(ScalarProgram program, const Substitution& change) {
  for (Instruction& instruction : program.instructions) {
    std::visit(ir::Overloaded{[&](IndexValue& index) { index.value = change(index.value); },
                              [&](GuardTest& test) { substitute(test.guards, change); },
                              [&](Check& check) { substitute(check.guards, change); },
                              [&](Load& load) { substitute(load.address, change); }, [](auto& /*other*/) {}},
               instruction.what);
  }
  for (Store& store : program.stores) substitute(store.address, change);
  return program;
}

std::vector<int> sorted_set(std::vector<int> numbers) {
  std::ranges::sort(numbers);
  numbers.erase(std::unique(numbers.begin(), numbers.end()), numbers.end());
  return numbers;
}

std::string text_of(const Address& address) {
  std::string text = fmt::format("b{}[{}", address.buffer, address.offset.to_string());
  for (const Lookup& lookup : address.lookups)
    text += fmt::format(" + {}*v{}", lookup.stride.to_string(), lookup.value);
  return text + "]" + (address.guards.empty() ? "" : " if " + tiercel::to_string(address.guards));
}

std::string text_of(const Instruction& instruction) {
  return std::visit(
      ir::Overloaded{[](const Literal& literal) { return fmt::format("{}", literal.value.real()); },
                     [](const IndexValue& index) { return index.value.to_string(); },
                     [](const GuardTest& test) { return "test " + tiercel::to_string(test.guards); },
                     [](const Load& load) { return text_of(load.address); },
                     [](const AnchorResult& anchor) { return fmt::format("result {}", anchor.result); },
                     [](const Neighbour& neighbour) { return fmt::format("neighbour v{}", neighbour.value); },
                     [](const Check& check) { return fmt::format("v{} where v{} holds", check.value, check.holds); },
                     [](const Apply& apply) {
                       std::string text(ir::to_string(apply.op));
                       for (const int operand : apply.operands) text += fmt::format(" v{}", operand);
                       return text;
                     }},
      instruction.what);
}

std::string text_of(const ScalarProgram& program, std::string_view role) {
  std::string text = fmt::format("  {} {}:", role, tiercel::to_string(program.space));
  for (std::size_t i = 0; i < program.instructions.size(); ++i) {
    text += fmt::format(" v{} = {};", i, text_of(program.instructions[i]));
  }
  for (const Store& store : program.stores) text += fmt::format(" {} <- v{};", text_of(store.address), store.value);
  return text + "\n";
}

}  // namespace

void Instruction::for_each_operand(const std::function<void(int&)>& visit) {
  std::visit(ir::Overloaded{[&](Apply& apply) { std::ranges::for_each(apply.operands, visit); },
                            [&](Neighbour& neighbour) { visit(neighbour.value); },
                            [&](Load& load) { std::ranges::for_each(load.address.lookups, visit, &Lookup::value); },
                            [&](Check& check) {
                              visit(check.value);
                              visit(check.holds);
                            },
                            [](auto& /*other*/) {}},
             what);
}

const Address* ScalarProgram::as_load() const {
  const Load* load = instructions.size() == 1 ? std::get_if<Load>(&instructions[0].what) : nullptr;
  return load != nullptr && load->address.lookups.empty() ? &load->address : nullptr;
}

ScalarProgram ScalarProgram::reindexed(Shape new_space, std::span<const Expr> indices) const {
  ScalarProgram result = substituted(*this, [&](const Expr& expr) { return expr.with_indices(indices); });
  result.space = std::move(new_space);
  return result;
}

ScalarProgram ScalarProgram::with_sizes(std::span<const std::int64_t> sizes) const {
  ScalarProgram result = substituted(*this, [&](const Expr& expr) { return expr.with_sizes(sizes); });
  result.space = to_shape(evaluate(space, sizes));
  return result;
}

void ScalarProgram::remove_dead_instructions() {
  const auto for_each_stored = [&](const std::function<void(int&)>& visit) {
    for (Store& store : stores) {
      visit(store.value);
      std::ranges::for_each(store.address.lookups, visit, &Lookup::value);
    }
  };
  std::vector<bool> needed(instructions.size());
  const auto need = [&](int value) { needed[value] = true; };
  for_each_stored(need);
  for (auto i = std::ssize(instructions) - 1; i >= 0; --i) {
    if (needed[i]) instructions[i].for_each_operand(need);
  }
  std::vector<int> numbers(instructions.size());
  const auto renumber = [&](int& value) { value = numbers[value]; };
  std::vector<Instruction> kept;
  for (std::size_t i = 0; i < instructions.size(); ++i) {
    if (!needed[i]) continue;
    numbers[i] = static_cast<int>(kept.size());
    kept.emplace_back(std::move(instructions[i])).for_each_operand(renumber);
  }
  for_each_stored(renumber);
  instructions = std::move(kept);
}

void Kernel::for_each_address(const std::function<void(Address&)>& visit) {
  const auto in_program = [&](ScalarProgram& program) {
    for (Instruction& instruction : program.instructions) {
      if (auto* load = std::get_if<Load>(&instruction.what)) visit(load->address);
    }
    for (Store& store : program.stores) visit(store.address);
  };
  std::ranges::for_each(operands, in_program);
  in_program(epilogue);
}

std::vector<int> Kernel::reads() const {
  std::vector<int> buffers;
  const auto in_program = [&](const ScalarProgram& program) {
    for (const Instruction& instruction : program.instructions) {
      if (const auto* load = std::get_if<Load>(&instruction.what)) buffers.push_back(load->address.buffer);
    }
  };
  std::ranges::for_each(operands, in_program);
  in_program(epilogue);
  for (const Store& store : epilogue.stores) {
    if (!store.address.lookups.empty()) buffers.push_back(store.address.buffer);
  }
  return sorted_set(std::move(buffers));
}

std::vector<int> Kernel::writes() const {
  std::vector<int> buffers;
  for (const Store& store : epilogue.stores) buffers.push_back(store.address.buffer);
  return sorted_set(std::move(buffers));
}

std::vector<int> Kernel::arguments() const {
  std::vector<int> buffers;
  buffers.reserve(operands.size() + epilogue.stores.size());
  for (const ScalarProgram& operand : operands) buffers.push_back(operand.as_load()->buffer);
  for (const Store& store : epilogue.stores) buffers.push_back(store.address.buffer);
  return buffers;
}

std::vector<Shape> Kernel::operand_shapes() const {
  std::vector<Shape> shapes;
  shapes.reserve(operands.size());
  for (const ScalarProgram& operand : operands) shapes.push_back(operand.space);
  return shapes;
}

Kernel Kernel::with_sizes(std::span<const std::int64_t> sizes) const {
  Kernel result{anchor, {}, epilogue.with_sizes(sizes), origins, pools_result};
  for (const ScalarProgram& operand : operands) result.operands.push_back(operand.with_sizes(sizes));
  if (!result.anchor) return result;
  std::visit(
      [&](auto& op) {
        if constexpr (requires { op.windows; }) {
          for (ir::Window& window : op.windows) {
            window.pad = window.pad.evaluate(sizes);
            window.output = window.output.evaluate(sizes);
          }
        } else if constexpr (requires { op.addressing; }) {
          for (std::optional<Expr>& address : op.addressing) {
            if (address) address = address->with_sizes(sizes);
          }
        } else if constexpr (requires { op.k; }) {
          op.k = op.k.evaluate(sizes);
        } else if constexpr (requires { op.causal; }) {
          if (op.causal) op.causal = op.causal->evaluate(sizes);
        }
      },
      *result.anchor);
  return result;
}

Schedule Schedule::with_sizes(std::span<const std::int64_t> sizes) const {
  Schedule result = *this;
  for (KernelBuffer& buffer : result.buffers) buffer.elements = buffer.elements.evaluate(sizes);
  for (Kernel& kernel : result.kernels) {
    if (kernel.anchored_by<ir::Plugin>() == nullptr) kernel = kernel.with_sizes(sizes);
  }
  return result;
}

std::string Schedule::to_string() const {
  std::string text;
  for (const Kernel& kernel : kernels) {
    text += kernel.anchor ? ir::name_of(*kernel.anchor) : "Elementwise";
    for (const int buffer : kernel.writes()) {
      text += fmt::format(" b{}:{}", buffer, tiercel::to_string(buffers[buffer].dtype));
    }
    text += "\n";
    for (const ScalarProgram& operand : kernel.operands) text += text_of(operand, "operand");
    text += text_of(kernel.epilogue, "over");
  }
  return text;
}

}  // namespace tiercel::plan
