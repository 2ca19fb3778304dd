#include "core/array.h"

#include <algorithm>
#include <new>

#include "core/fail.h"

namespace tiercel {
namespace {

constexpr std::align_val_t kAlignment{64};
/// Far above any memory, and low enough that a count of bytes cannot overflow.
constexpr std::int64_t kMostElements = std::int64_t{1} << 56U;

std::shared_ptr<std::byte> allocate(std::size_t bytes) {
  auto* memory = static_cast<std::byte*>(operator new(std::max<std::size_t>(bytes, 1), kAlignment, std::nothrow));
  if (memory == nullptr) fail(ErrorCode::out_of_memory, "the host has no room for an array of {} bytes", bytes);
  return {memory, [](std::byte* pointer) { operator delete(pointer, kAlignment); }};
}

}  // namespace

std::int64_t element_count(std::span<const std::int64_t> dims) {
  std::int64_t count = std::ranges::find(dims, 0) == dims.end() ? 1 : 0;
  for (const std::int64_t dim : dims) {
    if (dim < 0) fail(ErrorCode::invalid_model, "a tensor has the negative dimension {}", dim);
    if (__builtin_mul_overflow(count, dim, &count) || count > kMostElements) {
      fail(ErrorCode::invalid_model, "a tensor's dimensions multiply to more than 2^56 elements");
    }
  }
  return count;
}

Array::Array(DType dtype, Dims dims) : Array(dtype, std::move(dims), nullptr) { data_ = allocate(bytes()); }

Array::Array(DType dtype, Dims dims, std::shared_ptr<std::byte> data)
    : dtype_(dtype), dims_(std::move(dims)), size_(element_count(dims_)), data_(std::move(data)) {}

Array Array::scalar(DType dtype, Scalar value) { return of(dtype, {}, {&value, 1}); }

Array Array::of(DType dtype, Dims dims, std::span<const Scalar> values) {
  Array result(dtype, std::move(dims));
  expect(result.size() == std::ssize(values), "one value for each element");
  for (std::int64_t i = 0; i < result.size(); ++i) result.set(i, values[i]);
  return result;
}

Scalar Array::get(std::int64_t position) const {
  switch (dtype_) {
    case DType::float32: return static_cast<double>(data<float>()[position]);
    case DType::float64: return data<double>()[position];
    case DType::float16: return static_cast<double>(from_float16(data<std::uint16_t>()[position]));
    case DType::bfloat16: return static_cast<double>(from_bfloat16(data<std::uint16_t>()[position]));
    case DType::float8_e4m3fn:
    case DType::float8_e5m2: return static_cast<double>(from_float8(data<std::uint8_t>()[position], dtype_));
    case DType::boolean: return data<std::uint8_t>()[position] != 0 ? 1 : 0;
    case DType::uint8: return int{data<std::uint8_t>()[position]};
    case DType::int8: return int{data<std::int8_t>()[position]};
    case DType::uint16: return int{data<std::uint16_t>()[position]};
    case DType::int16: return int{data<std::int16_t>()[position]};
    case DType::uint32: return std::int64_t{data<std::uint32_t>()[position]};
    case DType::int32: return data<std::int32_t>()[position];
    default: return data<std::int64_t>()[position];
  }
}

void Array::set(std::int64_t position, Scalar value) {  // NOLINT(readability-make-member-function-const)
  switch (dtype_) {
    case DType::float32: data<float>()[position] = static_cast<float>(value.real()); break;
    case DType::float64: data<double>()[position] = value.real(); break;
    case DType::float16: data<std::uint16_t>()[position] = to_float16(static_cast<float>(value.real())); break;
    case DType::bfloat16: data<std::uint16_t>()[position] = to_bfloat16(static_cast<float>(value.real())); break;
    case DType::float8_e4m3fn:
    case DType::float8_e5m2:
      data<std::uint8_t>()[position] = to_float8(static_cast<float>(value.real()), dtype_);
      break;
    case DType::boolean: data<std::uint8_t>()[position] = value.real() != 0 ? 1 : 0; break;
    case DType::uint8:
    case DType::int8: data<std::uint8_t>()[position] = static_cast<std::uint8_t>(value.integer()); break;
    case DType::uint16:
    case DType::int16: data<std::uint16_t>()[position] = static_cast<std::uint16_t>(value.integer()); break;
    case DType::uint32:
    case DType::int32: data<std::uint32_t>()[position] = static_cast<std::uint32_t>(value.integer()); break;
    default: data<std::int64_t>()[position] = value.integer();
  }
}

Array Array::reshaped(Dims dims) const {
  Array result(dtype_, std::move(dims), data_);
  expect(result.size() == size_, "a reshape that keeps the number of elements");
  return result;
}

Array Array::converted(DType dtype) const {
  if (dtype == dtype_) return *this;
  Array result(dtype, dims_);
  // Weights take all paths but the last.
  if (dtype_ == DType::float32 && dtype == DType::float16) {
    std::transform(data<float>(), data<float>() + size_, result.data<std::uint16_t>(), to_float16);
  } else if (dtype_ == DType::float32 && dtype == DType::bfloat16) {
    std::transform(data<float>(), data<float>() + size_, result.data<std::uint16_t>(), to_bfloat16);
  } else if (dtype_ == DType::float16 && dtype == DType::float32) {
    std::transform(data<std::uint16_t>(), data<std::uint16_t>() + size_, result.data<float>(), from_float16);
  } else if (dtype_ == DType::int8 && dtype == DType::int32) {
    std::copy_n(data<std::int8_t>(), size_, result.data<std::int32_t>());
  } else if (dtype_ == DType::int8 && dtype == DType::float32) {
    std::copy_n(data<std::int8_t>(), size_, result.data<float>());
  } else {
    for (std::int64_t i = 0; i < size_; ++i) result.set(i, convert(get(i), dtype_, dtype));
  }
  return result;
}

}  // namespace tiercel
