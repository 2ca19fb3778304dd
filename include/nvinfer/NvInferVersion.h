// Tiercel's stand-ins for TensorRT's C++ headers, on <tiercel/c_api.h>. docs/tensorrt.md says what differs.
// They need only C++11, as the programs that include them may.
#pragma once

/// Define it as 8 for TensorRT 8's calls and types.
#ifndef TIERCEL_TENSORRT_VERSION
#define TIERCEL_TENSORRT_VERSION 10
#endif

#if TIERCEL_TENSORRT_VERSION == 10
#define NV_TENSORRT_MAJOR 10
#define NV_TENSORRT_MINOR 0
#define NV_TENSORRT_VERSION 100001
#elif TIERCEL_TENSORRT_VERSION == 8
#define NV_TENSORRT_MAJOR 8
#define NV_TENSORRT_MINOR 6
#define NV_TENSORRT_VERSION 8601
#else
#error "TIERCEL_TENSORRT_VERSION must be 8 or 10"
#endif

#define NV_TENSORRT_PATCH 1
#define NV_TENSORRT_BUILD 0
#define NV_TENSORRT_SONAME_MAJOR NV_TENSORRT_MAJOR
#define NV_TENSORRT_SONAME_MINOR NV_TENSORRT_MINOR
#define NV_TENSORRT_SONAME_PATCH NV_TENSORRT_PATCH
