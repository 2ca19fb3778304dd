#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>

#include "core/conform.h"
#include "interpreter.h"
#include "tiercel/tensor.h"

namespace tiercel::python {
namespace {

using Code = nb::dlpack::dtype_code;

struct Equivalent {
  DType dtype;
  Code code;
};

/// DLPack packs the types below 8 bits, and Tiercel does not, so those have no entry.
constexpr auto kEquivalents = std::to_array<Equivalent>({
    {DType::float32, Code::Float},
    {DType::float16, Code::Float},
    {DType::float64, Code::Float},
    {DType::bfloat16, Code::Bfloat},
    {DType::boolean, Code::Bool},
    {DType::int8, Code::Int},
    {DType::int16, Code::Int},
    {DType::int32, Code::Int},
    {DType::int64, Code::Int},
    {DType::uint8, Code::UInt},
    {DType::uint16, Code::UInt},
    {DType::uint32, Code::UInt},
    {DType::uint64, Code::UInt},
    {DType::float8_e4m3fn, Code::Float8_E4M3FN},
    {DType::float8_e4m3fnuz, Code::Float8_E4M3FNUZ},
    {DType::float8_e5m2, Code::Float8_E5M2},
    {DType::float8_e5m2fnuz, Code::Float8_E5M2FNUZ},
    {DType::float8_e8m0fnu, Code::Float8_E8M0FNU},
});

nb::dlpack::dtype to_dlpack(const Equivalent& entry) {
  return {static_cast<std::uint8_t>(entry.code), static_cast<std::uint8_t>(8 * item_size(entry.dtype)), 1};
}

[[noreturn]] void refuse(const std::string& reason) { throw Error(ErrorCode::invalid_argument, reason); }

Device device_of(const nb::ndarray<nb::ro>& array) {
  switch (array.device_type()) {
    case nb::device::cpu::value:
    case nb::device::cuda_host::value: return {};
    case nb::device::cuda::value:
    case nb::device::cuda_managed::value: return {DeviceKind::cuda, array.device_id()};
    default: refuse("it is on a device that is neither the CPU nor a CUDA GPU");
  }
}

bool is_dense(const nb::ndarray<nb::ro>& array) {
  std::int64_t stride = 1;
  for (std::size_t axis = array.ndim(); axis-- > 0;) {
    if (array.shape(axis) > 1 && array.stride(axis) != stride) return array.size() == 0;
    stride *= static_cast<std::int64_t>(array.shape(axis));
  }
  return true;
}

Tensor from_dlpack(nb::handle capsule) {
  auto held = std::make_unique<nb::ndarray<nb::ro>>();
  nb::ndarray<nb::ro>& array = *held;
  nb::ndarray<> writable;
  if (nb::try_cast(capsule, writable, false)) {
    array = nb::ndarray<nb::ro>(writable);
  } else if (!nb::try_cast(capsule, array, false)) {
    refuse("its DLPack form cannot be read");
  }
  const auto* entry = std::ranges::find(kEquivalents, array.dtype(), to_dlpack);
  if (entry == kEquivalents.end()) refuse("Tiercel has no such element type");
  if (!is_dense(array)) refuse("it is not contiguous in row-major order; make a contiguous copy");

  TensorView view(array.data(), entry->dtype, {array.shape_ptr(), array.shape_ptr() + array.ndim()}, device_of(array));
  view.read_only = !writable.is_valid();
  view.owner =
      share(nb::capsule(held.release(), [](void* kept) noexcept { delete static_cast<nb::ndarray<nb::ro>*>(kept); }));
  return Tensor(view);
}

Tensor wrap(std::uintptr_t address, int dtype, Dims shape, Device device, bool read_only, nb::object owner) {
  TensorView view(reinterpret_cast<void*>(address), static_cast<DType>(dtype), std::move(shape), device);
  view.read_only = read_only;
  view.owner = share(std::move(owner));
  return Tensor(view);
}

/// A dense NumPy array. No format is asked for, since the types of ml_dtypes have none.
Tensor wrap_array(nb::object array, int dtype) {
  Py_buffer buffer;
  if (PyObject_GetBuffer(array.ptr(), &buffer, PyBUF_ND) != 0) throw nb::python_error();
  const std::unique_ptr<Py_buffer, decltype(&PyBuffer_Release)> release(&buffer, PyBuffer_Release);
  return wrap(reinterpret_cast<std::uintptr_t>(buffer.buf), dtype, Dims(buffer.shape, buffer.shape + buffer.ndim), {},
              buffer.readonly != 0, std::move(array));
}

template <typename... Traits>
nb::object expose(nb::handle self, const std::vector<std::size_t>& shape, nb::dlpack::dtype dtype,
                  const std::int64_t* strides = nullptr) {
  const TensorView& view = nb::cast<const Tensor&>(self);
  const int device = view.device.kind == DeviceKind::cpu ? nb::device::cpu::value : nb::device::cuda::value;
  const nb::ndarray<Traits...> array(view.data, shape.size(), shape.data(), self, strides, dtype, device,
                                     view.device.index);
  return nb::cast(array);
}

nb::dlpack::dtype dlpack_type_of(nb::handle self) {
  const auto* entry = std::ranges::find(kEquivalents, nb::cast<const Tensor&>(self).dtype(), &Equivalent::dtype);
  if (entry == kEquivalents.end()) throw nb::buffer_error("DLPack cannot hold this element type; use numpy()");
  return to_dlpack(*entry);
}

nb::object expose_dlpack(nb::handle self) {
  const Dims& shape = nb::cast<const Tensor&>(self).shape();
  return expose<nb::array_api>(self, {shape.begin(), shape.end()}, dlpack_type_of(self));
}

/// For a plugin's tensors, whose layouts need not be row-major.
nb::object expose_strided(nb::handle self, const Dims& dims, const Dims& strides, bool read_only) {
  const std::vector<std::size_t> shape(dims.begin(), dims.end());
  return read_only ? expose<nb::array_api, nb::ro>(self, shape, dlpack_type_of(self), strides.data())
                   : expose<nb::array_api>(self, shape, dlpack_type_of(self), strides.data());
}

/// The buffer protocol, over which NumPy makes an array of any type in one call. Only for tensors on the host.
int expose_bytes(PyObject* self, Py_buffer* buffer, int flags) {
  const Tensor& tensor = *nb::inst_ptr<Tensor>(self);
  return PyBuffer_FillInfo(buffer, self, tensor.data(), static_cast<Py_ssize_t>(tensor.bytes()), 0, flags);
}

}  // namespace

void define_tensors(nb::module_& module) {
  nb::class_<Device>(module, "Device")
      .def_prop_ro("is_cuda", [](Device device) { return device.kind == DeviceKind::cuda; })
      .def_ro("index", &Device::index)
      .def("__str__", [](Device device) { return to_string(device); });
  module.def("find_device", [](std::string_view name) { return unlocked([&] { return find_device(name); }); });

  const std::array<PyType_Slot, 2> slots{{{Py_bf_getbuffer, reinterpret_cast<void*>(expose_bytes)}, {}}};
  nb::class_<Tensor>(module, "Tensor", nb::type_slots(slots.data()))
      .def_prop_ro("dtype", [](const Tensor& tensor) { return static_cast<int>(tensor.dtype()); })
      .def_prop_ro("shape", &Tensor::shape)
      .def_prop_ro("device", &Tensor::device)
      .def_prop_ro("bytes", &Tensor::bytes)
      .def_prop_ro("address", [](const Tensor& tensor) { return reinterpret_cast<std::uintptr_t>(tensor.data()); })
      .def("expose_dlpack", expose_dlpack)
      .def("expose_strided", expose_strided);
  module.def("allocate", [](int dtype, const Dims& shape, Device device, bool pinned) {
    const auto type = static_cast<DType>(dtype);
    return unlocked([&] { return pinned ? Tensor::pinned(type, shape, device) : Tensor(type, shape, device); });
  });
  module.def("wrap", wrap);
  module.def("wrap_array", wrap_array);
  module.def("conform", [](const Tensor& given, int dtype, std::string_view input) {
    return unlocked([&] { return conform(given, static_cast<DType>(dtype), input, {}); });
  });
  module.def("from_dlpack", from_dlpack);
  module.def("copy", [](const Tensor& to, const Tensor& from) { unlocked([&] { copy(to, from); }); });
}

}  // namespace tiercel::python
