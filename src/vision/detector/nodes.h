#pragma once

#include <string>
#include <vector>

#include "vision/models.h"

namespace tiercel::vision {

/// Adds nodes behind a model, in whichever version of ONNX's operators that follows. Tensors are float32 matrices.
class Nodes {
 public:
  using Name = std::string;

  explicit Nodes(Network& network) : network_(network) {}

  Name operator()(std::string_view op, const std::vector<Name>& inputs, const Attributes& attributes = {}) {
    return added_.emplace_back(network_.add(op, inputs, attributes));
  }
  Name number(double value) { return add_floats(network_, {static_cast<float>(value)}); }
  Name numbers(const std::vector<float>& values, const Dims& shape) { return add_floats(network_, values, shape); }
  Name integers(const Dims& values) { return add_integers(network_, values); }

  Name real(const Name& x) { return (*this)("Cast", {x}, {{"to", DType::float32}}); }
  Name reshape(const Name& x, const Dims& shape) { return (*this)("Reshape", {x, integers(shape)}); }
  /// Any tensor as rows of this length.
  Name rows(const Name& x, std::int64_t length) { return reshape(real(x), {-1, length}); }
  Name join(const std::vector<Name>& parts) { return (*this)("Concat", parts, {{"axis", 1}}); }

  Name columns(const Name& x, std::int64_t first, std::int64_t count) {
    if (network_.opset() >= 10)
      return (*this)("Slice", {x, integers({first}), integers({first + count}), integers({1})});
    return (*this)("Slice", {x}, {{"starts", Dims{first}}, {"ends", Dims{first + count}}, {"axes", Dims{1}}});
  }
  Name row_maximum(const Name& x) {
    return network_.opset() >= 18 ? (*this)("ReduceMax", {x, integers({1})})
                                  : (*this)("ReduceMax", {x}, {{"axes", Dims{1}}});
  }
  /// Of a vector: the values, and their positions.
  std::vector<Name> largest(const Name& x, std::int64_t count) {
    std::vector<Name> found = network_.opset() >= 10 ? network_.add("TopK", {x, integers({count})}, {}, 2)
                                                     : network_.add("TopK", {x}, {{"k", count}}, 2);
    added_.push_back(found[0]);
    return found;
  }

  /// The numbers of the boxes that non-maximum suppression keeps, best first, and then -1 up to `most`.
  /// Unlike NonMaxSuppression, this operator has a result of a fixed size, which the host need not wait for.
  /// The domain keeps a user's plugin of its name from taking its place.
  Name unsuppressed(const Name& boxes, const Name& scores, double threshold, double iou, std::int64_t most) {
    const Attributes settings{
        {"num_classes", 1}, {"topk", -1}, {"keep_topk", most}, {"score_threshold", threshold}, {"iou_threshold", iou}};
    const std::vector<Name> found =
        network_.add("tiercel.TRTBatchedNMS", {reshape(boxes, {1, -1, 4}), reshape(scores, {1, -1, 1})}, settings, 3);
    added_.push_back(found[0]);
    return reshape(found[2], {-1});
  }

  /// The nodes so far, each by its first output, as `BuildOptions::fp32_nodes` takes them.
  [[nodiscard]] const std::vector<Name>& added() const { return added_; }

 private:
  Network& network_;
  std::vector<Name> added_;
};

}  // namespace tiercel::vision
