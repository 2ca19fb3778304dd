/* Tiercel's C interface, in C11. docs/c.md is the guide.
 *
 * A function that can fail gives a tiercel_error, which the caller destroys, or NULL for success. A null pointer or a
 * wrong index is such a failure. Whatever comes back through a `T**` is NULL after a failure, and else belongs to the
 * caller unless it is const. Handles may be destroyed in any order, even while work is in flight, and destroying NULL
 * does nothing. Threads may share any handle that they pass as const. */
#ifndef TIERCEL_C_API_H
#define TIERCEL_C_API_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "tiercel/export.h"

#define TIERCEL_CHECKED TIERCEL_API __attribute__((warn_unused_result))

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tiercel_bytes tiercel_bytes;
typedef struct tiercel_completion tiercel_completion;
typedef struct tiercel_context tiercel_context;
typedef struct tiercel_engine tiercel_engine;
typedef struct tiercel_error tiercel_error;
typedef struct tiercel_network tiercel_network;
typedef struct tiercel_options tiercel_options;
typedef struct tiercel_pool tiercel_pool;
typedef struct tiercel_stream tiercel_stream;
typedef struct tiercel_tensor tiercel_tensor;
typedef struct tiercel_working_memory tiercel_working_memory;

/* Called once, on any thread, when Tiercel is done with a `user` pointer, even if the call that took it failed.
 * It may be NULL. */
typedef void (*tiercel_finalizer)(void* user);

/* ---- Errors and the log ---- */

typedef int32_t tiercel_code;
enum {
  TIERCEL_OK = 0,
  TIERCEL_INVALID_ARGUMENT = 1, /* A wrong pointer, index, name, type, shape, device or option. */
  TIERCEL_INVALID_MODEL = 2,    /* The ONNX model is damaged or breaks the specification. */
  TIERCEL_INVALID_ENGINE = 3,   /* The engine file is damaged, or comes from a newer release. */
  TIERCEL_UNSUPPORTED = 4,      /* The model is valid, but uses something that Tiercel lacks. */
  TIERCEL_UNAVAILABLE = 5,      /* A device or a library is missing. */
  TIERCEL_IO = 6,
  TIERCEL_BUSY = 7, /* Another thread is using the context. */
  TIERCEL_OUT_OF_MEMORY = 8,
  TIERCEL_DEVICE = 9, /* The GPU or its driver reported a failure. */
  TIERCEL_CANCELLED = 10,
  TIERCEL_INTERNAL = 11,
  TIERCEL_OVERFLOW = 12 /* A 16-bit tensor or a capacity was too small for this run. The next has a larger one. */
};

/* For NULL, these give TIERCEL_OK and "". */
TIERCEL_API tiercel_code tiercel_error_code(const tiercel_error* error);
TIERCEL_API const char* tiercel_error_message(const tiercel_error* error);
TIERCEL_API void tiercel_error_destroy(tiercel_error* error);

typedef int32_t tiercel_log_level;
enum { TIERCEL_LOG_WARNING = 0, TIERCEL_LOG_INFO = 1 };
typedef void (*tiercel_log_callback)(void* user, tiercel_log_level level, const char* message);

/* Any thread may call it back. With NULL, warnings go to stderr again. */
TIERCEL_CHECKED tiercel_error* tiercel_set_log_callback(tiercel_log_callback callback, void* user,
                                                        tiercel_finalizer finalize);

/* ---- The library and its devices ---- */

/* Such as "0.1.0". */
TIERCEL_API const char* tiercel_version(void);

/* A zero byte follows the data, so that text can be used as it is. For NULL, these give NULL and 0. */
TIERCEL_API const char* tiercel_bytes_data(const tiercel_bytes* bytes);
TIERCEL_API size_t tiercel_bytes_size(const tiercel_bytes* bytes);
TIERCEL_API void tiercel_bytes_destroy(tiercel_bytes* bytes);

