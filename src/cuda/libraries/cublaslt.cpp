#include <cublasLt.h>

#include <array>

#include "core/fail.h"
#include "cuda/libraries/libraries.h"
#include "device/cuda/toolkit.h"

#define TIERCEL_CUBLASLT_FUNCTIONS(X)      \
  X(cublasLtCreate)                        \
  X(cublasLtDestroy)                       \
  X(cublasLtGetVersion)                    \
  X(cublasLtGetStatusString)               \
  X(cublasLtMatmulDescInit_internal)       \
  X(cublasLtMatmulDescSetAttribute)        \
  X(cublasLtMatrixLayoutInit_internal)     \
  X(cublasLtMatrixLayoutSetAttribute)      \
  X(cublasLtMatmulPreferenceInit_internal) \
  X(cublasLtMatmulPreferenceSetAttribute)  \
  X(cublasLtMatmulAlgoGetHeuristic)        \
  X(cublasLtMatmul)

#define TIERCEL_LT(name, ...) check(functions().name(__VA_ARGS__), #name)

namespace tiercel::cuda {
namespace {

struct Functions {
  Functions() {
    const SharedLibrary& library = cublaslt_library();
#define TIERCEL_RESOLVE(name) library.resolve(name, #name);
    TIERCEL_CUBLASLT_FUNCTIONS(TIERCEL_RESOLVE)
#undef TIERCEL_RESOLVE
  }

#define TIERCEL_DECLARE(name) decltype(&::name) name = nullptr;
  TIERCEL_CUBLASLT_FUNCTIONS(TIERCEL_DECLARE)
#undef TIERCEL_DECLARE
};

const Functions& functions() {
  static const Functions loaded;
  return loaded;
}

void check(cublasStatus_t status, const char* call) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  fail(status == CUBLAS_STATUS_NOT_SUPPORTED ? ErrorCode::unsupported : ErrorCode::device, "{} failed: {}", call,
       functions().cublasLtGetStatusString(status));
}

/// A row-major matrix is its transpose in the library's column-major terms, so the operands change places.
cublasLtMatrixLayoutOpaque_t layout_of(const LibraryTensor& tensor) {
  const cudaDataType type =
      tensor.dtype == DType::float32 ? CUDA_R_32F : (tensor.dtype == DType::float16 ? CUDA_R_16F : CUDA_R_16BF);
  cublasLtMatrixLayoutOpaque_t layout{};
  TIERCEL_LT(cublasLtMatrixLayoutInit_internal, &layout, sizeof layout, type, tensor.dims[2], tensor.dims[1],
             tensor.strides[1]);
  const auto batch = static_cast<std::int32_t>(tensor.dims[0]);
  TIERCEL_LT(cublasLtMatrixLayoutSetAttribute, &layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batch, sizeof batch);
  TIERCEL_LT(cublasLtMatrixLayoutSetAttribute, &layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
             tensor.strides.data(), sizeof(std::int64_t));
  return layout;
}

class Matmul final : public PreparedCall {
 public:
  Matmul(cublasLtHandle_t handle, Recorder& recorder, LibraryCall call)
      : handle_(handle), recorder_(&recorder), call_(std::move(call)) {}

