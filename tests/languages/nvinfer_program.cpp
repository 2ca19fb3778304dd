// A program for TensorRT 10 or 8 that checks what it gets. It runs in the folder of language_models.py's models.

#include <NvInfer.h>
#include <NvInferPlugin.h>
#include <NvOnnxParser.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <memory>
#include <string>
#include <vector>

using namespace nvinfer1;
using std::unique_ptr;

#define EXPECT(...) expect((__VA_ARGS__), #__VA_ARGS__, __LINE__)

namespace {

#if NV_TENSORRT_MAJOR >= 10
using Index = int64_t;
const DataType kIndexType = DataType::kINT64;
#else
using Index = int32_t;
const DataType kIndexType = DataType::kINT32;
#endif

const std::vector<float> kRows{0, 1, 2, 3, 4, 5, 6, 7};
const std::vector<float> kAnswer{-8, 5, -13, 2};

struct Logger : ILogger {
  void log(Severity severity, const char* message) noexcept override {
    if (severity <= Severity::kWARNING) text += std::string(message) + '\n';
  }
  bool said(const char* words) {
    const bool found = text.find(words) != std::string::npos;
    if (found) text.clear();
    return found;
  }
  std::string text;
} logger;

cudaStream_t stream;

void expect(bool holds, const char* condition, int line) {
  if (holds) return;
  std::fprintf(stderr, "line %d: expected %s\n%s", line, condition, logger.text.c_str());
  std::exit(1);
}

struct Memory {
  explicit Memory(size_t bytes) { EXPECT(cudaMalloc(&address, bytes) == cudaSuccess); }
  template <typename T>
  explicit Memory(const std::vector<T>& values) : Memory(values.size() * sizeof(T)) {
    cudaMemcpyAsync(address, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice, stream);
    cudaStreamSynchronize(stream);
  }
  Memory(const Memory&) = delete;
  ~Memory() { cudaFree(address); }

  template <typename T>
  bool holds(const std::vector<T>& values) const {
    std::vector<T> seen(values.size());
    cudaMemcpyAsync(seen.data(), address, seen.size() * sizeof(T), cudaMemcpyDeviceToHost, stream);
    return cudaStreamSynchronize(stream) == cudaSuccess && seen == values;
  }

  void* address = nullptr;
};

struct Project {
  explicit Project(const char* model) : is_parsed(parser->parseFromFile(model, 0)) {}

  void add_profile(const Dims& least, const Dims& most) {
    IOptimizationProfile* profile = builder->createOptimizationProfile();
    config->addOptimizationProfile(profile);
    const char* input = network->getInput(0)->getName();
    profile->setDimensions(input, OptProfileSelector::kMIN, least);
    profile->setDimensions(input, OptProfileSelector::kOPT, least);
    profile->setDimensions(input, OptProfileSelector::kMAX, most);
  }
  unique_ptr<ICudaEngine> engine() {
    const unique_ptr<IHostMemory> plan(builder->buildSerializedNetwork(*network, *config));
    return unique_ptr<ICudaEngine>(plan ? runtime->deserializeCudaEngine(plan->data(), plan->size()) : nullptr);
  }

  unique_ptr<IRuntime> runtime{createInferRuntime(logger)};
  unique_ptr<IBuilder> builder{createInferBuilder(logger)};
  unique_ptr<INetworkDefinition> network{
      builder->createNetworkV2(1U << static_cast<int>(NetworkDefinitionCreationFlag::kEXPLICIT_BATCH))};
  unique_ptr<IBuilderConfig> config{builder->createBuilderConfig()};
  unique_ptr<nvonnxparser::IParser> parser{nvonnxparser::createParser(*network, logger)};
  bool is_parsed;
};

struct OutputAllocator : IOutputAllocator {
  void* reallocateOutput(const char*, void*, uint64_t size, uint64_t) noexcept override {
    if (refuses) return nullptr;
    memory.reset(new Memory(size));
    return memory->address;
  }
  void notifyShape(const char*, const Dims& dims) noexcept override { shape = dims; }