enum { TIERCEL_CPU = 0, TIERCEL_CUDA = 1 };

/* All zeros is the host. */
typedef struct tiercel_device {
  int32_t kind;
  int32_t index;
} tiercel_device;

/* The device that "auto", "cpu", "cuda" or "cuda:1" means here. */
TIERCEL_CHECKED tiercel_error* tiercel_find_device(const char* name, tiercel_device* device);
/* The processor, the GPUs and NVIDIA's libraries, with a remedy for each that is missing. */
TIERCEL_CHECKED tiercel_error* tiercel_describe_system(tiercel_bytes** json);
/* Adds a shared library's plugins. It is code: load only those you trust. */
TIERCEL_CHECKED tiercel_error* tiercel_load_plugins(const char* path);

/* Gives NULL where there is no room. */
typedef void* (*tiercel_allocate_callback)(void* user, size_t bytes, size_t alignment);
typedef void (*tiercel_release_callback)(void* user, void* memory, size_t bytes);

/* From now on, this process takes that device's memory from `allocate`. Two NULLs restore the default. Memory always
 * goes back to the allocator that gave it. Any thread may call them, and several at once. */
TIERCEL_CHECKED tiercel_error* tiercel_set_allocator(tiercel_device device, tiercel_allocate_callback allocate,
                                                     tiercel_release_callback release, void* user,
                                                     tiercel_finalizer finalize);

/* ---- Tensors ---- */

/* The numbers are ONNX's own. From FLOAT8_E4M3FN on, an element takes one whole byte. */
typedef int32_t tiercel_dtype;
enum {
  TIERCEL_FLOAT32 = 1,
  TIERCEL_UINT8 = 2,
  TIERCEL_INT8 = 3,
  TIERCEL_UINT16 = 4,
  TIERCEL_INT16 = 5,
  TIERCEL_INT32 = 6,
  TIERCEL_INT64 = 7,
  TIERCEL_BOOL = 9,
  TIERCEL_FLOAT16 = 10,
  TIERCEL_FLOAT64 = 11,
  TIERCEL_UINT32 = 12,
  TIERCEL_UINT64 = 13,
  TIERCEL_BFLOAT16 = 16,
  TIERCEL_FLOAT8_E4M3FN = 17,
  TIERCEL_FLOAT8_E4M3FNUZ = 18,
  TIERCEL_FLOAT8_E5M2 = 19,
  TIERCEL_FLOAT8_E5M2FNUZ = 20,
  TIERCEL_UINT4 = 21,
  TIERCEL_INT4 = 22,
  TIERCEL_FLOAT4_E2M1FN = 23,
  TIERCEL_FLOAT8_E8M0FNU = 24,
  TIERCEL_UINT2 = 25,
  TIERCEL_INT2 = 26,
  TIERCEL_FLOAT6_E2M3FN = 27,
  TIERCEL_FLOAT6_E3M2FN = 28
};

/* Dense row-major memory. The struct and its shape are read only during the call that takes them. */
typedef struct tiercel_view {
  void* data;
  const int64_t* shape;
  size_t rank;
  tiercel_dtype dtype;
  tiercel_device device;
  bool read_only;
  /* Optional. Tiercel keeps its memory for as long as it may touch `data`; without it, that is the caller's duty. */
  const tiercel_tensor* owner;
} tiercel_view;

TIERCEL_CHECKED tiercel_error* tiercel_view_bytes(const tiercel_view* view, size_t* bytes);
/* Between views of one type and shape, on any devices, before it returns. */
TIERCEL_CHECKED tiercel_error* tiercel_copy(const tiercel_view* to, const tiercel_view* from);

/* The elements are not initialised. */
TIERCEL_CHECKED tiercel_error* tiercel_tensor_create(tiercel_dtype dtype, const int64_t* shape, size_t rank,
                                                     tiercel_device device, tiercel_tensor** tensor);
