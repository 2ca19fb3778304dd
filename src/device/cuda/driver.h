#pragma once

#include <cuda.h>

#include <string>

// The functions that every driver from CUDA 12.2 on has, under the symbol to which every such cuda.h maps the name.
#define TIERCEL_DRIVER_FUNCTIONS(X)     \
  X(cuInit)                             \
  X(cuGetErrorName)                     \
  X(cuGetErrorString)                   \
  X(cuDriverGetVersion)                 \
  X(cuDeviceGet)                        \
  X(cuDeviceGetCount)                   \
  X(cuDeviceGetName)                    \
  X(cuDeviceGetAttribute)               \
  X(cuDeviceTotalMem)                   \
  X(cuDevicePrimaryCtxGetState)         \
  X(cuDevicePrimaryCtxRetain)           \
  X(cuDevicePrimaryCtxRelease)          \
  X(cuCtxGetCurrent)                    \
  X(cuCtxGetDevice)                     \
  X(cuCtxGetId)                         \
  X(cuCtxSynchronize)                   \
  X(cuCtxPushCurrent)                   \
  X(cuCtxPopCurrent)                    \
  X(cuMemAlloc)                         \
  X(cuMemFree)                          \
  X(cuMemHostAlloc)                     \
  X(cuMemFreeHost)                      \
  X(cuMemcpyAsync)                      \
  X(cuMemcpy2DAsync)                    \
  X(cuMemsetD8Async)                    \
  X(cuPointerGetAttribute)              \
  X(cuPointerGetAttributes)             \
  X(cuStreamCreate)                     \
  X(cuStreamDestroy)                    \
  X(cuStreamSynchronize)                \
  X(cuStreamWaitEvent)                  \
  X(cuStreamIsCapturing)                \
  X(cuStreamBeginCapture)               \
  X(cuStreamEndCapture)                 \
  X(cuThreadExchangeStreamCaptureMode)  \
  X(cuEventCreate)                      \
  X(cuEventDestroy)                     \
  X(cuEventRecord)                      \
  X(cuEventQuery)                       \
  X(cuEventSynchronize)                 \
  X(cuStreamGetId)                      \
  X(cuUserObjectCreate)                 \
  X(cuGraphRetainUserObject)            \
  X(cuModuleLoadData)                   \
  X(cuModuleLoadDataEx)                 \
  X(cuFuncGetAttribute)                 \
  X(cuModuleUnload)                     \
  X(cuModuleGetFunction)                \
  X(cuFuncSetAttribute)                 \
  X(cuOccupancyMaxActiveClusters)       \
  X(cuLaunchKernelEx)                   \
  X(cuTensorMapEncodeTiled)             \
  X(cuTensorMapEncodeIm2col)            \
  X(cuGraphCreate)                      \
  X(cuGraphDestroy)                     \
  X(cuGraphAddKernelNode)               \
  X(cuGraphAddEventRecordNode)          \
  X(cuGraphAddChildGraphNode)           \
  X(cuGraphKernelNodeSetAttribute)      \
  X(cuGraphInstantiateWithFlags)        \
  X(cuGraphExecDestroy)                 \
  X(cuGraphExecKernelNodeSetParams)     \
  X(cuGraphExecChildGraphNodeSetParams) \
  X(cuGraphLaunch)

// The functions that are null where the driver lacks them: the member, the symbol, and the parameters. Those are spelt
// out because the headers of CUDA 12.2 lack the new functions, and those of CUDA 13 hide the old ones.
// clang-format off
#define TIERCEL_OPTIONAL_DRIVER_FUNCTIONS(X)                                                                          \
  /* From CUDA 12.3 on, the second of each pair knows that edges have kinds. */                                       \
  X(cuGraphAddDependencies_v1, "cuGraphAddDependencies", CUgraph, const CUgraphNode*, const CUgraphNode*, size_t)     \
  X(cuGraphAddDependencies_v2, "cuGraphAddDependencies_v2", CUgraph, const CUgraphNode*, const CUgraphNode*,          \
    const EdgeData*, size_t)                                                                                          \
  X(cuStreamGetCaptureInfo_v2, "cuStreamGetCaptureInfo_v2", CUstream, CUstreamCaptureStatus*, cuuint64_t*, CUgraph*,  \
    const CUgraphNode**, size_t*)                                                                                     \
  X(cuStreamGetCaptureInfo_v3, "cuStreamGetCaptureInfo_v3", CUstream, CUstreamCaptureStatus*, cuuint64_t*, CUgraph*,  \
    const CUgraphNode**, const EdgeData**, size_t*)                                                                   \
  X(cuStreamUpdateCaptureDependencies_v1, "cuStreamUpdateCaptureDependencies", CUstream, CUgraphNode*, size_t,        \
    unsigned)                                                                                                         \
  X(cuStreamUpdateCaptureDependencies_v2, "cuStreamUpdateCaptureDependencies_v2", CUstream, CUgraphNode*,             \
    const EdgeData*, size_t, unsigned)                                                                                \
  X(cuGraphConditionalHandleCreate, "cuGraphConditionalHandleCreate", cuuint64_t*, CUgraph, CUcontext, unsigned,      \
    unsigned)                                                                                                         \
  X(cuGraphAddNode_v1, "cuGraphAddNode", CUgraphNode*, CUgraph, const CUgraphNode*, size_t, void*)                    \
  /* From CUDA 12.4 on. */                                                                                            \
  X(cuFuncGetParamInfo, "cuFuncGetParamInfo", CUfunction, size_t, size_t*, size_t*)
// clang-format on

namespace tiercel::cuda {

/// CUgraphEdgeData, which the headers of CUDA 12.2 lack. All is zero for an ordinary edge.
struct EdgeData {
  static constexpr unsigned char kProgrammatic = 1;  ///< As the port and as the type.
  unsigned char from_port = 0;
  unsigned char to_port = 0;
  unsigned char type = 0;
  unsigned char reserved[5] = {};
};

struct Driver {
  int version;  ///< 12020 for CUDA 12.2.
#define TIERCEL_DECLARE(name) decltype(&::name) name;
  TIERCEL_DRIVER_FUNCTIONS(TIERCEL_DECLARE)
  TIERCEL_DECLARE(cuEventElapsedTime)  // The newest that the driver has; they take the same parameters.
#undef TIERCEL_DECLARE
#define TIERCEL_DECLARE(name, symbol, ...) CUresult (*name)(__VA_ARGS__);
  TIERCEL_OPTIONAL_DRIVER_FUNCTIONS(TIERCEL_DECLARE)
#undef TIERCEL_DECLARE
};

/// Loads and starts the driver on first use. Where there is none, an `unavailable` error says what is missing.
const Driver& driver();

/// The installed driver's version, or 0 where there is none. It does not start the driver.
int installed_driver_version();

/// "12.2" for 12020.
std::string cuda_version_text(int version);

/// Makes `to` wait for `from`. With `is_programmatic`, a driver from CUDA 12.3 on may start the kernel `to` early.
void add_edge(CUgraph graph, CUgraphNode from, CUgraphNode to, bool is_programmatic);

/// Turns a failure into a `device` or `out_of_memory` error that names `call`.
void check(CUresult result, const char* call);
/// The same for loading what NVRTC compiled. A refusal is `unsupported`, so that a stored plan is compiled again.
void check_code(CUresult result, const char* call);

}  // namespace tiercel::cuda

/// Calls a driver function and checks its result.
#define TIERCEL_CU(name, ...) ::tiercel::cuda::check(::tiercel::cuda::driver().name(__VA_ARGS__), #name)