  unique_ptr<Memory> memory;
  Dims shape{};
  bool refuses = false;
};

bool answers(IExecutionContext& context) {
  const Memory x(kRows), y(kAnswer.size() * sizeof(float));
  void* bindings[] = {x.address, y.address};
  return context.setInputShape(context.getEngine().getIOTensorName(0), Dims2(2, 4)) && context.executeV2(bindings) &&
         y.holds(kAnswer);
}

void profiles_are_merged_and_enforced() {
  Project project("two_layers.onnx");
  project.network->getInput(0)->setName("rows");
  EXPECT(project.network->getNbLayers() == 0 && logger.said("layer API"));
  project.add_profile(Dims2(2, 4), Dims2(3, 4));
  project.add_profile(Dims2(1, 4), Dims2(6, 4));
  project.config->setMemoryPoolLimit(MemoryPoolType::kWORKSPACE, 1 << 20);
  EXPECT(logger.said("memory limit has no effect"));
  const auto engine = project.engine();
  EXPECT(engine->getNbIOTensors() == 2 && engine->getIOTensorName(0) == std::string("rows"));
  EXPECT(engine->getTensorIOMode("y") == TensorIOMode::kOUTPUT && engine->getTensorIOMode("z") == TensorIOMode::kNONE);
  EXPECT(engine->getTensorShape("rows").d[0] == -1 && engine->getTensorDataType("y") == DataType::kFLOAT);
  EXPECT(engine->getProfileShape("rows", 0, OptProfileSelector::kMIN).d[0] == 1);
  EXPECT(engine->getProfileShape("rows", 0, OptProfileSelector::kMAX).d[0] == 6);
  EXPECT(engine->getIOTensorName(2) == nullptr && engine->getTensorShape(nullptr).nbDims == -1);

  const unique_ptr<IExecutionContext> context(engine->createExecutionContext());
  const char* missing = nullptr;
  EXPECT(context->inferShapes(1, &missing) == 1 && missing == std::string("rows"));
  EXPECT(!context->enqueueV3(stream) && logger.said("'rows' has no shape"));
  EXPECT(!context->setInputShape("rows", Dims2(7, 4)) && logger.said("outside the engine's range"));
  EXPECT(context->setInputShape("rows", Dims2(5, 4)) && context->getTensorShape("y").d[0] == 5);
  EXPECT(context->getTensorStrides("y").d[0] == 2 && context->getMaxOutputSize("y") == 40);
  EXPECT(!context->enqueueV3(stream) && logger.said("'rows' has no address"));
  EXPECT(answers(*context));
}

void weights_are_refitted() {
  Project project("two_layers.onnx");
  project.add_profile(Dims2(2, 4), Dims2(2, 4));
  const auto engine = project.engine();
  const unique_ptr<IExecutionContext> context(engine->createExecutionContext());
  const unique_ptr<IRefitter> refitter(createInferRefitter(*engine, logger));
  std::vector<const char*> names(static_cast<size_t>(refitter->getAllWeights(0, nullptr)));
  refitter->getAllWeights(static_cast<int32_t>(names.size()), names.data());
  const std::vector<float> zeros(1024);
  EXPECT(!refitter->setNamedWeights(names.at(0), Weights{DataType::kFLOAT, zeros.data(), 1024}) && logger.said("1024"));
  EXPECT(refitter->getWeightsPrototype("none").count == -1 && logger.said("no weight 'none'"));
  for (const char* name : names) {
    Weights weights = refitter->getWeightsPrototype(name);
    weights.values = zeros.data();
    EXPECT(refitter->setNamedWeights(name, weights));
  }
  EXPECT(answers(*context) && refitter->refitCudaEngineAsync(stream));
  const Memory x(kRows), y(kAnswer);
  void* bindings[] = {x.address, y.address};
  EXPECT(context->executeV2(bindings) && y.holds(std::vector<float>(kAnswer.size())));
}

void an_input_is_given_a_fixed_shape() {
  Project project("two_layers.onnx");
  project.network->getInput(0)->setDimensions(Dims2(2, 4));
  EXPECT(project.engine()->getTensorShape("y").d[0] == 2);
}

void failures_are_logged() {
  Project unknown("unknown.onnx");
  EXPECT(!unknown.is_parsed && unknown.parser->getNbErrors() == 1 && logger.said("NoSuchOperator"));
  EXPECT(unknown.parser->getError(0)->code() == nvonnxparser::ErrorCode::kUNSUPPORTED_NODE);
  EXPECT(!unknown.engine() && logger.said("the network is empty"));
  EXPECT(!unknown.runtime->deserializeCudaEngine("not an engine", 13) && logger.said("engine"));
  EXPECT(!Project("missing.onnx").is_parsed && logger.said("missing.onnx"));
  EXPECT(!Project("doubles.onnx").engine() && logger.said("DataType lacks"));

  std::ifstream file("two_layers.onnx", std::ios::binary);
  const std::vector<char> bytes{std::istreambuf_iterator<char>(file), {}};
  EXPECT(unknown.parser->parse(bytes.data(), bytes.size()));
  unknown.add_profile(Dims2(3, 4), Dims2(2, 4));
  EXPECT(!unknown.engine() && logger.said("kMIN <= kOPT <= kMAX"));
}

void outputs_that_depend_on_data() {
  Project project("nonzero.onnx");
  project.add_profile(Dims{1, {1}}, Dims{1, {8}});
  const auto engine = project.engine();
  EXPECT(engine->getTensorDataType("x") == kIndexType && engine->getTensorDataType("places") == kIndexType);
  const unique_ptr<IExecutionContext> context(engine->createExecutionContext());
  const Memory x(std::vector<Index>{0, 7, 0, -9});
  EXPECT(context->setInputShape("x", Dims{1, {4}}) && context->getTensorShape("places").d[1] == -1);
  const Memory places(static_cast<size_t>(context->getMaxOutputSize("places"))), negated(4 * sizeof(Index));
  context->setInputTensorAddress("x", x.address);
  context->setTensorAddress("places", places.address);
  context->setTensorAddress("negated", negated.address);
  EXPECT(context->enqueueV3(stream) && places.holds(std::vector<Index>{1, 3}));
  EXPECT(negated.holds(std::vector<Index>{0, -7, 0, 9}));

  OutputAllocator late, early;
  context->setOutputAllocator("places", &late);
  context->setOutputAllocator("negated", &early);
  const Memory more(std::vector<Index>{1, 2, 0, 3, 4, 5});
  context->setInputTensorAddress("x", more.address);
  EXPECT(context->setInputShape("x", Dims{1, {6}}));
  for (int run = 0; run < 2; ++run) {
    EXPECT(context->enqueueV3(stream) && late.shape.d[1] == 5 && early.shape.d[0] == 6);
    EXPECT(late.memory->holds(std::vector<Index>{0, 1, 3, 4, 5}));
    EXPECT(early.memory->holds(std::vector<Index>{-1, -2, 0, -3, -4, -5}));
  }
  late.refuses = true;
  EXPECT(!context->enqueueV3(stream) && logger.said("gave no memory"));
  cudaStreamSynchronize(stream);
}

struct CountingAllocator : IGpuAllocator {
  void* allocate(uint64_t size, uint64_t, AllocatorFlags) noexcept override {
    void* memory = nullptr;
    return cudaMalloc(&memory, size) == cudaSuccess ? (++live, memory) : nullptr;
  }
  bool deallocate(void* memory) noexcept override { return --live, cudaFree(memory) == cudaSuccess; }
#if NV_TENSORRT_MAJOR == 8
  void free(void* memory) noexcept override { deallocate(memory); }
#endif
  std::atomic<int> live{0};
};

void the_program_owns_the_memory() {
  CountingAllocator allocator;
  {
    Project project("two_layers.onnx");
    project.add_profile(Dims2(1, 4), Dims2(4, 4));
    project.runtime->setGpuAllocator(&allocator);
    const auto engine = project.engine();
    EXPECT((allocator.live > 0) == project.builder->platformHasFastFp16());
    const Memory shared(engine->getDeviceMemorySize());
    for (int user = 0; user < 2; ++user) {
      const unique_ptr<IExecutionContext> context(engine->createExecutionContextWithoutDeviceMemory());
      context->setDeviceMemory(shared.address);
      EXPECT(answers(*context));
    }
  }
  EXPECT(allocator.live == 0);
}

#if NV_TENSORRT_MAJOR == 8
void bindings_go_by_index() {
  Project project("two_layers.onnx");
  project.add_profile(Dims2(1, 4), Dims2(4, 4));
  project.builder->setMaxBatchSize(1);
  project.config->setMaxWorkspaceSize(1 << 20);
  ICudaEngine* engine = project.builder->buildEngineWithConfig(*project.network, *project.config);
  EXPECT(engine->getNbBindings() == 2 && engine->getBindingIndex("y") == 1 && engine->getBindingIndex("z") == -1);
  EXPECT(engine->bindingIsInput(0) && engine->getProfileDimensions(0, 0, OptProfileSelector::kMAX).d[0] == 4);
  IExecutionContext* context = engine->createExecutionContext();
  EXPECT(context->setBindingDimensions(0, Dims2(2, 4)) && context->getBindingDimensions(1).d[1] == 2);
  const Memory x(kRows), y(kAnswer.size() * sizeof(float));
  void* bindings[] = {x.address, y.address};
  cudaEvent_t* no_event = nullptr;
  EXPECT(context->enqueueV2(bindings, stream, nullptr) && context->enqueueV2(bindings, stream, NULL));
  EXPECT(context->enqueueV2(bindings, stream, no_event) && context->enqueue(1, bindings, stream, NULL));
  EXPECT(y.holds(kAnswer));
  context->destroy();
  engine->destroy();
}
#else
struct Monitor : IProgressMonitor {
  void phaseStart(const char*, const char*, int32_t) noexcept override { ++open; }
  bool stepComplete(const char*, int32_t) noexcept override { return false; }
  void phaseFinish(const char*) noexcept override { --open; }
  int open = 0;
};

void a_monitor_cancels_the_build() {
  Project project("two_layers.onnx");
  Monitor monitor;
  project.config->setProgressMonitor(&monitor);
  EXPECT(!project.engine() && logger.said("cancelled") && monitor.open == 0);
}
#endif

}  // namespace

int main() {
  EXPECT(initLibNvInferPlugins(&logger, "") && cudaStreamCreate(&stream) == cudaSuccess);
  profiles_are_merged_and_enforced();
  weights_are_refitted();
  an_input_is_given_a_fixed_shape();
  failures_are_logged();
  outputs_that_depend_on_data();
  the_program_owns_the_memory();
#if NV_TENSORRT_MAJOR == 8
  bindings_go_by_index();
#else
  a_monitor_cancels_the_build();
#endif
}
