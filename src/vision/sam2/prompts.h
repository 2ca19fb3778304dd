#pragma once

#include <vector>

#include "vision/models.h"

namespace tiercel::vision {

enum class Label : std::int8_t { padding = -1, background, object, top_left, bottom_right };

struct LabelledPoint {
  double x = 0;
  double y = 0;
  Label label = Label::padding;
};

/// `logits_shape` is what the decoder takes as an earlier mask.
void check_prompt(const Prompt& prompt, const Dims& logits_shape);
/// In the pixels of the encoder's input, [1, 3, H, W], with the box first. A prompt with none gets one of padding.
std::vector<LabelledPoint> points_of(const Prompt& prompt, Size picture, const Dims& image_shape);

Dims with_open_axes(Dims shape, std::int64_t first, std::int64_t others);
/// For one prompt at a time, tuned for the latency of one click.
std::optional<Profile> click_profile(const TensorInfo& input);

}  // namespace tiercel::vision
