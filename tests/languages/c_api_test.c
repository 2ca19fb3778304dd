/* The C interface does what docs/c.md says, and leaks nothing.
 *
 *     capi_tests DEVICE, in the folder of the models that language_models.py writes
 */

#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tiercel/c_api.h>

#define EXPECT(condition) expect(condition, #condition, __LINE__)
#define OK(call) fails_with(call, TIERCEL_OK, "", __LINE__)
#define FAILS(call, code, words) fails_with(call, code, words, __LINE__)
#define REFUSED(call, words) FAILS(call, TIERCEL_INVALID_ARGUMENT, words)

static const char* device_name;
static tiercel_device device;
static const tiercel_device host = {TIERCEL_CPU, 0};

/* Two rows for two_layers.onnx, and its answer. */
static float rows[] = {0, 1, 2, 3, 4, 5, 6, 7};
static const float answer[] = {-8, 5, -13, 2};
static const int64_t rows_shape[] = {2, 4};
static const tiercel_view rows_view = {.data = rows, .shape = rows_shape, .rank = 2, .dtype = TIERCEL_FLOAT32};

static void expect(bool holds, const char* condition, int line) {
  if (holds) return;
  fprintf(stderr, "line %d: expected %s\n", line, condition);
  exit(1);
}

static void fails_with(tiercel_error* error, tiercel_code code, const char* words, int line) {
  if (tiercel_error_code(error) != code || strstr(tiercel_error_message(error), words) == NULL) {
    fprintf(stderr, "line %d: expected code %d with '%s', but got %d: %s\n", line, code, words,
            tiercel_error_code(error), tiercel_error_message(error));
    exit(1);
  }
  tiercel_error_destroy(error);
}

static void count_call(void* counter) { ++*(atomic_int*)counter; }

static tiercel_options* new_options(void) {
  tiercel_options* options;
  OK(tiercel_options_create(&options));
  OK(tiercel_options_set_device(options, device_name));
  return options;
}

/* Takes the options. */
static tiercel_engine* build_with(const char* model, tiercel_options* options) {
  tiercel_engine* engine;
  OK(tiercel_build_file(model, options, &engine));
  tiercel_options_destroy(options);
  return engine;
}

static tiercel_engine* two_layers(void) {
  const int64_t min[] = {1, 4}, max[] = {8, 4};
  tiercel_options* options = new_options();
  OK(tiercel_options_set_profile(options, "x", min, rows_shape, max, 2));
  return build_with("two_layers.onnx", options);
}

static tiercel_context* context_of(const tiercel_engine* engine, const tiercel_working_memory* memory) {
  tiercel_context* context;
  OK(tiercel_context_create(engine, memory, &context));
  return context;
}

static tiercel_tensor* copy_of(const tiercel_view* view, tiercel_device place) {
  tiercel_tensor* tensor;
  OK(tiercel_tensor_create(view->dtype, view->shape, view->rank, place, &tensor));
  OK(tiercel_copy(tiercel_tensor_view(tensor), view));
  return tensor;
}

static void bind_copy(tiercel_context* context, const tiercel_view* input) {
  tiercel_tensor* tensor = copy_of(input, device);
  OK(tiercel_context_bind(context, 0, tiercel_tensor_view(tensor)));
  tiercel_tensor_destroy(tensor);
}

/* Takes the tensor. */
static bool holds(tiercel_tensor* tensor, const void* values, size_t bytes) {
  size_t size;
  tiercel_tensor* seen = copy_of(tiercel_tensor_view(tensor), host);
  OK(tiercel_view_bytes(tiercel_tensor_view(seen), &size));
  const bool is_equal = size == bytes && memcmp(tiercel_tensor_view(seen)->data, values, bytes) == 0;
  tiercel_tensor_destroy(seen);
  tiercel_tensor_destroy(tensor);
  return is_equal;
}

static tiercel_tensor* output_of(tiercel_context* context) {
  tiercel_tensor* output;
  OK(tiercel_context_output(context, 1, &output));
  return output;
}

