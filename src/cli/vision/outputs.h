#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "cli/vision/canvas.h"

/// What the vision commands write and draw.
namespace tiercel::cli {

using Json = nlohmann::ordered_json;

constexpr Colour kWhite{255, 255, 255};
constexpr Colour kBlack{0, 0, 0};

/// A path in the output folder, checked before any model is built.
std::string prepare_output(const std::string& folder, const std::string& name, const std::vector<std::string>& inputs);
double rounded(double value, double steps);

/// The width of a thin line that is still seen when the whole picture is on a screen.
double pen_for(Size size);
/// Neighbouring numbers get colours that are far apart.
Colour colour_of_number(std::int64_t number);
void check_inside(const vision::Prompt& prompt, Size size);

/// Its area, and the box around it.
Json measure_mask(const Tensor& mask);
void write_mask(const std::string& path, const Tensor& mask);
/// Tints the mask and outlines it.
void draw_mask(Canvas& canvas, const Tensor& mask, Colour colour);
void draw_box(Canvas& canvas, vision::Point first, vision::Point last, Colour colour);
void draw_prompt(Canvas& canvas, const vision::Prompt& prompt, Colour colour);

}  // namespace tiercel::cli
