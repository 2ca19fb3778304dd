// A picture's way to a model's input. Every tap is a view of the picture, so that all of it fuses into one kernel,
// or with antialiasing into one for each axis.
#include <algorithm>
#include <cmath>

#include "core/errors.h"
#include "engine/build/adapters/front.h"

namespace tiercel::detail {
namespace {

using ir::ScalarOp;
using ir::Value;
using Channels = std::array<double, 3>;

constexpr Size kTypicalSize{1280, 720};
constexpr Channels kGreyWeights{0.299, 0.587, 0.114};

/// Which axis of the model's input is which.
struct Axes {
  int channel, row, column;
  bool takes_batch;
};

std::optional<Axes> find_axes(const Shape& shape) {
  const int rank = static_cast<int>(shape.size());
  const auto holds_channels = [&](int axis) { return shape[axis] == 1 || shape[axis] == 3; };
  if (rank != 3 && rank != 4) return std::nullopt;
  const bool takes_batch = rank == 4 && shape[0] != 1;
  if (holds_channels(rank - 3)) return Axes{rank - 3, rank - 2, rank - 1, takes_batch};
  if (holds_channels(rank - 1)) return Axes{rank - 1, rank - 3, rank - 2, takes_batch};
  return std::nullopt;
}

void check_numbers(const std::string& name, const Preprocess& how) {
  const auto is_finite = [](double x) { return std::isfinite(x); };
  if (!is_finite(how.scale) || !std::ranges::all_of(how.mean, is_finite) || !std::ranges::all_of(how.std, is_finite) ||
      std::ranges::count(how.std, 0) > 0) {
    fail(ErrorCode::invalid_argument, "input '{}' needs a finite scale, mean and std, and no std of zero", name);
  }
  if (!how.size) return;
  const auto [width, height] = *how.size;
  if (width < 1 || height < 1 || (how.format == PixelFormat::nv12 && (width % 2 != 0 || height % 2 != 0))) {
    fail(ErrorCode::invalid_argument, "input '{}' cannot take {}x{} pictures: sides are positive, and even for NV12",
         name, width, height);
  }
}

class Writer {
 public:
  Writer(ir::Builder& builder, Value* picture, const Shape& shape, const Preprocess& how)
      : builder_(builder), picture_(picture), shape_(shape), how_(how), axes_(find_axes(shape).value()) {
    const int first = axes_.takes_batch ? 1 : 0;
    height_ = how.format == PixelFormat::nv12 ? picture->shape[first] / 3 * 2 : picture->shape[first];
    const Expr& width = picture->shape[first + 1];
    Expr rows = shape[axes_.row];
    Expr columns = shape[axes_.column];
    if (how.fit != Fit::stretch && (rows != height_ || columns != width)) {
      const auto scaled = [&](const Expr& side, const Expr& by, const Expr& over) {
        // The pipelines that centre a picture round its size, and those that do not truncate it.
        return max(how.fit == Fit::letterbox ? (side * by * 2 + over) / (over * 2) : side * by / over, 1);
      };
      rows = min(rows, scaled(height_, shape[axes_.column], width));
      columns = min(columns, scaled(width, shape[axes_.row], height_));
    }
    down_ = resample(axes_.row, rows, height_);
    across_ = resample(axes_.column, columns, width);
  }

  Value* write(DType dtype) {
    Value* x = colours();
    for (const Line& line : {down_, across_}) {
      if (line.inset.is_non_negative()) continue;
      Value* is_padding = builder_.apply(ScalarOp::less, builder_.iota(shape_, line.inset), Scalar());
      x = builder_.select(is_padding, builder_.scalar(DType::float32, static_cast<double>(how_.padding)), x);
    }
    Channels factor{};
    Channels offset{};
    for (std::size_t i = 0; i < factor.size(); ++i) {
      factor[i] = how_.scale / how_.std[i];
      offset[i] = -how_.mean[i] / how_.std[i];
    }
    x = plus(times(x, by_channel(factor)), by_channel(offset));
    return builder_.cast(is_float(dtype) ? x : builder_.apply(ScalarOp::round, x), dtype);
  }