/* Takes the engine, and destroys it before its context runs. */
static bool answers(tiercel_engine* engine) {
  tiercel_tensor* y;
  tiercel_context* context = context_of(engine, NULL);
  tiercel_engine_destroy(engine);
  OK(tiercel_context_infer(context, &rows_view, 1, &y, 1));
  tiercel_context_destroy(context);
  return holds(y, answer, sizeof(answer));
}

static void an_engine_describes_itself(void) {
  tiercel_engine* engine = two_layers();
  size_t inputs, outputs, index, entries;
  const tiercel_tensor_info* info;
  const char *key, *text;
  int64_t bound;
  OK(tiercel_engine_tensor_count(engine, &inputs, &outputs));
  EXPECT(inputs == 1 && outputs == 1);
  OK(tiercel_engine_tensor_info(engine, 0, &info));
  EXPECT(strcmp(info->name, "x") == 0 && info->is_input && info->dtype == TIERCEL_FLOAT32 && info->rank == 2);
  EXPECT(info->shape[0] == -1 && info->shape[1] == 4 && info->min[0] == 1 && info->opt[0] == 2 && info->max[0] == 8);
  OK(tiercel_engine_find_tensor(engine, "y", &index));
  EXPECT(index == 1);
  OK(tiercel_engine_dimension_name(engine, 1, 0, &text));
  EXPECT(strcmp(text, "batch") == 0);
  OK(tiercel_engine_dimension_name(engine, 1, 1, &text));
  EXPECT(strcmp(text, "") == 0);
  OK(tiercel_engine_output_bound(engine, 1, &bound));
  EXPECT(bound == 8 * 2 * sizeof(float));
  OK(tiercel_engine_metadata_count(engine, &entries));
  OK(tiercel_engine_metadata(engine, 0, &key, &text));
  EXPECT(entries == 1 && strcmp(key, "classes") == 0 && strcmp(text, "left right") == 0);

  REFUSED(tiercel_engine_tensor_info(engine, 2, &info), "index 2");
  EXPECT(info == NULL);
  REFUSED(tiercel_engine_find_tensor(engine, "z", &index), "'x', 'y'");
  REFUSED(tiercel_engine_dimension_name(engine, 0, 2, &text), "no axis 2");
  REFUSED(tiercel_engine_output_bound(engine, 0, &bound), "input 'x'");
  REFUSED(tiercel_engine_metadata(engine, 1, &key, &text), "none at 1");
  tiercel_engine_destroy(engine);
}

static void an_engine_is_saved_and_loaded(void) {
  tiercel_engine* engine = two_layers();
  tiercel_options* options = new_options();
  tiercel_bytes* file;
  tiercel_completion* done;
  OK(tiercel_engine_save(engine, "from_c.engine"));
  OK(tiercel_engine_serialize(engine, &file));
  tiercel_engine_destroy(engine);

  OK(tiercel_load_file("from_c.engine", options, &engine));
  EXPECT(answers(engine));
  FAILS(tiercel_load_bytes(tiercel_bytes_data(file), tiercel_bytes_size(file) / 2, options, &engine),
        TIERCEL_INVALID_ENGINE, "");
  EXPECT(engine == NULL);
  FAILS(tiercel_load_file("missing.engine", options, &engine), TIERCEL_IO, "missing.engine");
  OK(tiercel_load_bytes_async(tiercel_bytes_data(file), tiercel_bytes_size(file), options, &done));
  tiercel_bytes_destroy(file);
  OK(tiercel_completion_engine(done, &engine));
  EXPECT(answers(engine));
  tiercel_completion_destroy(done);

  OK(tiercel_options_set_precision(options, TIERCEL_FP16));
  REFUSED(tiercel_load_file("from_c.engine", options, &engine), "'precision' is for building");
  tiercel_options_destroy(options);
}

