#include "capi/handles.h"

using namespace tiercel::capi;

tiercel_error* tiercel_pool_create(const tiercel_engine* engine, int32_t contexts, int32_t queue_limit,
                                   tiercel_pool** pool) {
  return give(pool, "pool", [&] {
    const tiercel::PoolOptions options{.contexts = contexts, .queue_limit = queue_limit};
    return new tiercel_pool{tiercel::ContextPool(present(engine, "engine")->engine, options), engine->ports};
  });
}

tiercel_error* tiercel_pool_submit(const tiercel_pool* pool, const tiercel_view* inputs, size_t input_count,
                                   tiercel_completion** done) {
  return make(done, "done", [&] {
    const tiercel::Inputs given = present(pool, "pool")->ports->inputs_from_c(inputs, input_count);
    return Request{pool->pool.submit(given), pool->ports};
  });
}

tiercel_error* tiercel_pool_try_submit(const tiercel_pool* pool, const tiercel_view* inputs, size_t input_count,
                                       tiercel_completion** done) {
  return give(done, "done", [&] {
    const tiercel::Inputs given = present(pool, "pool")->ports->inputs_from_c(inputs, input_count);
    auto future = pool->pool.try_submit(given);
    return future ? new tiercel_completion{Request{std::move(*future), pool->ports}} : nullptr;
  });
}

tiercel_error* tiercel_pool_vacancy(const tiercel_pool* pool, tiercel_completion** done) {
  return make(done, "done", [&] { return present(pool, "pool")->pool.vacancy(); });
}

void tiercel_pool_destroy(tiercel_pool* pool) { delete pool; }
