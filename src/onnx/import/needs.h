#pragma once

#include <span>
#include <vector>

#include "onnx/import.h"
#include "onnx/import/node.h"

/// What an import does when the graph's structure depends on something that only a run will tell.
namespace tiercel::onnx {

/// Follows what was undecided back to the inputs' values and shapes. It is an error if they do not settle it.
std::vector<Need> trace_needs(ImportContext& context, const Undecided& undecided, std::span<ir::Value* const> inputs);

/// Ends an import that can go on once a run has computed `value`.
struct Question : std::exception {
  Question(ir::Value* value, std::vector<Need> needs) : value(value), needs(std::move(needs)) {}

  ir::Value* value;
  std::vector<Need> needs;  ///< What it is computed from.
};

/// Settles structure by the one small fact that decides it, such as whether a count is 1, where fixing the inputs
/// behind that fact would mean a new variant for every image. An import takes the same course each time, so it comes
/// to the same questions in the same order, and the answers need no names.
class Questions {
 public:
  Questions(ImportContext& context, std::span<ir::Value* const> inputs, std::span<const Array> answers)
      : context_(&context), inputs_(inputs), answers_(answers) {}

  /// Uses the next answer, after which a node with these inputs can be imported again. With none left it throws a
  /// `Question`, and where inputs had better be fixed, an `Undecided`.
  void settle(const Undecided& undecided, Items& node_inputs);

 private:
  void settle_value(const Undecided& undecided);
  void settle_dimensions(const Undecided& undecided, Items& node_inputs);
  Array answer(ir::Value* question, const Undecided& undecided);
  /// Whether fixing these inputs takes no more variants than knowing a tensor with that many elements would.
  [[nodiscard]] bool are_as_few(std::span<const Need> needs, const ir::Value* fact) const;

  ImportContext* context_;
  std::span<ir::Value* const> inputs_;
  std::span<const Array> answers_;
  std::size_t answers_used_ = 0;
};

}  // namespace tiercel::onnx
