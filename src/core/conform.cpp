#include "core/conform.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "core/array.h"
#include "core/fail.h"
#include "core/narrow_type.h"

namespace tiercel {
namespace {

/// Wide enough for every value of every type.
long double exact_value(const Array& array, std::int64_t position) {
  const Scalar value = array.get(position);
  if (is_float(array.dtype())) return value.real();
  if (array.dtype() == DType::uint64) return static_cast<long double>(static_cast<std::uint64_t>(value.integer()));
  return static_cast<long double>(value.integer());
}

/// The converted elements, or the position of one that does not fit.
struct Conversion {
  Array result;
  std::optional<std::int64_t> misfit;
};

template <typename From, typename To>
Conversion convert_as(const Array& given, DType dtype) {
  const Array result(dtype, given.dims());
  const From* from = given.data<From>();
  To* to = result.data<To>();
  for (std::int64_t i = 0, count = given.size(); i < count; ++i) {
    to[i] = static_cast<To>(from[i]);
    if (std::is_integral_v<To> ? to[i] != from[i] : std::isinf(to[i]) && !std::isinf(from[i])) return {{}, i};
  }
  return {result};
}

Conversion convert_wide(const Array& given, DType dtype) {
  // NumPy's default types make these three the usual ones.
  const std::pair types{given.dtype(), dtype};
  if (types == std::pair{DType::float64, DType::float32}) return convert_as<double, float>(given, dtype);
  if (types == std::pair{DType::int64, DType::int32}) return convert_as<std::int64_t, std::int32_t>(given, dtype);
  if (types == std::pair{DType::int32, DType::int64}) return convert_as<std::int32_t, std::int64_t>(given, dtype);
  const Array result = given.converted(dtype);
  for (std::int64_t i = 0; i < given.size(); ++i) {
    if (is_float(dtype) ? std::isinf(result.get(i).real()) && !std::isinf(given.get(i).real())
                        : exact_value(given, i) != exact_value(result, i)) {
      return {{}, i};
    }
  }
  return {result};
}

Conversion convert_to_narrow(const Array& given, DType dtype) {
  const NarrowType type(dtype);
  const Array result(DType::uint8, given.dims());
  for (std::int64_t i = 0; i < given.size(); ++i) {
    const std::optional<std::uint8_t> code = type.encode(static_cast<double>(exact_value(given, i)));
    if (!code) return {{}, i};
    result.data<std::uint8_t>()[i] = *code;
  }
  return {result};
}

/// Aligned, and in a type that Array can read.
Array readable(const Tensor& given) {
  if (is_narrow(given.dtype())) {
    const NarrowType type(given.dtype());
    const Array values(DType::float64, given.shape());
    const auto* codes = given.data<std::uint8_t>();
    std::transform(codes, codes + values.size(), values.data<double>(), [&](auto code) { return type.decode(code); });
    return values;
  }
  if (reinterpret_cast<std::uintptr_t>(given.data()) % item_size(given.dtype()) == 0) {
    return {given.dtype(), given.shape(), {std::shared_ptr<void>(), given.data<std::byte>()}};
  }
  const Array copy(given.dtype(), given.shape());
  std::copy_n(given.data<std::byte>(), copy.bytes(), copy.data());
  return copy;
}

bool holds_fractions(DType dtype) { return is_narrow(dtype) ? NarrowType::is_float(dtype) : is_float(dtype); }

}  // namespace

Tensor conform(const Tensor& given, DType dtype, std::string_view input, std::string_view source) {
  if (given.dtype() == dtype) return given;
  const std::string wrong =
      fmt::format("input '{}' must have the type {}, {} {}", input, to_string(dtype),
                  source.empty() ? "not" : fmt::format("but {} holds", source), to_string(given.dtype()));
  // Integers for a float input are nearly always an image that was not scaled.
  if (holds_fractions(dtype) && !holds_fractions(given.dtype())) throw Error(ErrorCode::invalid_argument, wrong);
  const Array original = readable(given);
  auto [result, misfit] = is_narrow(dtype) ? convert_to_narrow(original, dtype) : convert_wide(original, dtype);
  if (misfit) {
    fail(ErrorCode::invalid_argument, "{}, whose value {} does not fit", wrong,
         static_cast<double>(exact_value(original, *misfit)));
  }
  TensorView view(result.data(), dtype, given.shape());
  view.owner = std::make_shared<const Array>(std::move(result));
  return Tensor(std::move(view));
}

}  // namespace tiercel
