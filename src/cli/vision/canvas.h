#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "tiercel/vision.h"

namespace tiercel::cli {

using Colour = std::array<std::uint8_t, 3>;

/// A bright colour. Zero is red, a third green, and two thirds blue.
Colour colour_of_hue(double turns);

/// An RGB picture to draw on, with smooth edges. Whatever falls outside it is left out.
class Canvas {
 public:
  /// All white.
  explicit Canvas(Size size);

  [[nodiscard]] const Tensor& pixels() const { return pixels_; }
  [[nodiscard]] Size size() const { return size_; }
  /// Takes RGB pixels that fit, with their left edge at `x`.
  void paste(const Tensor& picture, int x);
  void blend(int x, int y, Colour colour, double opacity);
  /// With round ends. From a point to itself, it is a disc.
  void line(vision::Point from, vision::Point to, double width, Colour colour, double opacity = 1);
  /// Text on a plate that stands on `foot`, or as near as the picture allows. The font has only ASCII.
  void label(vision::Point foot, std::string text, Colour plate);

 private:
  void fill(int left, int top, int right, int bottom, Colour colour);

  Size size_;
  Tensor pixels_;
};

}  // namespace tiercel::cli