/* Host memory that `device` copies to and from without blocking the caller. */
TIERCEL_CHECKED tiercel_error* tiercel_tensor_create_pinned(tiercel_dtype dtype, const int64_t* shape, size_t rank,
                                                            tiercel_device device, tiercel_tensor** tensor);
/* The caller's memory. `finalize` says when neither the tensor nor any work needs it. */
TIERCEL_CHECKED tiercel_error* tiercel_tensor_wrap(const tiercel_view* view, void* user, tiercel_finalizer finalize,
                                                   tiercel_tensor** tensor);
/* It lasts as long as the tensor, which is its owner. For NULL, it gives NULL. */
TIERCEL_API const tiercel_view* tiercel_tensor_view(const tiercel_tensor* tensor);
TIERCEL_API void tiercel_tensor_destroy(tiercel_tensor* tensor);

/* One input or output. Tiercel allocates these, and later releases may add fields. */
typedef struct tiercel_tensor_info {
  const char* name;
  const int64_t* shape; /* -1 where dynamic. */
  size_t rank;
  tiercel_dtype dtype;
  bool is_input;
  bool has_rank; /* False where even the number of axes is known only at run time. */
  /* Its profile, or three NULLs. */
  const int64_t* min;
  const int64_t* opt;
  const int64_t* max;
} tiercel_tensor_info;

/* ---- Completions ---- */

/* `failure` is NULL for success, and lasts for the call. */
typedef void (*tiercel_completion_callback)(void* user, const tiercel_error* failure);

/* Both give the work's failure as their own. `ready` never blocks. */
TIERCEL_CHECKED tiercel_error* tiercel_completion_wait(const tiercel_completion* completion);
TIERCEL_CHECKED tiercel_error* tiercel_completion_ready(const tiercel_completion* completion, bool* ready);
/* Unless this fails, it calls back once when the work has ended, even if the completion is destroyed by then. All
 * callbacks take turns on one thread of Tiercel's, so they should be brief. */
TIERCEL_CHECKED tiercel_error* tiercel_completion_then(const tiercel_completion* completion,
                                                       tiercel_completion_callback callback, void* user);
/* Asks a build, a load or a pool's request to stop. If it does, it fails with TIERCEL_CANCELLED. */
TIERCEL_CHECKED tiercel_error* tiercel_completion_cancel(const tiercel_completion* completion);
/* These wait, and give the result of a build or a load, or of a pool's request in the engine's order. */
TIERCEL_CHECKED tiercel_error* tiercel_completion_engine(const tiercel_completion* completion, tiercel_engine** engine);
TIERCEL_CHECKED tiercel_error* tiercel_completion_outputs(const tiercel_completion* completion,
                                                          tiercel_tensor** outputs, size_t output_count);
/* Waits for both, which are from tiercel_stream_record on one device. */
TIERCEL_CHECKED tiercel_error* tiercel_completion_milliseconds_since(const tiercel_completion* later,
                                                                     const tiercel_completion* earlier,
                                                                     double* milliseconds);
TIERCEL_API void tiercel_completion_destroy(tiercel_completion* completion);

/* ---- Streams ---- */

/* A cudaStream_t or CUstream as a number, or a CPU stream's handle. Zero is the device's default stream. */
typedef uintptr_t tiercel_stream_handle;

/* A queue of work that runs in order: a CUDA stream on a GPU, a thread on the CPU. */
TIERCEL_CHECKED tiercel_error* tiercel_stream_create(tiercel_device device, tiercel_stream** stream);
/* One that someone else made and keeps alive. */
TIERCEL_CHECKED tiercel_error* tiercel_stream_wrap(tiercel_device device, tiercel_stream_handle handle,
                                                   tiercel_stream** stream);
