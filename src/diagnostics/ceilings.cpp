#include "diagnostics/ceilings.h"

#include <algorithm>
#include <chrono>

#include "ir/builder.h"

namespace tiercel::detail {
namespace {

Array ones(Dims dims) {
  Array array(DType::float32, std::move(dims));
  std::fill_n(array.data<float>(), array.size(), 1.0F);
  return array;
}

/// Of a graph with one input and one output, both of this shape.
double least_seconds(plan::Backend& backend, const ir::Graph& graph, const Dims& dims, int runs) {
  using Clock = std::chrono::steady_clock;
  const std::unique_ptr<plan::Executable> executable = backend.compile(graph, {});
  const std::unique_ptr<plan::Instance> instance = executable->instantiate();
  const Array input = ones(dims);
  const Array output = ones(dims);
  const void* input_address = input.data();
  void* output_address = output.data();
  Clock::duration least = Clock::duration::max();
  for (int run = 0; run < runs; ++run) {
    const Clock::time_point start = Clock::now();
    instance->run({{&input_address, 1}, {&output_address, 1}});
    least = std::min(least, Clock::now() - start);
  }
  return std::chrono::duration<double>(least).count();
}

double operations_per_second(plan::Backend& backend) {
  constexpr std::int64_t kRows = 3072;
  constexpr std::int64_t kWidth = 384;
  ir::Graph graph;
  ir::Builder builder(graph);
  ir::Value* rows = graph.add_input(DType::float32, {kRows, kWidth});
  graph.outputs = {builder.matmul(rows, builder.constant(ones({kWidth, kWidth})))};
  return 2.0 * kRows * kWidth * kWidth / least_seconds(backend, graph, {kRows, kWidth}, 20);
}

double bytes_per_second(plan::Backend& backend) {
  constexpr std::int64_t kElements = std::int64_t{1} << 25U;
  ir::Graph graph;
  graph.outputs = {ir::Builder(graph).apply(ir::ScalarOp::neg, graph.add_input(DType::float32, {kElements}))};
  return 2.0 * sizeof(float) * kElements / least_seconds(backend, graph, {kElements}, 5);
}

}  // namespace

plan::Ceilings measure_ceilings(plan::Backend& host_backend) {
  const double operations = operations_per_second(host_backend);
  return {bytes_per_second(host_backend), operations, operations, operations};
}

}  // namespace tiercel::detail
