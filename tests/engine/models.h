#pragma once

#include <gtest/gtest.h>

#include <cstddef>
#include <string>
#include <vector>

#include "tiercel/tiercel.h"

namespace tiercel::test {

/// The ONNX model `y = Neg(x)`, for a float32 vector of any length.
std::vector<std::byte> negation_model();

TensorView view_of(const std::vector<float>& values);
std::vector<float> values_of(const Tensor& tensor);

/// Runs on each device, and skips one that is missing.
class OnEachDevice : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override;

  [[nodiscard]] static BuildOptions options() { return {.device = GetParam(), .cache_directory = ""}; }
  [[nodiscard]] static Engine negation() { return build(negation_model(), options()); }
};

template <typename Body>
ErrorCode failure_of(Body body) {
  try {
    body();
  } catch (const Error& error) {
    return error.code();
  }
  ADD_FAILURE() << "nothing was thrown";
  return ErrorCode::internal;
}

}  // namespace tiercel::test