TIERCEL_CHECKED tiercel_error* tiercel_stream_get_handle(const tiercel_stream* stream, tiercel_stream_handle* handle);
/* `done` may be NULL. A GPU blocks the caller for host memory that is not pinned. */
TIERCEL_CHECKED tiercel_error* tiercel_stream_copy(const tiercel_stream* stream, const tiercel_view* to,
                                                   const tiercel_view* from, tiercel_completion** done);
/* Holds later work back until `other` has ended. A GPU's stream blocks the caller for work that is not a GPU's. */
TIERCEL_CHECKED tiercel_error* tiercel_stream_wait_for(const tiercel_stream* stream, const tiercel_completion* other);
/* Ends when all that is queued now has. */
TIERCEL_CHECKED tiercel_error* tiercel_stream_record(const tiercel_stream* stream, tiercel_completion** event);
TIERCEL_CHECKED tiercel_error* tiercel_stream_synchronize(const tiercel_stream* stream);
TIERCEL_API void tiercel_stream_destroy(tiercel_stream* stream);

/* ---- Options ---- */

typedef int32_t tiercel_precision;
enum {
  TIERCEL_FP32 = 0,
  TIERCEL_TF32 = 1,
  TIERCEL_FP16 = 2,
  TIERCEL_BF16 = 3,
  TIERCEL_PRECISION_INT8 = 4,
  TIERCEL_PRECISION_FP8 = 5
};

/* Called on the thread that is building. False cancels the build. */
typedef bool (*tiercel_progress_callback)(void* user, const char* phase, size_t done, size_t total);

/* They mean what the fields of tiercel::BuildOptions do. Setters copy their arguments, and NULL options are the
 * defaults. */
TIERCEL_CHECKED tiercel_error* tiercel_options_create(tiercel_options** options);
TIERCEL_API void tiercel_options_destroy(tiercel_options* options);

/* For building and loading. */
TIERCEL_CHECKED tiercel_error* tiercel_options_set_device(tiercel_options* options, const char* name);
TIERCEL_CHECKED tiercel_error* tiercel_options_set_threads(tiercel_options* options, int32_t threads);
TIERCEL_CHECKED tiercel_error* tiercel_options_set_cache_directory(tiercel_options* options, const char* path);
TIERCEL_CHECKED tiercel_error* tiercel_options_set_progress(tiercel_options* options,
                                                            tiercel_progress_callback callback, void* user,
                                                            tiercel_finalizer finalize);

/* For building alone: a load refuses them. */
TIERCEL_CHECKED tiercel_error* tiercel_options_set_precision(tiercel_options* options, tiercel_precision precision);
TIERCEL_CHECKED tiercel_error* tiercel_options_set_profile(tiercel_options* options, const char* input,
                                                           const int64_t* min, const int64_t* opt, const int64_t* max,
                                                           size_t rank);
/* By axis: promises that each dimension of an input's profile is a multiple of this. */
TIERCEL_CHECKED tiercel_error* tiercel_options_set_multiple_of(tiercel_options* options, const char* input,
                                                               const int64_t* steps, size_t rank);
/* Room for a size that depends on data, by the name of the node that gives it, or of an output that has it. */
TIERCEL_CHECKED tiercel_error* tiercel_options_set_cap(tiercel_options* options, const char* name, int64_t room);
/* A further shape to tune for. The inputs' first shapes go together, then their second ones, and so on. */
TIERCEL_CHECKED tiercel_error* tiercel_options_add_tuned_shape(tiercel_options* options, const char* input,
                                                               const int64_t* shape, size_t rank);
TIERCEL_CHECKED tiercel_error* tiercel_options_set_state(tiercel_options* options, const char* input,
                                                         const char* output);
TIERCEL_CHECKED tiercel_error* tiercel_options_set_architecture(tiercel_options* options, const char* architecture);
TIERCEL_CHECKED tiercel_error* tiercel_options_set_tolerance(tiercel_options* options, double tolerance);
TIERCEL_CHECKED tiercel_error* tiercel_options_add_fp32_nodes(tiercel_options* options, const char* pattern);
/* One typical set of inputs. */
TIERCEL_CHECKED tiercel_error* tiercel_options_add_calibration(tiercel_options* options, const char* const* names,
                                                               const tiercel_view* inputs, size_t input_count);

