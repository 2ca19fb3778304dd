/* A stand-in for NVIDIA's driver that runs no kernel. nvidia_stand_ins.py writes the functions that only succeed, and
   exports those that a driver of that VERSION has. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { kInvalidValue = 1, kInvalidImage = 200, kHost = 1, kDevice = 2, kMostBlocks = 1 << 16 };

/* Tests read these. */
char stand_in_calls[1 << 16];
uintptr_t stand_in_arguments[2];

static void* const kCapturingStream = (void*)0xCA0;
static _Thread_local int contexts;
static struct Block {
  char* start;
  size_t bytes;
  unsigned place;
} blocks[kMostBlocks];
static _Atomic int block_count;
static _Atomic size_t noted;
static _Atomic uintptr_t handles;

void note(const char* call) {
  const size_t length = strlen(call);
  const size_t at = (noted += length + 1) - length - 1;
  if (at + length + 1 >= sizeof stand_in_calls) return;
  memcpy(stand_in_calls + at, call, length);
  stand_in_calls[at + length] = ' ';
}

void stand_in_forget(void) {
  memset(stand_in_calls, 0, sizeof stand_in_calls);
  noted = 0;
}

void* new_handle(void) { return (void*)(0x1000 + 16 * ++handles); }

/* The contents tell a test which kind of memory a result came from. */
static int allocate(void** address, size_t bytes, unsigned place) {
  *address = memset(aligned_alloc(256, (bytes + 255) / 256 * 256), (int)place, bytes);
  blocks[block_count++ % kMostBlocks] = (struct Block){*address, bytes, place};
  return 0;
}

static struct Block block_at(const char* address) {
  for (int i = 0; i < block_count && i < kMostBlocks; ++i) {
    if (address >= blocks[i].start && address < blocks[i].start + blocks[i].bytes) return blocks[i];
  }
  return (struct Block){0};
}

#define GIVE(place, value) return *(place) = (value), 0

int cuDriverGetVersion(int* version) { GIVE(version, VERSION); }
int cuGetErrorName(int error, const char** name) { GIVE(name, error == kInvalidImage ? "INVALID_IMAGE" : "ERROR"); }
int cuGetErrorString(int error, const char** text) { GIVE(text, "refused"); }
int cuDeviceGetCount(int* count) { GIVE(count, 1); }
int cuDeviceGet(int* device, int ordinal) { GIVE(device, ordinal); }
int cuDeviceGetName(char* name, int bytes, int device) { return snprintf(name, bytes, "Stand-in") < 0; }

int cuDeviceGetAttribute(int* value, int attribute, int device) {
  enum { kMultiprocessors = 16, kIntegrated = 18, kMajor = 75, kMinor = 76, kSharedOfAll = 81, kSharedOfOne = 97 };
  switch (attribute) {
    case kMultiprocessors: GIVE(value, 132);
    case kIntegrated: GIVE(value, getenv("STAND_IN_INTEGRATED") != NULL);
    case kMajor: GIVE(value, 9);
    case kMinor: GIVE(value, 0);
    case kSharedOfAll: GIVE(value, 228 * 1024);
    case kSharedOfOne: GIVE(value, 227 * 1024);
    default: GIVE(value, 1024);
  }
}

int cuDevicePrimaryCtxRetain(void** context, int device) { GIVE(context, blocks); }
int cuCtxGetCurrent(void** context) { GIVE(context, contexts > 0 ? blocks : NULL); }
int cuCtxGetId(void* context, unsigned long long* id) { GIVE(id, 1); }
int cuCtxPushCurrent_v2(void* context) { GIVE(&contexts, contexts + 1); }
int cuCtxPopCurrent_v2(void** context) { GIVE(&contexts, contexts - 1); }

int cuMemAlloc_v2(void** address, size_t bytes) { return allocate(address, bytes, kDevice); }
int cuMemHostAlloc(void** address, size_t bytes, unsigned flags) { return allocate(address, bytes, kHost); }
int cuPointerGetAttribute(void** shared, int attribute, void* address) { GIVE(shared, address); }

int cuPointerGetAttributes(unsigned count, const int* attributes, void** fields, const char* address) {
  enum { kMemoryType = 2, kStart = 11, kBytes = 12 };
  const struct Block block = block_at(address);
  for (unsigned i = 0; i < count; ++i) {
    if (attributes[i] == kMemoryType) *(unsigned*)fields[i] = block.place;
    if (attributes[i] == kStart) *(char**)fields[i] = block.start;
    if (attributes[i] == kBytes) *(size_t*)fields[i] = block.bytes;
  }
  return 0;
}

int cuMemcpyAsync(void* to, const void* from, size_t bytes, void* stream) {
  note(__func__);
  memmove(to, from, bytes);
  return 0;
}

int cuMemsetD8Async(void* to, unsigned char value, size_t bytes, void* stream) { return !memset(to, value, bytes); }

int cuEventElapsedTime(float* milliseconds, void* start, void* end) {
  note(__func__);
  GIVE(milliseconds, 1);
}

int cuEventElapsedTime_v2(float* milliseconds, void* start, void* end) {
  note(__func__);
  GIVE(milliseconds, 1);
}

/* The stand-in for NVRTC writes its major version as the code. */
int cuModuleLoadData(void** module, const char* code) {
  if (atoi(code) > VERSION / 1000) return kInvalidImage;
  GIVE(module, new_handle());
}

/* Every plugin's kernel takes two pointers. */
int cuFuncGetParamInfo(void* function, size_t index, size_t* offset, size_t* bytes) {
  if (index >= 2) return kInvalidValue;
  GIVE(bytes, sizeof(void*));
}

struct KernelNode {
  void* function;
  unsigned geometry[7];
  void** parameters;
};

static int keep_arguments(const struct KernelNode* kernel) {
  return !memcpy(stand_in_arguments, kernel->parameters[0], sizeof stand_in_arguments);
}

int cuGraphAddKernelNode_v2(void** node, void* graph, void* after, size_t count, const struct KernelNode* kernel) {
  *node = new_handle();
  return keep_arguments(kernel);
}

int cuGraphExecKernelNodeSetParams_v2(void* graph, void* node, const struct KernelNode* kernel) {
  return keep_arguments(kernel);
}

int cuGraphAddDependencies(void* graph, void* from, void* to, size_t count) {
  note(__func__);
  return count != 1;
}

int cuGraphAddDependencies_v2(void* graph, void* from, void* to, const unsigned char* edge, size_t count) {
  note(edge[0] == 1 && edge[1] == 0 && edge[2] == 1 ? "programmatic" : __func__);
  return count != 1;
}

int cuStreamIsCapturing(void* stream, int* status) { GIVE(status, stream == kCapturingStream); }

int cuStreamGetCaptureInfo_v2(void* stream, int* status, void* id, void** graph, void* ends, size_t* count) {
  note(__func__);
  *count = 0;
  return cuStreamIsCapturing(stream, status);
}

int cuStreamGetCaptureInfo_v3(void* stream, int* status, void* id, void** graph, void* ends, void* edges,
                              size_t* count) {
  note(__func__);
  *count = 0;
  return cuStreamIsCapturing(stream, status);
}

int cuStreamUpdateCaptureDependencies(void* stream, void* ends, size_t count, unsigned flags) {
  note(__func__);
  return count != 1;
}

int cuStreamUpdateCaptureDependencies_v2(void* stream, void* ends, void* edges, size_t count, unsigned flags) {
  note(__func__);
  return count != 1;
}
