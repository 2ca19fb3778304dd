#pragma once

#include "onnx/lang/traced.h"

namespace tiercel::onnx {

/// The discrete Fourier transform of [..., samples, 1 or 2 parts], as ONNX's DFT defines it.
Traced fourier_transform(const Traced& signal, const Expr& length, bool is_inverse, bool is_one_sided);

}  // namespace tiercel::onnx