/* ---- Networks: an ONNX model, to look at or to cut before it is built ---- */

/* Only a model that is given by its path can have external data. */
TIERCEL_CHECKED tiercel_error* tiercel_network_read_file(const char* path, tiercel_network** network);
TIERCEL_CHECKED tiercel_error* tiercel_network_read_bytes(const void* data, size_t size, tiercel_network** network);
/* These find whatever would keep the model from being imported. An `info` lasts until the network changes. */
TIERCEL_CHECKED tiercel_error* tiercel_network_tensor_count(tiercel_network* network, size_t* inputs, size_t* outputs);
TIERCEL_CHECKED tiercel_error* tiercel_network_tensor_info(tiercel_network* network, size_t index,
                                                           const tiercel_tensor_info** info);
TIERCEL_CHECKED tiercel_error* tiercel_network_rename(tiercel_network* network, const char* tensor, const char* name);
TIERCEL_CHECKED tiercel_error* tiercel_network_mark_output(tiercel_network* network, const char* tensor);
TIERCEL_CHECKED tiercel_error* tiercel_network_unmark_output(tiercel_network* network, const char* tensor);
TIERCEL_API void tiercel_network_destroy(tiercel_network* network);

/* ---- Engines ---- */

/* Compiles an ONNX model. */
TIERCEL_CHECKED tiercel_error* tiercel_build_file(const char* path, const tiercel_options* options,
                                                  tiercel_engine** engine);
TIERCEL_CHECKED tiercel_error* tiercel_build_bytes(const void* data, size_t size, const tiercel_options* options,
                                                   tiercel_engine** engine);
TIERCEL_CHECKED tiercel_error* tiercel_build_network(const tiercel_network* network, const tiercel_options* options,
                                                     tiercel_engine** engine);
/* Loads a saved engine. An engine holds code: load only those you trust. */
TIERCEL_CHECKED tiercel_error* tiercel_load_file(const char* path, const tiercel_options* options,
                                                 tiercel_engine** engine);
TIERCEL_CHECKED tiercel_error* tiercel_load_bytes(const void* data, size_t size, const tiercel_options* options,
                                                  tiercel_engine** engine);

/* The same on a thread of their own. They choose the device, and copy their arguments, before they return. */
TIERCEL_CHECKED tiercel_error* tiercel_build_file_async(const char* path, const tiercel_options* options,
                                                        tiercel_completion** done);
TIERCEL_CHECKED tiercel_error* tiercel_build_bytes_async(const void* data, size_t size, const tiercel_options* options,
                                                         tiercel_completion** done);
TIERCEL_CHECKED tiercel_error* tiercel_load_file_async(const char* path, const tiercel_options* options,
                                                       tiercel_completion** done);
TIERCEL_CHECKED tiercel_error* tiercel_load_bytes_async(const void* data, size_t size, const tiercel_options* options,
                                                        tiercel_completion** done);

/* Replaces the file in one step, and never an ONNX model. */
TIERCEL_CHECKED tiercel_error* tiercel_engine_save(const tiercel_engine* engine, const char* path);
TIERCEL_CHECKED tiercel_error* tiercel_engine_serialize(const tiercel_engine* engine, tiercel_bytes** bytes);
/* Its tensors, memory and kernels. */
TIERCEL_CHECKED tiercel_error* tiercel_engine_describe(const tiercel_engine* engine, tiercel_bytes** json);
TIERCEL_CHECKED tiercel_error* tiercel_engine_device(const tiercel_engine* engine, tiercel_device* device);
TIERCEL_CHECKED tiercel_error* tiercel_engine_precision(const tiercel_engine* engine, tiercel_precision* precision);
TIERCEL_CHECKED tiercel_error* tiercel_engine_kernel_count(const tiercel_engine* engine, size_t* count);
/* What a context needs of a tiercel_working_memory. */
TIERCEL_CHECKED tiercel_error* tiercel_engine_working_bytes(const tiercel_engine* engine, size_t* bytes);

