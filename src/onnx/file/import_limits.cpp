#include "onnx/file/import_limits.h"

#include <algorithm>

#include "core/fail.h"
#include "ir/message.h"

namespace tiercel::onnx {

double least_bytes(DType dtype, const Shape& shape) {
  double elements = 1;
  double bytes = static_cast<double>(item_size(dtype));
  for (const Expr& dim : shape) {
    const auto least = static_cast<double>(std::max<std::int64_t>(dim.lower(), 0));
    // Strides are products of the other sizes, even where one size is zero.
    elements *= std::max(least, 1.0);
    bytes *= least;
  }
  if (elements > kMostElements) {
    fail(ErrorCode::invalid_model, "the shape {} is too large: its sizes multiply to more than 2^56", ir::shown(shape));
  }
  return bytes;
}

}  // namespace tiercel::onnx
