#pragma once

#include "core/system/shared_library.h"

/// NVIDIA's libraries, in versions that suit the installed driver. Each is chosen once in a process. Where one is
/// missing, an `unavailable` error says what to install.
namespace tiercel::cuda {

/// TIERCEL_NVRTC may name the file. An NVRTC that is too new for the driver is taken last, since it can still compile
/// for other machines.
const SharedLibrary& nvrtc_library();
/// 12020 for 12.2.
int nvrtc_version();
/// An `unavailable` error where the driver could not load what NVRTC makes.
void require_nvrtc_to_suit_driver();

const SharedLibrary& cublaslt_library();

const SharedLibrary& cudnn_library();
/// The major version of CUDA for which cuDNN was built. The builds share a file name and a version.
int cuda_of_cudnn();

}  // namespace tiercel::cuda
