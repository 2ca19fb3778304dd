#include "capi/handles.h"

using namespace tiercel::capi;

namespace {

template <typename Work>
const Work& work_of(const tiercel_completion* completion, const char* name, const char* origin) {
  const auto* work = std::get_if<Work>(&present(completion, name)->work);
  if (work == nullptr) refuse("the argument '{}' is not from {}", name, origin);
  return *work;
}

}  // namespace

const tiercel::Completion& tiercel_completion::completion() const {
  return std::visit(
      [](const auto& held) -> const tiercel::Completion& {
        if constexpr (std::is_same_v<decltype(held), const Request&>) {
          return held.future;
        } else {
          return held;
        }
      },
      work);
}

tiercel_error* tiercel_completion_wait(const tiercel_completion* completion) {
  return guard([&] { present(completion, "completion")->completion().wait(); });
}

tiercel_error* tiercel_completion_ready(const tiercel_completion* completion, bool* ready) {
  return give(ready, "ready", [&] { return present(completion, "completion")->completion().ready(); });
}

tiercel_error* tiercel_completion_then(const tiercel_completion* completion, tiercel_completion_callback callback,
                                       void* user) {
  return guard([&] {
    present(callback, "callback");
    present(completion, "completion")->completion().then([callback, user](const tiercel::Error* failure) {
      tiercel_error* error = failure != nullptr ? guard([&] { throw tiercel::Error(*failure); }) : nullptr;
      callback(user, error);
      tiercel_error_destroy(error);
    });
  });
}

tiercel_error* tiercel_completion_cancel(const tiercel_completion* completion) {
  using Build = tiercel::Future<tiercel::Engine>;
  return guard([&] {
    if (const auto* build = std::get_if<Build>(&present(completion, "completion")->work)) return Build(*build).cancel();
    auto future = work_of<Request>(completion, "completion", "a build, a load or a pool's request").future;
    future.cancel();
  });
}

tiercel_error* tiercel_completion_engine(const tiercel_completion* completion, tiercel_engine** engine) {
  return make(engine, "engine", [&] {
    return work_of<tiercel::Future<tiercel::Engine>>(completion, "completion", "a build or a load").get();
  });
}

tiercel_error* tiercel_completion_outputs(const tiercel_completion* completion, tiercel_tensor** outputs,
                                          size_t output_count) {
  return guard([&] {
    const auto& [future, ports] = work_of<Request>(completion, "completion", "a pool's request");
    ports->clear_outputs(outputs, output_count);
    ports->hand_over(future.get(), outputs);
  });
}

tiercel_error* tiercel_completion_milliseconds_since(const tiercel_completion* later, const tiercel_completion* earlier,
                                                     double* milliseconds) {
  return give(milliseconds, "milliseconds", [&] {
    return work_of<tiercel::Event>(later, "later", "tiercel_stream_record")
        .milliseconds_since(work_of<tiercel::Event>(earlier, "earlier", "tiercel_stream_record"));
  });
}

void tiercel_completion_destroy(tiercel_completion* completion) { delete completion; }