static void an_engine_is_refitted(void) {
  static float zeros[1024];
  tiercel_engine* engine = two_layers();
  tiercel_context* context = context_of(engine, NULL);
  const tiercel_tensor_info* info;
  const char* names[8];
  tiercel_view views[8];
  tiercel_tensor* y;
  size_t count;
  OK(tiercel_engine_weight_count(engine, &count));
  EXPECT(count >= 2 && count <= 8);
  for (size_t position = 0; position < count; ++position) {
    OK(tiercel_engine_weight_info(engine, position, &info));
    names[position] = info->name;
    views[position] = (tiercel_view){.data = zeros, .shape = info->shape, .rank = info->rank, .dtype = info->dtype};
  }
  OK(tiercel_engine_refit(engine, names, views, count));
  OK(tiercel_context_infer(context, &rows_view, 1, &y, 1));
  EXPECT(holds(y, zeros, sizeof(answer)));
  tiercel_context_destroy(context);

  OK(tiercel_engine_refit_file(engine, "two_layers.onnx"));
  names[1] = names[0];
  REFUSED(tiercel_engine_refit(engine, names, views, 2), "given twice");
  REFUSED(tiercel_engine_weight_info(engine, count, &info), "none at");
  FAILS(tiercel_engine_refit_bytes(engine, "no model", 8), TIERCEL_INVALID_MODEL, "");
  EXPECT(answers(engine));
}

static void a_network_is_cut_and_renamed(void) {
  tiercel_network* network;
  tiercel_engine* engine;
  const tiercel_tensor_info* info;
  tiercel_options* options = new_options();
  OK(tiercel_network_read_file("two_layers.onnx", &network));
  OK(tiercel_network_tensor_info(network, 1, &info));
  EXPECT(strcmp(info->name, "y") == 0);
  OK(tiercel_network_mark_output(network, "hidden"));
  OK(tiercel_network_unmark_output(network, "y"));
  OK(tiercel_network_rename(network, "hidden", "features"));
  OK(tiercel_build_network(network, options, &engine));
  OK(tiercel_engine_tensor_info(engine, 1, &info));
  EXPECT(strcmp(info->name, "features") == 0 && info->shape[1] == 8);
  tiercel_engine_destroy(engine);
  tiercel_network_destroy(network);
  tiercel_options_destroy(options);
}

static void record_end(void* result, const tiercel_error* failure) {
  *(atomic_int*)result = tiercel_error_code(failure);
}

/* Takes the completion, and destroys it before the work has ended. */
static tiercel_code code_in_callback(tiercel_completion* done) {
  atomic_int code = -1;
  OK(tiercel_completion_then(done, record_end, &code));
  tiercel_completion_destroy(done);
  while (code == -1) sched_yield();
  return code;
}

static bool give_up(void* user, const char* phase, size_t done, size_t total) {
  return user == NULL || *phase == 0 || done > total;
}

static void a_build_is_cancelled(void) {
  static atomic_int finalized;
  tiercel_options* options = new_options();
  tiercel_engine* engine;
  tiercel_completion* done;
  OK(tiercel_options_set_progress(options, give_up, &finalized, count_call));
  FAILS(tiercel_build_file("two_layers.onnx", options, &engine), TIERCEL_CANCELLED, "progress");
  OK(tiercel_build_file_async("two_layers.onnx", options, &done));
  EXPECT(finalized == 0);
  tiercel_options_destroy(options);
  EXPECT(code_in_callback(done) == TIERCEL_CANCELLED);
  while (finalized == 0) sched_yield();
}

static void runs_are_queued_on_streams(void) {
  tiercel_engine* engine = two_layers();
  tiercel_context* context = context_of(engine, NULL);
  tiercel_stream* stream;
  tiercel_stream_handle handle;
  tiercel_tensor* y;
  tiercel_completion *before, *after, *done;
  int64_t shape[2];
  size_t rank;
  double milliseconds;
  OK(tiercel_stream_create(device, &stream));
  OK(tiercel_stream_get_handle(stream, &handle));
  REFUSED(tiercel_context_enqueue(context, stream, &done), "not bound");
  bind_copy(context, &rows_view);
  REFUSED(tiercel_context_shape(context, 1, shape, 1, &rank), "room for 1");
  OK(tiercel_context_shape(context, 1, shape, 2, &rank));
  EXPECT(rank == 2 && shape[0] == 2 && shape[1] == 2);
  OK(tiercel_tensor_create(TIERCEL_FLOAT32, shape, rank, device, &y));
  OK(tiercel_context_bind_named(context, "y", tiercel_tensor_view(y)));

  OK(tiercel_context_try_enqueue_on(context, handle, &done));
  EXPECT(done == NULL);
  OK(tiercel_stream_record(stream, &before));
  OK(tiercel_context_enqueue_on(context, handle, NULL));
  OK(tiercel_context_try_enqueue_on(context, handle, &done));
  OK(tiercel_stream_record(stream, &after));
  REFUSED(tiercel_completion_cancel(done), "not from");
  REFUSED(tiercel_completion_milliseconds_since(done, before, &milliseconds), "'later'");
  tiercel_context_destroy(context);
  tiercel_engine_destroy(engine);
  tiercel_stream_destroy(stream);

  EXPECT(code_in_callback(done) == TIERCEL_OK);
  OK(tiercel_completion_milliseconds_since(after, before, &milliseconds));
  EXPECT(milliseconds > 0 && holds(y, answer, sizeof(answer)));
  tiercel_completion_destroy(before);
  tiercel_completion_destroy(after);
}

