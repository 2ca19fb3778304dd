#include "engine/build/tuning_points.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/errors.h"
#include "engine/build/variant.h"

namespace tiercel::detail {
namespace {

/// Rungs share most of their kernels, so each costs little but its timing. The usual batches then fall on rungs.
constexpr double kRungRatio = 2;
constexpr int kMostRungsEachWay = 4;

/// By size: the inputs' bounds on it, or -1 where no input has it.
std::pair<Dims, Dims> bounds_of_sizes(const onnx::ImportedModel& model) {
  Dims least(model.typical_sizes.size(), -1);
  Dims most = least;
  for (const ir::Value* input : model.graph.inputs()) {
    for (const Expr& dim : input->shape) {
      if (dim.is_constant()) continue;
      const Atom& size = *dim.terms().front().factors.front();
      least[size.id] = std::max<std::int64_t>(size.lower, 1);
      most[size.id] = size.upper;
    }
  }
  return {least, most};
}

/// The logarithm of the elements in all tensors that the sizes bear on.
double log_scale(const ir::Graph& graph, const Dims& sizes) {
  double elements = 1;
  for (const auto& node : graph.nodes()) {
    for (const ir::Value& result : node->results) {
      if (is_static(result.shape)) continue;
      double count = 1;
      for (const Expr& dim : result.shape) count *= static_cast<double>(std::max<std::int64_t>(dim.evaluate(sizes), 0));
      elements += count;
    }
  }
  return std::log(elements);
}

/// A share of the way, on a logarithmic scale. Each size keeps the factors of two that both ends have, and is rounded
/// up or down so that the work comes nearest to that share.
Dims sizes_between(const ir::Graph& graph, const Dims& from, const Dims& to, double share) {
  constexpr std::int64_t kCoarsestStep = 64;
  constexpr std::size_t kMostChoices = 64;
  std::vector<Dims> choices(1);
  for (std::size_t i = 0; i < from.size(); ++i) {
    const std::int64_t step = std::gcd(std::gcd(from[i], to[i]), kCoarsestStep);
    const double steps = std::pow(from[i], 1 - share) * std::pow(to[i], share) / static_cast<double>(step);
    const std::int64_t nearest = std::llround(steps) * step;
    const std::int64_t other = std::clamp(nearest + (steps < std::round(steps) ? -step : step),
                                          std::min(from[i], to[i]), std::max(from[i], to[i]));
    const std::size_t count = choices.size();
    for (std::size_t choice = 0; choice < count; ++choice) {
      if (other != nearest && count < kMostChoices) choices.emplace_back(Dims(choices[choice])).push_back(other);
      choices[choice].push_back(nearest);
    }
  }
  const double wanted = std::lerp(log_scale(graph, from), log_scale(graph, to), share);
  return std::ranges::min(choices, {}, [&](const Dims& sizes) { return std::abs(log_scale(graph, sizes) - wanted); });
}

void add_ladder(const onnx::ImportedModel& model, const Dims& end, std::vector<plan::TuningPoint>& points) {
  // Timing needs a kernel's tensors several times over, and beyond this no tile is too large anyway.
  constexpr double kMostElements = 1e10;
  const Dims& opt = model.typical_sizes;
  const double span = std::abs(log_scale(model.graph, end) - log_scale(model.graph, opt)) / std::log(kRungRatio);
  const double stride = std::max(1.0, std::ceil(span / (kMostRungsEachWay + 1)));
  for (int rung = 1; rung <= kMostRungsEachWay && (rung - 0.5) * stride < span; ++rung) {
    Dims sizes = sizes_between(model.graph, opt, end, std::min(rung * stride / span, 1.0));
    const auto holds = [&](const ir::Requirement& needed) { return needed.non_negative.evaluate(sizes) >= 0; };
    if (sizes != opt && std::ranges::count(points, sizes, &plan::TuningPoint::sizes) == 0 &&
        log_scale(model.graph, sizes) < std::log(kMostElements) &&
        std::ranges::all_of(model.graph.requirements, holds)) {
      points.push_back({std::move(sizes)});
    }
  }
}

}  // namespace

bool takes_tuning_points(const onnx::ImportedModel& model) {
  const auto is_control = [](const auto& node) { return ir::is_control(node->op); };
  return model.needs.empty() && !model.typical_sizes.empty() && std::ranges::none_of(model.graph.nodes(), is_control) &&
         std::ranges::count(bounds_of_sizes(model).first, -1) == 0;
}

std::vector<Dims> sizes_of(const onnx::ImportedModel& model, std::span<const InputShapes> tuned_shapes) {
  if (tuned_shapes.empty() || !model.needs.empty()) return {};
  Variant outline{.size_count = model.typical_sizes.size()};
  std::vector<Dims> typical;
  for (const ir::Value* input : model.graph.inputs()) {
    outline.inputs.push_back({.name = model.input_names[typical.size()], .dtype = input->dtype, .is_input = true});
    outline.inputs.back().shape.assign(input->shape.size(), -1);
    outline.program.slots.push_back(input->type());
    typical.push_back(evaluate(input->shape, model.typical_sizes));
  }
  if (takes_tuning_points(model)) outline.program.requirements = model.graph.requirements;

  std::vector<Dims> all;
  for (const InputShapes& given : tuned_shapes) {
    std::vector<Dims> shapes = typical;
    for (const auto& [name, shape] : given) {
      const auto input = std::ranges::find(outline.inputs, name, &TensorInfo::name);
      if (input == outline.inputs.end()) fail(ErrorCode::invalid_argument, "there is no input '{}' to tune for", name);
      check_shape(*input, shape);
      shapes[input - outline.inputs.begin()] = shape;
    }
    all.push_back(outline.sizes_for(shapes));
  }
  return all;
}

std::vector<plan::TuningPoint> tuning_points(const onnx::ImportedModel& model, std::span<const Dims> exact) {
  std::vector<plan::TuningPoint> points;
  if (!takes_tuning_points(model)) return points;
  const auto add_exact = [&](const Dims& sizes) {
    if (std::ranges::min(sizes) > 0 && std::ranges::count(points, sizes, &plan::TuningPoint::sizes) == 0)
      points.push_back({sizes, true});
  };
  for (const Dims& sizes : exact) add_exact(sizes);
  const auto [least, most] = bounds_of_sizes(model);
  if (std::ranges::max(most) == Expr::kUnbounded || std::ranges::min(model.typical_sizes) == 0) return points;
  add_exact(model.typical_sizes);
  add_ladder(model, least, points);
  add_ladder(model, most, points);
  return points;
}

}  // namespace tiercel::detail
