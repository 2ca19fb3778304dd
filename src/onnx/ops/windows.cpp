// The geometry that convolution and pooling share.
#include <algorithm>

#include "core/fail.h"
#include "onnx/ops/shared.h"

namespace tiercel::onnx {

Dims positive_list(Node& node, std::string_view name, int count) {
  Dims values = node.integers(name, count, 1);
  const auto is_sensible = [](std::int64_t value) { return value > 0 && value <= std::numeric_limits<int>::max(); };
  if (!std::ranges::all_of(values, is_sensible)) {
    fail(ErrorCode::invalid_model, "the values of '{}' must be positive, and fit in 32 bits", name);
  }
  return values;
}

Shape spatial_shape(const Traced& x) {
  check(x.rank() >= 3, "a tensor needs a batch, channels and at least one spatial axis");
  return {x.shape().begin() + 2, x.shape().end()};
}

Expr window_coordinate(const ir::Window& window, const Expr& output, const Expr& tap) {
  return (output * window.stride) - window.pad + (tap * window.dilation);
}

Sliding sliding_windows(Node& node, const Shape& image, const Dims& kernel, bool ceil_mode) {
  const int rank = static_cast<int>(image.size());
  check(std::ssize(kernel) == rank, "the kernel and the input differ in rank");
  const Dims strides = positive_list(node, "strides", rank);
  const Dims dilations = positive_list(node, "dilations", rank);
  const Dims pads = node.integers("pads", 2 * rank, 0);
  const std::string_view auto_pad = node.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""});

  Sliding sliding;
  for (int axis = 0; axis < rank; ++axis) {
    const std::int64_t stride = strides[axis];
    const Expr reach = ((Expr(kernel[axis]) - 1) * dilations[axis]) + 1;
    Expr before = auto_pad == "VALID" ? 0 : pads[axis];
    Expr after = auto_pad == "VALID" ? 0 : pads[rank + axis];
    const Expr room = image[axis] + before + after - reach;
    Expr output = (ceil_mode ? ceil_div(room, stride) : room / stride) + 1;
    if (auto_pad.starts_with("SAME")) {
      output = ceil_div(image[axis], stride);
      const Expr total = max(((output - 1) * stride) + reach - image[axis], 0);
      before = auto_pad == "SAME_UPPER" ? total / 2 : ceil_div(total, 2);
      after = total - before;
    } else if (ceil_mode && (after + stride - reach).constant() > 0) {
      // No window may start in the padding at the end.
      output = min(output, ceil_div(image[axis] + before, stride));
    }
    require(node.context(), output - min(image[axis], 1),
            {"the input is smaller than the kernel: the spatial axes {} leave no room for a window of {} along axis {}",
             image, reach, Expr(2 + axis)});
    sliding.windows.push_back({kernel[axis], stride, dilations[axis], before, output});
    sliding.end_pads.push_back(after);
  }
  return sliding;
}

}  // namespace tiercel::onnx
