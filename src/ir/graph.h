#pragma once

#include <memory>
#include <string>
#include <vector>

#include "ir/message.h"
#include "ir/ops.h"

namespace tiercel::ir {

struct Node;

/// A tensor: one result of one node.
struct Value {
  Node* node;
  int result;  ///< Which of the node's results it is.
  int id;      ///< Below `Graph::value_count()`, for tables.
  DType dtype;
  Shape shape;

  [[nodiscard]] int rank() const { return static_cast<int>(shape.size()); }
  [[nodiscard]] Type type() const { return {dtype, shape}; }
  /// The op that made this value, if it is a T.
  template <typename T>
  [[nodiscard]] const T* made_by() const;
  /// An operand of the node that made this value.
  [[nodiscard]] Value* operand(std::size_t position) const;
};

/// The names of the model's nodes that something came from, for messages and profiles.
using Origins = std::vector<std::shared_ptr<const std::string>>;
void merge_origins(Origins& into, const Origins& from);

struct Node {
  Op op;
  std::vector<Value*> operands;
  std::vector<Value> results;
  Origins origins;
  int order = 0;  ///< Greater than that of every earlier node of its graph.
};

template <typename T>
const T* Value::made_by() const {
  return std::get_if<T>(&node->op);
}
inline Value* Value::operand(std::size_t position) const { return node->operands[position]; }

/// Whether the value is the result of a MatMul or a Conv whose operands are 8-bit.
inline bool is_product_of_codes(const Value* value) {
  return (value->made_by<MatMul>() != nullptr || value->made_by<Conv>() != nullptr) &&
         is_code(value->operand(0)->dtype);
}

/// A condition on run-time sizes that the graph relies on. The engine checks it before a run.
struct Requirement {
  Expr non_negative;
  Message message;
};

/// Nodes in an order in which they can run. A node never changes: a pass builds a new graph.
class Graph {
 public:
  /// Checks the operands and appends a node as given. `Builder` also simplifies.
  Node* append(Op op, std::vector<Value*> operands, Origins origins = {});
  Value* add_input(DType dtype, Shape shape);
  /// Drops the nodes that no output needs. Inputs and control nodes stay.
  void remove_dead_nodes();

  [[nodiscard]] const std::vector<std::unique_ptr<Node>>& nodes() const { return nodes_; }
  [[nodiscard]] const std::vector<Value*>& inputs() const { return inputs_; }
  [[nodiscard]] int value_count() const { return value_count_; }
  /// By value id: how many operands and outputs are that value.
  [[nodiscard]] std::vector<int> count_uses() const;
  [[nodiscard]] std::string to_string() const;

  /// Any values: an input, a constant or one value twice is legal.
  std::vector<Value*> outputs;
  std::vector<Requirement> requirements;

 private:
  Node* append_typed(Op op, std::vector<Value*> operands, std::vector<Type> types, Origins origins);

  std::vector<std::unique_ptr<Node>> nodes_;
  std::vector<Value*> inputs_;
  int value_count_ = 0;
};

}  // namespace tiercel::ir
