#include "ir/fault.h"

#include "core/fail.h"

namespace tiercel::ir {

Fault Fault::of_check(const Node& check) {
  const ScalarOp op = std::get<Elementwise>(check.op).op;
  Kind kind = op == ScalarOp::check_index ? Kind::index : Kind::divisor;
  if (op == ScalarOp::check_size) kind = Kind::size;
  if (op == ScalarOp::check_room) kind = Kind::room;
  return {kind, check.origins.empty() ? "" : *check.origins.front()};
}

Error Fault::error() const {
  const std::string name = node.empty() ? "a node" : fmt::format("node '{}'", node);
  if (kind == Kind::size) return {ErrorCode::invalid_argument, "these inputs do not suit the model: " + node};
  if (kind == Kind::room) return {ErrorCode::overflow, fmt::format("{} found more results than it has room for", name)};
  if (kind == Kind::overflow) {
    return {ErrorCode::overflow,
            fmt::format("the {} of {} overflowed float16", is_of_operands ? "operands" : "result", name)};
  }
  return {ErrorCode::invalid_argument,
          fmt::format("these inputs do not suit the model: they give {} {}", name,
                      kind == Kind::index ? "an index or a length outside its axis" : "an integer divisor of zero")};
}

}  // namespace tiercel::ir
