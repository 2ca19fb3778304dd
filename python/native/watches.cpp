// Comparisons for `tiercel.torch`, which asks on every call whether any of hundreds of weights has changed.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <cstring>
#include <string>

#include "interpreter.h"

namespace tiercel::python {
namespace {

/// Whether some places in dicts, and all the values of other dicts, still hold the same objects.
class DictWatch {
 public:
  DictWatch(const std::vector<std::pair<nb::dict, nb::object>>& places, const std::vector<nb::dict>& whole) {
    for (const auto& [dict, key] : places)
      places_.push_back({dict, key, nb::borrow(PyDict_GetItem(dict.ptr(), key.ptr()))});
    for (const nb::dict& dict : whole) {
      wholes_.emplace_back(dict, dict.size());
      for (const auto& [key, value] : dict) values_.push_back(nb::borrow(value));
    }
  }

  [[nodiscard]] bool is_unchanged() const {
    for (const Place& place : places_) {
      if (PyDict_GetItem(place.dict.ptr(), place.key.ptr()) != place.value.ptr()) return false;
    }
    auto expected = values_.begin();
    for (const auto& [dict, size] : wholes_) {
      if (dict.size() != size) return false;
      PyObject* value = nullptr;
      for (Py_ssize_t position = 0; PyDict_Next(dict.ptr(), &position, nullptr, &value) != 0;) {
        if (value != (expected++)->ptr()) return false;
      }
    }
    return true;
  }

 private:
  struct Place {
    nb::dict dict;
    nb::object key;
    nb::object value;  ///< Null where there is none.
  };

  std::vector<Place> places_;
  std::vector<std::pair<nb::dict, std::size_t>> wholes_;
  std::vector<nb::object> values_;
};

/// Whether a list has the same objects, and some memory the same bytes. It keeps nothing alive, so each region must
/// belong to one of the objects, or to what an earlier region points to.
class MemoryWatch {
 public:
  using Regions = std::vector<std::pair<std::uintptr_t, std::size_t>>;

  MemoryWatch(const nb::list& objects, Regions regions) : regions_(std::move(regions)) {
    for (const nb::handle object : objects) objects_.push_back(object.ptr());
    for (const auto& [address, size] : regions_) bytes_.append(at(address), size);
  }

  [[nodiscard]] bool matches(const nb::list& objects) const {
    if (objects.size() != objects_.size()) return false;
    auto known = objects_.begin();
    for (const nb::handle object : objects) {
      if (object.ptr() != *known++) return false;
    }
    const char* expected = bytes_.data();
    for (const auto& [address, size] : regions_) {
      if (std::memcmp(at(address), expected, size) != 0) return false;
      expected += size;
    }
    return true;
  }

 private:
  static const char* at(std::uintptr_t address) {
    return reinterpret_cast<const char*>(address);  // NOLINT(performance-no-int-to-ptr)
  }

  std::vector<const PyObject*> objects_;
  Regions regions_;
  std::string bytes_;
};

}  // namespace

void define_watches(nb::module_& module) {
  nb::class_<DictWatch>(module, "DictWatch")
      .def(nb::init<const std::vector<std::pair<nb::dict, nb::object>>&, const std::vector<nb::dict>&>())
      .def("is_unchanged", &DictWatch::is_unchanged);
  nb::class_<MemoryWatch>(module, "MemoryWatch")
      .def(nb::init<const nb::list&, MemoryWatch::Regions>())
      .def("matches", &MemoryWatch::matches);
}

}  // namespace tiercel::python
