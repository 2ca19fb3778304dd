#include "vision/detector/description.h"

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>

namespace tiercel::vision {
namespace {

using Json = nlohmann::json;

constexpr std::size_t kMostClasses = 1 << 20;
constexpr int kLargestNetwork = 1 << 14;

/// Ultralytics writes Python's own notation, {0: 'person', 1: "potter's wheel"}, and others write JSON.
Json parse_literal(std::string_view text) {
  std::string json;
  char quote = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char letter = text[i];
    const std::size_t after_digits = quote == 0 ? text.find_first_not_of("0123456789", i) : i;
    if (after_digits > i && after_digits < text.size() && text[after_digits] == ':') {
      json += fmt::format("\"{}\"", text.substr(i, after_digits - i));
      i = after_digits - 1;
    } else if (letter == '\\' && i + 1 < text.size()) {
      const char escaped = text[++i];
      json += escaped == '\'' ? "'" : (escaped == 'x' ? "\\u00" : std::string{'\\', escaped});
    } else if (letter == quote || (quote == 0 && (letter == '\'' || letter == '"'))) {
      quote = quote == 0 ? letter : '\0';
      json += '"';
    } else {
      json += letter == '"' ? "\\\"" : std::string(1, letter);
    }
  }
  return Json::parse(json, nullptr, false);
}

[[noreturn]] void refuse_entry(const std::string& key, std::string_view wanted) {
  fail(ErrorCode::invalid_model, "the entry '{}' of the detector's metadata is not {}", key, wanted);
}

std::vector<std::string> parse_names(const std::string& key, const std::string& text) {
  constexpr std::string_view kWanted = "a list of names, or a dict from numbers to names; pass the names yourself";
  const Json parsed = parse_literal(text);
  if (!parsed.is_structured()) refuse_entry(key, kWanted);
  std::vector<std::string> names;
  for (const auto& entry : parsed.items()) {
    std::size_t number = kMostClasses;
    const std::string& digits = entry.key();
    std::from_chars(digits.data(), digits.data() + digits.size(), number);
    if (number >= kMostClasses || !entry.value().is_string()) refuse_entry(key, kWanted);
    while (names.size() <= number) names.push_back(std::to_string(names.size()));
    names[number] = entry.value();
  }
  return names;
}

/// The axis of an image's rows, or 0 for a tensor that is no image.
std::size_t row_axis_of(const TensorInfo& input) {
  const std::size_t rank = input.shape.size();
  const auto holds_channels = [&](std::size_t axis) { return input.shape[axis] == 1 || input.shape[axis] == 3; };
  if ((rank != 3 && rank != 4) || input.name == "pixel_mask") return 0;
  if (holds_channels(rank - 3)) return rank - 2;
  return rank == 4 && holds_channels(3) ? 1 : 0;
}

}  // namespace

Description::Description(const Network& network, const DetectorOptions& options)
    : metadata(network.metadata()), size(options.size), names(options.names) {
  for (TensorInfo& info : network.describe()) (info.is_input ? inputs : outputs).push_back(std::move(info));
  for (const char* key : {"names", "class_names", "id2label"}) {
    if (names.empty() && metadata.contains(key)) names = parse_names(key, metadata.at(key));
  }
  const auto found = std::ranges::find_if(inputs, row_axis_of);
  if (found == inputs.end()) {
    fail(ErrorCode::invalid_argument,
         "the detector has no input that is an image: [1, 3, H, W], [1, H, W, 3] or [3, H, W]");
  }
  image = *found;
  row_axis = row_axis_of(image);
  if (image.shape.size() == 4 && image.shape[0] > 1) {
    fail(ErrorCode::invalid_argument, "the detector takes {} images at once; export it for one", image.shape[0]);
  }

  const Size own{static_cast<int>(image.shape[row_axis + 1]), static_cast<int>(image.shape[row_axis])};
  const auto side = [](double number) { return static_cast<int>(std::clamp(number, 0.0, 1.0 + kLargestNetwork)); };
  if (own.width >= 0 && own.height >= 0) {
    if (size.value_or(own) != own) {
      fail(ErrorCode::invalid_argument, "the detector's size is fixed at {}x{}; leave the size out", own.width,
           own.height);
    }
    size = own;
  } else if (const std::vector<double> sides = numbers("imgsz"); !size && !sides.empty()) {
    size = {side(sides.back()), side(sides.front())};
  }
  if (size && (std::min(size->width, size->height) < 1 || std::max(size->width, size->height) > kLargestNetwork)) {
    fail(ErrorCode::invalid_argument, "a detector's sides are from 1 to {}, not {}x{}", kLargestNetwork, size->width,
         size->height);
  }
}

std::vector<double> Description::numbers(const std::string& key) const {
  std::vector<double> values;
  if (!metadata.contains(key)) return values;
  for (const Json& value : parse_literal(metadata.at(key))) {
    if (!value.is_number()) refuse_entry(key, "a number or a list of numbers");
    values.push_back(value);
  }
  return values;
}

std::string Description::text(const std::string& key) const { return metadata.contains(key) ? metadata.at(key) : ""; }

Dims Description::image_shape(Size of) const {
  Dims shape = image.shape;
  if (shape.size() == 4) shape[0] = 1;
  shape[row_axis] = of.height;
  shape[row_axis + 1] = of.width;
  return shape;
}

}  // namespace tiercel::vision
