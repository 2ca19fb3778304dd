// Plugins and networks. Descriptors cross as tuples, which python/tiercel/plugin dresses as classes.

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "interpreter.h"
#include "tiercel/plugin.h"

namespace tiercel::python {
namespace {

using plugin::ShapeExpr;
using plugin::TensorDesc;
using Exprs = std::vector<ShapeExpr>;

std::string string_of(nb::handle text) {
  if (!nb::isinstance<nb::bytes>(text)) return nb::cast<std::string>(text);
  const auto bytes = nb::borrow<nb::bytes>(text);
  return {bytes.c_str(), bytes.size()};
}

Attribute to_attribute(nb::handle value) {
  if (nb::isinstance<nb::int_>(value)) return nb::cast<std::int64_t>(value);
  if (nb::isinstance<nb::float_>(value)) return nb::cast<double>(value);
  if (nb::isinstance<Tensor>(value)) return nb::cast<Tensor>(value);
  if (!nb::isinstance<nb::list>(value)) return string_of(value);
  if (nb::len(value) == 0 || nb::isinstance<nb::int_>(value[0])) return nb::cast<Dims>(value);
  if (nb::isinstance<nb::float_>(value[0])) return nb::cast<std::vector<double>>(value);
  return nb::cast<std::vector<std::string>>(value);
}

Attributes to_attributes(const nb::dict& values) {
  Attributes attributes;
  for (const auto [name, value] : values) attributes.emplace(string_of(name), to_attribute(value));
  return attributes;
}

nb::object to_python(const plugin::AttributeValues& attributes) {
  const nb::dict values;
  for (const auto& [name, value] : attributes.values) {
    values[to_text(name)] = nb::make_tuple(static_cast<int>(value.kind), static_cast<int>(value.dtype),
                                           nb::bytes(value.data.data(), value.data.size()));
  }
  return values;
}

nb::object to_python(const TensorDesc& desc) {
  const Exprs count = desc.count ? Exprs{desc.count->expr, desc.count->opt, desc.count->upper_bound} : Exprs();
  return nb::make_tuple(static_cast<int>(desc.dtype), Exprs(desc.shape), desc.alias, Exprs(count),
                        static_cast<int>(desc.layout), std::optional(desc.range));
}

nb::object to_python(const plugin::Buffer& buffer) {
  return nb::make_tuple(Tensor(buffer), static_cast<int>(buffer.layout), buffer.strides, buffer.read_only);
}

template <typename Item>
nb::list to_python(const std::vector<Item>& items) {
  nb::list list;
  for (const Item& item : items) list.append(to_python(item));
  return list;
}

nb::tuple arguments_of(const plugin::Query& query) {
  return nb::make_tuple(to_python(query.inputs), to_python(query.outputs), to_python(query.attributes), query.tactic,
                        query.architecture);
}

nb::tuple arguments_of(const plugin::Invocation& run) {
  return nb::make_tuple(to_python(run.inputs), to_python(run.outputs), to_python(run.attributes), run.tactic,
                        run.stream, to_python(run.workspace));
}

/// Calls a Python function from any thread. Its exception travels as an Error that holds the traceback.
template <typename Argument, typename Result>
std::function<Result(const Argument&)> to_callback(nb::object function, Result (*convert)(nb::handle)) {
  if (function.is_none()) return nullptr;
  return [shared = share(std::move(function)), convert](const Argument& argument) {
    const Entry entry;
    if (!entry) throw Error(ErrorCode::cancelled, "the interpreter is shutting down");
    try {
      return convert(nb::handle(shared.get())(*arguments_of(argument)));
    } catch (const nb::python_error& error) {
      const nb::object report = nb::module_::import_("tiercel._errors").attr("report_callback")(error.value());
      throw Error(error.matches(PyExc_Exception) ? ErrorCode::invalid_argument : ErrorCode::cancelled,
                  string_of(report));
    }
  };
}

std::vector<TensorDesc> to_descs(nb::handle items) {
  std::vector<TensorDesc> descs;
  for (const nb::handle item : items) {
    TensorDesc& desc =
        descs.emplace_back(TensorDesc{static_cast<DType>(nb::cast<int>(item[0])), nb::cast<Exprs>(item[1])});
    desc.alias = nb::cast<int>(item[2]);
    if (const auto count = nb::cast<Exprs>(item[3]); !count.empty()) desc.count = {count[0], count[1], count[2]};
  }
  return descs;
}

plugin::Kernel to_kernel(nb::handle parts) {
  const auto sizes = nb::cast<Exprs>(parts[2]);
  return {string_of(parts[0]),
          string_of(parts[1]),
          {sizes[0], sizes[1], sizes[2]},
          {sizes[3], sizes[4], sizes[5]},
          sizes[6],
          nb::cast<Exprs>(parts[3])};
}

plugin::Combination to_combination(nb::handle parts) {
  return {string_of(parts[0]), string_of(parts[1]), nb::cast<std::vector<int>>(parts[2])};
}

std::vector<plugin::Combination> to_combinations(nb::handle items) {
  std::vector<plugin::Combination> combinations;
  for (const nb::handle item : items) combinations.push_back(to_combination(item));
  return combinations;
}

/// `functions` has the five in the order of a Definition, with None for those that are missing.
void add_plugin(std::string id, int inputs, int outputs, const nb::list& attributes, const nb::tuple& functions,
                std::string version) {
  plugin::Definition definition{
      .id = std::move(id), .inputs = inputs, .outputs = outputs, .version = std::move(version)};
  for (const nb::handle item : attributes) {
    plugin::AttributeSpec& spec = definition.attributes.emplace_back();
    spec = {string_of(item[0]), static_cast<plugin::AttributeKind>(nb::cast<int>(item[1]))};
    if (const int element = nb::cast<int>(item[2]); element != 0) spec.element = static_cast<DType>(element);
    if (!item[3].is_none()) spec.fallback = to_attribute(item[3]);
  }
  definition.describe = to_callback<plugin::Query>(functions[0], to_descs);
  definition.impl = to_callback<plugin::Invocation>(functions[1], +[](nb::handle) {});
  definition.aot_impl = to_callback<plugin::Query>(functions[2], to_kernel);
  definition.autotune = to_callback<plugin::Query>(functions[3], to_combinations);
  definition.workspace =
      to_callback<plugin::Query>(functions[4], +[](nb::handle bytes) { return nb::cast<ShapeExpr>(bytes); });
  plugin::add(std::move(definition));
}

void define_expressions(nb::module_& module) {
  using Operation = ShapeExpr (*)(const ShapeExpr&, const ShapeExpr&);
  const std::pair<const char*, Operation> operations[] = {{"add", plugin::operator+ },
                                                           {"sub", plugin::operator- },
                                                            {"mul", plugin::operator* },
                                                             {"floordiv", plugin::operator/ },
                                                              {"mod", plugin::operator% },
                                                               {"cdiv", plugin::cdiv},
                                                               {"min", plugin::min},
                                                               {"max", plugin::max},
                                                               {"equal", plugin::equal},
                                                               {"less", plugin::less}};
  nb::class_<ShapeExpr> expr(module, "ShapeExpr");
  expr.def(nb::init<std::int64_t>()).def("constant", &ShapeExpr::constant).def("__str__", &ShapeExpr::to_string);
  for (const auto& [name, operation] : operations) expr.def(name, operation);
  module.def("new_size", [] { return plugin::size_tensor(0, 0).count->expr; });
}

nb::list to_texts(const std::vector<std::string>& names) {
  nb::list texts;
  for (const std::string& name : names) texts.append(to_text(name));
  return texts;
}

void define_network(nb::module_& module) {
  using Names = std::vector<std::string>;
  nb::class_<Network>(module, "Network")
      .def(nb::init<>())
      .def("__init__", [](Network* self,
                          const Tensor& model) { new (self) Network({model.data<const std::byte>(), model.bytes()}); })
      .def(nb::init<std::filesystem::path>())
      .def("opset", &Network::opset)
      .def("inputs", [](const Network& self) { return to_texts(self.inputs()); })
      .def("outputs", [](const Network& self) { return to_texts(self.outputs()); })
      .def("contains", &Network::contains)
      .def("describe", nb::overload_cast<std::string_view>(&Network::describe, nb::const_))
      .def("describe_all", nb::overload_cast<>(&Network::describe, nb::const_))
      .def("add_input", [](Network& self, const std::string& name, int dtype,
                           const Dims& shape) { return self.add_input(name, static_cast<DType>(dtype), shape); })
      .def("add_constant", [](Network& self, const Tensor& values) { return self.add_constant(values); })
      .def("add", [](Network& self, std::string_view op, const Names& inputs, const nb::dict& attributes,
                     int outputs) { return self.add(op, inputs, to_attributes(attributes), outputs); })
      .def(
          "add_plugin",
          [](Network& self, std::string_view id, const Names& inputs, const nb::dict& attributes,
             std::optional<bool> aot) { return self.add_plugin(id, inputs, to_attributes(attributes), aot); },
          nb::arg(), nb::arg(), nb::arg(), nb::arg().none())
      .def("mark_output", [](Network& self, const std::string& tensor) { self.mark_output(tensor); })
      .def("unmark_output", &Network::unmark_output)
      .def("rename", &Network::rename)
      .def("set_metadata", &Network::set_metadata)
      .def("set_shape", &Network::set_shape)
      .def("set_type", [](Network& self, const std::string& tensor,
                          int dtype) { self.set_type(tensor, static_cast<DType>(dtype)); })
      .def("make_input", &Network::make_input)
      .def("copy", [](const Network& self) { return self; })
      .def("serialize", [](const Network& self) {
        const std::vector<std::byte> bytes = self.serialize();
        return nb::bytes(bytes.data(), bytes.size());
      });
  // By value, since another thread may change the network once the GIL is released.
  module.def("build", [](Network network, const BuildOptions& options) {
    return unlocked([&] { return build(network, options); });
  });
  module.def("refit", [](Engine& engine, Network network) { unlocked([&] { engine.refit(network); }); });
  module.def("build_async", [](Network network, const BuildOptions& options) {
    return unlocked([&] { return build_async(network, options); });
  });
}

}  // namespace

void define_plugins(nb::module_& module) {
  define_expressions(module);
  define_network(module);
  module.def("add_plugin", add_plugin);
  module.def("remove_plugin", plugin::remove);
  module.def("registered_plugins", plugin::registered);
  module.def("check_combination", [](nb::handle parts) { to_combination(parts); });
  module.def("load_plugin_library",
             [](const std::filesystem::path& path) { unlocked([&] { plugin::load_library(path); }); });
}

}  // namespace tiercel::python
