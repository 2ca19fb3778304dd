#include "cli/vision/outputs.h"

#include <algorithm>
#include <cmath>

#include "cli/open.h"
#include "core/fail.h"

namespace tiercel::cli {

using vision::Point;

std::string prepare_output(const std::string& folder, const std::string& name, const std::vector<std::string>& inputs) {
  make_folder(folder);
  std::string path = (std::filesystem::path(folder) / name).lexically_normal();
  for (const std::string& input : inputs) refuse_to_overwrite(input, path);
  check_writable(path);
  return path;
}

double rounded(double value, double steps) { return std::round(value * steps) / steps; }

double pen_for(Size size) { return std::max(1.0, std::max(size.width, size.height) / 1200.0); }

Colour colour_of_number(std::int64_t number) { return colour_of_hue(0.58 + 0.382 * static_cast<double>(number)); }

void check_inside(const vision::Prompt& prompt, Size size) {
  for (const std::vector<Point>* points : {&prompt.points, &prompt.background}) {
    for (const auto [x, y] : *points) {
      if (x >= 0 && y >= 0 && x <= static_cast<float>(size.width) && y <= static_cast<float>(size.height)) continue;
      fail(ErrorCode::invalid_argument, "the point {},{} is outside the picture, which is {}x{} when upright", x, y,
           size.width, size.height);
    }
  }
}

Json measure_mask(const Tensor& mask) {
  const std::int64_t height = mask.shape()[0];
  const std::int64_t width = mask.shape()[1];
  std::int64_t area = 0;
  std::array<std::int64_t, 4> box{width, height, 0, 0};
  for (std::int64_t y = 0; y < height; ++y) {
    const std::string_view row(mask.data<char>() + y * width, width);
    const std::size_t first = row.find('\1');
    if (first == std::string_view::npos) continue;
    area += std::ranges::count(row, 1);
    box = {std::min(box[0], static_cast<std::int64_t>(first)), std::min(box[1], y),
           std::max(box[2], static_cast<std::int64_t>(row.rfind('\1')) + 1), y + 1};
  }
  return {{"area", area}, {"box", area > 0 ? Json(box) : Json()}};
}

void write_mask(const std::string& path, const Tensor& mask) {
  const Tensor grey(DType::uint8, mask.shape());
  std::transform(mask.data<bool>(), mask.data<bool>() + mask.bytes(), grey.data<std::uint8_t>(),
                 [](bool is_set) { return is_set ? 255 : 0; });
  vision::write_picture(path, grey);
}

void draw_mask(Canvas& canvas, const Tensor& mask, Colour colour) {
  const Size size = canvas.size();
  const auto is_set = [&](int x, int y) {
    return mask
        .data<bool>()[std::int64_t{std::clamp(y, 0, size.height - 1)} * size.width + std::clamp(x, 0, size.width - 1)];
  };
  const int edge = static_cast<int>(std::lround(2 * pen_for(size)));
  const std::string_view all(mask.data<char>(), mask.bytes());
  for (std::size_t i = all.find('\1'); i != std::string_view::npos; i = all.find('\1', i + 1)) {
    const auto x = static_cast<int>(i % size.width);
    const auto y = static_cast<int>(i / size.width);
    const bool is_inner = is_set(x - edge, y) && is_set(x + edge, y) && is_set(x, y - edge) && is_set(x, y + edge);
    canvas.blend(x, y, colour, is_inner ? 0.45 : 1);
  }
}

void draw_box(Canvas& canvas, Point first, Point last, Colour colour) {
  const std::array corners{first, Point{last.x, first.y}, last, Point{first.x, last.y}};
  for (std::size_t i = 0; i < corners.size(); ++i)
    canvas.line(corners[i], corners[(i + 1) % 4], 2 * pen_for(canvas.size()), colour);
}

void draw_prompt(Canvas& canvas, const vision::Prompt& prompt, Colour colour) {
  const double pen = pen_for(canvas.size());
  if (prompt.box) draw_box(canvas, (*prompt.box)[0], (*prompt.box)[1], colour);
  const auto draw_dots = [&](const std::vector<Point>& points, Colour inside) {
    for (const Point& point : points) {
      canvas.line(point, point, 15 * pen, kWhite);
      canvas.line(point, point, 11 * pen, inside);
    }
  };
  draw_dots(prompt.points, {0, 170, 60});
  draw_dots(prompt.background, {220, 30, 30});
}

}  // namespace tiercel::cli
