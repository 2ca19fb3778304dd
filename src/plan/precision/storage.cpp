#include "plan/precision/storage.h"

namespace tiercel::plan {

Address Access::at(const ir::IndexMap& position) const {
  const ir::IndexMap composed = ir::IndexMap{{offset}, guards}.after(position);
  return {buffer, composed.coordinates[0], composed.guards, {}};
}

Storage::Storage(const ir::Graph& graph, DType narrow_type, const Pins& pins)
    : narrow_type_(narrow_type), homes_(graph.value_count()) {
  if (narrow_type != DType::float32) policy_.emplace(graph, pins);
}

int Storage::add(KernelBuffer::Kind kind, int position, DType dtype, const Shape& shape) {
  buffers.push_back({kind, position, dtype, product(shape), {}});
  return static_cast<int>(buffers.size()) - 1;
}

DType Storage::stored_type(const ir::Value* value) const {
  if (!policy_ || value->dtype != DType::float32 || policy_->stays_wide[value->id]) return value->dtype;
  if (ir::stands_alone(value->node->op)) return value->dtype;
  // Biases and scales are too small for their bytes to matter.
  constexpr std::int64_t kSmallConstant = 1 << 14;
  const auto* constant = value->made_by<ir::Constant>();
  return constant != nullptr && constant->data.size() <= kSmallConstant ? value->dtype : narrow_type_;
}

DType Storage::operand_type(const ir::Node& anchor, std::size_t position) const {
  const ir::Value& result = anchor.results[0];
  if (ir::is_product_of_codes(&result) || (result.made_by<ir::PackedMatMul>() != nullptr && position > 0)) {
    return anchor.operands[position]->dtype;
  }
  return policy_ && result.dtype == DType::float32 && !policy_->multiplies_wide[result.id] ? narrow_type_
                                                                                           : result.dtype;
}

int Storage::constant_buffer(const ir::Value* value, DType dtype) {
  const auto [entry, is_new] = constants_.try_emplace({value->id, dtype});
  if (is_new) {
    entry->second = add(KernelBuffer::Kind::constant, 0, dtype, value->shape);
    buffers.back().data = value->made_by<ir::Constant>()->data.converted(dtype);
  }
  return entry->second;
}

std::optional<Access> Storage::access(const ir::Value* value, std::optional<DType> constant_type) {
  if (const std::optional<int> buffer = home(value)) return Access::dense(*buffer, value->shape);
  if (value->made_by<ir::Constant>() != nullptr) {
    return Access::dense(constant_buffer(value, constant_type.value_or(stored_type(value))), value->shape);
  }
  const auto* view = value->made_by<ir::View>();
  if (view == nullptr || !view->fill.is_zero()) return std::nullopt;
  const std::optional<Access> source = access(value->operand(0), constant_type);
  if (!source) return std::nullopt;
  Address address = source->at(view->read);
  return Access{address.buffer, std::move(address.offset), std::move(address.guards)};
}

}  // namespace tiercel::plan
