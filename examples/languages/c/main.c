/* Builds an engine, saves it, loads it, and runs four contexts at once, each on another number of rows.
 *
 *     cc -std=c11 main.c $(pkg-config --cflags --libs tiercel-core) -o example_c
 *     example_c MODEL.onnx MODEL.engine
 */

#include <stdio.h>
#include <stdlib.h>
#include <tiercel/c_api.h>

enum { CONTEXTS = 4, COLUMNS = 4, X = 0, Y = 1 };

static void check(tiercel_error* error) {
  if (error == NULL) return;
  fprintf(stderr, "%s\n", tiercel_error_message(error));
  tiercel_error_destroy(error);
  exit(1);
}

static void build(const char* model, const char* path) {
  const int64_t min[] = {1, COLUMNS}, opt[] = {2, COLUMNS}, max[] = {CONTEXTS, COLUMNS};
  tiercel_options* options;
  tiercel_engine* engine;
  check(tiercel_options_create(&options));
  check(tiercel_options_set_profile(options, "x", min, opt, max, 2));
  check(tiercel_build_file(model, options, &engine));
  check(tiercel_engine_save(engine, path));
  tiercel_engine_destroy(engine);
  tiercel_options_destroy(options);
}

/* Queues a run on the numbers 0, 1, 2 and so on. */
static tiercel_context* start(const tiercel_engine* engine, int rows) {
  float values[CONTEXTS * COLUMNS];
  for (int i = 0; i < rows * COLUMNS; ++i) values[i] = (float)i;
  const int64_t shape[] = {rows, COLUMNS};
  const tiercel_view on_host = {.data = values, .shape = shape, .rank = 2, .dtype = TIERCEL_FLOAT32};

  tiercel_device device;
  tiercel_tensor* x;
  tiercel_context* context;
  check(tiercel_engine_device(engine, &device));
  check(tiercel_tensor_create(TIERCEL_FLOAT32, shape, 2, device, &x));
  check(tiercel_copy(tiercel_tensor_view(x), &on_host));
  check(tiercel_context_create(engine, NULL, &context));
  check(tiercel_context_bind(context, X, tiercel_tensor_view(x)));
  tiercel_tensor_destroy(x); /* The context keeps its memory. */
  check(tiercel_context_enqueue(context, NULL, NULL));
  return context;
}

static void print_result(tiercel_context* context) {
  tiercel_tensor* y;
  tiercel_tensor* on_host;
  check(tiercel_context_output(context, Y, &y));
  const tiercel_view* result = tiercel_tensor_view(y);
  check(tiercel_tensor_create(result->dtype, result->shape, result->rank, (tiercel_device){TIERCEL_CPU, 0}, &on_host));
  check(tiercel_copy(tiercel_tensor_view(on_host), result));

  const float* values = tiercel_tensor_view(on_host)->data;
  printf("y:");
  for (int64_t i = 0; i < result->shape[0] * result->shape[1]; ++i) printf(" %g", values[i]);
  printf("\n");
  tiercel_tensor_destroy(on_host);
  tiercel_tensor_destroy(y);
}

int main(int argc, char** argv) {
  if (argc != 3) {
    fprintf(stderr, "usage: example_c MODEL.onnx MODEL.engine\n");
    return 2;
  }
  build(argv[1], argv[2]);

  tiercel_engine* engine;
  tiercel_context* contexts[CONTEXTS];
  check(tiercel_load_file(argv[2], NULL, &engine));
  for (int i = 0; i < CONTEXTS; ++i) contexts[i] = start(engine, i + 1);
  for (int i = 0; i < CONTEXTS; ++i) {
    print_result(contexts[i]);
    tiercel_context_destroy(contexts[i]);
  }
  tiercel_engine_destroy(engine);
}
