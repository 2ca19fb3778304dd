#include "cli/adapter_flags.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>

#include "cli/open.h"

namespace tiercel::cli {
namespace {

constexpr int kMostInteger = std::numeric_limits<int>::max();

[[noreturn]] void refuse(std::string_view text, std::string_view form) {
  throw UsageError(fmt::format("'{}' does not fit {}", text, form));
}

/// Splits at the first '='. The second part is empty where there is none.
std::pair<std::string, std::string_view> split_name(std::string_view text) {
  const std::size_t equals = std::min(text.find('='), text.size());
  return {std::string(text.substr(0, equals)), text.substr(std::min(equals + 1, text.size()))};
}

template <typename Enum>
bool choose(Enum& chosen, std::string_view word, std::initializer_list<std::string_view> names) {
  const auto* found = std::ranges::find(names, word);
  if (found != names.end()) chosen = static_cast<Enum>(found - names.begin());
  return found != names.end();
}

std::array<double, 3> parse_channels(std::string_view text, std::string_view form) {
  const std::vector<double> numbers = parse_numbers(text, ':', text.find(':') == std::string_view::npos ? 1 : 3, form);
  return {numbers.front(), numbers[numbers.size() / 2], numbers.back()};
}

void apply(Preprocess& how, std::string_view word) {
  if (choose(how.format, word, {"rgb", "bgr", "grey", "nv12"}) ||
      choose(how.fit, word, {"stretch", "letterbox", "top_left"}) ||
      choose(how.encoding, word, {"bt601", "bt601_full", "bt709", "bt709_full"})) {
    return;
  }
  const auto [key, value] = split_name(word);
  if (word == "model_takes_bgr") {
    how.model_takes_bgr = true;
  } else if (word == "antialias") {
    how.antialias = true;
  } else if (word == "rounds") {
    how.rounds = true;
  } else if (word == "imagenet") {
    how.mean = {0.485, 0.456, 0.406};
    how.std = {0.229, 0.224, 0.225};
  } else if (key == "mean" || key == "std") {
    (key == "mean" ? how.mean : how.std) = parse_channels(value, key + "=A:B:C");
  } else if (key == "scale") {
    how.scale = parse_numbers(value, ':', 1, "scale=NUMBER")[0];
  } else if (key == "padding") {
    how.padding = parse_integers(value, ':', 1, 255, "padding=0..255")[0];
  } else if (key == "size") {
    how.size = parse_size(value, "size=WxH");
  } else {
    refuse(word,
           "--preprocess, which takes rgb, bgr, grey, nv12, bt601, bt709, bt601_full, bt709_full, stretch, letterbox, "
           "top_left, antialias, rounds, model_takes_bgr, imagenet, mean=, std=, scale=, padding= and size=");
  }
}

Preprocess parse_preprocess(std::string_view words) {
  Preprocess how;
  for (const std::string_view word : split(words, ',')) {
    if (!word.empty()) apply(how, word);
  }
  return how;
}

CameraWarp parse_warp(std::string_view words) {
  CameraWarp how;
  for (const std::string_view word : split(words, ',')) {
    if (word.empty() || choose(how.sampling, word, {"nearest", "bilinear"})) continue;
    const auto [key, value] = split_name(word);
    if (key == "tight" || key == "qualcomm") {
      const auto [width, height] = parse_size(value, key + "=WxH");
      how.layout = key == "tight" ? FrameLayout::tight(width, height) : FrameLayout::qualcomm(width, height);
    } else if (key == "layout") {
      const std::vector<int> numbers = parse_integers(value, ':', 4, kMostInteger, "layout=W:H:STRIDE:UV_OFFSET");
      how.layout = {numbers[0], numbers[1], numbers[2], numbers[3]};
    } else if (key == "history") {
      how.history = parse_integers(value, ':', 1, kMostInteger, "history=N")[0];
    } else if (key == "fill") {
      how.fill = parse_fill(value, ':', "fill=Y:U:V");
    } else {
      refuse(word, "--warp, which takes tight=, qualcomm=, layout=, history=, nearest, bilinear and fill=");
    }
  }
  return how;
}

template <typename Value, typename Parse>
void add_each(std::map<std::string, Value>& by_input, const std::vector<std::string>& flags, const char* flag,
              Parse parse) {
  for (const std::string& text : flags) {
    const auto [name, rest] = split_name(text);
    if (!by_input.emplace(name, parse(rest)).second) throw UsageError(fmt::format("{} names '{}' twice", flag, name));
  }
}

}  // namespace

std::vector<double> parse_numbers(std::string_view text, char separator, std::size_t count, std::string_view form) {
  std::vector<double> numbers;
  for (const std::string_view part : split(text, separator)) {
    double& number = numbers.emplace_back(std::numeric_limits<double>::quiet_NaN());
    const char* end = part.data() + part.size();
    if (std::from_chars(part.data(), end, number).ptr != end || !std::isfinite(number)) refuse(text, form);
  }
  if (numbers.size() != count) refuse(text, form);
  return numbers;
}

std::vector<int> parse_integers(std::string_view text, char separator, std::size_t count, int most,
                                std::string_view form) {
  std::vector<int> integers;
  for (const double number : parse_numbers(text, separator, count, form)) {
    if (number < 0 || number > most || number != std::floor(number)) refuse(text, form);
    integers.push_back(static_cast<int>(number));
  }
  return integers;
}

Size parse_size(std::string_view text, std::string_view form) {
  const std::vector<int> sides = parse_integers(text, 'x', 2, kMostInteger, form);
  return {sides[0], sides[1]};
}

std::array<std::uint8_t, 3> parse_fill(std::string_view text, char separator, std::string_view form) {
  std::array<std::uint8_t, 3> fill{};
  std::ranges::copy(parse_integers(text, separator, 3, 255, form), fill.begin());
  return fill;
}

void add_adapters(const EngineFlags& flags, BuildOptions& options) {
  add_each(options.state, flags.state, "--state", [](std::string_view output) {
    if (output.empty()) throw UsageError("--state takes INPUT=OUTPUT");
    return std::string(output);
  });
  add_each(options.preprocess, flags.preprocess, "--preprocess", parse_preprocess);
  add_each(options.warps, flags.warps, "--warp", parse_warp);
}

}  // namespace tiercel::cli