  bool choose(std::uint64_t most_workspace) {
    cublasLtMatmulPreferenceOpaque_t preference{};
    TIERCEL_LT(cublasLtMatmulPreferenceInit_internal, &preference, sizeof preference);
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      TIERCEL_LT(cublasLtMatmulPreferenceSetAttribute, &preference, attribute, &value, sizeof value);
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, most_workspace);
    // By default it may add the parts of a split sum in the output's type, and assumes 256-byte alignment.
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(call_.operands[1]));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(call_.operands[0]));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(call_.result));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(call_.result));

    // The heuristic looks only at the bias's alignment.
    alignas(256) static constexpr std::byte kAligned{};
    Descriptors described = describe(&kAligned);
    std::vector<cublasLtMatmulHeuristicResult_t> suggestions(call_.choice + 1);
    int found = 0;
    const cublasStatus_t status = functions().cublasLtMatmulAlgoGetHeuristic(
        handle_, &described.operation, &described.right, &described.left, &described.result, &described.result,
        &preference, call_.choice + 1, suggestions.data(), &found);
    if (status != CUBLAS_STATUS_NOT_SUPPORTED && status != CUBLAS_STATUS_INVALID_VALUE)
      check(status, "cublasLtMatmulAlgoGetHeuristic");
    chosen_ = suggestions.back();
    return status == CUBLAS_STATUS_SUCCESS && found > call_.choice && chosen_.state == CUBLAS_STATUS_SUCCESS;
  }

  [[nodiscard]] std::size_t workspace_bytes() const override { return chosen_.workspaceSize; }

  [[nodiscard]] CUstream stream() const override { return recorder_->stream(); }

  void launch(std::span<std::byte* const> pointers) const override {
    Descriptors described = describe(call_.bias.slot >= 0 ? address_of(call_.bias, pointers) : nullptr);
    const bool adds = call_.residual.slot >= 0;
    const float alpha = 1;
    const float beta = adds ? 1 : 0;
    TIERCEL_LT(cublasLtMatmul, handle_, &described.operation, &alpha, address_of(call_.operands[1], pointers),
               &described.right, address_of(call_.operands[0], pointers), &described.left, &beta,
               address_of(adds ? call_.residual : call_.result, pointers), &described.result,
               address_of(call_.result, pointers), &described.result, &chosen_.algo, pointers[call_.workspace],
               chosen_.workspaceSize, stream());
  }

  [[nodiscard]] GraphOwner record(std::span<std::byte* const> pointers) const override {
    return recorder_->record([&] { launch(pointers); });
  }

 private:
  struct Descriptors {
    cublasLtMatmulDescOpaque_t operation;
    cublasLtMatrixLayoutOpaque_t left, right, result;
  };

  [[nodiscard]] Descriptors describe(const void* bias) const {
    Descriptors described{{}, layout_of(call_.operands[0]), layout_of(call_.operands[1]), layout_of(call_.result)};
    const bool is_tf32 = call_.allows_tf32 && call_.result.dtype == DType::float32;
    TIERCEL_LT(cublasLtMatmulDescInit_internal, &described.operation, sizeof described.operation,
               is_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUDA_R_32F);
    const auto set = [&](cublasLtMatmulDescAttributes_t attribute, auto value) {
      TIERCEL_LT(cublasLtMatmulDescSetAttribute, &described.operation, attribute, &value, sizeof value);
    };
    set(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
    if (call_.bias.slot >= 0) {
      set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
      set(CUBLASLT_MATMUL_DESC_EPILOGUE, call_.relu ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_BIAS);
    } else if (call_.relu) {
      set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_RELU);
    }
    return described;
  }

  cublasLtHandle_t handle_;
  Recorder* recorder_;
  LibraryCall call_;
  cublasLtMatmulHeuristicResult_t chosen_{};
};

class CublasLt final : public Library {
 public:
  explicit CublasLt(std::shared_ptr<Device> device) : device_(std::move(device)), recorder_(device_) {
    TIERCEL_LT(cublasLtCreate, &handle_);
  }
  CublasLt(const CublasLt&) = delete;
  CublasLt& operator=(const CublasLt&) = delete;
  ~CublasLt() override {
    if (const Device::Scope scope(*device_, std::nothrow); scope.active()) functions().cublasLtDestroy(handle_);
  }

  [[nodiscard]] std::string description() const override {
    return fmt::format("cuBLASLt {}", functions().cublasLtGetVersion());
  }

  std::unique_ptr<PreparedCall> prepare(const LibraryCall& call, std::size_t most_workspace) override {
    for (const LibraryTensor& operand : call.operands) {
      if (operand.strides[1] < operand.dims[2]) return nullptr;
    }
    auto matmul = std::make_unique<Matmul>(handle_, recorder_, call);
    return matmul->choose(most_workspace) ? std::move(matmul) : nullptr;
  }

 private:
  std::shared_ptr<Device> device_;
  Recorder recorder_;
  cublasLtHandle_t handle_ = nullptr;
};

}  // namespace

std::unique_ptr<Library> open_cublaslt(std::shared_ptr<Device> device) {
  return std::make_unique<CublasLt>(std::move(device));
}

}  // namespace tiercel::cuda
