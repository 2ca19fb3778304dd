#pragma once

#include <optional>
#include <vector>

#include "onnx/file/model.h"
#include "onnx/import.h"
#include "onnx/lang/context.h"

namespace tiercel::onnx {

/// The dimensions of a model's inputs, and which of them are the same run-time size.
class InputSizes {
 public:
  /// Checks the options against the model.
  InputSizes(const std::vector<proto::ValueInfo>& inputs, const ImportOptions& options);

  /// Makes the sizes in a fresh context. A shape is absent where the input's rank is unknown.
  std::vector<std::optional<Shape>> declare(ImportContext& context);

  /// Joins the sizes last declared that the requirements force to be equal, and fixes those that they force to be
  /// constant. True where that changed something, so that importing again gives a simpler graph.
  bool learn(const std::vector<ir::Requirement>& requirements);

  /// A value to tune for, for every size of the context, that meets the requirements if an obvious one does.
  [[nodiscard]] Dims typical_sizes(const ImportContext& context,
                                   const std::vector<ir::Requirement>& requirements) const;

 private:
  struct Dimension {
    std::int64_t lower = 0;
    std::int64_t upper = Expr::kUnbounded;
    std::optional<std::int64_t> typical;  ///< Set where the user or the model gave the range.
    bool is_batch = false;
    std::size_t same_as = 0;  ///< An earlier dimension, or itself.
    std::int64_t step = 1;    ///< The dimension is its size times this.
  };

  void add_input(const proto::ValueInfo& input, const std::optional<ShapeRange>& range);
  void join_by_name(const std::vector<proto::ValueInfo>& inputs);
  [[nodiscard]] std::size_t leader(std::size_t dimension) const;
  bool join(std::size_t a, std::size_t b);
  bool learn_zero(const Expr& zero);

  std::vector<Dimension> dimensions_;
  /// For each input, its entries of `dimensions_`.
  std::vector<std::optional<std::vector<std::size_t>>> inputs_;
  /// By size number, the dimension that it was declared for.
  std::vector<std::size_t> declared_;
};

}  // namespace tiercel::onnx
