#pragma once

#include <map>
#include <optional>
#include <vector>

#include "plan/kernel.h"
#include "plan/precision/precision.h"

namespace tiercel::plan {

/// A tensor as loads see it: `offset` and `guards` are over the tensor's own indices.
struct Access {
  int buffer;
  Expr offset;
  ir::Guards guards;

  static Access dense(int buffer, const Shape& shape) { return {buffer, flatten(indices_of(shape), shape), {}}; }
  [[nodiscard]] Address at(const ir::IndexMap& position) const;
};

/// The buffers of a schedule, and which value lives in which.
class Storage {
 public:
  Storage(const ir::Graph& graph, DType narrow_type, const Pins& pins);

  int add(KernelBuffer::Kind kind, int position, DType dtype, const Shape& shape);
  /// The type in which a value is kept between kernels.
  [[nodiscard]] DType stored_type(const ir::Value* value) const;
  /// The type in which a product or Attention wants an operand.
  [[nodiscard]] DType operand_type(const ir::Node& anchor, std::size_t position) const;

  void set_home(const ir::Value* value, int buffer) { homes_[value->id] = buffer; }
  [[nodiscard]] std::optional<int> home(const ir::Value* value) const { return homes_[value->id]; }
  /// How to load a value that has a home, is a constant, or is a view of those with zeros for padding.
  /// A constant is stored as `constant_type`, if that is given.
  std::optional<Access> access(const ir::Value* value, std::optional<DType> constant_type = std::nullopt);

  /// How a Gather reads its data, where that is not `access`.
  std::map<const ir::Node*, Access> gather_sources;
  std::vector<KernelBuffer> buffers;

 private:
  int constant_buffer(const ir::Value* value, DType dtype);

  DType narrow_type_;
  std::optional<PrecisionPolicy> policy_;
  std::vector<std::optional<int>> homes_;
  std::map<std::pair<int, DType>, int> constants_;
};

}  // namespace tiercel::plan
