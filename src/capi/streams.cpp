#include "capi/handles.h"

using namespace tiercel::capi;

tiercel_error* tiercel_stream_create(tiercel_device device, tiercel_stream** stream) {
  return make(stream, "stream", [&] { return tiercel::Stream(from_c(device)); });
}

tiercel_error* tiercel_stream_wrap(tiercel_device device, tiercel_stream_handle handle, tiercel_stream** stream) {
  return make(stream, "stream", [&] { return tiercel::Stream(from_c(device), handle); });
}

tiercel_error* tiercel_stream_get_handle(const tiercel_stream* stream, tiercel_stream_handle* handle) {
  return give(handle, "handle", [&] { return present(stream, "stream")->stream.handle(); });
}

tiercel_error* tiercel_stream_copy(const tiercel_stream* stream, const tiercel_view* to, const tiercel_view* from,
                                   tiercel_completion** done) {
  return start(
      done, [&] { return present(stream, "stream")->stream.copy(view_from_c(to, "to"), view_from_c(from, "from")); });
}

tiercel_error* tiercel_stream_wait_for(const tiercel_stream* stream, const tiercel_completion* other) {
  return guard([&] { present(stream, "stream")->stream.wait_for(present(other, "other")->completion()); });
}

tiercel_error* tiercel_stream_record(const tiercel_stream* stream, tiercel_completion** event) {
  return make(event, "event", [&] { return present(stream, "stream")->stream.record(); });
}

tiercel_error* tiercel_stream_synchronize(const tiercel_stream* stream) {
  return guard([&] { present(stream, "stream")->stream.synchronize(); });
}

void tiercel_stream_destroy(tiercel_stream* stream) { delete stream; }
