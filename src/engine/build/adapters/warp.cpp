#include <algorithm>
#include <limits>

#include "core/errors.h"
#include "engine/build/adapters/front.h"
#include "plugin/builtins/warp.h"

namespace tiercel {
namespace {

constexpr std::int64_t kLargestFrame = std::numeric_limits<std::int32_t>::max();

std::int64_t round_up(std::int64_t value, std::int64_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

FrameLayout padded(int width, int height, std::int64_t stride, std::int64_t rows) {
  if (std::max(stride, stride * rows) > kLargestFrame) {
    fail(ErrorCode::invalid_argument, "a frame of {}x{} is too large; the limit is 2 GiB", width, height);
  }
  const FrameLayout layout{width, height, static_cast<int>(stride), static_cast<int>(stride * rows)};
  static_cast<void>(layout.bytes());
  return layout;
}

}  // namespace

FrameLayout FrameLayout::tight(int width, int height) { return padded(width, height, width, height); }

FrameLayout FrameLayout::qualcomm(int width, int height) {
  return padded(width, height, round_up(width, 128), round_up(height, 32));
}

std::int64_t FrameLayout::qualcomm_bytes(int width, int height) {
  const FrameLayout layout = qualcomm(width, height);
  const std::int64_t stride = layout.stride;
  const std::int64_t planes =
      layout.uv_offset + stride * round_up(height / 2, 16) + 4096 + std::max<std::int64_t>(16384, 8 * stride);
  return round_up(round_up(planes, 4096) + 512 * round_up(width, 512), 4096);
}

std::int64_t FrameLayout::bytes() const {
  constexpr int kLargestSide = 1 << 23;
  if (std::min(width, height) < 2 || std::max(width, height) > kLargestSide || width % 2 != 0 || height % 2 != 0) {
    fail(ErrorCode::invalid_argument, "an NV12 frame has even sides from 2 to {}, not {}x{}", kLargestSide, width,
         height);
  }
  if (stride < width) fail(ErrorCode::invalid_argument, "a frame's stride of {} is below its width {}", stride, width);
  const auto plane_bytes = [&](std::int64_t rows) { return (rows - 1) * stride + width; };
  if (uv_offset < plane_bytes(height)) {
    fail(ErrorCode::invalid_argument, "a frame's uv_offset of {} lies inside its luma, which takes {} bytes", uv_offset,
         plane_bytes(height));
  }
  const std::int64_t total = uv_offset + plane_bytes(height / 2);
  if (total > kLargestFrame) fail(ErrorCode::invalid_argument, "a frame of {} bytes is over the limit of 2 GiB", total);
  return total;
}

namespace detail {
namespace {

using WarpSettings = plugin::Warp::Settings;
constexpr std::int64_t kPackedChannels = plugin::Warp::kChannels;

WarpSettings settings_of(const WarpedInput& camera) {
  const CameraWarp& how = *camera.how;
  WarpSettings op{camera.wanted.shape[2].constant(), camera.wanted.shape[3].constant(), how.history > 1,
                  how.sampling == Sampling::bilinear};
  if (how.fill) op.fill.assign(how.fill->begin(), how.fill->end());
  return op;
}

std::vector<ir::Value*> add_operands(Front& front, const WarpedInput& camera) {
  const WarpSettings op = settings_of(camera);
  std::vector operands{*camera.value, front.add_input({DType::float32, {3, 3}}, camera.name + ".matrix")};
  if (const std::optional<FrameLayout>& layout = camera.how->layout) {
    const std::vector<Scalar> numbers{layout->width, layout->height, layout->stride, layout->uv_offset};
    operands.push_back(front.builder().constant(Array::of(DType::int32, {4}, numbers)));
  } else {
    operands.push_back(front.add_input({DType::int32, {4}}, camera.name + ".layout"));
  }
  if (op.stacks) {
    operands.push_back(
        front.add_input({DType::uint8, {1, kPackedChannels, op.rows, op.columns}}, oldest_of(camera.name)));
  }
  return operands;
}

}  // namespace

ir::Type frame_type(Front& front, const std::string& name, const ir::Type& wanted, const CameraWarp& how) {
  constexpr std::int64_t kLargestSide = 1 << 13;
  const Shape& shape = wanted.shape;
  const auto is_side = [](const Expr& side) { return side.lower() >= 1 && side.upper() <= kLargestSide; };
  if (shape.size() != 4 || !is_static(shape) || shape[0] != 1 || !is_side(shape[2]) || !is_side(shape[3]) ||
      (shape[1] != kPackedChannels && shape[1] != 2 * kPackedChannels) ||
      (wanted.dtype != DType::uint8 && item_size(wanted.dtype) == 1)) {
    fail(ErrorCode::invalid_argument,
         "a warp gives bytes of the fixed shape [1, 12 or 6, H / 2, W / 2], with sides up to {}, but input '{}' is {} "
         "{}",
         kLargestSide, name, to_string(wanted.dtype), ir::Message("{}", shape).text());
  }
  if (how.history < 1) fail(ErrorCode::invalid_argument, "a history holds 1 frame or more, not {}", how.history);
  if (shape[1] == kPackedChannels && how.history > 1) {
    fail(ErrorCode::invalid_argument, "input '{}' holds one frame, so its history must be 1, not {}", name,
         how.history);
  }
  const std::int64_t least = how.layout.value_or(FrameLayout::tight(2, 2)).bytes();
  return {DType::uint8, {front.add_size(least, least)}};
}

void warp_frames(Front& front, std::span<const WarpedInput> cameras) {
  std::vector<std::vector<ir::Value*>> operands;
  for (const WarpedInput& camera : cameras) operands.push_back(add_operands(front, camera));
  ir::Builder& builder = front.builder();
  builder.set_origins({std::make_shared<const std::string>("warp")});
  std::vector<std::vector<ir::Value*>> results(cameras.size());
  for (std::size_t number = 0; number < cameras.size(); ++number) {
    const WarpedInput& camera = cameras[number];
    const WarpSettings op = settings_of(camera);
    if (results[number].empty()) {
      std::vector<std::size_t> group;
      std::vector<ir::Value*> all;
      for (std::size_t other = number; other < cameras.size(); ++other) {
        if (settings_of(cameras[other]) != op) continue;
        group.push_back(other);
        all.insert(all.end(), operands[other].begin(), operands[other].end());
      }
      all = builder.add_multiple(plugin::Warp::op(op, group.size()), std::move(all));
      for (std::size_t i = 0; i < all.size(); ++i) results[group[i / op.results_per_camera()]].push_back(all[i]);
    }
    ir::Value* result = results[number][0];
    if (op.stacks) {
      front.add_output(result, newest_of(camera.name));
      result = results[number][1];
    } else if (camera.wanted.shape[1] != kPackedChannels) {
      result = builder.concat({result, result}, 1);
    }
    *camera.value = builder.cast(result, camera.wanted.dtype);
  }
}

}  // namespace detail
}  // namespace tiercel
