#include "engine/build/variant.h"

#include <algorithm>

#include "core/errors.h"

namespace tiercel::detail {

std::string label(const TensorInfo& info) {
  return fmt::format("{} '{}'", info.is_input ? "input" : "output", info.name);
}

void check_shape(const TensorInfo& info, const Dims& shape) {
  byte_count(info.dtype, shape);
  if (!info.has_rank) return;
  if (shape.size() == info.shape.size() && info.profile && info.profile->min != info.profile->max) {
    const auto& [min, opt, max] = *info.profile;
    if (!std::ranges::equal(min, shape, std::less_equal()) || !std::ranges::equal(shape, max, std::less_equal())) {
      fail(ErrorCode::invalid_argument,
           "{} has the shape {}, outside the engine's range of {} to {}; build the engine with a wider profile",
           label(info), format_dims(shape), format_dims(min), format_dims(max));
    }
  }
  if (!std::ranges::equal(info.shape, shape,
                          [](std::int64_t want, std::int64_t got) { return want < 0 || want == got; })) {
    fail(ErrorCode::invalid_argument, "{} must have the shape {}, not {}", label(info), format_dims(info.shape),
         format_dims(shape));
  }
}

std::pair<int, std::int64_t> size_behind(const Expr& dim) {
  const Term& term = dim.terms().front();
  return {term.factors.front()->id, term.coefficient};
}

void fit_rooms(std::span<const Room> rooms, std::span<const std::int64_t> wanted, Sizes& sizes) {
  for (std::size_t i = 0; i < rooms.size(); ++i) {
    const std::int64_t room = std::min(wanted.empty() ? rooms[i].first : wanted[i], rooms[i].bound.evaluate(sizes));
    sizes[rooms[i].size] = std::max<std::int64_t>(room, 1);
  }
}

Sizes Variant::sizes_for(std::span<const Dims> shapes) const {
  Sizes sizes(size_count);
  std::vector<const TensorInfo*> setters(size_count);
  for (std::size_t position = 0; position < inputs.size(); ++position) {
    const TensorInfo& input = inputs[position];
    const Shape& dims = program.slots[position].shape;
    const Dims& shape = shapes[position];
    expect(dims.size() == shape.size(), "an input's rank to have been checked");
    for (std::size_t axis = 0; axis < dims.size(); ++axis) {
      const Expr& dim = dims[axis];
      if (shape[axis] < dim.lower() || shape[axis] > dim.upper()) {
        fail(ErrorCode::invalid_argument, "{} has the shape {}, but the model needs axis {} to be at {} {}",
             label(input), format_dims(shape), axis, shape[axis] < dim.lower() ? "least" : "most",
             shape[axis] < dim.lower() ? dim.lower() : dim.upper());
      }
      if (dim.is_constant()) continue;
      const auto [size, step] = size_behind(dim);
      if (shape[axis] % step != 0) {
        fail(ErrorCode::invalid_argument,
             "{} has the shape {}, but the engine was built for multiples of {} on axis {}", label(input),
             format_dims(shape), step, axis);
      }
      if (setters[size] != nullptr && sizes[size] * step != shape[axis]) {
        fail(ErrorCode::invalid_argument, "{} has the shape {}, but the model needs axis {} to be {}, as in {}",
             label(input), format_dims(shape), axis, sizes[size] * step, label(*setters[size]));
      }
      sizes[size] = shape[axis] / step;
      setters[size] = &input;
    }
  }
  fit_rooms(rooms, {}, sizes);
  check_requirements(program.requirements, sizes);
  return sizes;
}

bool Variant::depends_on_data(const Expr& dim) const {
  if (program.steps.empty() && counts.empty()) return false;
  bool depends = false;
  dim.for_each_size([&](int size) {
    const auto is_that_size = [&](const Expr& other) {
      return !other.is_constant() && size_behind(other).first == size;
    };
    depends |= std::ranges::none_of(std::span(program.slots).first(inputs.size()), [&](const ir::Type& input) {
      return std::ranges::any_of(input.shape, is_that_size);
    });
  });
  return depends;
}

Dims Variant::predict_output(std::size_t position, const Sizes& sizes) const {
  Dims dims;
  for (const Expr& dim : output_shape(position)) dims.push_back(depends_on_data(dim) ? -1 : dim.evaluate(sizes));
  return dims;
}

std::size_t Variant::largest_bytes(const ir::Type& type) const {
  // Interval bounds can be far too high. Beyond this, growing on demand is the smaller harm.
  constexpr std::int64_t kMostToReserve = std::int64_t{1} << 32;
  auto bytes = static_cast<std::int64_t>(item_size(type.dtype));
  for (const Expr& dim : type.shape) {
    if (depends_on_data(dim) || __builtin_mul_overflow(bytes, dim.upper(), &bytes) || bytes > kMostToReserve) return 0;
  }
  return static_cast<std::size_t>(std::max<std::int64_t>(bytes, 0));
}

}  // namespace tiercel::detail
