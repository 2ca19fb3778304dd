#pragma once

#include <cuda.h>

// The driver's functions that Tiercel calls. cuda.h maps each name to its current versioned symbol.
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
  X(cuEventElapsedTime)                 \
  X(cuStreamGetId)                      \
  X(cuStreamGetCaptureInfo)             \
  X(cuStreamUpdateCaptureDependencies)  \
  X(cuUserObjectCreate)                 \
  X(cuGraphRetainUserObject)            \
  X(cuModuleLoadData)                   \
  X(cuModuleLoadDataEx)                 \
  X(cuFuncGetParamInfo)                 \
  X(cuFuncGetAttribute)                 \
  X(cuModuleUnload)                     \
  X(cuModuleGetFunction)                \
  X(cuFuncSetAttribute)                 \
  X(cuLaunchKernelEx)                   \
  X(cuTensorMapEncodeTiled)             \
  X(cuTensorMapEncodeIm2col)            \
  X(cuGraphCreate)                      \
  X(cuGraphDestroy)                     \
  X(cuGraphAddKernelNode)               \
  X(cuGraphAddEventRecordNode)          \
  X(cuGraphAddChildGraphNode)           \
  X(cuGraphAddDependencies)             \
  X(cuGraphKernelNodeSetAttribute)      \
  X(cuGraphInstantiateWithFlags)        \
  X(cuGraphExecDestroy)                 \
  X(cuGraphExecKernelNodeSetParams)     \
  X(cuGraphExecChildGraphNodeSetParams) \
  X(cuGraphLaunch)

namespace tiercel::cuda {

struct Driver {
#define TIERCEL_DECLARE(name) decltype(&::name) name;
  TIERCEL_DRIVER_FUNCTIONS(TIERCEL_DECLARE)
#undef TIERCEL_DECLARE
};

/// Loads and starts the driver on first use. Where there is none, an `unavailable` error says what is missing.
const Driver& driver();

/// Turns a failure into a `device` or `out_of_memory` error that names `call`.
void check(CUresult result, const char* call);

}  // namespace tiercel::cuda

/// Calls a driver function and checks its result.
#define TIERCEL_CU(name, ...) ::tiercel::cuda::check(::tiercel::cuda::driver().name(__VA_ARGS__), #name)
