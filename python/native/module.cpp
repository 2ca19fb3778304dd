// The private module behind python/tiercel, which gives the public classes their types and documentation.

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "interpreter.h"
#include "tiercel/tiercel.h"

namespace tiercel::python {
namespace {

using namespace nb::literals;
using Path = std::filesystem::path;

/// A method that may block, with the GIL released.
template <typename Class, typename Result, typename... Args>
auto without_gil(Result (Class::*method)(Args...)) {
  return [method](Class& self, Args... arguments) { return unlocked([&] { return (self.*method)(arguments...); }); };
}
template <typename Class, typename Result, typename... Args>
auto without_gil(Result (Class::*method)(Args...) const) {
  return
      [method](const Class& self, Args... arguments) { return unlocked([&] { return (self.*method)(arguments...); }); };
}

void call_unraisable(const std::shared_ptr<PyObject>& function, const std::function<nb::tuple()>& arguments) {
  const Entry entry;
  if (!entry) return;
  try {
    nb::handle(function.get())(*arguments());
  } catch (nb::python_error& error) {
    error.discard_as_unraisable(function.get());
  }
}

/// Installed even for None, since it is also where Ctrl-C ends a build.
ProgressCallback to_progress(nb::object callback) {
  return [shared = share(std::move(callback))](std::string_view phase, std::size_t done, std::size_t total) {
    const Entry entry;
    if (!entry) return;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    if (shared.get() != Py_None) nb::handle(shared.get())(to_text(phase), done, total);
  };
}

std::span<const std::byte> bytes_of(const Tensor& tensor) { return {tensor.data<const std::byte>(), tensor.bytes()}; }

Inputs to_inputs(const std::map<std::string, Tensor>& tensors) { return {tensors.begin(), tensors.end()}; }

template <typename T>
void define_future(nb::module_& module, const char* name) {
  nb::class_<Future<T>, Completion>(module, name)
      .def("get", without_gil(&Future<T>::get))
      .def("cancel", &Future<T>::cancel);
}

void define_streams(nb::module_& module) {
  nb::class_<Completion>(module, "Completion")
      .def("wait", without_gil(&Completion::wait))
      .def("ready", &Completion::ready)
      .def("settle", without_gil(&Completion::settle))
      .def("has_ended", &Completion::has_ended)
      .def("then", [](const Completion& self, nb::callable callback) {
        self.then([shared = share(std::move(callback))](const Error* failure) {
          call_unraisable(shared,
                          [&] { return nb::make_tuple(failure != nullptr ? to_exception(*failure) : nb::none()); });
        });
      });
  nb::class_<Event, Completion>(module, "Event").def("milliseconds_since", without_gil(&Event::milliseconds_since));
  nb::class_<Stream>(module, "Stream")
      .def(nb::init<Device>())
      .def(nb::init<Device, StreamHandle>())
      .def_prop_ro("device", &Stream::device)
      .def_prop_ro("handle", &Stream::handle)
      .def("copy", [](const Stream& self, const Tensor& to,
                      const Tensor& from) { return unlocked([&] { return self.copy(to, from); }); })
      .def("wait_for", without_gil(&Stream::wait_for))
      .def("record", without_gil(&Stream::record))
      .def("synchronize", without_gil(&Stream::synchronize));
}

void define_contexts(nb::module_& module) {
  nb::class_<Context>(module, "Context")
      .def("infer",
           [](Context& self, const std::map<std::string, Tensor>& tensors) {
             const Inputs inputs = to_inputs(tensors);
             return unlocked([&] { return self.infer(inputs); });
           })
      .def("bind", [](Context& self, std::string_view name, const Tensor& tensor) { self.bind(name, tensor); })
      .def("bind_address", [](Context& self, std::string_view name,
                              std::uintptr_t address) { self.bind_address(name, reinterpret_cast<void*>(address)); })
      .def("set_shape", &Context::set_shape)
      .def("shape", without_gil(&Context::shape))
      .def("enqueue", without_gil(static_cast<Completion (Context::*)()>(&Context::enqueue)))
      .def("enqueue_on_handle", without_gil(static_cast<Completion (Context::*)(StreamHandle)>(&Context::enqueue)))
      .def("enqueue_on_stream", without_gil(static_cast<Completion (Context::*)(const Stream&)>(&Context::enqueue)))
      .def("state", without_gil(&Context::state))
      .def("reset", without_gil(&Context::reset))
      .def("output", without_gil(&Context::output));

  define_future<Outputs>(module, "OutputsFuture");
  nb::class_<ContextPool>(module, "ContextPool")
      .def("__init__",
           [](ContextPool* self, const Engine& engine, int contexts, int queue_limit) {
             unlocked([&] { new (self) ContextPool(engine, {.contexts = contexts, .queue_limit = queue_limit}); });
           })
      .def("submit",
           [](ContextPool& self, const std::map<std::string, Tensor>& tensors) {
             const Inputs inputs = to_inputs(tensors);
             return unlocked([&] { return self.submit(inputs); });
           })
      .def("try_submit",
           [](ContextPool& self, const std::map<std::string, Tensor>& tensors) {
             const Inputs inputs = to_inputs(tensors);
             return unlocked([&] { return self.try_submit(inputs); });
           })
      .def("vacancy", &ContextPool::vacancy);
}

/// Defines `name` for a path and for bytes.
template <typename Options, typename Function>
void define_maker(nb::module_& module, const char* name, Function make) {
  module.def(name, [make](const Tensor& bytes, const Options& options) {
    return unlocked([&] { return make(bytes_of(bytes), options); });
  });
  module.def(
      name, [make](const Path& path, const Options& options) { return unlocked([&] { return make(path, options); }); });
}

template <typename Options>
nb::class_<Options> define_options(nb::module_& module, const char* name) {
  return nb::class_<Options>(module, name)
      .def(
          "__init__",
          [](Options* self, std::string device, int threads, std::optional<Path> cache_directory, nb::object progress) {
            new (self) Options{.device = std::move(device),
                               .threads = threads,
                               .cache_directory = std::move(cache_directory),
                               .progress = to_progress(std::move(progress))};
          },
          "device"_a, "threads"_a, "cache_directory"_a.none(), "progress"_a.none());
}

void define_engines(nb::module_& module) {
  nb::class_<Profile>(module, "Profile")
      .def(nb::init<Dims, Dims, Dims>())
      .def_ro("min", &Profile::min)
      .def_ro("opt", &Profile::opt)
      .def_ro("max", &Profile::max);
  nb::class_<TensorInfo>(module, "TensorInfo")
      .def_prop_ro("name", [](const TensorInfo& info) { return to_text(info.name); })
      .def_prop_ro("dtype", [](const TensorInfo& info) { return static_cast<int>(info.dtype); })
      .def_ro("shape", &TensorInfo::shape)
      .def_ro("profile", &TensorInfo::profile)
      .def_ro("is_input", &TensorInfo::is_input)
      .def_ro("has_rank", &TensorInfo::has_rank);
  nb::class_<WorkingMemory>(module, "WorkingMemory").def("__init__", [](WorkingMemory* self, const Tensor& memory) {
    new (self) WorkingMemory(memory);
  });
  nb::class_<Engine>(module, "Engine")
      .def_prop_ro("inputs", &Engine::inputs, nb::rv_policy::copy)
      .def_prop_ro("outputs", &Engine::outputs, nb::rv_policy::copy)
      .def_prop_ro("state", &Engine::state, nb::rv_policy::copy)
      .def_prop_ro("device", &Engine::device)
      .def_prop_ro("precision", [](const Engine& self) { return to_string(self.precision()); })
      .def("metadata",
           [](const Engine& self) {
             nb::typed<nb::dict, nb::str, nb::str> entries;
             for (const auto& [key, value] : unlocked([&] { return self.metadata(); }))
               entries[to_text(key)] = to_text(value);
             return entries;
           })
      .def("dimension_names",
           [](const Engine& self) {
             nb::typed<nb::dict, nb::str, nb::typed<nb::list, nb::str>> entries;
             for (const auto& [tensor, names] : unlocked([&] { return self.dimension_names(); })) {
               nb::list axes;
               for (const std::string& name : names) axes.append(to_text(name));
               entries[to_text(tensor)] = axes;
             }
             return entries;
           })
      .def("working_bytes", without_gil(&Engine::working_bytes))
      .def("create_context", [](const Engine& self) { return unlocked([&] { return self.create_context(); }); })
      .def("create_context_in",
           [](const Engine& self, const WorkingMemory& memory) {
             return unlocked([&] { return self.create_context(memory); });
           })
      .def("weights", without_gil(&Engine::weights))
      .def("refit",
           [](Engine& self, const std::map<std::string, Tensor>& tensors) {
             const Inputs weights = to_inputs(tensors);
             unlocked([&] { self.refit(weights); });
           })
      .def("refit_from_file", [](Engine& self, const Path& model) { unlocked([&] { self.refit(model); }); })
      .def("save", without_gil(&Engine::save))
      .def("describe", without_gil(&Engine::describe))
      .def("serialize", [](const Engine& self) {
        const std::vector<std::byte> bytes = unlocked([&] { return self.serialize(); });
        return nb::bytes(bytes.data(), bytes.size());
      });
  define_future<Engine>(module, "EngineFuture");

  define_options<LoadOptions>(module, "LoadOptions");
  define_options<BuildOptions>(module, "BuildOptions")
      .def_rw("shapes", &BuildOptions::shapes)
      .def_rw("caps", &BuildOptions::caps)
      .def_rw("multiple_of", &BuildOptions::multiple_of)
      .def_rw("tune_for", &BuildOptions::tune_for)
      .def_rw("dump_directory", &BuildOptions::dump_directory)
      .def_rw("architecture", &BuildOptions::architecture)
      .def_rw("fp32_nodes", &BuildOptions::fp32_nodes)
      .def_rw("tolerance", &BuildOptions::tolerance, nb::arg().none())
      .def("add_calibration",
           [](BuildOptions& self, const std::map<std::string, Tensor>& tensors) {
             self.calibration.push_back(to_inputs(tensors));
           })
      .def("set_precision",
           [](BuildOptions& self, int precision) { self.precision = static_cast<Precision>(precision); });
  define_maker<BuildOptions>(module, "build", [](const auto&... arguments) { return build(arguments...); });
  define_maker<BuildOptions>(module, "build_async", [](const auto&... arguments) { return build_async(arguments...); });
  define_maker<LoadOptions>(module, "load", [](const auto&... arguments) { return load(arguments...); });
  define_maker<LoadOptions>(module, "load_async", [](const auto&... arguments) { return load_async(arguments...); });
  module.def("extract",
             [](const Path& engine, const Path& model) { return unlocked([&] { return extract(engine, model); }); });
}

/// It takes those of a build's options that the two share.
nb::bytes quantize_network(const Network& model, std::size_t count, const nb::callable& read,
                           const BuildOptions& shared, std::optional<int> ranges, std::optional<double> percentile,
                           std::optional<double> smoothing, const std::optional<Path>& output) {
  const Samples samples{count, [&](std::size_t number) {
                          const Entry entry;
                          if (!entry) throw Error(ErrorCode::cancelled, "the interpreter is shutting down");
                          return to_inputs(nb::cast<std::map<std::string, Tensor>>(read(number)));
                        }};
  QuantizeOptions options{.precision = shared.precision,
                          .percentile = percentile,
                          .smoothing = smoothing,
                          .tolerance = shared.tolerance,
                          .fp32_nodes = shared.fp32_nodes,
                          .shapes = shared.shapes,
                          .preprocess = shared.preprocess,
                          .output = output.value_or(""),
                          .threads = shared.threads,
                          .progress = shared.progress};
  if (ranges) options.ranges = static_cast<RangeMethod>(*ranges);
  const std::vector<std::byte> bytes = unlocked([&, own = model] { return quantize(own, samples, options); });
  return nb::bytes(bytes.data(), bytes.size());
}

void define_diagnostics(nb::module_& module) {
  using Tensors = std::map<std::string, Tensor>;
  module.def("has_independent_rows",
             [](const Engine& engine) { return unlocked([&] { return has_independent_rows(engine); }); });
  module.def("bench",
             [](const Engine& engine, const Tensors& tensors, double warmup, double seconds, int runs, int contexts) {
               const Inputs inputs = to_inputs(tensors);
               const BenchOptions options{warmup, seconds, runs, contexts, true, false, to_progress(nb::none())};
               return unlocked([&] { return bench(engine, inputs, options); });
             });
  module.def("profile", [](const Engine& engine, const Tensors& tensors, int runs, const Path& trace) {
    const Inputs inputs = to_inputs(tensors);
    return unlocked([&] { return profile(engine, inputs, {runs, trace}); });
  });
  module.def(
      "verify",
      [](const Engine& engine, const Tensors& tensors, const Tensors& expected, std::optional<double> tolerance,
         nb::object progress) {
        const Inputs inputs = to_inputs(tensors);
        const VerifyOptions options{tolerance, to_progress(std::move(progress)), to_inputs(expected)};
        return unlocked([&] { return verify(engine, inputs, options); });
      },
      "engine"_a, "inputs"_a, "expected"_a, "tolerance"_a.none(), "progress"_a.none());
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    nb::object exception = to_exception(error);
    // Ctrl-C or an exit inside a plugin goes on as itself.
    const nb::object cause = exception.attr("__cause__");
    if (error.code() == ErrorCode::cancelled && !cause.is_none()) exception = cause;
    PyErr_SetObject(exception.type().ptr(), exception.ptr());
  }
}

void define_module(nb::module_& module) {
  nb::set_leak_warnings(false);  // What is in flight at exit is kept on purpose.
  nb::register_exception_translator(translate);
  define_tensors(module);
  define_watches(module);
  define_streams(module);
  define_engines(module);
  define_contexts(module);
  define_plugins(module);
  define_diagnostics(module);
  define_vision(module);
  module.def("quantize", quantize_network, "model"_a, "count"_a, "read"_a, "options"_a, "ranges"_a.none(),
             "percentile"_a.none(), "smoothing"_a.none(), "output"_a.none());
  module.def("version", version);
  module.def("describe_system", [] { return unlocked(describe_system); });
  module.def("close_interpreter", close_interpreter);
  module.def("set_log_handler", [](nb::callable handler) {
    set_log_handler([shared = share(std::move(handler))](LogLevel level, std::string_view message) {
      call_unraisable(shared, [&] { return nb::make_tuple(level == LogLevel::warning, to_text(message)); });
    });
  });
}

}  // namespace
}  // namespace tiercel::python

NB_MODULE(_native, module) { tiercel::python::define_module(module); }
