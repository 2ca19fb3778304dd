#include <algorithm>
#include <array>
#include <utility>

#include "cpu/tile/tile_program.h"

namespace tiercel::cpu {

/// Makes one pass of each run of arithmetic whose values in between have no other use.
class TileProgram::Sequencer {
 public:
  explicit Sequencer(std::vector<Operation>& operations) : operations_(operations), uses_(operations.size()) {
    for (const Operation& operation : operations) {
      for (const int input : operation.inputs) ++uses_[input];
    }
  }

  void run() {
    for (Operation& operation : operations_) {
      if (is_arithmetic(operation)) extend(operation);
    }
    drop_unused();
  }

 private:
  static bool is_arithmetic(const Operation& operation) {
    using enum ir::ScalarOp;
    return operation.kind == Kind::apply && operation.varies == kBothWays && is_float(operation.dtype) &&
           lane_type(operation.dtype) == DType::float32 &&
           std::ranges::count(std::array{add, sub, mul, div, min, max}, operation.op->op()) > 0;
  }

  [[nodiscard]] bool can_absorb(int value) const { return uses_[value] == 1 && !operations_[value].steps.empty(); }

  [[nodiscard]] bool is_lone_product(int value) const {
    const Operation& operation = operations_[value];
    return can_absorb(value) && operation.inputs.size() == 2 && operation.steps[0].op == ir::ScalarOp::mul;
  }

  /// An operation of one step on whole matrices stays an `apply`, which is quicker.
  void extend(Operation& operation) {
    const std::vector<int> sides = std::exchange(operation.inputs, {});
    const bool swapped = can_absorb(sides[1]) && (!can_absorb(sides[0]) || !is_lone_product(sides[1]));
    const int value = sides[swapped ? 1 : 0];
    const int operand = sides[swapped ? 0 : 1];
    const bool is_product = is_lone_product(operand);
    can_absorb(value) ? absorb(operation, value) : read(operation, value);
    is_product ? absorb_inputs(operation, operand) : read(operation, operand);
    operation.steps.push_back({operation.op->op(), swapped, is_product});
    if (operation.inputs != sides) operation.kind = Kind::sequence;
  }

  void absorb(Operation& operation, int value) {
    operation.steps = std::move(operations_[value].steps);
    absorb_inputs(operation, value);
  }

  void absorb_inputs(Operation& operation, int value) {
    const std::vector<int> inputs = std::exchange(operations_[value].inputs, {});
    operation.inputs.insert(operation.inputs.end(), inputs.begin(), inputs.end());
    uses_[value] = 0;
  }

  /// A sequence reads one float for each row as it is, with no need to spread it.
  void read(Operation& operation, int value) {
    if (operations_[value].kind == Kind::spread && operations_[operations_[value].inputs[0]].varies == kAlongRows) {
      --uses_[value];
      value = operations_[value].inputs[0];
      ++uses_[value];
    }
    operation.inputs.push_back(value);
  }

  void drop_unused() {
    std::vector<Operation> kept;
    std::vector<int> numbers(operations_.size());
    for (std::size_t i = 0; i < operations_.size(); ++i) {
      numbers[i] = static_cast<int>(kept.size());
      const Kind kind = operations_[i].kind;
      if (uses_[i] > 0 || kind == Kind::store || kind == Kind::check || i + 1 == operations_.size())
        kept.push_back(std::move(operations_[i]));
    }
    for (Operation& operation : kept) {
      for (int& input : operation.inputs) input = numbers[input];
      if (operation.stored_by >= 0) operation.stored_by = numbers[operation.stored_by];
    }
    operations_ = std::move(kept);
  }

  std::vector<Operation>& operations_;
  std::vector<int> uses_;
};

void TileProgram::join_arithmetic() {
  // One operand that repeats would leave most lanes of a short row idle through the whole sequence.
  if (columns_ >= kMaxLanes) Sequencer(operations_).run();
}

}  // namespace tiercel::cpu
