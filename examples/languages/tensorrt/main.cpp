// Builds an engine, saves it, loads it, and runs four contexts at once, each on another number of rows.
// It is a program for TensorRT 10: only its CMakeLists.txt names Tiercel.
//
//     example_tensorrt MODEL.onnx MODEL.engine

#include <NvInfer.h>
#include <NvOnnxParser.h>
#include <cuda_runtime_api.h>

#include <fstream>
#include <future>
#include <iostream>
#include <iterator>
#include <memory>
#include <numeric>
#include <stdexcept>
#include <vector>

using namespace nvinfer1;

constexpr int kContexts = 4;
constexpr int kColumns = 4;

class Logger : public ILogger {
  void log(Severity severity, const char* message) noexcept override {
    if (severity <= Severity::kWARNING) std::cerr << message << '\n';
  }
} logger;

void require(bool succeeded, const std::string& step) {
  if (!succeeded) throw std::runtime_error("cannot " + step);
}

void check(cudaError_t result) { require(result == cudaSuccess, "use the GPU"); }

std::shared_ptr<void> device_floats(size_t count) {
  void* memory = nullptr;
  check(cudaMalloc(&memory, count * sizeof(float)));
  return {memory, cudaFree};
}

void build(const char* model, const char* path) {
  const std::unique_ptr<IBuilder> builder(createInferBuilder(logger));
  const std::unique_ptr<INetworkDefinition> network(builder->createNetworkV2(0));
  const std::unique_ptr<nvonnxparser::IParser> parser(nvonnxparser::createParser(*network, logger));
  require(parser->parseFromFile(model, static_cast<int>(ILogger::Severity::kWARNING)), "parse the model");

  IOptimizationProfile* profile = builder->createOptimizationProfile();
  profile->setDimensions("x", OptProfileSelector::kMIN, Dims2(1, kColumns));
  profile->setDimensions("x", OptProfileSelector::kOPT, Dims2(2, kColumns));
  profile->setDimensions("x", OptProfileSelector::kMAX, Dims2(kContexts, kColumns));
  const std::unique_ptr<IBuilderConfig> config(builder->createBuilderConfig());
  config->addOptimizationProfile(profile);

  const std::unique_ptr<IHostMemory> plan(builder->buildSerializedNetwork(*network, *config));
  require(plan != nullptr, "build the engine");
  std::ofstream file(path, std::ios::binary);
  require(file.write(static_cast<const char*>(plan->data()), plan->size()).flush().good(), "save the engine");
}

std::vector<float> run(ICudaEngine* engine, int rows) {
  const std::unique_ptr<IExecutionContext> context(engine->createExecutionContext());
  require(context && context->setInputShape("x", Dims2(rows, kColumns)), "set up a context");
  const Dims shape = context->getTensorShape("y");
  std::vector<float> x(rows * kColumns), y(shape.d[0] * shape.d[1]);
  std::iota(x.begin(), x.end(), 0.0F);

  const auto x_on_device = device_floats(x.size()), y_on_device = device_floats(y.size());
  context->setTensorAddress("x", x_on_device.get());
  context->setTensorAddress("y", y_on_device.get());
  cudaStream_t stream;
  check(cudaStreamCreate(&stream));
  check(cudaMemcpyAsync(x_on_device.get(), x.data(), x.size() * sizeof(float), cudaMemcpyHostToDevice, stream));
  require(context->enqueueV3(stream), "run");
  check(cudaMemcpyAsync(y.data(), y_on_device.get(), y.size() * sizeof(float), cudaMemcpyDeviceToHost, stream));
  check(cudaStreamSynchronize(stream));
  check(cudaStreamDestroy(stream));
  return y;
}

int main(int argc, char** argv) try {
  if (argc != 3) throw std::invalid_argument("usage: example_tensorrt MODEL.onnx MODEL.engine");
  build(argv[1], argv[2]);

  std::ifstream file(argv[2], std::ios::binary);
  const std::vector<char> plan(std::istreambuf_iterator<char>(file), {});
  const std::unique_ptr<IRuntime> runtime(createInferRuntime(logger));
  const std::unique_ptr<ICudaEngine> engine(runtime->deserializeCudaEngine(plan.data(), plan.size()));
  require(engine != nullptr, "load the engine");

  std::vector<std::future<std::vector<float>>> results;
  for (int rows = 1; rows <= kContexts; ++rows)
    results.push_back(std::async(std::launch::async, run, engine.get(), rows));
  for (auto& result : results) {
    std::cout << "y:";
    for (const float value : result.get()) std::cout << ' ' << value;
    std::cout << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