static void a_fault_reaches_the_callback(void) {
  int64_t indices[] = {0, 9};
  const int64_t shape[] = {2};
  tiercel_engine* engine = build_with("lookup.onnx", new_options());
  tiercel_context* context = context_of(engine, NULL);
  tiercel_completion* done;
  bind_copy(context, &(tiercel_view){.data = indices, .shape = shape, .rank = 1, .dtype = TIERCEL_INT64});
  OK(tiercel_context_enqueue(context, NULL, &done));
  EXPECT(code_in_callback(done) == TIERCEL_INVALID_ARGUMENT);
  tiercel_context_destroy(context);
  tiercel_engine_destroy(engine);
}

static void a_context_keeps_state(void) {
  float step[] = {1, 2};
  const float twice[] = {2, 4}, zeros[] = {0, 0};
  const int64_t shape[] = {2};
  tiercel_options* options = new_options();
  OK(tiercel_options_set_state(options, "total", "next"));
  tiercel_engine* engine = build_with("running_sum.onnx", options);
  tiercel_context* context = context_of(engine, NULL);
  tiercel_tensor* state;
  bind_copy(context, &(tiercel_view){.data = step, .shape = shape, .rank = 1, .dtype = TIERCEL_FLOAT32});
  for (int run = 0; run < 2; ++run) OK(tiercel_context_enqueue(context, NULL, NULL));
  OK(tiercel_context_state(context, "total", &state));
  EXPECT(holds(state, twice, sizeof(twice)));
  OK(tiercel_context_reset(context));
  OK(tiercel_context_state(context, "total", &state));
  tiercel_context_destroy(context);
  tiercel_engine_destroy(engine);
  EXPECT(holds(state, zeros, sizeof(zeros)));
}

static void a_pool_serves_more_than_its_queue_holds(void) {
  enum { REQUESTS = 16 };
  tiercel_engine* engine = two_layers();
  tiercel_pool* pool;
  tiercel_completion* done[REQUESTS];
  REFUSED(tiercel_pool_create(engine, 0, 1, &pool), "at least one context");
  OK(tiercel_pool_create(engine, 2, 1, &pool));
  tiercel_engine_destroy(engine);
  for (int i = 0; i < REQUESTS; ++i) {
    OK(tiercel_pool_try_submit(pool, &rows_view, 1, &done[i]));
    if (done[i] == NULL) OK(tiercel_pool_submit(pool, &rows_view, 1, &done[i]));
  }
  tiercel_pool_destroy(pool);
  for (int i = 0; i < REQUESTS; ++i) {
    tiercel_tensor* y;
    REFUSED(tiercel_completion_engine(done[i], &engine), "a build or a load");
    OK(tiercel_completion_outputs(done[i], &y, 1));
    EXPECT(holds(y, answer, sizeof(answer)));
    tiercel_completion_destroy(done[i]);
  }
}

