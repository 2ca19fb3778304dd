//! `<tiercel/c_api.h>` as it is, which documents all of this. `scripts/rust_bindings.py` writes this file.

#![allow(missing_docs, non_camel_case_types)]

use std::os::raw::{c_char, c_void};

#[repr(C)]
pub struct tiercel_bytes { _opaque: [u8; 0] }
#[repr(C)]
pub struct tiercel_completion { _opaque: [u8; 0] }
#[repr(C)]
pub struct tiercel_context { _opaque: [u8; 0] }
#[repr(C)]
pub struct tiercel_engine { _opaque: [u8; 0] }
#[repr(C)]
pub struct tiercel_error { _opaque: [u8; 0] }
#[repr(C)]
pub struct tiercel_network { _opaque: [u8; 0] }
#[repr(C)]
pub struct tiercel_options { _opaque: [u8; 0] }
#[repr(C)]
pub struct tiercel_pool { _opaque: [u8; 0] }
#[repr(C)]
pub struct tiercel_stream { _opaque: [u8; 0] }
#[repr(C)]
pub struct tiercel_tensor { _opaque: [u8; 0] }
#[repr(C)]
pub struct tiercel_working_memory { _opaque: [u8; 0] }

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct tiercel_device {
    pub kind: i32,
    pub index: i32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct tiercel_view {
    pub data: *mut c_void,
    pub shape: *const i64,
    pub rank: usize,
    pub dtype: tiercel_dtype,
    pub device: tiercel_device,
    pub read_only: bool,
    pub owner: *const tiercel_tensor,
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct tiercel_tensor_info {
    pub name: *const c_char,
    pub shape: *const i64,
    pub rank: usize,
    pub dtype: tiercel_dtype,
    pub is_input: bool,
    pub has_rank: bool,
    pub min: *const i64,
    pub opt: *const i64,
    pub max: *const i64,
}

pub type tiercel_code = i32;
pub type tiercel_log_level = i32;
pub type tiercel_dtype = i32;
pub type tiercel_stream_handle = usize;
pub type tiercel_precision = i32;
pub type tiercel_finalizer = Option<unsafe extern "C" fn(user: *mut c_void)>;
pub type tiercel_log_callback = Option<unsafe extern "C" fn(user: *mut c_void, level: tiercel_log_level, message: *const c_char)>;
pub type tiercel_allocate_callback = Option<unsafe extern "C" fn(user: *mut c_void, bytes: usize, alignment: usize) -> *mut c_void>;
pub type tiercel_release_callback = Option<unsafe extern "C" fn(user: *mut c_void, memory: *mut c_void, bytes: usize)>;
pub type tiercel_completion_callback = Option<unsafe extern "C" fn(user: *mut c_void, failure: *const tiercel_error)>;
pub type tiercel_progress_callback = Option<unsafe extern "C" fn(user: *mut c_void, phase: *const c_char, done: usize, total: usize) -> bool>;

pub const TIERCEL_OK: i32 = 0;
pub const TIERCEL_INVALID_ARGUMENT: i32 = 1;
pub const TIERCEL_INVALID_MODEL: i32 = 2;
pub const TIERCEL_INVALID_ENGINE: i32 = 3;
pub const TIERCEL_UNSUPPORTED: i32 = 4;
pub const TIERCEL_UNAVAILABLE: i32 = 5;
pub const TIERCEL_IO: i32 = 6;
pub const TIERCEL_BUSY: i32 = 7;
pub const TIERCEL_OUT_OF_MEMORY: i32 = 8;
pub const TIERCEL_DEVICE: i32 = 9;
pub const TIERCEL_CANCELLED: i32 = 10;
pub const TIERCEL_INTERNAL: i32 = 11;
pub const TIERCEL_OVERFLOW: i32 = 12;
pub const TIERCEL_LOG_WARNING: i32 = 0;
pub const TIERCEL_LOG_INFO: i32 = 1;
pub const TIERCEL_CPU: i32 = 0;
pub const TIERCEL_CUDA: i32 = 1;
pub const TIERCEL_FLOAT32: i32 = 1;
pub const TIERCEL_UINT8: i32 = 2;
pub const TIERCEL_INT8: i32 = 3;
pub const TIERCEL_UINT16: i32 = 4;
pub const TIERCEL_INT16: i32 = 5;
pub const TIERCEL_INT32: i32 = 6;
pub const TIERCEL_INT64: i32 = 7;
pub const TIERCEL_BOOL: i32 = 9;
pub const TIERCEL_FLOAT16: i32 = 10;
pub const TIERCEL_FLOAT64: i32 = 11;
pub const TIERCEL_UINT32: i32 = 12;
pub const TIERCEL_UINT64: i32 = 13;
pub const TIERCEL_BFLOAT16: i32 = 16;
pub const TIERCEL_FLOAT8_E4M3FN: i32 = 17;
pub const TIERCEL_FLOAT8_E4M3FNUZ: i32 = 18;
pub const TIERCEL_FLOAT8_E5M2: i32 = 19;
pub const TIERCEL_FLOAT8_E5M2FNUZ: i32 = 20;
pub const TIERCEL_UINT4: i32 = 21;
pub const TIERCEL_INT4: i32 = 22;
pub const TIERCEL_FLOAT4_E2M1FN: i32 = 23;
pub const TIERCEL_FLOAT8_E8M0FNU: i32 = 24;
pub const TIERCEL_UINT2: i32 = 25;
pub const TIERCEL_INT2: i32 = 26;
pub const TIERCEL_FLOAT6_E2M3FN: i32 = 27;
pub const TIERCEL_FLOAT6_E3M2FN: i32 = 28;
pub const TIERCEL_FP32: i32 = 0;
pub const TIERCEL_TF32: i32 = 1;
pub const TIERCEL_FP16: i32 = 2;
pub const TIERCEL_BF16: i32 = 3;
pub const TIERCEL_PRECISION_INT8: i32 = 4;
pub const TIERCEL_PRECISION_FP8: i32 = 5;

extern "C" {
    pub fn tiercel_error_code(error: *const tiercel_error) -> tiercel_code;
    pub fn tiercel_error_message(error: *const tiercel_error) -> *const c_char;
    pub fn tiercel_error_destroy(error: *mut tiercel_error);
    pub fn tiercel_set_log_callback(callback: tiercel_log_callback, user: *mut c_void, finalize: tiercel_finalizer) -> *mut tiercel_error;
    pub fn tiercel_version() -> *const c_char;
    pub fn tiercel_bytes_data(bytes: *const tiercel_bytes) -> *const c_char;
    pub fn tiercel_bytes_size(bytes: *const tiercel_bytes) -> usize;
    pub fn tiercel_bytes_destroy(bytes: *mut tiercel_bytes);
    pub fn tiercel_find_device(name: *const c_char, device: *mut tiercel_device) -> *mut tiercel_error;
    pub fn tiercel_describe_system(json: *mut *mut tiercel_bytes) -> *mut tiercel_error;
    pub fn tiercel_load_plugins(path: *const c_char) -> *mut tiercel_error;
    pub fn tiercel_set_allocator(device: tiercel_device, allocate: tiercel_allocate_callback, release: tiercel_release_callback, user: *mut c_void, finalize: tiercel_finalizer) -> *mut tiercel_error;
    pub fn tiercel_view_bytes(view: *const tiercel_view, bytes: *mut usize) -> *mut tiercel_error;
    pub fn tiercel_copy(to: *const tiercel_view, from: *const tiercel_view) -> *mut tiercel_error;
    pub fn tiercel_tensor_create(dtype: tiercel_dtype, shape: *const i64, rank: usize, device: tiercel_device, tensor: *mut *mut tiercel_tensor) -> *mut tiercel_error;
    pub fn tiercel_tensor_create_pinned(dtype: tiercel_dtype, shape: *const i64, rank: usize, device: tiercel_device, tensor: *mut *mut tiercel_tensor) -> *mut tiercel_error;
    pub fn tiercel_tensor_wrap(view: *const tiercel_view, user: *mut c_void, finalize: tiercel_finalizer, tensor: *mut *mut tiercel_tensor) -> *mut tiercel_error;
    pub fn tiercel_tensor_view(tensor: *const tiercel_tensor) -> *const tiercel_view;
    pub fn tiercel_tensor_destroy(tensor: *mut tiercel_tensor);
    pub fn tiercel_completion_wait(completion: *const tiercel_completion) -> *mut tiercel_error;
    pub fn tiercel_completion_ready(completion: *const tiercel_completion, ready: *mut bool) -> *mut tiercel_error;
    pub fn tiercel_completion_then(completion: *const tiercel_completion, callback: tiercel_completion_callback, user: *mut c_void) -> *mut tiercel_error;
    pub fn tiercel_completion_cancel(completion: *const tiercel_completion) -> *mut tiercel_error;
    pub fn tiercel_completion_engine(completion: *const tiercel_completion, engine: *mut *mut tiercel_engine) -> *mut tiercel_error;
    pub fn tiercel_completion_outputs(completion: *const tiercel_completion, outputs: *mut *mut tiercel_tensor, output_count: usize) -> *mut tiercel_error;
    pub fn tiercel_completion_milliseconds_since(later: *const tiercel_completion, earlier: *const tiercel_completion, milliseconds: *mut f64) -> *mut tiercel_error;
    pub fn tiercel_completion_destroy(completion: *mut tiercel_completion);
    pub fn tiercel_stream_create(device: tiercel_device, stream: *mut *mut tiercel_stream) -> *mut tiercel_error;
    pub fn tiercel_stream_wrap(device: tiercel_device, handle: tiercel_stream_handle, stream: *mut *mut tiercel_stream) -> *mut tiercel_error;
    pub fn tiercel_stream_get_handle(stream: *const tiercel_stream, handle: *mut tiercel_stream_handle) -> *mut tiercel_error;
    pub fn tiercel_stream_copy(stream: *const tiercel_stream, to: *const tiercel_view, from: *const tiercel_view, done: *mut *mut tiercel_completion) -> *mut tiercel_error;
    pub fn tiercel_stream_wait_for(stream: *const tiercel_stream, other: *const tiercel_completion) -> *mut tiercel_error;
    pub fn tiercel_stream_record(stream: *const tiercel_stream, event: *mut *mut tiercel_completion) -> *mut tiercel_error;
    pub fn tiercel_stream_synchronize(stream: *const tiercel_stream) -> *mut tiercel_error;
    pub fn tiercel_stream_destroy(stream: *mut tiercel_stream);
    pub fn tiercel_options_create(options: *mut *mut tiercel_options) -> *mut tiercel_error;
    pub fn tiercel_options_destroy(options: *mut tiercel_options);
    pub fn tiercel_options_set_device(options: *mut tiercel_options, name: *const c_char) -> *mut tiercel_error;
    pub fn tiercel_options_set_threads(options: *mut tiercel_options, threads: i32) -> *mut tiercel_error;
    pub fn tiercel_options_set_cache_directory(options: *mut tiercel_options, path: *const c_char) -> *mut tiercel_error;
    pub fn tiercel_options_set_progress(options: *mut tiercel_options, callback: tiercel_progress_callback, user: *mut c_void, finalize: tiercel_finalizer) -> *mut tiercel_error;
    pub fn tiercel_options_set_precision(options: *mut tiercel_options, precision: tiercel_precision) -> *mut tiercel_error;
    pub fn tiercel_options_set_profile(options: *mut tiercel_options, input: *const c_char, min: *const i64, opt: *const i64, max: *const i64, rank: usize) -> *mut tiercel_error;
    pub fn tiercel_options_set_multiple_of(options: *mut tiercel_options, input: *const c_char, steps: *const i64, rank: usize) -> *mut tiercel_error;
    pub fn tiercel_options_set_cap(options: *mut tiercel_options, name: *const c_char, room: i64) -> *mut tiercel_error;
    pub fn tiercel_options_add_tuned_shape(options: *mut tiercel_options, input: *const c_char, shape: *const i64, rank: usize) -> *mut tiercel_error;
    pub fn tiercel_options_set_state(options: *mut tiercel_options, input: *const c_char, output: *const c_char) -> *mut tiercel_error;
    pub fn tiercel_options_set_architecture(options: *mut tiercel_options, architecture: *const c_char) -> *mut tiercel_error;
    pub fn tiercel_options_set_tolerance(options: *mut tiercel_options, tolerance: f64) -> *mut tiercel_error;
    pub fn tiercel_options_add_fp32_nodes(options: *mut tiercel_options, pattern: *const c_char) -> *mut tiercel_error;
    pub fn tiercel_options_add_calibration(options: *mut tiercel_options, names: *const *const c_char, inputs: *const tiercel_view, input_count: usize) -> *mut tiercel_error;
    pub fn tiercel_network_read_file(path: *const c_char, network: *mut *mut tiercel_network) -> *mut tiercel_error;
    pub fn tiercel_network_read_bytes(data: *const c_void, size: usize, network: *mut *mut tiercel_network) -> *mut tiercel_error;
    pub fn tiercel_network_tensor_count(network: *mut tiercel_network, inputs: *mut usize, outputs: *mut usize) -> *mut tiercel_error;
    pub fn tiercel_network_tensor_info(network: *mut tiercel_network, index: usize, info: *mut *const tiercel_tensor_info) -> *mut tiercel_error;
    pub fn tiercel_network_rename(network: *mut tiercel_network, tensor: *const c_char, name: *const c_char) -> *mut tiercel_error;
    pub fn tiercel_network_mark_output(network: *mut tiercel_network, tensor: *const c_char) -> *mut tiercel_error;
    pub fn tiercel_network_unmark_output(network: *mut tiercel_network, tensor: *const c_char) -> *mut tiercel_error;
    pub fn tiercel_network_destroy(network: *mut tiercel_network);
    pub fn tiercel_build_file(path: *const c_char, options: *const tiercel_options, engine: *mut *mut tiercel_engine) -> *mut tiercel_error;
    pub fn tiercel_build_bytes(data: *const c_void, size: usize, options: *const tiercel_options, engine: *mut *mut tiercel_engine) -> *mut tiercel_error;
    pub fn tiercel_build_network(network: *const tiercel_network, options: *const tiercel_options, engine: *mut *mut tiercel_engine) -> *mut tiercel_error;
    pub fn tiercel_load_file(path: *const c_char, options: *const tiercel_options, engine: *mut *mut tiercel_engine) -> *mut tiercel_error;
    pub fn tiercel_load_bytes(data: *const c_void, size: usize, options: *const tiercel_options, engine: *mut *mut tiercel_engine) -> *mut tiercel_error;
    pub fn tiercel_build_file_async(path: *const c_char, options: *const tiercel_options, done: *mut *mut tiercel_completion) -> *mut tiercel_error;
    pub fn tiercel_build_bytes_async(data: *const c_void, size: usize, options: *const tiercel_options, done: *mut *mut tiercel_completion) -> *mut tiercel_error;
    pub fn tiercel_load_file_async(path: *const c_char, options: *const tiercel_options, done: *mut *mut tiercel_completion) -> *mut tiercel_error;
    pub fn tiercel_load_bytes_async(data: *const c_void, size: usize, options: *const tiercel_options, done: *mut *mut tiercel_completion) -> *mut tiercel_error;
    pub fn tiercel_engine_save(engine: *const tiercel_engine, path: *const c_char) -> *mut tiercel_error;
    pub fn tiercel_engine_serialize(engine: *const tiercel_engine, bytes: *mut *mut tiercel_bytes) -> *mut tiercel_error;
    pub fn tiercel_engine_describe(engine: *const tiercel_engine, json: *mut *mut tiercel_bytes) -> *mut tiercel_error;
    pub fn tiercel_engine_device(engine: *const tiercel_engine, device: *mut tiercel_device) -> *mut tiercel_error;
    pub fn tiercel_engine_precision(engine: *const tiercel_engine, precision: *mut tiercel_precision) -> *mut tiercel_error;
    pub fn tiercel_engine_kernel_count(engine: *const tiercel_engine, count: *mut usize) -> *mut tiercel_error;
    pub fn tiercel_engine_working_bytes(engine: *const tiercel_engine, bytes: *mut usize) -> *mut tiercel_error;
    pub fn tiercel_engine_tensor_count(engine: *const tiercel_engine, inputs: *mut usize, outputs: *mut usize) -> *mut tiercel_error;
    pub fn tiercel_engine_tensor_info(engine: *const tiercel_engine, index: usize, info: *mut *const tiercel_tensor_info) -> *mut tiercel_error;
    pub fn tiercel_engine_find_tensor(engine: *const tiercel_engine, name: *const c_char, index: *mut usize) -> *mut tiercel_error;
    pub fn tiercel_engine_dimension_name(engine: *const tiercel_engine, index: usize, axis: usize, name: *mut *const c_char) -> *mut tiercel_error;
    pub fn tiercel_engine_output_bound(engine: *const tiercel_engine, index: usize, bytes: *mut i64) -> *mut tiercel_error;
    pub fn tiercel_engine_metadata_count(engine: *const tiercel_engine, count: *mut usize) -> *mut tiercel_error;
    pub fn tiercel_engine_metadata(engine: *const tiercel_engine, position: usize, key: *mut *const c_char, value: *mut *const c_char) -> *mut tiercel_error;
    pub fn tiercel_engine_weight_count(engine: *const tiercel_engine, count: *mut usize) -> *mut tiercel_error;
    pub fn tiercel_engine_weight_info(engine: *const tiercel_engine, position: usize, info: *mut *const tiercel_tensor_info) -> *mut tiercel_error;
    pub fn tiercel_engine_refit(engine: *const tiercel_engine, names: *const *const c_char, weights: *const tiercel_view, count: usize) -> *mut tiercel_error;
    pub fn tiercel_engine_refit_file(engine: *const tiercel_engine, path: *const c_char) -> *mut tiercel_error;
    pub fn tiercel_engine_refit_bytes(engine: *const tiercel_engine, data: *const c_void, size: usize) -> *mut tiercel_error;
    pub fn tiercel_engine_destroy(engine: *mut tiercel_engine);
    pub fn tiercel_working_memory_create(view: *const tiercel_view, memory: *mut *mut tiercel_working_memory) -> *mut tiercel_error;
    pub fn tiercel_working_memory_destroy(memory: *mut tiercel_working_memory);
    pub fn tiercel_context_create(engine: *const tiercel_engine, memory: *const tiercel_working_memory, context: *mut *mut tiercel_context) -> *mut tiercel_error;
    pub fn tiercel_context_infer(context: *mut tiercel_context, inputs: *const tiercel_view, input_count: usize, outputs: *mut *mut tiercel_tensor, output_count: usize) -> *mut tiercel_error;
    pub fn tiercel_context_bind(context: *mut tiercel_context, index: usize, view: *const tiercel_view) -> *mut tiercel_error;
    pub fn tiercel_context_bind_named(context: *mut tiercel_context, name: *const c_char, view: *const tiercel_view) -> *mut tiercel_error;
    pub fn tiercel_context_bind_address(context: *mut tiercel_context, index: usize, address: *mut c_void) -> *mut tiercel_error;
    pub fn tiercel_context_set_shape(context: *mut tiercel_context, index: usize, shape: *const i64, rank: usize) -> *mut tiercel_error;
    pub fn tiercel_context_shape(context: *mut tiercel_context, index: usize, shape: *mut i64, capacity: usize, rank: *mut usize) -> *mut tiercel_error;
    pub fn tiercel_context_enqueue(context: *mut tiercel_context, stream: *const tiercel_stream, done: *mut *mut tiercel_completion) -> *mut tiercel_error;
    pub fn tiercel_context_enqueue_on(context: *mut tiercel_context, stream: tiercel_stream_handle, done: *mut *mut tiercel_completion) -> *mut tiercel_error;
    pub fn tiercel_context_try_enqueue_on(context: *mut tiercel_context, stream: tiercel_stream_handle, done: *mut *mut tiercel_completion) -> *mut tiercel_error;
    pub fn tiercel_context_output(context: *mut tiercel_context, index: usize, output: *mut *mut tiercel_tensor) -> *mut tiercel_error;
    pub fn tiercel_context_state(context: *mut tiercel_context, input: *const c_char, state: *mut *mut tiercel_tensor) -> *mut tiercel_error;
    pub fn tiercel_context_reset(context: *mut tiercel_context) -> *mut tiercel_error;
    pub fn tiercel_context_destroy(context: *mut tiercel_context);
    pub fn tiercel_pool_create(engine: *const tiercel_engine, contexts: i32, queue_limit: i32, pool: *mut *mut tiercel_pool) -> *mut tiercel_error;
    pub fn tiercel_pool_submit(pool: *const tiercel_pool, inputs: *const tiercel_view, input_count: usize, done: *mut *mut tiercel_completion) -> *mut tiercel_error;
    pub fn tiercel_pool_try_submit(pool: *const tiercel_pool, inputs: *const tiercel_view, input_count: usize, done: *mut *mut tiercel_completion) -> *mut tiercel_error;
    pub fn tiercel_pool_vacancy(pool: *const tiercel_pool, done: *mut *mut tiercel_completion) -> *mut tiercel_error;
    pub fn tiercel_pool_destroy(pool: *mut tiercel_pool);
}
