#include "cli/vision/canvas.h"

#include <stb/stb_easy_font.h>

#include <algorithm>
#include <cmath>

namespace tiercel::cli {

Colour colour_of_hue(double turns) {
  Colour colour{};
  for (std::size_t channel = 0; channel < colour.size(); ++channel) {
    const double distance = std::abs(std::remainder(turns - static_cast<double>(channel) / 3, 1));
    colour[channel] = static_cast<std::uint8_t>(255 * std::clamp(2 - 6 * distance, 0.0, 1.0));
  }
  return colour;
}

Canvas::Canvas(Size size) : size_(size), pixels_(DType::uint8, {size.height, size.width, 3}) {
  std::fill_n(pixels_.data<std::uint8_t>(), pixels_.bytes(), 255);
}

void Canvas::paste(const Tensor& picture, int x) {
  const std::int64_t row_bytes = 3 * picture.shape()[1];
  for (std::int64_t y = 0; y < picture.shape()[0]; ++y) {
    std::copy_n(picture.data<std::uint8_t>() + y * row_bytes, row_bytes,
                pixels_.data<std::uint8_t>() + 3 * (y * size_.width + x));
  }
}

void Canvas::blend(int x, int y, Colour colour, double opacity) {
  if (x < 0 || y < 0 || x >= size_.width || y >= size_.height) return;
  std::uint8_t* pixel = pixels_.data<std::uint8_t>() + 3 * (std::int64_t{y} * size_.width + x);
  for (const std::uint8_t value : colour) {
    *pixel = static_cast<std::uint8_t>(std::lround(*pixel + (value - *pixel) * opacity));
    ++pixel;
  }
}

void Canvas::line(vision::Point from, vision::Point to, double width, Colour colour, double opacity) {
  const double dx = double{to.x} - from.x;
  const double dy = double{to.y} - from.y;
  if (!std::isfinite(dx) || !std::isfinite(dy)) return;
  const double reach = width / 2 + 1;
  const auto inside = [](double value, int extent) {
    return static_cast<int>(std::clamp<double>(value, 0, extent - 1));
  };
  const int last_row = inside(std::max(from.y, to.y) + reach, size_.height);
  for (int y = inside(std::min(from.y, to.y) - reach, size_.height); y <= last_row; ++y) {
    // Only the stretch of the line near this row can touch it.
    const auto x_at = [&](double level, double if_flat) {
      return from.x + dx * (dy == 0 ? if_flat : std::clamp((level - from.y) / dy, 0.0, 1.0));
    };
    const std::array ends{x_at(y - reach, 0), x_at(y + reach, 1)};
    const int last_column = inside(std::ranges::max(ends) + reach, size_.width);
    for (int x = inside(std::ranges::min(ends) - reach, size_.width); x <= last_column; ++x) {
      const double px = x - double{from.x};
      const double py = y - double{from.y};
      const double along = std::clamp((px * dx + py * dy) / std::max(dx * dx + dy * dy, 1e-9), 0.0, 1.0);
      const double cover = width / 2 + 0.5 - std::hypot(px - along * dx, py - along * dy);
      if (cover > 0) blend(x, y, colour, opacity * std::min(cover, 1.0));
    }
  }
}

void Canvas::fill(int left, int top, int right, int bottom, Colour colour) {
  for (int y = top; y < bottom; ++y) {
    for (int x = left; x < right; ++x) blend(x, y, colour, 1);
  }
}

void Canvas::label(vision::Point foot, std::string text, Colour plate) {
  struct Vertex {
    float x, y, z;
    std::uint32_t colour;
  };
  constexpr std::size_t kLongest = 64;
  constexpr std::size_t kMostStrokes = 16;  // In a letter.
  constexpr int kHeight = 12;
  std::erase_if(text, [](unsigned char byte) { return byte >> 6U == 2; });  // UTF-8's further bytes.
  std::ranges::replace_if(text, [](unsigned char byte) { return byte < ' ' || byte > '~'; }, '?');
  text.resize(std::min(text.size(), kLongest));
  std::vector<std::array<Vertex, 4>> strokes(kMostStrokes * text.size());
  strokes.resize(stb_easy_font_print(2, 2, text.data(), nullptr, strokes.data(),
                                     static_cast<int>(std::span(strokes).size_bytes())));

  const int scale = std::max(1, (std::max(size_.width, size_.height) + 300) / 700);
  const int width = scale * (stb_easy_font_width(text.data()) + 3);
  const auto within = [](float place, int room) { return static_cast<int>(std::fmax(std::fmin(place, room), 0)); };
  const int left = within(foot.x - 1, size_.width - width);
  const int top = within(foot.y - static_cast<float>(scale * kHeight), size_.height - scale * kHeight);
  // The rim sets it off from a label that it half covers.
  fill(left - 1, top - 1, left + width + 1, top + scale * kHeight + 1, {0, 0, 0});
  fill(left, top, left + width, top + scale * kHeight, plate);
  const std::uint8_t ink = 299 * plate[0] + 587 * plate[1] + 114 * plate[2] > 128'000 ? 0 : 255;
  const auto at = [&](int start, float offset) { return start + scale * static_cast<int>(offset); };
  for (const auto& corners : strokes) {
    fill(at(left, corners[0].x), at(top, corners[0].y), at(left, corners[2].x), at(top, corners[2].y), {ink, ink, ink});
  }
}

}  // namespace tiercel::cli
