#include <algorithm>
#include <map>
#include <utility>

#include "cpu/tile/tile_program.h"

#include "core/fail.h"

namespace tiercel::cpu {

/// Turns instructions into operations, from the stores backwards so that dead ones are left out.
class TileProgram::Compiler {
 public:
  Compiler(const Grid& grid, const Environment& environment, std::vector<Operation>& operations)
      : grid_(grid),
        environment_(environment),
        operations_(operations),
        compiled_(grid.program.instructions.size(), -1) {}

  void compile() {
    const plan::ScalarProgram& program = grid_.program;
    if (program.stores.empty()) {
      const int value = value_of(static_cast<int>(program.instructions.size()) - 1);
      // With one row, a value that varies along the columns is whole already.
      if (grid_.rows != 1 || operations_[value].varies != kAlongColumns) spread_to(value, kBothWays);
    }
    for (const plan::Store& store : program.stores) add_store(store);
  }

  /// Gives each value a slot that is free until its last use, and returns how many there are.
  Index assign_slots() {
    std::vector<std::size_t> last_use(operations_.size(), operations_.size());
    for (std::size_t i = 0; i < operations_.size(); ++i) {
      for (const int input : operations_[i].inputs) last_use[input] = i;
    }
    std::vector<std::size_t> busy_until;
    for (std::size_t i = 0; i < operations_.size(); ++i) {
      const Kind kind = operations_[i].kind;
      if (kind == Kind::literal || kind == Kind::result || kind == Kind::store || kind == Kind::check) continue;
      auto slot = std::ranges::find_if(busy_until, [&](std::size_t until) { return until < i; });
      if (slot == busy_until.end()) slot = busy_until.insert(slot, 0);
      *slot = last_use[i];
      operations_[i].slot = static_cast<int>(slot - busy_until.begin());
    }
    return std::ssize(busy_until);
  }

 private:
  int add(Operation operation) {
    operations_.push_back(std::move(operation));
    return static_cast<int>(operations_.size()) - 1;
  }

  int value_of(int number) {
    if (compiled_[number] < 0) {
      const plan::Instruction& instruction = grid_.program.instructions[number];
      compiled_[number] =
          std::visit([&](const auto& what) { return compile(what, instruction.dtype); }, instruction.what);
    }
    return compiled_[number];
  }

  int compile(const plan::Literal& literal, DType dtype) {
    std::vector<Index> copies(kMaxLanes);
    fill_lanes(dtype, literal.value, kMaxLanes, copies.data());
    return add({.kind = Kind::literal, .dtype = dtype, .literal = std::move(copies)});
  }

  int compile(const plan::IndexValue& index, DType dtype) {
    return converted(add_functions(Kind::index, DType::int64, std::span(&index.value, 1)), dtype);
  }

  int compile(const plan::GuardTest& test, DType /*dtype*/) {
    return add_functions(Kind::guard, DType::boolean, test.guards);
  }

  int compile(const plan::Load& load, DType dtype) {
    Operation operation = with_access(Kind::load, load.address);
    operation.varies = operation.access->variation();
    return converted(add(std::move(operation)), dtype);
  }

  /// Anchors compute in lanes, and leave it to this to wrap narrow integers around.
  int compile(const plan::AnchorResult& result, DType dtype) {
    const DType held = is_float(dtype) ? dtype : lane_type(dtype);
    return converted(add({.kind = Kind::result, .dtype = held, .varies = kBothWays, .result = result.result}), dtype);
  }

  static int compile(const plan::Neighbour& /*neighbour*/, DType /*dtype*/) {
    fail(ErrorCode::internal, "the CPU's fusion policy does not swap neighbours");
  }

  int compile(const plan::Check& check, DType dtype) {
    constexpr DType kBool = DType::boolean;
    const int value = value_of(check.value);
    int holds = value_of(check.holds);
    if (!check.guards.empty()) {
      holds =
          add_apply(ir::ScalarOp::less_equal, {add_functions(Kind::guard, kBool, check.guards), holds}, kBool, kBool);
    }
    add({.kind = Kind::check,
         .dtype = kBool,
         .varies = operations_[holds].varies,
         .inputs = {holds},
         .fault = check.fault});
    // An operand's value must be its last operation.
    const bool is_last = std::get_if<plan::Check>(&grid_.program.instructions.back().what) == &check;
    if (!is_last || !grid_.program.stores.empty()) return value;
    return add_apply(ir::ScalarOp::max, {value, value}, dtype, dtype);
  }

  [[nodiscard]] const plan::Apply* as_apply(int number, ir::ScalarOp op) const {
    const auto* apply = std::get_if<plan::Apply>(&grid_.program.instructions[number].what);
    return apply && apply->op == op ? apply : nullptr;
  }

