#include <gtest/gtest.h>

#include <limits>

#include "core/dtype.h"

namespace tiercel {
namespace {

TEST(Scalar, AFloatSaturatesAsAnInteger) {
  using Integers = std::numeric_limits<std::int64_t>;
  EXPECT_EQ(Scalar(-std::numeric_limits<double>::infinity()).integer(), Integers::min());
  EXPECT_EQ(Scalar(0x1p63).integer(), Integers::max());
  EXPECT_EQ(Scalar(std::numeric_limits<double>::quiet_NaN()).integer(), 0);
  EXPECT_EQ(Scalar(-2.75).integer(), -2);
}

}  // namespace
}  // namespace tiercel