static void contexts_share_working_memory(void) {
  enum { CONTEXTS = 3 };
  tiercel_engine* engine = two_layers();
  tiercel_context* contexts[CONTEXTS];
  tiercel_working_memory* memory;
  tiercel_tensor* block;
  size_t bytes;
  OK(tiercel_engine_working_bytes(engine, &bytes));
  int64_t size = (int64_t)bytes + 1;
  OK(tiercel_tensor_create(TIERCEL_UINT8, &size, 1, device, &block));
  tiercel_view view = *tiercel_tensor_view(block);
  view.data = (char*)view.data + 1;
  view.shape = &size;

  size = (int64_t)bytes - 1;
  OK(tiercel_working_memory_create(&view, &memory));
  REFUSED(tiercel_context_create(engine, memory, &contexts[0]), "bytes of working memory");
  tiercel_working_memory_destroy(memory);

  size = (int64_t)bytes;
  OK(tiercel_working_memory_create(&view, &memory));
  for (int i = 0; i < CONTEXTS; ++i) bind_copy(contexts[i] = context_of(engine, memory), &rows_view);
  tiercel_working_memory_destroy(memory);
  tiercel_tensor_destroy(block);
  for (int run = 0; run < 60; ++run) OK(tiercel_context_enqueue(contexts[run % CONTEXTS], NULL, NULL));
  for (int i = 0; i < CONTEXTS; ++i) {
    EXPECT(holds(output_of(contexts[i]), answer, sizeof(answer)));
    tiercel_context_destroy(contexts[i]);
  }
  tiercel_engine_destroy(engine);
}

/* It hands out the pieces of one tensor, and so serves any device. */
static struct {
  char* start;
  size_t capacity, skew;
  atomic_size_t used, live;
  atomic_int finalized;
} heap;

static void* take_piece(void* user, size_t bytes, size_t alignment) {
  EXPECT(user == &heap.finalized);
  const size_t offset = atomic_fetch_add(&heap.used, (bytes + alignment - 1) / alignment * alignment);
  if (offset + bytes > heap.capacity) return NULL;
  heap.live += bytes;
  return heap.start + offset + heap.skew;
}

static void return_piece(void* user, void* memory, size_t bytes) {
  EXPECT(user == &heap.finalized && (size_t)((char*)memory - heap.start) < heap.capacity);
  heap.live -= bytes;
}

static void memory_comes_from_the_allocator(void) {
  const int64_t capacity = 1 << 20, too_many = capacity + 1;
  tiercel_tensor *block, *tensor;
  tiercel_engine* engine = two_layers();
  OK(tiercel_tensor_create(TIERCEL_UINT8, &capacity, 1, device, &block));
  heap.start = tiercel_tensor_view(block)->data;
  heap.capacity = capacity;
  REFUSED(tiercel_set_allocator(device, take_piece, NULL, NULL, NULL), "both");
  OK(tiercel_set_allocator(device, take_piece, return_piece, &heap.finalized, count_call));

  tiercel_context* context = context_of(engine, NULL);
  bind_copy(context, &rows_view);
  OK(tiercel_context_enqueue(context, NULL, NULL));
  tensor = output_of(context);
  EXPECT((size_t)((char*)tiercel_tensor_view(tensor)->data - heap.start) < heap.capacity);
  EXPECT(holds(tensor, answer, sizeof(answer)));
  heap.skew = 1;
  REFUSED(tiercel_tensor_create(TIERCEL_UINT8, NULL, 0, device, &tensor), "not aligned");
  FAILS(tiercel_tensor_create(TIERCEL_UINT8, &too_many, 1, device, &tensor), TIERCEL_OUT_OF_MEMORY, "allocator");

  OK(tiercel_set_allocator(device, NULL, NULL, NULL, NULL));
  EXPECT(heap.live > 0 && heap.finalized == 0);
  tiercel_context_destroy(context);
  tiercel_engine_destroy(engine);
  while (heap.finalized == 0) sched_yield();
  EXPECT(heap.live == 0);
  tiercel_tensor_destroy(block);
}

static void wrapped_memory_is_finalized_after_its_last_user(void) {
  static atomic_int finalized;
  tiercel_tensor *wrapped, *again;
  REFUSED(tiercel_tensor_wrap(NULL, &finalized, count_call, &wrapped), "'view'");
  EXPECT(finalized == 1);
  OK(tiercel_tensor_wrap(&rows_view, &finalized, count_call, &wrapped));
  OK(tiercel_tensor_wrap(tiercel_tensor_view(wrapped), NULL, NULL, &again));
  tiercel_tensor_destroy(wrapped);
  EXPECT(finalized == 1 && holds(again, rows, sizeof(rows)) && finalized == 2);
}