  /// Codes and a picture's bytes stay in float lanes where they can, and do not go through int64 ones.
  std::optional<int> bytes_as_floats(int number) {
    const plan::Instruction& source = grid_.program.instructions[number];
    if (!is_8_bit_integer(source.dtype)) return std::nullopt;
    if (const auto known = in_float_lanes_.find(number); known != in_float_lanes_.end()) return known->second;
    if (const plan::Apply* rounding = as_apply(number, ir::ScalarOp::round_cast)) {
      return in_float_lanes_[number] = add_rounding(*rounding, source.dtype);
    }
    const auto* load = std::get_if<plan::Load>(&source.what);
    if (!load || environment_.buffers[load->address.buffer].dtype != source.dtype) return std::nullopt;
    Operation operation = with_access(Kind::load, load->address);
    operation.dtype = DType::float32;
    operation.varies = operation.access->variation();
    operation.access->use_float_lanes();
    return in_float_lanes_[number] = add(std::move(operation));
  }

  int add_rounding(const plan::Apply& apply, DType code) {
    const int rounded = add_apply(ir::ScalarOp::round, {value_of(apply.operands[0])}, DType::float32, DType::float32);
    operations_[rounded].op = LaneOp::rounding(environment_.routines, code);
    return rounded;
  }

  /// The `x` of `x * sigmoid(x)`.
  [[nodiscard]] std::optional<int> match_swish(const plan::Apply& apply, DType dtype) const {
    if (apply.op != ir::ScalarOp::mul || lane_type(dtype) != DType::float32) return std::nullopt;
    for (const int side : {0, 1}) {
      const auto* gate = std::get_if<plan::Apply>(&grid_.program.instructions[apply.operands[side]].what);
      const int other = apply.operands[1 - side];
      if (gate && gate->op == ir::ScalarOp::sigmoid && gate->operands[0] == other) return other;
    }
    return std::nullopt;
  }

  int compile(const plan::Apply& apply, DType dtype) {
    if (const std::optional<int> x = match_swish(apply, dtype)) {
      const int swish = add_apply(ir::ScalarOp::sigmoid, {value_of(*x)}, dtype, dtype);
      operations_[swish].op = LaneOp::swish(environment_.routines);
      return swish;
    }
    if (apply.op == ir::ScalarOp::cast && dtype == DType::float32) {
      if (const std::optional<int> floats = bytes_as_floats(apply.operands[0])) return *floats;
    }
    if (apply.op == ir::ScalarOp::round_cast) {
      const int rounded = add_rounding(apply, dtype);
      return is_integer(dtype) ? add_apply(ir::ScalarOp::cast, {rounded}, DType::float32, dtype) : rounded;
    }
    std::vector<int> inputs;
    inputs.reserve(apply.operands.size());
    for (const int operand : apply.operands) inputs.push_back(value_of(operand));
    const DType from = grid_.program.instructions[apply.operands.back()].dtype;
    if (apply.op == ir::ScalarOp::cast && lane_type(from) == dtype) return inputs[0];
    return add_apply(apply.op, std::move(inputs), from, dtype);
  }

  int add_functions(Kind kind, DType dtype, std::span<const Expr> expressions) {
    Operation operation = {.kind = kind, .dtype = dtype};
    for (const Expr& expr : expressions)
      operation.varies |= variation_of(operation.functions.emplace_back(expr, grid_));
    return add(std::move(operation));
  }

  int add_apply(ir::ScalarOp op, std::vector<int> inputs, DType from, DType to) {
    Directions varies = 0;
    for (const int input : inputs) varies |= operations_[input].varies;
    for (int& input : inputs) {
      if (operations_[input].varies == kAlongRows) input = spread_to(input, varies);
    }
    return add({.kind = Kind::apply,
                .dtype = to,
                .varies = varies,
                .inputs = std::move(inputs),
                .op = LaneOp(environment_.routines, op, from, to)});
  }

  /// For loads and stores. Among the floats that share a lane type, the converter does all that is needed.
  int converted(int value, DType dtype) {
    const DType from = operations_[value].dtype;
    const bool share_lanes = lane_type(from) == lane_type(dtype) && is_float(from) && is_float(dtype);
    if (from == DType::float32 && is_8_bit_float(dtype)) return value;
    if (from == dtype || lane_type(from) == dtype || share_lanes) return value;
    return add_apply(ir::ScalarOp::cast, {value}, from, dtype);
  }

  int spread_to(int value, Directions varies) {
    if (operations_[value].varies == varies) return value;
    const auto [known, is_new] = spreads_.try_emplace(value);
    if (is_new)
      known->second =
          add({.kind = Kind::spread, .dtype = operations_[value].dtype, .varies = kBothWays, .inputs = {value}});
    return known->second;
  }

