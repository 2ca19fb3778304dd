#pragma once

#include <map>
#include <memory>
#include <span>
#include <vector>

#include "engine/run/runner.h"
#include "plan/backend.h"

namespace tiercel::detail {

/// Values of a graph's tensors, by id.
using TensorValues = std::map<int, Array>;

/// Whether the node picks, compares or rounds floats, so that the least change in an operand can change its result.
bool is_discontinuous(const ir::Node& node);

/// The nodes that compute some tensors of a graph from others that are known.
struct GraphPiece {
  /// `is_known` is by id, and includes the graph's inputs.
  GraphPiece(std::vector<const ir::Value*> wanted, const std::vector<bool>& is_known);

  [[nodiscard]] bool is_continuous() const;

  std::vector<const ir::Value*> sources;
  std::vector<const ir::Node*> nodes;  ///< In their order.
  std::vector<const ir::Value*> results;
};

/// A piece, compiled by the reference back end.
class ReferencePiece {
 public:
  /// With `can_lean`, it is ready for `run_leaning`.
  ReferencePiece(GraphPiece piece, plan::Backend& reference, const plan::CompileOptions& options,
                 bool can_lean = false);

  [[nodiscard]] TensorValues run(const TensorValues& known, const Sizes& sizes) const;
  /// The results as they are, and with every near tie pushed one way and then the other. `margin` says how near, as a
  /// share of the RMS of the values that tie.
  [[nodiscard]] std::vector<TensorValues> run_leaning(const TensorValues& known, const Sizes& sizes,
                                                      double margin) const;

 private:
  [[nodiscard]] std::vector<Array> evaluate_with(const TensorValues& known, const Sizes& sizes,
                                                 std::span<const double> pushes) const;
  [[nodiscard]] TensorValues by_id(const std::vector<Array>& outputs) const;

  GraphPiece piece_;
  std::vector<const ir::Value*> pushed_;  ///< Each has an input for its push, and an output after the results.
  std::unique_ptr<plan::Executable> executable_;
};

}  // namespace tiercel::detail