/* A tensor's index counts the inputs and then the outputs, in the model's order. State has none.
 * An `info` or a string lasts as long as the engine's handle. */
TIERCEL_CHECKED tiercel_error* tiercel_engine_tensor_count(const tiercel_engine* engine, size_t* inputs,
                                                           size_t* outputs);
TIERCEL_CHECKED tiercel_error* tiercel_engine_tensor_info(const tiercel_engine* engine, size_t index,
                                                          const tiercel_tensor_info** info);
TIERCEL_CHECKED tiercel_error* tiercel_engine_find_tensor(const tiercel_engine* engine, const char* name,
                                                          size_t* index);
/* What the model calls an axis, such as "batch", or "". */
TIERCEL_CHECKED tiercel_error* tiercel_engine_dimension_name(const tiercel_engine* engine, size_t index, size_t axis,
                                                             const char** name);
/* The most bytes that an output can have, or -1 where nothing bounds it. */
TIERCEL_CHECKED tiercel_error* tiercel_engine_output_bound(const tiercel_engine* engine, size_t index, int64_t* bytes);
/* The model's own `metadata_props`, sorted by key. */
TIERCEL_CHECKED tiercel_error* tiercel_engine_metadata_count(const tiercel_engine* engine, size_t* count);
TIERCEL_CHECKED tiercel_error* tiercel_engine_metadata(const tiercel_engine* engine, size_t position, const char** key,
                                                       const char** value);
/* The model's initializers. They and the metadata stay as this handle first read them, whatever is refitted. */
TIERCEL_CHECKED tiercel_error* tiercel_engine_weight_count(const tiercel_engine* engine, size_t* count);
TIERCEL_CHECKED tiercel_error* tiercel_engine_weight_info(const tiercel_engine* engine, size_t position,
                                                          const tiercel_tensor_info** info);
/* Replaces some initializers for every context, from memory on any device, and tunes nothing. A run sees the old
 * weights or the new, never a mixture. A failure changes nothing. Other threads may use the engine meanwhile. */
TIERCEL_CHECKED tiercel_error* tiercel_engine_refit(const tiercel_engine* engine, const char* const* names,
                                                    const tiercel_view* weights, size_t count);
/* The same with all the weights of another ONNX model that has the same structure. */
TIERCEL_CHECKED tiercel_error* tiercel_engine_refit_file(const tiercel_engine* engine, const char* path);
TIERCEL_CHECKED tiercel_error* tiercel_engine_refit_bytes(const tiercel_engine* engine, const void* data, size_t size);
TIERCEL_API void tiercel_engine_destroy(tiercel_engine* engine);

/* ---- Contexts ---- */

/* Memory for the tensors between kernels, which contexts of any engines on its device can share. Their runs then take
 * turns. `view` may have any type and alignment. */
TIERCEL_CHECKED tiercel_error* tiercel_working_memory_create(const tiercel_view* view, tiercel_working_memory** memory);
TIERCEL_API void tiercel_working_memory_destroy(tiercel_working_memory* memory);

/* It has one user at a time: a second thread gets TIERCEL_BUSY. With NULL `memory`, it has its own. */
TIERCEL_CHECKED tiercel_error* tiercel_context_create(const tiercel_engine* engine,
                                                      const tiercel_working_memory* memory, tiercel_context** context);

/* Runs on inputs that lie on the host or the engine's device, waits, and gives new host tensors. Both are in the
 * engine's order. It neither uses nor changes what is bound. */
