#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "engine/build/model.h"
#include "tiercel/tensor.h"

namespace tiercel::detail {

/// The caller's memory for one input or output.
struct Binding {
  bool is_bound = false;
  void* address = nullptr;
  std::size_t capacity = 0;  ///< How many bytes may be touched.
  std::optional<Dims> shape;
  std::shared_ptr<const void> owner;
  bool is_read_only = false;
};

/// The tensors of one run, checked as far as that is possible before it.
struct Request {
  /// Every input must be bound, and have a shape.
  Request(Model& model, std::vector<Binding> input_bindings, std::vector<Binding> output_bindings);

  std::uint64_t id;  ///< Never zero, and never used twice.
  bool is_diagnostic = false;
  int edition;  ///< The model's, when this was made.
  std::vector<Binding> inputs;
  std::vector<Binding> outputs;
  std::vector<Dims> shapes;  ///< The inputs'.
  Choice choice;             ///< It has no variant where the inputs' values choose that.

  /// Set where the outputs that are not bound must be new memory, which no later run touches.
  bool wants_new_outputs = false;
  /// Set where a fault must leave the states as they were. The run then waits before it writes them.
  bool guards_states = false;
  /// Set where the caller will call `Executor::trim` when it wants the shape of an output that is a padded list.
  bool trims_later = false;
  /// Whether the latest run of this request waited for the counts of such lists, and trimmed them itself.
  bool waited_for_counts = false;
  /// What the latest run of this request ran in, kept for as long as that may be in flight.
  std::shared_ptr<const void> workspace;
  /// Where the latest run of this request left each output.
  std::vector<TensorView> results;
};

/// Checks a tensor's type, shape and address. `check_shapes` is false where the declared shape cannot be trusted.
void check_tensor(const TensorInfo& info, const TensorView& tensor, bool check_shapes = true);
void check_room(const TensorInfo& info, const Binding& binding, const Dims& shape);

bool overlap(const void* a, std::size_t a_bytes, const void* b, std::size_t b_bytes);

}  // namespace tiercel::detail
