// cuDNN through its graph interface in C. Its C++ front end would add a minute to the build, and load libcudart.
#include <cudnn.h>

#include <algorithm>
#include <array>
#include <deque>

#include "core/fail.h"
#include "core/log.h"
#include "cuda/libraries/libraries.h"
#include "device/cuda/toolkit.h"

#if CUDNN_MAJOR < 9

// As in JetPack 6.0.
std::unique_ptr<tiercel::cuda::Library> tiercel::cuda::open_cudnn(std::shared_ptr<Device> /*device*/) {
  fail(ErrorCode::unavailable,
       "Tiercel was built with the headers of cuDNN {}; to use cuDNN, build it again with those of 9", CUDNN_MAJOR);
}

#else

#define TIERCEL_CUDNN_FUNCTIONS(X) \
  X(cudnnCreate)                   \
  X(cudnnDestroy)                  \
  X(cudnnSetStream)                \
  X(cudnnGetVersion)               \
  X(cudnnGetErrorString)           \
  X(cudnnBackendCreateDescriptor)  \
  X(cudnnBackendDestroyDescriptor) \
  X(cudnnBackendSetAttribute)      \
  X(cudnnBackendGetAttribute)      \
  X(cudnnBackendFinalize)          \
  X(cudnnBackendExecute)

#define TIERCEL_DNN(name, ...) check(cudnn().name(__VA_ARGS__), #name)

namespace tiercel::cuda {
namespace {

struct CudnnFunctions {
  CudnnFunctions() {
    const SharedLibrary& library = cudnn_library();
#define TIERCEL_RESOLVE(name) library.resolve(name, #name);
    TIERCEL_CUDNN_FUNCTIONS(TIERCEL_RESOLVE)
#undef TIERCEL_RESOLVE
  }

#define TIERCEL_DECLARE(name) decltype(&::name) name = nullptr;
  TIERCEL_CUDNN_FUNCTIONS(TIERCEL_DECLARE)
#undef TIERCEL_DECLARE
};

const CudnnFunctions& cudnn() {
  static const CudnnFunctions loaded;
  return loaded;
}

void check(cudnnStatus_t status, const char* call) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  const bool is_declined = CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED ||
                           CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_BAD_PARAM;
  fail(is_declined ? ErrorCode::unsupported : ErrorCode::device, "{} failed: {}", call,
       cudnn().cudnnGetErrorString(status));
}

using Attribute = cudnnBackendAttributeName_t;

class Descriptor {
 public:
  explicit Descriptor(cudnnBackendDescriptorType_t type) { TIERCEL_DNN(cudnnBackendCreateDescriptor, type, &raw); }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { cudnn().cudnnBackendDestroyDescriptor(raw); }

  template <typename T>
  Descriptor& set_all(Attribute name, cudnnBackendAttributeType_t type, const std::vector<T>& values) {
    TIERCEL_DNN(cudnnBackendSetAttribute, raw, name, type, std::ssize(values), values.data());
    return *this;
  }
  template <typename T>
  Descriptor& set(Attribute name, cudnnBackendAttributeType_t type, T value) {
    TIERCEL_DNN(cudnnBackendSetAttribute, raw, name, type, 1, &value);
    return *this;
  }
  Descriptor& set(Attribute name, const Dims& values) { return set_all(name, CUDNN_TYPE_INT64, values); }
  Descriptor& set(Attribute name, const Descriptor& other) {
    return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, other.raw);
  }
  Descriptor& finalize() {
    TIERCEL_DNN(cudnnBackendFinalize, raw);
    return *this;
  }

  /// Fills the front of `values`, and cuts it to what there was.
  template <typename T>
  std::vector<T> get(Attribute name, cudnnBackendAttributeType_t type, std::vector<T> values) const {
    std::int64_t count = 0;
    TIERCEL_DNN(cudnnBackendGetAttribute, raw, name, type, std::ssize(values), &count, values.data());
    values.resize(std::min<std::size_t>(count, values.size()));
    return values;
  }

  cudnnBackendDescriptor_t raw = nullptr;
};

/// cuDNN names the channel axis second, wherever it lies in memory.
LibraryTensor channels_second(LibraryTensor tensor) {
  std::rotate(tensor.dims.begin() + 1, tensor.dims.end() - 1, tensor.dims.end());
  std::rotate(tensor.strides.begin() + 1, tensor.strides.end() - 1, tensor.strides.end());
  return tensor;
}

/// It keeps the recorder's stream for life.
struct Handle {
  Recorder recorder;
  cudnnHandle_t raw = nullptr;
};

class Graph final : public PreparedCall {
 public:
  Graph(Handle& handle, LibraryCall call) : handle_(&handle), call_(std::move(call)) {}

