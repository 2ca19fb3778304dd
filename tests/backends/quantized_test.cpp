#include "support/quantized.h"

#include "backends/suite.h"

namespace tiercel::test {
namespace {

TEST_P(Backends, RoundingToCodes) {
  Sample g;
  Value* x = g.input({3, 37}, Values::of({0.5, 1.5, -2.5, 126.5, 127.5, 255.5, -128.5, 17.0, 19.0, 464.0, 0x1p-10,
                                          0x3p-10, -0x1p-17, 60000.0, kInfinity, -kInfinity, kNan}));
  std::vector<Value*> outputs;
  for (const DType code : {DType::int8, DType::uint8, DType::float8_e4m3fn, DType::float8_e5m2}) {
    Value* codes = g.convert(ScalarOp::round_cast, code, {x});
    outputs.push_back(is_integer(code) ? codes : g.cast(g.pad(codes, 1, 1, 0, 1.5), DType::float32));
  }
  check_exactly(g, outputs);
}

}  // namespace
}  // namespace tiercel::test
