#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>

#include "tiercel/device.h"
#include "tiercel/error.h"
#include "tiercel/export.h"
#include "tiercel/types.h"

namespace tiercel {

namespace detail {

template <typename T>
bool can_point_at(DType dtype) {
  if constexpr (std::is_void_v<T> || std::is_same_v<T, std::byte> || std::is_same_v<T, char>) {
    return true;
  } else if constexpr (!std::is_arithmetic_v<T>) {
    return sizeof(T) % item_size(dtype) == 0;
  } else {
    constexpr bool kIsUnsigned = std::is_unsigned_v<T> && !std::is_same_v<T, bool>;
    if (sizeof(T) != item_size(dtype)) return false;
    switch (dtype) {
      case DType::float32:
      case DType::float64: return std::is_floating_point_v<T>;
      case DType::float16:
      case DType::bfloat16: return std::is_floating_point_v<T> || kIsUnsigned;
      case DType::int8:
      case DType::int16:
      case DType::int32:
      case DType::int64: return std::is_integral_v<T> && std::is_signed_v<T>;
      case DType::boolean: return std::is_unsigned_v<T>;
      default: return kIsUnsigned;
    }
  }
}

}  // namespace detail

/// Dense row-major memory that belongs to someone else.
struct TIERCEL_API TensorView {
  TensorView() = default;
  TensorView(void* memory, DType type, Dims dims, Device place = {})
      : data(memory), dtype(type), shape(std::move(dims)), device(place) {}
  TensorView(const void* memory, DType type, Dims dims, Device place = {})
      : data(const_cast<void*>(memory)), dtype(type), shape(std::move(dims)), device(place), read_only(true) {}

  [[nodiscard]] std::size_t bytes() const;

  void* data = nullptr;
  DType dtype = DType::float32;
  Dims shape;
  Device device;
  bool read_only = false;
  /// Optional. Tiercel holds it for as long as it may touch `data`; without it, that is the caller's duty.
  std::shared_ptr<const void> owner;
};

/// Dense row-major memory on the host or a GPU. Copies of a Tensor share the memory and keep it alive.
class TIERCEL_API Tensor {
 public:
  /// The elements are not initialised.
  Tensor(DType dtype, Dims shape, Device device = {});
  /// Takes a share of `view.owner`.
  explicit Tensor(TensorView view) : view_(std::move(view)) {}
  /// Host memory that `device` copies to and from without blocking the caller.
  static Tensor pinned(DType dtype, Dims shape, Device device);

  [[nodiscard]] DType dtype() const { return view_.dtype; }
  [[nodiscard]] const Dims& shape() const { return view_.shape; }
  [[nodiscard]] Device device() const { return view_.device; }
  [[nodiscard]] std::size_t bytes() const { return view_.bytes(); }
  /// A `T` that is not the elements' type is an error. `void`, `std::byte` and `char` suit any tensor; an unsigned
  /// integer gives the bits of a type that C++ lacks; and a class, such as `__half`, must span whole elements.
  template <typename T = void>
  [[nodiscard]] T* data() const {
    if (!detail::can_point_at<std::remove_cv_t<T>>(dtype())) {
      throw Error(ErrorCode::invalid_argument,
                  "data<T>() names another type than the tensor's, which is " + std::string(to_string(dtype())));
    }
    return static_cast<T*>(view_.data);
  }
  operator const TensorView&() const { return view_; }

  /// A new copy, made before this returns.
  [[nodiscard]] Tensor to(Device device) const;

 private:
  TensorView view_;
};

/// Copies between tensors of one type and shape, on any devices, before it returns. `Stream::copy` does not wait.
TIERCEL_API void copy(const TensorView& to, const TensorView& from);

}  // namespace tiercel
