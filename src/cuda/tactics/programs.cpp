#include "cuda/tactics/programs.h"

#include <algorithm>
#include <numeric>

namespace tiercel::cuda {

using plan::Address;
using plan::ScalarProgram;

ScalarProgram grouped(const ScalarProgram& program, const std::vector<std::vector<int>>& groups) {
  Shape space;
  std::vector<Expr> indices(program.space.size());
  for (const std::vector<int>& axes : groups) {
    Shape dims;
    for (const int axis : axes) dims.push_back(program.space[axis]);
    const std::vector<Expr> coordinates = unflatten(Expr::index(static_cast<int>(space.size()), product(dims)), dims);
    for (std::size_t i = 0; i < axes.size(); ++i) indices[axes[i]] = coordinates[i];
    space.push_back(product(dims));
  }
  return program.reindexed(std::move(space), indices);
}

std::vector<int> axes_between(int begin, int end) {
  std::vector<int> axes(end - begin);
  std::iota(axes.begin(), axes.end(), begin);
  return axes;
}

ScalarProgram flattened(const ScalarProgram& program) {
  return grouped(program, {axes_between(0, static_cast<int>(program.space.size()))});
}

ScalarProgram as_matrices(const ScalarProgram& program, int batch_rank) {
  const int last = static_cast<int>(program.space.size()) - 1;
  return grouped(program, {axes_between(0, batch_rank), axes_between(batch_rank, last), {last}});
}

Shape pixel_tiles(const Shape& result, int height, int width) {
  return {result[0], ceil_div(result[1], height), ceil_div(result[2], width)};
}

ScalarProgram by_pixel_tiles(const ScalarProgram& epilogue, int height, int width) {
  const Shape& result = epilogue.space;
  const Shape tiles = pixel_tiles(result, height, width);
  const Shape space{product(tiles), height * width, result[3]};
  const std::vector<Expr> at = indices_of(space);
  const std::vector<Expr> tile = unflatten(at[0], tiles);
  const Shape output{tile[0], tile[1] * height + at[1] / width, tile[2] * width + at[1] % width, at[2]};
  const ScalarProgram bare = epilogue.reindexed(space, output);
  ScalarProgram program = guarded(bare, {result[1] - 1 - output[1], result[2] - 1 - output[2]});
  // Without guards, the pixels of a thread share one load of a bias.
  for (std::size_t i = 0; i < bare.instructions.size(); ++i) {
    const auto* load = std::get_if<plan::Load>(&bare.instructions[i].what);
    if (load != nullptr && load->address.lookups.empty() && !load->address.offset.uses_index(0) &&
        !load->address.offset.uses_index(1)) {
      program.instructions[i] = bare.instructions[i];
    }
  }
  return program;
}

ScalarProgram guarded(ScalarProgram program, const ir::Guards& guards) {
  for (const Expr& guard : guards) {
    for (plan::Instruction& instruction : program.instructions) {
      if (auto* load = std::get_if<plan::Load>(&instruction.what)) ir::add_guard(load->address.guards, guard);
      if (auto* check = std::get_if<plan::Check>(&instruction.what)) ir::add_guard(check->guards, guard);
    }
    for (plan::Store& store : program.stores) ir::add_guard(store.address.guards, guard);
  }
  return program;
}

ScalarProgram operand_at(const ScalarProgram& operand, const Shape& space, const ir::IndexMap& position, Scalar fill) {
  ScalarProgram result = guarded(operand.reindexed(space, position.coordinates), position.guards);
  if (position.guards.empty()) return result;
  if (fill.is_zero() && result.as_load() != nullptr) return result;
  const int value = static_cast<int>(result.instructions.size()) - 1;
  const DType dtype = result.instructions.back().dtype;
  result.instructions.push_back({plan::GuardTest{position.guards}, DType::boolean});
  result.instructions.push_back({plan::Literal{fill}, dtype});
  result.instructions.push_back({plan::Apply{ir::ScalarOp::select, {value + 1, value, value + 2}}, dtype});
  return result;
}

void add_window_axis(ir::IndexMap& position, const ir::Window& window, const Expr& extent, const Expr& output,
                     const Expr& tap) {
  const Expr coordinate = output * window.stride + tap * window.dilation - window.pad;
  position.coordinates.push_back(coordinate);
  ir::add_guard(position.guards, coordinate);
  ir::add_guard(position.guards, extent - 1 - coordinate);
}

ScalarProgram with_result(const ScalarProgram& epilogue, std::vector<plan::Instruction> instructions) {
  const int result = static_cast<int>(instructions.size()) - 1;
  ScalarProgram program{epilogue.space, std::move(instructions), epilogue.stores};
  std::vector<int> numbers;
  for (plan::Instruction instruction : epilogue.instructions) {
    const bool is_result = std::holds_alternative<plan::AnchorResult>(instruction.what);
    instruction.for_each_operand([&](int& value) { value = numbers[value]; });
    numbers.push_back(is_result ? result : static_cast<int>(program.instructions.size()));
    if (!is_result) program.instructions.push_back(std::move(instruction));
  }
  for (plan::Store& store : program.stores) {
    store.value = numbers[store.value];
    for (plan::Lookup& lookup : store.address.lookups) lookup.value = numbers[lookup.value];
  }
  return program;
}

ScalarProgram load_of(const Address& address, const Shape& space, DType dtype) {
  return {space, {{plan::Load{address}, dtype}}, {}};
}

std::vector<Address> addresses_of(const ScalarProgram& program) {
  std::vector<Address> addresses;
  for (const plan::Instruction& instruction : program.instructions) {
    if (const auto* load = std::get_if<plan::Load>(&instruction.what)) addresses.push_back(load->address);
  }
  for (const plan::Store& store : program.stores) addresses.push_back(store.address);
  return addresses;
}

int preferred_width(const Problem& problem, const ScalarProgram& program) {
  std::size_t narrowest = 4;
  for (const Address& address : addresses_of(program)) {
    narrowest = std::min(narrowest, item_size(problem.slots[address.buffer].dtype));
  }
  return narrowest <= 2 ? 8 : 4;
}

}  // namespace tiercel::cuda
