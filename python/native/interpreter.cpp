#include "interpreter.h"

#include <cxxabi.h>
#include <unistd.h>

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <vector>

namespace tiercel::python {
namespace {

struct Interpreter {
  std::mutex mutex;
  std::condition_variable left;
  int entered = 0;
  bool closed = false;
  std::vector<PyObject*> dropped;
  std::atomic<bool> has_dropped = false;
};

Interpreter& interpreter() {
  static auto* const instance = new Interpreter;  // Tiercel's threads may outlive static objects.
  return *instance;
}

void drop(PyObject* object) {
  Interpreter& state = interpreter();
  std::unique_lock lock(state.mutex);
  if (state.closed) return;
  if (PyGILState_Check() != 0) {
    lock.unlock();
    Py_DECREF(object);
    return;
  }
  state.dropped.push_back(object);
  if (state.has_dropped.exchange(true)) return;
  const auto release = [](void*) {
    release_dropped_references();
    return 0;
  };
  Py_AddPendingCall(release, nullptr);
}

/// Before 3.14, Python ends a daemon thread that wants the GIL during shutdown by unwinding it, which aborts the
/// process in C++ frames. This makes it wait for the end instead, as later versions do.
template <typename Body>
auto outlasting_shutdown(Body body) {
  try {
    return body();
  } catch (const abi::__forced_unwind&) {
    while (true) ::pause();
  }
}

}  // namespace

void relock(PyThreadState* thread) {
  outlasting_shutdown([&] { PyEval_RestoreThread(thread); });
  release_dropped_references();
}

std::shared_ptr<PyObject> share(nb::object object) { return {object.release().ptr(), drop}; }

void release_dropped_references() {
  Interpreter& state = interpreter();
  if (!state.has_dropped.load(std::memory_order_relaxed)) return;
  std::vector<PyObject*> dropped;
  {
    const std::lock_guard lock(state.mutex);
    dropped.swap(state.dropped);
    state.has_dropped = false;
  }
  for (PyObject* object : dropped) Py_DECREF(object);
}

Entry::Entry() {
  {
    const std::lock_guard lock(interpreter().mutex);
    if (interpreter().closed) return;
    ++interpreter().entered;
  }
  gil_ = PyGILState_Ensure();
}

Entry::~Entry() {
  if (!gil_) return;
  PyGILState_Release(*gil_);
  const std::lock_guard lock(interpreter().mutex);
  --interpreter().entered;
  interpreter().left.notify_all();
}

void check_signals() {
  if (::gettid() != ::getpid()) return;
  const Entry entry;
  if (entry && PyErr_CheckSignals() != 0) throw nb::python_error();
}

void close_interpreter() {
  unlocked([] {
    std::unique_lock lock(interpreter().mutex);
    interpreter().closed = true;
    interpreter().left.wait(lock, [] { return interpreter().entered == 0; });
  });
}

nb::str to_text(std::string_view text) {
  PyObject* decoded = PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "backslashreplace");
  if (decoded == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(decoded);
}

nb::object to_exception(const Error& error) {
  const nb::str message = to_text(error.what());
  PyObject* exception = outlasting_shutdown([&]() -> PyObject* {
    PyObject* errors = PyImport_ImportModule("tiercel._errors");
    if (errors == nullptr) return nullptr;
    PyObject* made = PyObject_CallMethod(errors, "from_native", "iO", static_cast<int>(error.code()), message.ptr());
    Py_DECREF(errors);
    return made;
  });
  if (exception == nullptr) throw nb::python_error();
  return nb::steal(exception);
}

}  // namespace tiercel::python