 private:
  /// Along one axis: the two source positions around each result, with half-pixel centres.
  struct Line {
    int axis;
    Expr count, source;  ///< The picture's side after resizing, and before.
    Expr before, after;
    Value* share = nullptr;  ///< The weight of `after`. Null where nothing is resized.
    Expr inset;              ///< Negative in the letterbox's padding.
  };

  /// From a position in the model's input to one in the resized picture, which may lie outside it.
  [[nodiscard]] Expr unpadded(const Expr& position, int axis, const Expr& count) const {
    return how_.fit == Fit::letterbox ? position - (shape_[axis] - count) / 2 : position;
  }

  Line resample(int axis, const Expr& count, const Expr& source) {
    Expr index = Expr::index(axis, shape_[axis]);
    Expr inset = 0;
    if (count != shape_[axis]) {
      index = unpadded(index, axis, count);
      inset = min(index, count - 1 - index);
      index = max(min(index, count - 1), 0);
    }
    if (count == source) return {axis, count, source, index, index, nullptr, inset};
    const Expr position = max((index * 2 + 1) * source - count, 0);
    const Expr before = position / (count * 2);
    const auto real = [&](const Expr& value) { return builder_.cast(builder_.iota(shape_, value), DType::float32); };
    Value* rest = real(position % (count * 2));
    Value* share = count.is_constant() ? times(rest, number(0.5 / static_cast<double>(count.constant())))
                                       : builder_.apply(ScalarOp::div, rest, real(count * 2));
    return {axis, count, source, before, min(before + 1, source - 1), share, inset};
  }

  /// A triangle filter along one axis, which widens as the picture shrinks. `read(shape, position)` gives the source.
  /// Distances are counted in units of 1 / (2 * count) source pixels, which makes them whole.
  template <typename Read>
  Value* filter(const Line& line, const Shape& shape, Read read) {
    constexpr std::int64_t kMostUnrolled = 8;
    if (line.share == nullptr) return read(shape, line.before);
    const Expr& extent = shape_[line.axis];
    const Expr reach = max(line.source, line.count) * 2;
    const Expr taps = (reach + line.count - 1) / line.count;
    const auto centre_of = [&](const Expr& result) {
      return (max(min(unpadded(result, line.axis, line.count), line.count - 1), 0) * 2 + 1) * line.source;
    };
    const auto first_tap = [&](const Expr& result) {
      return max(centre_of(result) - reach + line.count, 0) / (line.count * 2);
    };

    const Shape table{extent, taps};
    const auto real = [&](const Expr& value) { return builder_.cast(builder_.iota(table, value), DType::float32); };
    const Expr tapped = first_tap(Expr::index(0, extent)) + Expr::index(1, taps);
    const Expr offset = (tapped * 2 + 1) * line.count - centre_of(Expr::index(0, extent));
    const Expr height = min(min(reach - offset, reach + offset), (line.source - tapped) * reach);
    Value* weights = builder_.apply(ScalarOp::div, real(max(height, 0)), real(reach));
    Value* sums = builder_.reshape(builder_.reduce(ScalarOp::add, weights, {1}), {extent, 1});
    weights = builder_.apply(ScalarOp::div, weights, sums);
    if (how_.rounds) weights = in_fixed_point(weights);

    const Expr result = Expr::index(line.axis, extent);
    const auto term = [&](const Shape& space, const Expr& tap) {
      return times(read(space, min(first_tap(result) + tap, line.source - 1)),
                   builder_.view(weights, space, {{result, tap}, {}}));
    };
    if (taps.is_constant() && taps.constant() <= kMostUnrolled) {
      Value* sum = term(shape, 0);
      for (std::int64_t tap = 1; tap < taps.constant(); ++tap) sum = plus(sum, term(shape, tap));
      return finished(sum);
    }
    const int rank = static_cast<int>(shape.size());
    Shape space = shape;
    space.push_back(taps);
    return finished(
        builder_.reshape(builder_.reduce(ScalarOp::add, term(space, Expr::index(rank, taps)), {rank}), shape));
  }

