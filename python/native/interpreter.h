#pragma once

#include <nanobind/nanobind.h>

#include <memory>
#include <optional>
#include <string_view>

#include "tiercel/error.h"
#include "tiercel/interrupt.h"

namespace tiercel::python {

namespace nb = nanobind;

/// A reference that any thread may drop at any time. One without the GIL never waits for it, and leaves the release to
/// one that has it.
std::shared_ptr<PyObject> share(nb::object object);
/// Releases what such threads have left. Needs the GIL.
void release_dropped_references();

/// Takes the GIL on any thread, unless the interpreter is shutting down.
class Entry {
 public:
  Entry();
  Entry(const Entry&) = delete;
  Entry& operator=(const Entry&) = delete;
  ~Entry();

  explicit operator bool() const { return gil_.has_value(); }

 private:
  std::optional<PyGILState_STATE> gil_;
};

/// For `atexit`: waits for the threads that are inside an Entry, and lets no more in.
void close_interpreter();

/// Takes the GIL back. A daemon thread that finds the interpreter gone never returns.
void relock(PyThreadState* thread);

/// Raises what the handler of a pending signal raises, on the main thread. It needs no GIL.
void check_signals();

/// Runs `body` without the GIL. Ctrl-C ends it, if it is long.
template <typename Body>
auto unlocked(Body body) {
  struct Afterwards {
    PyThreadState* thread;
    ~Afterwards() { relock(thread); }
  } const afterwards{PyEval_SaveThread()};
  const InterruptScope interruptible(check_signals);
  return body();
}

/// Text that may hold a model's names, which need not be valid UTF-8.
nb::str to_text(std::string_view text);
/// A `tiercel.Error`.
nb::object to_exception(const Error& error);

void define_tensors(nb::module_& module);
void define_watches(nb::module_& module);
void define_vision(nb::module_& module);
void define_plugins(nb::module_& module);

}  // namespace tiercel::python
