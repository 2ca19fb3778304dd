/* Stands in for NVRTC of the CUDA version MAJOR, and gives the versions of cuBLASLt and cuDNN. */
#include <stdio.h>
#include <string.h>

enum { kCodeBytes = 3 };

size_t cublasLtGetVersion(void) { return MAJOR * 10000; }
size_t cudnnGetVersion(void) { return 90300; }
size_t cudnnGetCudartVersion(void) { return MAJOR * 1000; }

int nvrtcVersion(int* major, int* minor) { return *major = MAJOR, *minor = 99, 0; }
const char* nvrtcGetErrorString(void) { return ""; }
int nvrtcCreateProgram(void) { return 0; }
int nvrtcDestroyProgram(void) { return 0; }
int nvrtcCompileProgram(void) { return 0; }
int nvrtcGetProgramLogSize(void) { return 0; }
int nvrtcGetProgramLog(void) { return 0; }
int nvrtcAddNameExpression(void) { return 0; }
int nvrtcGetLoweredName(void* program, const char* name, const char** lowered) { return *lowered = name, 0; }
int nvrtcGetCUBINSize(void* program, size_t* bytes) { return *bytes = kCodeBytes, 0; }
int nvrtcGetCUBIN(void* program, char* code) { return snprintf(code, kCodeBytes, "%d", MAJOR) < 0; }