  Value* nearest(Value* x) { return builder_.apply(ScalarOp::floor, plus(x, number(0.5))); }
  Value* finished(Value* x) { return how_.rounds ? builder_.apply(ScalarOp::min, nearest(x), 255.0) : x; }

  /// With as many bits as PyTorch gives them, up to the 16 that keep a sum of bytes exact in float32. Halves are common
  /// among those sums, and the weights' last bits decide which way they round.
  Value* in_fixed_point(Value* weights) {
    Value* largest = builder_.reshape(builder_.reduce(ScalarOp::max, weights, {0, 1}), {});
    Value* unit = number(1 << 14);
    for (const int bits : {15, 16}) {
      Value* fits = builder_.apply(ScalarOp::less, nearest(times(largest, number(1 << bits))), 32768.0);
      unit = builder_.select(fits, number(1 << bits), unit);
    }
    return builder_.apply(ScalarOp::div, nearest(times(weights, unit)), unit);
  }

  /// `locate(row, column)` gives a sample's coordinates in the picture.
  template <typename Locate>
  Value* sample(Locate locate) {
    const auto read = [&](const Shape& space, const Expr& row, const Expr& column) {
      std::vector<Expr> coordinates = locate(row, column);
      if (axes_.takes_batch) coordinates.insert(coordinates.begin(), Expr::index(0, shape_[0]));
      return builder_.cast(builder_.view(picture_, space, {std::move(coordinates), {}}), DType::float32);
    };
    const auto may_shrink = [](const Line& line) { return !(line.count - line.source).is_non_negative(); };
    if (how_.antialias && (how_.rounds || may_shrink(down_) || may_shrink(across_))) {
      Shape shape = shape_;
      const auto picks_channel = [&](const Expr& coordinate) { return coordinate.uses_index(axes_.channel); };
      if (std::ranges::none_of(locate(0, 0), picks_channel)) shape[axes_.channel] = 1;
      Shape tall = shape;
      tall[axes_.row] = down_.source;
      Value* narrowed = filter(across_, tall, [&](const Shape& space, const Expr& column) {
        return read(space, Expr::index(axes_.row, down_.source), column);
      });
      Value* both = filter(down_, shape, [&](const Shape& space, const Expr& row) {
        std::vector<Expr> coordinates = indices_of(shape);
        coordinates[axes_.row] = row;
        return builder_.view(narrowed, space, {std::move(coordinates), {}});
      });
      return builder_.broadcast(both, shape_);
    }
    const auto mix = [&](const Line& line, const auto& at) {
      Value* before = at(line.before);
      if (line.share == nullptr) return before;
      return plus(before, times(builder_.apply(ScalarOp::sub, at(line.after), before), line.share));
    };
    return finished(mix(down_, [&](const Expr& row) {
      return mix(across_, [&](const Expr& column) { return read(shape_, row, column); });
    }));
  }

  Value* first_plane() {
    return sample([](const Expr& row, const Expr& column) { return std::vector{row, column}; });
  }
  Value* plane(const Expr& channel) {
    return sample([&](const Expr& row, const Expr& column) { return std::vector{row, column, channel}; });
  }

  /// From 0 to 255, in the model's channels.
  Value* colours() {
    if (how_.format == PixelFormat::grey) return first_plane();
    if (how_.format == PixelFormat::nv12) return from_nv12();
    const bool is_bgr = how_.format == PixelFormat::bgr;
    const Expr channel = Expr::index(axes_.channel, shape_[axes_.channel]);
    if (shape_[axes_.channel] == 3) return plane(is_bgr == how_.model_takes_bgr ? channel : 2 - channel);
    const auto part = [&](int i) { return times(plane(is_bgr ? 2 - i : i), number(kGreyWeights[i])); };
    return plus(plus(part(0), part(1)), part(2));
  }

