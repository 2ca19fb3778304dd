#include "plugin/attributes.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "core/fail.h"
#include "core/system/disk_cache.h"
#include "ir/ops.h"

namespace tiercel::plugin {
namespace {

using TypedValue = AttributeValues::Value;
using Kind = AttributeKind;

constexpr std::array<std::string_view, 6> kKinds{"an integer", "a float", "a bool", "a string", "bytes", "a 1-D array"};

std::string_view name_of(Kind kind) { return kKinds.at(static_cast<std::size_t>(kind)); }

std::string_view text_of(const std::vector<std::byte>& data) {
  return {reinterpret_cast<const char*>(data.data()), data.size()};
}

Array array_of(DType dtype, Dims dims, const void* data) {
  Array array(dtype, std::move(dims));
  std::copy_n(static_cast<const std::byte*>(data), array.bytes(), array.data());
  return array;
}

/// Nothing for text, and for a tensor that the host cannot compute with.
std::optional<Array> numbers_in(const Attribute& given) {
  using Result = std::optional<Array>;
  return std::visit(
      ir::Overloaded{
          [](std::int64_t x) -> Result { return Array::scalar(DType::int64, x); },
          [](DType x) -> Result { return Array::scalar(DType::int64, static_cast<int>(x)); },
          [](double x) -> Result { return Array::scalar(DType::float64, x); },
          [](const Dims& x) -> Result { return array_of(DType::int64, {std::ssize(x)}, x.data()); },
          [](const std::vector<double>& x) -> Result { return array_of(DType::float64, {std::ssize(x)}, x.data()); },
          [](const Tensor& x) -> Result {
            if (x.device().kind != DeviceKind::cpu || x.dtype() > DType::bfloat16) return std::nullopt;
            return array_of(x.dtype(), x.shape(), x.data());
          },
          [](const auto& /*text*/) -> Result { return std::nullopt; }},
      given);
}

DType stored_type(const AttributeSpec& spec, DType given) {
  if (spec.kind == Kind::array) return spec.element.value_or(given);
  if (spec.kind == Kind::real) return DType::float64;
  return spec.kind == Kind::flag ? DType::boolean : DType::int64;
}

TypedValue typed_value(const AttributeSpec& spec, const Attribute& given) {
  const auto require = [&](bool holds) {
    if (!holds) fail(ErrorCode::invalid_argument, "the attribute '{}' must be {}", spec.name, name_of(spec.kind));
  };
  const auto* text = std::get_if<std::string>(&given);
  if (spec.kind == Kind::text || spec.kind == Kind::bytes) {
    require(text != nullptr);
    const auto bytes = std::as_bytes(std::span(*text));
    return {spec.kind, DType::uint8, {bytes.begin(), bytes.end()}};
  }
  const std::optional<Array> numbers = numbers_in(given);
  require(numbers && numbers->dims().size() <= 1 && (spec.kind == Kind::array || numbers->size() == 1));
  const Array typed = numbers->converted(stored_type(spec, numbers->dtype()));
  for (std::int64_t i = 0; i < typed.size(); ++i) {
    const double before = numbers->get(i).real();
    const double after = typed.get(i).real();
    // Floats may be rounded. Integers keep their values.
    if (is_float(typed.dtype()) ? std::isfinite(before) && !std::isfinite(after) : before != after) {
      fail(ErrorCode::invalid_argument, "the attribute '{}' is declared as {}, which cannot hold {}", spec.name,
           to_string(typed.dtype()), before);
    }
  }
  return {spec.kind, typed.dtype(), {typed.data(), typed.data() + typed.bytes()}};
}

const TypedValue& lookup(const AttributeValues& attributes, std::string_view name, Kind kind) {
  const auto found = attributes.values.find(name);
  if (found == attributes.values.end()) fail(ErrorCode::invalid_argument, "no attribute '{}' is declared", name);
  const Kind declared = found->second.kind;
  if (declared != kind && !(kind == Kind::text && declared == Kind::bytes)) {
    fail(ErrorCode::invalid_argument, "the attribute '{}' is {}, not {}", name, name_of(declared), name_of(kind));
  }
  return found->second;
}

template <typename T>
T scalar(const TypedValue& value) {
  T result{};
  std::memcpy(&result, value.data.data(), std::min(sizeof result, value.data.size()));
  return result;
}

}  // namespace

std::int64_t AttributeValues::integer(std::string_view name) const {
  return scalar<std::int64_t>(lookup(*this, name, Kind::integer));
}
double AttributeValues::real(std::string_view name) const { return scalar<double>(lookup(*this, name, Kind::real)); }
bool AttributeValues::flag(std::string_view name) const { return scalar<char>(lookup(*this, name, Kind::flag)) != 0; }
std::string_view AttributeValues::text(std::string_view name) const {
  return text_of(lookup(*this, name, Kind::text).data);
}

const std::vector<std::byte>& AttributeValues::elements(std::string_view name, std::size_t item_bytes) const {
  const TypedValue& value = lookup(*this, name, Kind::array);
  if (item_size(value.dtype) != item_bytes) {
    fail(ErrorCode::invalid_argument, "the attribute '{}' holds {}, not elements of {} bytes", name,
         to_string(value.dtype), item_bytes);
  }
  return value.data;
}

AttributeValues conform(const Definition& definition, const Attributes& given) {
  AttributeValues result;
  std::string names;
  for (const AttributeSpec& spec : definition.attributes) {
    names += fmt::format("{}'{}'", names.empty() ? "" : ", ", spec.name);
  }
  for (const auto& [name, value] : given) {
    if (std::ranges::count(definition.attributes, name, &AttributeSpec::name) == 0) {
      fail(ErrorCode::invalid_argument, "the plugin '{}' has no attribute '{}'; it has {}", definition.id, name,
           names.empty() ? "none" : names);
    }
  }
  for (const AttributeSpec& spec : definition.attributes) {
    const auto found = given.find(spec.name);
    if (found == given.end() && !spec.fallback) {
      fail(ErrorCode::invalid_argument, "the plugin '{}' needs the attribute '{}'", definition.id, spec.name);
    }
    result.values.emplace(spec.name, typed_value(spec, found != given.end() ? found->second : *spec.fallback));
  }
  return result;
}

Attributes to_onnx(const AttributeValues& attributes) {
  Attributes result;
  for (const auto& [name, value] : attributes.values) {
    if (value.kind == Kind::text || value.kind == Kind::bytes) {
      result.emplace(name, std::string(text_of(value.data)));
    } else if (value.kind == Kind::integer || value.kind == Kind::flag) {
      result.emplace(name, scalar<std::int64_t>(value));
    } else {
      // ONNX's own floats have 32 bits, so a float travels as a tensor too.
      const auto kept = std::make_shared<const std::vector<std::byte>>(value.data);
      const auto count = static_cast<std::int64_t>(kept->size() / item_size(value.dtype));
      TensorView view(kept->data(), value.dtype, value.kind == Kind::array ? Dims{count} : Dims{});
      view.owner = kept;
      result.emplace(name, Tensor(view));
    }
  }
  return result;
}

std::string digest_of(const Attributes& attributes) {
  std::string text;
  for (const auto& [name, value] : attributes) {
    const std::optional<Array> numbers = numbers_in(value);
    const auto* string = std::get_if<std::string>(&value);
    text += digest(name) + (string != nullptr ? digest(*string) : "");
    if (numbers)
      text += fmt::format("{} {}", to_string(numbers->dtype()), digest(std::span(numbers->data(), numbers->bytes())));
  }
  return digest(text);
}

std::string digest_of(const AttributeValues& attributes) {
  std::string text;
  for (const auto& [name, value] : attributes.values) {
    text += fmt::format("{} {} {}", digest(name), to_string(value.dtype), digest(value.data));
  }
  return digest(text);
}

}  // namespace tiercel::plugin