static void count_warning(void* counter, tiercel_log_level level, const char* message) {
  if (level == TIERCEL_LOG_WARNING && strstr(message, "computes in fp32") != NULL) count_call(counter);
}

static void warnings_go_to_the_callback(void) {
  static atomic_int warnings;
  tiercel_options* options = new_options();
  OK(tiercel_options_set_device(options, "cpu"));
  OK(tiercel_options_set_precision(options, TIERCEL_FP16));
  OK(tiercel_set_log_callback(count_warning, &warnings, NULL));
  tiercel_engine_destroy(build_with("two_layers.onnx", options));
  OK(tiercel_set_log_callback(NULL, NULL, NULL));
  EXPECT(warnings == 1);
}

static void bad_arguments_are_errors(void) {
  tiercel_engine* engine = two_layers();
  tiercel_context* context = context_of(engine, NULL);
  tiercel_options* options = new_options();
  tiercel_tensor* tensor;
  const int64_t negative = -1, huge = INT64_MAX / 2, nine_rows[] = {9, 4};
  REFUSED(tiercel_tensor_create(8, rows_shape, 2, host, &tensor), "not an element type");
  REFUSED(tiercel_tensor_create(257, rows_shape, 2, host, &tensor), "not an element type");
  REFUSED(tiercel_tensor_create(TIERCEL_FLOAT32, NULL, 2, host, &tensor), "'shape' is null");
  REFUSED(tiercel_tensor_create(TIERCEL_FLOAT32, rows_shape, (size_t)-1, host, &tensor), "axes");
  REFUSED(tiercel_tensor_create(TIERCEL_FLOAT32, &negative, 1, host, &tensor), "negative");
  REFUSED(tiercel_tensor_create(TIERCEL_FLOAT32, &huge, 1, host, &tensor), "too large");
  REFUSED(tiercel_tensor_create(TIERCEL_FLOAT32, rows_shape, 2, (tiercel_device){7, 0}, &tensor), "no device");
  REFUSED(tiercel_options_set_precision(options, 99), "not a precision");
  REFUSED(tiercel_options_set_device(options, NULL), "'name' is null");
  REFUSED(tiercel_context_bind(context, 2, &rows_view), "index 2");
  REFUSED(tiercel_context_bind(context, 0, NULL), "'view' is null");
  REFUSED(tiercel_context_bind_named(context, "z", &rows_view), "no tensor 'z'");
  REFUSED(tiercel_context_set_shape(context, 0, nine_rows, 2), "outside the engine's range");
  REFUSED(tiercel_context_output(context, 0, &tensor), "input 'x'");
  REFUSED(tiercel_context_infer(context, &rows_view, 0, &tensor, 1), "1 inputs");
  REFUSED(tiercel_context_infer(context, &rows_view, 1, &tensor, 0), "1 outputs");
  REFUSED(tiercel_context_infer(context, NULL, 1, &tensor, 1), "'inputs' is null");
  tiercel_engine_destroy(engine);
  FAILS(tiercel_build_bytes("no model", 8, options, &engine), TIERCEL_INVALID_MODEL, "");
  OK(tiercel_options_set_cap(options, "x", 8));
  REFUSED(tiercel_build_file("two_layers.onnx", options, &engine), "caps names 'x'");
  tiercel_options_destroy(options);
  tiercel_context_destroy(context);
}

int main(int argc, char** argv) {
  EXPECT(argc == 2);
  device_name = argv[1];
  OK(tiercel_find_device(device_name, &device));
  an_engine_describes_itself();
  an_engine_is_saved_and_loaded();
  an_engine_is_refitted();
  a_network_is_cut_and_renamed();
  a_build_is_cancelled();
  runs_are_queued_on_streams();
  a_fault_reaches_the_callback();
  a_context_keeps_state();
  a_pool_serves_more_than_its_queue_holds();
  contexts_share_working_memory();
  memory_comes_from_the_allocator();
  wrapped_memory_is_finalized_after_its_last_user();
  warnings_go_to_the_callback();
  bad_arguments_are_errors();
}