  bool choose(std::size_t most_workspace) {
    const auto operations = call_.kind == LibraryCall::Kind::attention ? describe_attention() : describe_convolution();
    Descriptor& graph = make(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
                            .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle_->raw)
                            .set_all(CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR, operations)
                            .finalize();
    const Descriptor& heuristic = make(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
                                      .set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
                                      .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, CUDNN_HEUR_MODE_A)
                                      .finalize();
    constexpr int kMostSuggestions = 32;
    std::vector<cudnnBackendDescriptor_t> configurations(kMostSuggestions);
    for (auto& configuration : configurations) configuration = make(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR).raw;
    int skipped = 0;
    for (auto* configuration :
         heuristic.get(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, configurations)) {
      if (!is_acceptable(configuration) || skipped++ < call_.choice) continue;
      plan_ = &make(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
                   .set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle_->raw)
                   .set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, CUDNN_TYPE_BACKEND_DESCRIPTOR, configuration)
                   .finalize();
      workspace_bytes_ = plan_->get(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, Dims(1))[0];
      return workspace_bytes_ <= most_workspace;
    }
    return false;
  }

  [[nodiscard]] std::size_t workspace_bytes() const override { return workspace_bytes_; }

  [[nodiscard]] CUstream stream() const override { return handle_->recorder.stream(); }

  void launch(std::span<std::byte* const> pointers) const override {
    auto scale = static_cast<float>(call_.scale);
    Dims ids;
    std::vector<void*> addresses;
    for (const auto& [id, tensor] : bound_) {
      ids.push_back(id);
      addresses.push_back(tensor.slot >= 0 ? static_cast<void*>(address_of(tensor, pointers)) : &scale);
    }
    Descriptor pack(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    pack.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ids)
        .set_all(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, addresses)
        .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, pointers[call_.workspace])
        .finalize();
    TIERCEL_DNN(cudnnBackendExecute, handle_->raw, plan_->raw, pack.raw);
  }

  [[nodiscard]] GraphOwner record(std::span<std::byte* const> pointers) const override {
    return handle_->recorder.record([&] { launch(pointers); });
  }

 private:
  enum class Place : std::uint8_t { memory, registers, host };

  Descriptor& make(cudnnBackendDescriptorType_t type) { return descriptors_.emplace_back(type); }

  Descriptor& tensor(const LibraryTensor& source, Place place = Place::memory) {
    const auto id = std::ssize(descriptors_) + 1;
    if (place != Place::registers) bound_.emplace_back(id, source);
    const DType dtype = place == Place::memory ? source.dtype : DType::float32;
    const cudnnDataType_t type =
        dtype == DType::float32 ? CUDNN_DATA_FLOAT : (dtype == DType::float16 ? CUDNN_DATA_HALF : CUDNN_DATA_BFLOAT16);
    return make(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
        .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, type)
        .set(CUDNN_ATTR_TENSOR_DIMENSIONS, source.dims)
        .set(CUDNN_ATTR_TENSOR_STRIDES, source.strides)
        .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, Dims{id})
        .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, Dims{alignment_of(source)})
        .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, place == Place::registers)
        .set(CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, place == Place::host)
        .finalize();
  }

  std::vector<cudnnBackendDescriptor_t> describe_convolution() {
    const LibraryTensor result = channels_second(call_.result);
    std::vector<std::optional<LibraryTensor> > addends;
    if (call_.residual.slot >= 0) addends.emplace_back(channels_second(call_.residual));
    if (call_.bias.slot >= 0) {
      LibraryTensor bias{call_.bias.slot, call_.bias.dtype, 0, Dims(result.dims.size(), 1),
                         Dims(result.dims.size(), result.dims[1])};
      std::swap(bias.dims[1], bias.strides[1]);
      addends.emplace_back(bias);
    }
    if (call_.relu) addends.emplace_back();
    const auto stage_result = [&](std::size_t done) -> Descriptor& {
      return tensor(result, done == addends.size() ? Place::memory : Place::registers);
    };

    Descriptor* latest = &stage_result(0);
    const Descriptor& windows =
        make(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
            .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
            .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
            .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, Dims{std::ssize(call_.strides)})
            .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, call_.pads_before)
            .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, call_.pads_after)
            .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, call_.dilations)
            .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, call_.strides)
            .finalize();
    const Descriptor& image = tensor(channels_second(call_.operands[0]));
    const Descriptor& weights = tensor(channels_second(call_.operands[1]));
    std::vector operations{make(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR)
                               .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, image)
                               .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, weights)
                               .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, *latest)
                               .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, windows)
                               .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_TYPE_FLOAT, 1.0F)
                               .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, CUDNN_TYPE_FLOAT, 0.0F)
                               .finalize()
                               .raw};
    for (const std::optional<LibraryTensor>& addend : addends) {
      const Descriptor& mode = make(CUDNN_BACKEND_POINTWISE_DESCRIPTOR)
                                   .set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE,
                                        addend ? CUDNN_POINTWISE_ADD : CUDNN_POINTWISE_RELU_FWD)
                                   .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
                                   .finalize();
      Descriptor& step = make(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR)
                             .set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, mode)
                             .set(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, *latest);
      if (addend) step.set(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, tensor(*addend));
      latest = &stage_result(operations.size());
      operations.push_back(step.set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, *latest).finalize().raw);
    }
    return operations;
  }

  std::vector<cudnnBackendDescriptor_t> describe_attention() {
#if CUDNN_VERSION >= 91301
    const LibraryTensor scale{-1, DType::float32, 0, {1, 1, 1, 1}, {1, 1, 1, 1}};
    return {make(CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR)
                .set(CUDNN_ATTR_OPERATION_SDPA_FWD_QDESC, tensor(call_.operands[0]))
                .set(CUDNN_ATTR_OPERATION_SDPA_FWD_KDESC, tensor(call_.operands[1]))
                .set(CUDNN_ATTR_OPERATION_SDPA_FWD_VDESC, tensor(call_.operands[2]))
                .set(CUDNN_ATTR_OPERATION_SDPA_FWD_ODESC, tensor(call_.result))
                .set(CUDNN_ATTR_OPERATION_SDPA_FWD_SCALEDESC, tensor(scale, Place::host))
                .finalize()
                .raw};
#else
    fail(ErrorCode::unsupported, "attention needs the headers of cuDNN 9.13.1 or later");
#endif
  }

  /// Leaves out engines that round more than was asked or vary from run to run, and convolutions that would compile
  /// at each load.
  bool is_acceptable(cudnnBackendDescriptor_t configuration) const {
    Descriptor engine(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
    std::int64_t count = 0;
    TIERCEL_DNN(cudnnBackendGetAttribute, configuration, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
                &count, &engine.raw);
    const bool is_true_fp32 = call_.result.dtype == DType::float32 && !call_.allows_tf32;
    for (const auto note : engine.get(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                                      std::vector<cudnnBackendNumericalNote_t>(CUDNN_NUMERICAL_NOTE_TYPE_COUNT))) {
      if (note == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC || note == CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION ||
          note == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS || note == CUDNN_NUMERICAL_NOTE_FFT ||
          (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && is_true_fp32)) {
        return false;
      }
    }
    const auto habits = engine.get(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE,
                                   std::vector<cudnnBackendBehaviorNote_t>(CUDNN_BEHAVIOR_NOTE_TYPE_COUNT));
    return call_.kind == LibraryCall::Kind::attention ||
           std::ranges::count(habits, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) == 0;
  }

  Handle* handle_;
  LibraryCall call_;
  std::deque<Descriptor> descriptors_;
  std::vector<std::pair<std::int64_t, LibraryTensor> > bound_;
  const Descriptor* plan_ = nullptr;
  std::size_t workspace_bytes_ = 0;
};

