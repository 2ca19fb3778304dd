#include <cmath>
#include <numeric>

#include "vision/models.h"

namespace tiercel::vision {
namespace {

constexpr std::int64_t kCorners = 512;
constexpr int kPatchSide = 11;  ///< In samples.
constexpr float kSpacing = 2.5F;
constexpr std::int64_t kDescriptorLength = std::int64_t{kPatchSide} * kPatchSide;
/// No patch, and no blur under one, reaches the border.
constexpr std::int64_t kMargin = 16;
/// Far above the rounding noise of a flat picture, and below a step of one grey level.
constexpr float kLeastStrength = 1e-7F;
constexpr float kLeastCorrelation = 0.9F;

std::string blur(Network& net, const std::string& x, std::int64_t channels) {
  constexpr int kRadius = 3;
  constexpr std::int64_t kSide = 2 * kRadius + 1;
  constexpr float kSigma = 1.3F;
  std::vector<float> bell;
  for (int i = -kRadius; i <= kRadius; ++i)
    bell.push_back(std::exp(static_cast<float>(-i * i) / (2 * kSigma * kSigma)));
  const float sum = std::accumulate(bell.begin(), bell.end(), 0.0F);
  std::vector<float> weights;
  for (std::int64_t i = 0; i < channels * kSide * kSide; ++i) {
    weights.push_back(bell[i / kSide % kSide] * bell[i % kSide] / (sum * sum));
  }
  return net.add("Conv", {x, add_floats(net, weights, {channels, 1, kSide, kSide})},
                 {{"pads", Dims(4, kRadius)}, {"group", channels}});
}

/// Twice the lesser eigenvalue of the gradients' local covariance.
std::string corner_strength(Network& net, const std::string& smooth) {
  std::vector<float> sobel{-1, 0, 1, -2, 0, 2, -1, 0, 1, -1, -2, -1, 0, 0, 0, 1, 2, 1};
  for (float& weight : sobel) weight /= 8;
  const auto split = [&](const std::string& x, int parts) {
    return net.add("Split", {x}, {{"axis", 1}, {"num_outputs", parts}}, parts);
  };
  const auto square = [&](const std::string& x) { return net.add("Mul", {x, x}); };
  const std::string gradients = net.add("Conv", {smooth, add_floats(net, sobel, {2, 1, 3, 3})}, {{"pads", Dims(4, 1)}});
  const std::string moments =
      net.add("Concat", {square(gradients), net.add("Mul", split(gradients, 2))}, {{"axis", 1}});
  const std::vector<std::string> covariance = split(blur(net, moments, 3), 3);
  const std::string gap = net.add("Sub", {covariance[0], covariance[1]});
  const std::string twice_xy = net.add("Add", {covariance[2], covariance[2]});
  const std::string spread = net.add("Sqrt", {net.add("Add", {square(gap), square(twice_xy)})});
  return net.add("Sub", {net.add("Add", {covariance[0], covariance[1]}), spread});
}

/// The local maxima away from the border, with zeros elsewhere.
std::string keep_peaks(Network& net, const std::string& strength) {
  const std::string around = net.add("MaxPool", {strength}, {{"kernel_shape", Dims{9, 9}}, {"pads", Dims(4, 4)}});
  const std::string is_peak = net.add(
      "And", {net.add("Equal", {strength, around}), net.add("Greater", {strength, add_floats(net, {kLeastStrength})})});
  const std::string peaks = net.add("Where", {is_peak, strength, add_floats(net, {0})});
  const auto pad = [&](const std::string& x, std::int64_t amount) {
    return net.add("Pad", {x, add_integers(net, {0, 0, amount, amount, 0, 0, amount, amount})});
  };
  return pad(pad(peaks, -kMargin), kMargin);
}

/// A patch around each corner, with no mean and unit length.
std::string describe_patches(Network& net, const std::string& smooth, const std::string& corners,
                             const std::string& size) {
  constexpr int kReach = kPatchSide / 2;
  std::vector<float> offsets;
  for (int y = -kReach; y <= kReach; ++y) {
    for (int x = -kReach; x <= kReach; ++x) {
      offsets.insert(offsets.end(), {kSpacing * static_cast<float>(x), kSpacing * static_cast<float>(y)});
    }
  }
  const std::string one = add_floats(net, {1});
  const std::string last_axis = add_integers(net, {-1});
  const std::string samples = net.add("Add", {net.add("Unsqueeze", {corners, add_integers(net, {2})}),
                                              add_floats(net, offsets, {kDescriptorLength, 2})});
  const std::string scale = net.add("Div", {add_floats(net, {2}), net.add("Sub", {size, one})});
  const std::string grid = net.add("Sub", {net.add("Mul", {samples, scale}), one});
  const std::string patches =
      net.add("Squeeze", {net.add("GridSample", {smooth, grid}, {{"align_corners", 1}}), add_integers(net, {1})});
  const std::string centred = net.add("Sub", {patches, net.add("ReduceMean", {patches, last_axis})});
  return net.add("Div",
                 {centred, net.add("Add", {net.add("ReduceL2", {centred, last_axis}), add_floats(net, {1e-6F})})});
}

}  // namespace

Network corner_extractor() {
  Network net;
  const std::string image = net.add_input("image", DType::float32, {1, 1, -1, -1});
  const std::string smooth = blur(net, image, 1);
  const std::string peaks = net.add("Flatten", {keep_peaks(net, corner_strength(net, smooth))});
  const std::vector<std::string> best = net.add("TopK", {peaks, add_integers(net, {kCorners})}, {}, 2);

  const std::string width = net.add("Shape", {image}, {{"start", 3}});
  const std::string height = net.add("Shape", {image}, {{"start", 2}, {"end", 3}});
  const auto float_pair = [&](const std::string& x, const std::string& y) {
    return net.add("Cast", {net.add("Concat", {x, y}, {{"axis", -1}})}, {{"to", DType::float32}});
  };
  const std::string position = net.add("Unsqueeze", {best[1], add_integers(net, {-1})});
  const std::string corners = float_pair(net.add("Mod", {position, width}), net.add("Div", {position, width}));
  const std::string descriptors = describe_patches(net, smooth, corners, float_pair(width, height));
  net.mark_output(corners, "keypoints");
  net.mark_output(best[0], "scores");
  net.mark_output(descriptors, "descriptors");
  return net;
}

Network correlation_matcher() {
  Network net;
  net.add_input("kpts0", DType::float32, {1, -1, 2});
  net.add_input("kpts1", DType::float32, {1, -1, 2});
  const std::string first = net.add_input("desc0", DType::float32, {1, -1, kDescriptorLength});
  const std::string second = net.add_input("desc1", DType::float32, {1, -1, kDescriptorLength});
  const std::string correlation = net.add("MatMul", {first, net.add("Transpose", {second}, {{"perm", Dims{0, 2, 1}}})});
  const auto best_along = [&](int axis) {
    return net.add("ReduceMax", {correlation, add_integers(net, {axis})}, {{"keepdims", 0}});
  };
  const std::string partner = net.add("ArgMax", {correlation}, {{"axis", 2}, {"keepdims", 0}});
  const std::string best = best_along(2);
  const std::string is_mutual =
      net.add("Equal", {best, net.add("GatherElements", {best_along(1), partner}, {{"axis", 1}})});
  const std::string is_close = net.add("Greater", {best, add_floats(net, {kLeastCorrelation})});
  net.mark_output(net.add("Where", {net.add("And", {is_mutual, is_close}), partner, add_integers(net, {-1})}),
                  "matches0");
  net.mark_output(best, "mscores0");
  return net;
}

}  // namespace tiercel::vision
