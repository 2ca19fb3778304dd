#include <algorithm>

#include "capi/handles.h"

using namespace tiercel::capi;

namespace {

tiercel::Context& context_of(tiercel_context* context) { return present(context, "context")->context; }

const std::string& name_at(tiercel_context* context, size_t index) {
  return present(context, "context")->ports->at(index).name;
}

/// Binding goes by name, and an input's name wins.
const std::string& bindable_name_at(tiercel_context* context, size_t index) {
  const std::string& name = name_at(context, index);
  if (!context->ports->at(index).is_input && context->ports->find(name) != index) {
    refuse("output '{}' is also an input, and so cannot be bound; take it from tiercel_context_output", name);
  }
  return name;
}

}  // namespace

tiercel_error* tiercel_working_memory_create(const tiercel_view* view, tiercel_working_memory** memory) {
  return make(memory, "memory", [&] { return tiercel::WorkingMemory(view_from_c(view, "view")); });
}

void tiercel_working_memory_destroy(tiercel_working_memory* memory) { delete memory; }

tiercel_error* tiercel_context_create(const tiercel_engine* engine, const tiercel_working_memory* memory,
                                      tiercel_context** context) {
  return give(context, "context", [&] {
    const tiercel::Engine& built = present(engine, "engine")->engine;
    return new tiercel_context{memory != nullptr ? built.create_context(memory->memory) : built.create_context(),
                               engine->ports};
  });
}

tiercel_error* tiercel_context_infer(tiercel_context* context, const tiercel_view* inputs, size_t input_count,
                                     tiercel_tensor** outputs, size_t output_count) {
  return guard([&] {
    const Ports& ports = *present(context, "context")->ports;
    ports.clear_outputs(outputs, output_count);
    ports.hand_over(context->context.infer(ports.inputs_from_c(inputs, input_count)), outputs);
  });
}

tiercel_error* tiercel_context_bind(tiercel_context* context, size_t index, const tiercel_view* view) {
  return guard([&] { context_of(context).bind(bindable_name_at(context, index), view_from_c(view, "view")); });
}

tiercel_error* tiercel_context_bind_named(tiercel_context* context, const char* name, const tiercel_view* view) {
  return guard([&] { context_of(context).bind(present(name, "name"), view_from_c(view, "view")); });
}

tiercel_error* tiercel_context_bind_address(tiercel_context* context, size_t index, void* address) {
  return guard([&] { context_of(context).bind_address(bindable_name_at(context, index), address); });
}

tiercel_error* tiercel_context_set_shape(tiercel_context* context, size_t index, const int64_t* shape, size_t rank) {
  return guard([&] { context_of(context).set_shape(name_at(context, index), dims_from_c(shape, rank, "shape")); });
}

tiercel_error* tiercel_context_shape(tiercel_context* context, size_t index, int64_t* shape, size_t capacity,
                                     size_t* rank) {
  return guard([&] {
    *present(rank, "rank") = 0;
    const tiercel::Dims dims = context_of(context).shape(name_at(context, index));
    *rank = dims.size();
    if (capacity < dims.size()) {
      refuse("'{}' has {} axes, but there is room for {}", name_at(context, index), dims.size(), capacity);
    }
    if (!dims.empty()) std::ranges::copy(dims, present(shape, "shape"));
  });
}

tiercel_error* tiercel_context_enqueue(tiercel_context* context, const tiercel_stream* stream,
                                       tiercel_completion** done) {
  return start(done, [&] {
    return stream != nullptr ? context_of(context).enqueue(stream->stream) : context_of(context).enqueue();
  });
}

tiercel_error* tiercel_context_enqueue_on(tiercel_context* context, tiercel_stream_handle stream,
                                          tiercel_completion** done) {
  return start(done, [&] { return context_of(context).enqueue(stream); });
}

tiercel_error* tiercel_context_try_enqueue_on(tiercel_context* context, tiercel_stream_handle stream,
                                              tiercel_completion** done) {
  return give(done, "done", [&] {
    std::optional<tiercel::Completion> queued = context_of(context).try_enqueue(stream);
    return queued ? new tiercel_completion{std::move(*queued)} : nullptr;
  });
}

tiercel_error* tiercel_context_output(tiercel_context* context, size_t index, tiercel_tensor** output) {
  return make(output, "output", [&]() -> tiercel::TensorView {
    return context_of(context).output(context->ports->output_at(index).name);
  });
}

tiercel_error* tiercel_context_state(tiercel_context* context, const char* input, tiercel_tensor** state) {
  return make(state, "state",
              [&]() -> tiercel::TensorView { return context_of(context).state(present(input, "input")); });
}

tiercel_error* tiercel_context_reset(tiercel_context* context) {
  return guard([&] { context_of(context).reset(); });
}

void tiercel_context_destroy(tiercel_context* context) { delete context; }