class Cudnn final : public Library {
 public:
  explicit Cudnn(std::shared_ptr<Device> device) : device_(std::move(device)), handle_{Recorder(device_)} {
    TIERCEL_DNN(cudnnCreate, &handle_.raw);
    TIERCEL_DNN(cudnnSetStream, handle_.raw, handle_.recorder.stream());
  }
  Cudnn(const Cudnn&) = delete;
  Cudnn& operator=(const Cudnn&) = delete;
  ~Cudnn() override {
    if (const Device::Scope scope(*device_, std::nothrow); scope.active()) cudnn().cudnnDestroy(handle_.raw);
  }

  [[nodiscard]] std::string description() const override {
    return fmt::format("cuDNN {} for CUDA {}", cudnn().cudnnGetVersion(), cuda_of_cudnn());
  }

  std::unique_ptr<PreparedCall> prepare(const LibraryCall& call, std::size_t most_workspace) override {
    auto graph = std::make_unique<Graph>(handle_, call);
    try {
      return graph->choose(most_workspace) ? std::move(graph) : nullptr;
    } catch (const Error& error) {
      if (error.code() != ErrorCode::unsupported) throw;
      log_info(error.what());
      return nullptr;
    }
  }

 private:
  std::shared_ptr<Device> device_;
  Handle handle_;
};

}  // namespace

std::unique_ptr<Library> open_cudnn(std::shared_ptr<Device> device) {
  return std::make_unique<Cudnn>(std::move(device));
}

}  // namespace tiercel::cuda

#endif