  /// A lookup in a constant, as a resize makes, is just one more function of the indices.
  [[nodiscard]] std::optional<Summand> tabulate(const plan::Lookup& lookup) const {
    constexpr Index kLargestTable = 1 << 16;
    const plan::Instruction& instruction = grid_.program.instructions[lookup.value];
    const auto* load = std::get_if<plan::Load>(&instruction.what);
    if (!load || !load->address.guards.empty() || !load->address.lookups.empty() || grid_.empty()) return std::nullopt;
    const Array& constant = environment_.buffers[load->address.buffer].data;
    const Index extent = lookup.extent.constant();
    if (constant.size() == 0 || constant.size() > kLargestTable || extent == 0) return std::nullopt;

    auto table = std::make_shared<std::vector<Index>>(constant.size());
    for (Index i = 0; i < constant.size(); ++i) {
      (*table)[i] = std::clamp<Index>(constant.get(i).integer(), 0, extent - 1) * lookup.stride.constant();
    }
    const Expr& position = load->address.offset;
    return Summand{{position.terms().begin(), position.terms().end()}, position.offset(), std::move(table)};
  }

  Operation with_access(Kind kind, plan::Address address) {
    Operation operation = {.kind = kind, .dtype = environment_.buffers[address.buffer].dtype};
    Directions lookups_vary = 0;
    std::vector<Summand> tabulated;
    for (const plan::Lookup& lookup : std::exchange(address.lookups, {})) {
      // A store keeps its lookups, which tell that it can collide.
      const auto* formula = std::get_if<plan::IndexValue>(&grid_.program.instructions[lookup.value].what);
      if (kind == Kind::load && formula && lookup.extent != 0) {
        address.offset = address.offset + min(max(formula->value, 0), lookup.extent - 1) * lookup.stride;
        continue;
      }
      if (std::optional<Summand> summand = kind == Kind::load ? tabulate(lookup) : std::nullopt) {
        tabulated.push_back(std::move(*summand));
        continue;
      }
      address.lookups.push_back(lookup);
      operation.inputs.push_back(value_of(lookup.value));
      lookups_vary |= operations_[operation.inputs.back()].varies;
    }
    operation.access.emplace(address, grid_, environment_, lookups_vary, tabulated);
    return operation;
  }

  /// Such a store does the rounding itself.
  std::optional<int> floats_for_bytes(const plan::Store& store, DType stored) {
    if (store.combine || !is_8_bit_integer(stored) || grid_.program.instructions[store.value].dtype != stored) {
      return std::nullopt;
    }
    const plan::Apply* rounding = as_apply(store.value, ir::ScalarOp::round_cast);
    return rounding ? value_of(rounding->operands[0]) : bytes_as_floats(store.value);
  }

  void add_store(const plan::Store& store) {
    Operation operation = with_access(Kind::store, store.address);
    if (const std::optional<int> floats = floats_for_bytes(store, operation.dtype)) {
      operation.access->use_float_lanes();
      operation.inputs.push_back(spread_to(*floats, kBothWays));
      add(std::move(operation));
      return;
    }
    // The store itself wraps an anchor's narrow integers around.
    const plan::Instruction& source = grid_.program.instructions[store.value];
    const auto* result = std::get_if<plan::AnchorResult>(&source.what);
    const bool only_narrows =
        result && is_integer(source.dtype) && source.dtype == operation.dtype && compiled_[store.value] < 0;
    const int value = only_narrows ? compile(*result, lane_type(source.dtype))
                                   : spread_to(converted(value_of(store.value), operation.dtype), kBothWays);
    operation.inputs.push_back(value);
    if (store.combine) operation.op.emplace(environment_.routines, *store.combine, operation.dtype, operation.dtype);
    const int number = add(std::move(operation));
    if (!store.combine && operations_[value].stored_by < 0) operations_[value].stored_by = number;
  }

  const Grid& grid_;
  const Environment& environment_;
  std::vector<Operation>& operations_;
  std::vector<int> compiled_;  ///< By instruction.
  std::map<int, int> in_float_lanes_;
  std::map<int, int> spreads_;
};

TileProgram::TileProgram(const Grid& grid, const Environment& environment)
    : routines_(&environment.routines), rows_(grid.rows), columns_(grid.columns) {
  Compiler compiler(grid, environment, operations_);
  compiler.compile();
  join_arithmetic();
  slots_ = compiler.assign_slots();
  is_ordered_ =
      std::ranges::any_of(grid.program.stores, [](const plan::Store& store) { return !store.address.lookups.empty(); });
  transposes_ = !is_ordered_ && std::ranges::any_of(operations_, [](const Operation& operation) {
    return operation.access && operation.access->transposes();
  });
  shares_columns_ = !is_ordered_ && std::ranges::any_of(operations_, [](const Operation& operation) {
    return operation.access && operation.access->shuffles();
  });
}

}  // namespace tiercel::cpu
