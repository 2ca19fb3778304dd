// What C++17 programs call in the place of the functions that take a std::span.

#include "tiercel/vision.h"

namespace tiercel::vision {

std::vector<Segment> Segmenter::predict_each(Span<const Prompt> prompts, MaskPlace place) {
  return predict(std::span(prompts.data(), prompts.size()), place);
}

}  // namespace tiercel::vision
