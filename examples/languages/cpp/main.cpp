// Builds an engine, saves it, loads it, and runs four contexts at once, each on another number of rows. It is C++17.
//
//     example_cpp MODEL.onnx MODEL.engine

#include <tiercel/tiercel.h>

#include <future>
#include <iostream>
#include <numeric>

constexpr int kContexts = 4;
constexpr int kColumns = 4;

tiercel::Tensor run(const tiercel::Engine& engine, int rows) {
  std::vector<float> x(rows * kColumns);
  std::iota(x.begin(), x.end(), 0.0F);
  return engine.create_context().infer({{"x", {x.data(), tiercel::DType::float32, {rows, kColumns}}}}).at("y");
}

int main(int argc, char** argv) try {
  if (argc != 3) throw std::invalid_argument("usage: example_cpp MODEL.onnx MODEL.engine");
  tiercel::BuildOptions options;
  options.shapes["x"] = {{1, kColumns}, {2, kColumns}, {kContexts, kColumns}};
  tiercel::build(argv[1], options).save(argv[2]);

  const tiercel::Engine engine = tiercel::load(argv[2]);
  std::vector<std::future<tiercel::Tensor>> results;
  for (int rows = 1; rows <= kContexts; ++rows) results.push_back(std::async(std::launch::async, run, engine, rows));
  for (auto& result : results) {
    const tiercel::Tensor y = result.get();
    std::cout << "y:";
    for (const float value : tiercel::Span(y.data<float>(), y.bytes() / sizeof(float))) std::cout << ' ' << value;
    std::cout << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