TIERCEL_CHECKED tiercel_error* tiercel_context_infer(tiercel_context* context, const tiercel_view* inputs,
                                                     size_t input_count, tiercel_tensor** outputs, size_t output_count);

/* Makes later runs read an input from, or write an output to, memory on the engine's device. */
TIERCEL_CHECKED tiercel_error* tiercel_context_bind(tiercel_context* context, size_t index, const tiercel_view* view);
TIERCEL_CHECKED tiercel_error* tiercel_context_bind_named(tiercel_context* context, const char* name,
                                                          const tiercel_view* view);
/* The same for raw memory. An input with dynamic dimensions also needs its shape set. */
TIERCEL_CHECKED tiercel_error* tiercel_context_bind_address(tiercel_context* context, size_t index, void* address);
TIERCEL_CHECKED tiercel_error* tiercel_context_set_shape(tiercel_context* context, size_t index, const int64_t* shape,
                                                         size_t rank);
/* Given the inputs' shapes. A size that depends on data is -1 until a run is queued, and after that this waits for it.
 * A `capacity` below the rank is an error, which still sets `rank`. */
TIERCEL_CHECKED tiercel_error* tiercel_context_shape(tiercel_context* context, size_t index, int64_t* shape,
                                                     size_t capacity, size_t* rank);

/* These queue a run on what is bound, and return. `done` may be NULL, and the context's next call then reports a fault.
 * With a NULL `stream`, the context uses one of its own. */
TIERCEL_CHECKED tiercel_error* tiercel_context_enqueue(tiercel_context* context, const tiercel_stream* stream,
                                                       tiercel_completion** done);
TIERCEL_CHECKED tiercel_error* tiercel_context_enqueue_on(tiercel_context* context, tiercel_stream_handle stream,
                                                          tiercel_completion** done);
/* For a thread that must not block. Where the others might compile, allocate or wait, it queues nothing and gives a
 * NULL `done`. */
TIERCEL_CHECKED tiercel_error* tiercel_context_try_enqueue_on(tiercel_context* context, tiercel_stream_handle stream,
                                                              tiercel_completion** done);
/* Waits for the latest queued run and gives an output with its real shape, without a copy: the next run overwrites
 * it. */
TIERCEL_CHECKED tiercel_error* tiercel_context_output(tiercel_context* context, size_t index, tiercel_tensor** output);

/* These wait for the runs so far. One gives the memory from which the next reads a state; the other zeroes them all. */
TIERCEL_CHECKED tiercel_error* tiercel_context_state(tiercel_context* context, const char* input,
                                                     tiercel_tensor** state);
TIERCEL_CHECKED tiercel_error* tiercel_context_reset(tiercel_context* context);
TIERCEL_API void tiercel_context_destroy(tiercel_context* context);

/* ---- Pools: tiercel_context_infer for any number of threads ---- */

/* `contexts` requests run at once, and `queue_limit` more may wait. */
TIERCEL_CHECKED tiercel_error* tiercel_pool_create(const tiercel_engine* engine, int32_t contexts, int32_t queue_limit,
                                                   tiercel_pool** pool);
/* Both copy the inputs. While the queue is full, the first blocks, and the second gives a NULL `done`. */
TIERCEL_CHECKED tiercel_error* tiercel_pool_submit(const tiercel_pool* pool, const tiercel_view* inputs,
                                                   size_t input_count, tiercel_completion** done);
TIERCEL_CHECKED tiercel_error* tiercel_pool_try_submit(const tiercel_pool* pool, const tiercel_view* inputs,
                                                       size_t input_count, tiercel_completion** done);
/* Ends when the queue has room, which another caller may then take first. */
TIERCEL_CHECKED tiercel_error* tiercel_pool_vacancy(const tiercel_pool* pool, tiercel_completion** done);
TIERCEL_API void tiercel_pool_destroy(tiercel_pool* pool);

#ifdef __cplusplus
}
#endif

#endif
