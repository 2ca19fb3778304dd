#pragma once

#include <memory>
#include <vector>

#include "engine/run/request.h"

namespace tiercel::detail {

/// The memory of one context's states. It keeps their entries in the context's bindings up to date.
class States {
 public:
  /// All three must outlive it.
  States(const Model& model, std::vector<Binding>& inputs, std::vector<Binding>& outputs);

  [[nodiscard]] bool holds(const TensorInfo& tensor) const;
  [[nodiscard]] bool has_rings() const;

  /// The shape that each state will have after the request. One that its input cannot take is an error.
  [[nodiscard]] std::vector<Dims> shapes_after(const Request& request) const;
  /// For shapes that depend on data, and so were only assumed. It may be called on the stream's thread.
  static void check_results(const Model& model, const Request& request, const std::vector<Dims>& shapes);
  /// Moves on past a run. True where that changed a binding.
  bool advance(const std::vector<Dims>& shapes);

  /// No run may be in flight.
  void reset();
  /// By its position in `Interface::state`.
  [[nodiscard]] TensorView current(std::size_t number) const;

 private:
  struct Kept {
    StateLink link;
    std::size_t slot_bytes;
    std::shared_ptr<std::byte> memory;
    int newest = 0;  ///< The slot that the next run writes.
  };

  void bind(const Kept& kept, const Dims& shape);

  const Model& model_;
  std::vector<Binding>& inputs_;
  std::vector<Binding>& outputs_;
  std::vector<Kept> kept_;
};

}  // namespace tiercel::detail
