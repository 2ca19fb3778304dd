#include "onnx/import/input_sizes.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "core/fail.h"
#include "onnx/file/import_limits.h"
#include "onnx/file/text.h"

namespace tiercel::onnx {
namespace {

std::string declared_text(const std::vector<proto::Dimension>& shape) {
  std::vector<std::string> parts;
  parts.reserve(shape.size());
  for (const proto::Dimension& dim : shape) {
    parts.push_back(dim.value >= 0 ? std::to_string(dim.value) : std::string(dim.name.empty() ? "?" : dim.name));
  }
  return fmt::format("[{}]", joined_text(parts, ", "));
}

void check_range(const proto::ValueInfo& input, const ShapeRange& range) {
  const std::size_t rank = range.min.size();
  bool is_ordered = range.opt.size() == rank && range.max.size() == rank;
  for (std::size_t i = 0; is_ordered && i < rank; ++i) {
    is_ordered = range.min[i] >= 0 && range.min[i] <= range.opt[i] && range.opt[i] <= range.max[i];
  }
  if (!is_ordered) {
    fail(ErrorCode::invalid_argument, "the shapes of input '{}' must have one rank, with 0 <= min <= opt <= max",
         input.name);
  }
  if (!input.shape) return;
  bool fits = input.shape->size() == rank;
  for (std::size_t i = 0; fits && i < rank; ++i) {
    const std::int64_t declared = (*input.shape)[i].value;
    fits = declared <= 0 || (range.min[i] == declared && range.max[i] == declared);
  }
  if (!fits) {
    const std::string limit = range.min == range.max ? "" : fmt::format(" to [{}]", joined_text(range.max, ", "));
    fail(ErrorCode::invalid_argument, "input '{}' has the shape {} in the model, which does not allow [{}]{}",
         input.name, declared_text(*input.shape), joined_text(range.min, ", "), limit);
  }
}

void check_name(const std::string& name, const std::vector<proto::ValueInfo>& inputs) {
  if (std::ranges::find(inputs, name, &proto::ValueInfo::name) != inputs.end()) return;
  std::vector<std::string_view> names;
  names.reserve(inputs.size());
  for (const proto::ValueInfo& input : inputs) names.push_back(input.name);
  fail(ErrorCode::invalid_argument, "the model has no input '{}'; its inputs are '{}'", name,
       joined_text(names, "', '"));
}

}  // namespace

InputSizes::InputSizes(const std::vector<proto::ValueInfo>& inputs, const ImportOptions& options) {
  for (const auto& [name, range] : options.shapes) check_name(name, inputs);
  for (const auto& [name, values] : options.fixed_values) check_name(name, inputs);
  for (const proto::ValueInfo& input : inputs) {
    const std::string name(input.name);
    std::optional<ShapeRange> range;
    if (const auto fixed = options.fixed_values.find(name); fixed != options.fixed_values.end()) {
      range = {fixed->second.dims(), fixed->second.dims(), fixed->second.dims()};
    } else if (const auto given = options.shapes.find(name); given != options.shapes.end()) {
      range = given->second;
    }
    add_input(input, range);
  }
  if (options.assume_equal_sizes) join_by_name(inputs);
}

void InputSizes::add_input(const proto::ValueInfo& input, const std::optional<ShapeRange>& range) {
  std::vector<Dimension> added;
  if (range) {
    check_range(input, *range);
    for (std::size_t i = 0; i < range->min.size(); ++i) {
      added.push_back({range->min[i], range->max[i], range->opt[i]});
      if (!range->multiple_of.empty()) added.back().step = range->multiple_of[i];
    }
  } else if (input.shape) {
    for (const proto::Dimension& dim : *input.shape) {
      added.push_back(dim.value >= 0 ? Dimension{dim.value, dim.value, dim.value}
                                     : Dimension{.is_batch = added.empty()});
    }
  } else {
    inputs_.emplace_back();
    return;
  }
  if (added.size() > kMostAxes) fail(ErrorCode::unsupported, "input '{}' has more than {} axes", input.name, kMostAxes);
  std::vector<std::size_t> entries;
  for (Dimension& dimension : added) {
    dimension.same_as = entries.emplace_back(dimensions_.size());
    dimensions_.push_back(dimension);
  }
  inputs_.emplace_back(std::move(entries));
}

void InputSizes::join_by_name(const std::vector<proto::ValueInfo>& inputs) {
  // A name that one input uses twice, such as "?" or "None", is likelier a placeholder than a promise.
  std::set<std::string_view> placeholders{""};
  std::multimap<std::string_view, std::size_t> named;
  for (std::size_t input = 0; input < inputs.size(); ++input) {
    const auto& shape = inputs[input].shape;
    const auto& entries = inputs_[input];
    std::set<std::string_view> seen;
    for (std::size_t axis = 0; shape && entries && axis < shape->size(); ++axis) {
      const std::string_view name = (*shape)[axis].name;
      if (!seen.insert(name).second) placeholders.insert(name);
      named.emplace(name, (*entries)[axis]);
    }
  }
  for (const auto& [name, dimension] : named) {
    const std::size_t first = named.lower_bound(name)->second;
    const Dimension& a = dimensions_[first];
    const Dimension& b = dimensions_[dimension];
    if (!placeholders.contains(name) && a.lower == b.lower && a.upper == b.upper && a.typical == b.typical) {
      join(first, dimension);
    }
  }
}

std::size_t InputSizes::leader(std::size_t dimension) const {
  while (dimensions_[dimension].same_as != dimension) dimension = dimensions_[dimension].same_as;
  return dimension;
}

bool InputSizes::join(std::size_t a, std::size_t b) {
  Dimension& kept = dimensions_[std::min(leader(a), leader(b))];
  Dimension& other = dimensions_[std::max(leader(a), leader(b))];
  const std::int64_t lower = std::max(kept.lower, other.lower);
  const std::int64_t upper = std::min(kept.upper, other.upper);
  if (&kept == &other || lower > upper) return false;
  kept = {lower,
          upper,
          kept.typical ? kept.typical : other.typical,
          kept.is_batch || other.is_batch,
          kept.same_as,
          std::lcm(kept.step, other.step)};
  other.same_as = kept.same_as;
  return true;
}

std::vector<std::optional<Shape>> InputSizes::declare(ImportContext& context) {
  declared_.clear();
  Shape sizes;
  for (std::size_t i = 0; i < dimensions_.size(); ++i) {
    const Dimension& dimension = dimensions_[i];
    if (leader(i) != i) {
      sizes.push_back(sizes[leader(i)]);
    } else if (dimension.lower == dimension.upper) {
      sizes.emplace_back(dimension.lower);
    } else {
      sizes.push_back(context.new_size(
                          {(dimension.lower + dimension.step - 1) / dimension.step, dimension.upper / dimension.step}) *
                      dimension.step);
      declared_.push_back(i);
    }
  }
  std::vector<std::optional<Shape>> shapes(inputs_.size());
  for (std::size_t input = 0; input < inputs_.size(); ++input) {
    if (const auto& entries = inputs_[input]) {
      Shape& shape = shapes[input].emplace();
      for (const std::size_t entry : *entries) shape.push_back(sizes[entry]);
    }
  }
  return shapes;
}

bool InputSizes::learn_zero(const Expr& zero) {
  std::vector<std::size_t> used;
  for (const Term& term : zero.terms()) {
    const Atom& atom = *term.factors[0];
    if (term.factors.size() != 1 || atom.kind != Atom::Kind::size || atom.id >= std::ssize(declared_)) return false;
    used.push_back(declared_[atom.id]);
  }
  const auto terms = zero.terms();
  if (used.size() == 2) {
    return zero.offset() == 0 && terms[0].coefficient == -terms[1].coefficient &&
           dimensions_[leader(used[0])].step == dimensions_[leader(used[1])].step && join(used[0], used[1]);
  }
  if (used.size() != 1 || zero.offset() % terms[0].coefficient != 0) return false;
  // A range that the user gave stays, and so does the message that says why a run cannot use all of it.
  Dimension& dimension = dimensions_[leader(used[0])];
  const std::int64_t value = -zero.offset() / terms[0].coefficient;
  if (dimension.typical || value < 0) return false;
  dimension.typical = dimension.lower = dimension.upper = value;
  return true;
}

bool InputSizes::learn(const std::vector<ir::Requirement>& requirements) {
  std::multimap<std::size_t, Expr> seen;
  bool learned = false;
  for (const ir::Requirement& requirement : requirements) {
    const Expr opposite = -requirement.non_negative;
    for (auto [other, end] = seen.equal_range(opposite.hash()); other != end; ++other) {
      if (other->second == opposite) learned |= learn_zero(opposite);
    }
    seen.emplace(requirement.non_negative.hash(), requirement.non_negative);
  }
  return learned;
}

Dims InputSizes::typical_sizes(const ImportContext& context, const std::vector<ir::Requirement>& requirements) const {
  const auto guess = [&](std::int64_t batch, std::int64_t other) {
    Dims sizes;
    for (const SizeInfo& info : context.sizes()) {
      const Dimension* dimension = sizes.size() < declared_.size() ? &dimensions_[declared_[sizes.size()]] : nullptr;
      const std::int64_t wanted =
          dimension != nullptr ? dimension->typical.value_or(dimension->is_batch ? batch : other) / dimension->step
                               : info.typical.evaluate(sizes);
      sizes.push_back(std::clamp(wanted, info.lower, info.upper));
    }
    return sizes;
  };
  const auto is_allowed = [&](const Dims& sizes) {
    return std::ranges::all_of(requirements,
                               [&](const auto& needed) { return needed.non_negative.evaluate(sizes) >= 0; });
  };
  // Many open dimensions in one input would multiply to something huge.
  std::size_t most_open = 0;
  for (const auto& entries : inputs_) {
    const auto is_open = [&](std::size_t i) { return !dimensions_[leader(i)].typical && !dimensions_[i].is_batch; };
    if (entries) most_open = std::max<std::size_t>(most_open, std::ranges::count_if(*entries, is_open));
  }
  const Dims candidates = most_open <= 2 ? Dims{256, 224, 512, 64, 8, 1} : Dims{most_open == 3 ? 64 : 8, 2, 1};
  for (const std::int64_t other : candidates) {
    for (const std::int64_t batch : {std::int64_t{1}, std::int64_t{2}, other}) {
      if (Dims sizes = guess(batch, other); is_allowed(sizes)) return sizes;
    }
  }
  return guess(1, candidates[0]);
}

}  // namespace tiercel::onnx