  Value* from_nv12() {
    const bool is_709 = how_.encoding == YuvEncoding::bt709 || how_.encoding == YuvEncoding::bt709_full;
    const bool is_full = how_.encoding == YuvEncoding::bt601_full || how_.encoding == YuvEncoding::bt709_full;
    Value* x = is_full ? first_plane() : times(plus(first_plane(), number(-16)), number(255.0 / 219));
    if (shape_[axes_.channel] == 3) {
      const double red = is_709 ? 0.2126 : 0.299;
      const double blue = is_709 ? 0.0722 : 0.114;
      const double green = 1 - red - blue;
      const double gain = is_full ? 2 : 2 * 255.0 / 224;
      std::array<Channels, 2> weights{Channels{0, -gain * (1 - blue) * blue / green, gain * (1 - blue)},
                                      Channels{gain * (1 - red), -gain * (1 - red) * red / green, 0}};
      for (int i = 0; i < 2; ++i) {
        if (how_.model_takes_bgr) std::ranges::reverse(weights[i]);
        Value* chroma = sample(
            [&](const Expr& row, const Expr& column) { return std::vector{height_ + row / 2, column / 2 * 2 + i}; });
        x = plus(x, times(plus(chroma, number(-128)), by_channel(weights[i])));
      }
    }
    return builder_.apply(ScalarOp::min, builder_.apply(ScalarOp::max, x, 0.0), 255.0);
  }

  Value* by_channel(const Channels& values) {
    if (shape_[axes_.channel] == 1 || std::ranges::count(values, values[0]) == 3) return number(values[0]);
    const std::vector<Scalar> scalars(values.begin(), values.end());
    Value* constant = builder_.constant(Array::of(DType::float32, {3}, scalars));
    return builder_.view(constant, shape_, {{Expr::index(axes_.channel, 3)}, {}});
  }
  Value* number(double value) { return builder_.scalar(DType::float32, value); }
  Value* plus(Value* a, Value* b) { return builder_.apply(ScalarOp::add, a, b); }
  Value* times(Value* a, Value* b) { return builder_.apply(ScalarOp::mul, a, b); }

  ir::Builder& builder_;
  Value* picture_;
  const Shape& shape_;
  const Preprocess& how_;
  Axes axes_;
  Expr height_;
  Line down_, across_;
};

}  // namespace

ir::Type picture_type(Front& front, const std::string& name, const ir::Type& wanted, const Preprocess& how) {
  check_numbers(name, how);
  const std::optional<Axes> axes = find_axes(wanted.shape);
  if (!axes || wanted.dtype == DType::boolean) {
    fail(ErrorCode::invalid_argument,
         "input '{}' is {} {}, and not an image: that has 1 or 3 channels, before or after its height and width", name,
         to_string(wanted.dtype), ir::Message("{}", wanted.shape).text());
  }
  const bool is_nv12 = how.format == PixelFormat::nv12;
  Shape shape{wanted.shape[axes->row], wanted.shape[axes->column]};
  if (!is_static(shape)) {
    // Such a model takes each picture at its own size.
    if (shape[0].is_constant() || shape[1].is_constant() || is_nv12 || how.size) {
      fail(ErrorCode::invalid_argument, "input '{}' has no fixed size to resize pictures to; give it a shape", name);
    }
  } else if (product(shape) == 0) {
    fail(ErrorCode::invalid_argument, "input '{}' is empty, and cannot hold a picture", name);
  } else if (how.size) {
    shape = {is_nv12 ? std::int64_t{how.size->height} / 2 * 3 : how.size->height, how.size->width};
  } else {
    shape = {front.add_size(is_nv12 ? 3 : 1, is_nv12 ? kTypicalSize.height / 2 * 3 : kTypicalSize.height),
             front.add_size(is_nv12 ? 2 : 1, kTypicalSize.width)};
  }
  if (is_nv12) {
    front.builder().require(-(shape[0] % 3) - shape[1] % 2,
                            fmt::format("input '{}' is NV12, so it is [H * 3 / 2, W] with H and W even", name));
  }
  if (how.format == PixelFormat::rgb || how.format == PixelFormat::bgr) shape.emplace_back(3);
  if (axes->takes_batch) shape.insert(shape.begin(), wanted.shape[0]);
  return {DType::uint8, shape};
}

Value* preprocess(Front& front, Value* picture, const ir::Type& wanted, const Preprocess& how) {
  return Writer(front.builder(), picture, wanted.shape, how).write(wanted.dtype);
}

}  // namespace tiercel::detail
