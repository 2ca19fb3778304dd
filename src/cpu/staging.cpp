#include "cpu/staging.h"

#include <algorithm>
#include <utility>

#include "cpu/expressions.h"
#include "cpu/steps/conv.h"
#include "cpu/tile/lanes.h"

namespace tiercel::cpu {
namespace {

bool reads_in_place(const plan::OperandAccess& access) {
  const Shape& shape = access.anchor->operands[access.operand]->shape;
  const int rank = static_cast<int>(shape.size());
  const bool is_contiguous = is_contiguous_along({0, access.offset, access.guards}, shape, rank - 1);
  const bool is_strided = access.guards.empty() && as_affine(access.offset, rank);
  if (is_8_bit_integer(access.stored_as)) {
    const bool is_image = std::holds_alternative<ir::Conv>(access.anchor->op) && access.operand == 0;
    return is_contiguous && (is_strided || !is_image);
  }
  if (const auto* conv = std::get_if<ir::Conv>(&access.anchor->op); conv && access.operand == 0) {
    const ConvForm form = form_of(*conv, access.anchor->operands[1]->shape);
    if (form == ConvForm::planar) return true;
    return form == ConvForm::thin ? is_strided || access.from_input : is_strided && is_contiguous;
  }
  // Rows on the left are read many times where they lie. All else is copied a block at a time in any case.
  if (!std::holds_alternative<ir::Attention>(access.anchor->op) && access.operand == 0) return is_contiguous;
  return is_contiguous || is_strided || access.from_input ||
         access.anchor->operands[access.operand]->made_by<ir::Constant>();
}

class Stager {
 public:
  explicit Stager(plan::Schedule& schedule) : schedule_(schedule) {}

  void add(plan::Kernel kernel) {
    if (kernel.anchored_by<ir::Conv>() && !multiplies_bytes(kernel)) stage_conv(kernel);
    if (kernel.anchored_by<ir::WindowReduce>()) stage_pool(kernel);
    if (kernel.anchored_by<ir::Resample>()) stage_input(kernel);
    schedule_.kernels.push_back(std::move(kernel));
  }

 private:
  [[nodiscard]] bool is_strided_lanes(const plan::ScalarProgram& operand, bool as_bytes = false) const {
    const plan::Address* address = operand.as_load();
    return address && address->guards.empty() && as_affine(address->offset, rank_of(operand)) &&
           schedule_.buffers[address->buffer].dtype == (as_bytes ? dtype_of(operand) : lane_type(dtype_of(operand)));
  }

  /// Schedules `producer` to store its epilogue's last value, with the axes in `order`, and returns the load of it.
  plan::ScalarProgram store(plan::Kernel producer, const Axes& order, bool as_bytes = false) {
    plan::ScalarProgram& program = producer.epilogue;
    const DType dtype = dtype_of(program);
    Expr offset = 0;
    for (const int axis : order) offset = offset * program.space[axis] + Expr::index(axis, program.space[axis]);
    const plan::Address address = {static_cast<int>(schedule_.buffers.size()), offset};
    schedule_.buffers.push_back(
        {plan::KernelBuffer::Kind::temporary, -1, as_bytes ? dtype : lane_type(dtype), product(program.space)});
    program.stores = {{address, static_cast<int>(program.instructions.size()) - 1}};
    plan::ScalarProgram load = {program.space, {{plan::Load{address}, dtype}}};
    schedule_.kernels.push_back(std::move(producer));
    return load;
  }

  void stage_conv(plan::Kernel& kernel) {
    auto& conv = std::get<ir::Conv>(*kernel.anchor);
    plan::ScalarProgram& input = kernel.operands[0];
    const int channels = rank_of(input) - 1;
    const auto is_contiguous = [&](int axis) { return is_contiguous_along(*input.as_load(), input.space, axis); };
    const ConvForm form = form_of(conv, kernel.operands[1].space);
    // A stem's planes stay planes, which saves interleaving them.
    const bool in_planes = form == ConvForm::planar || (form == ConvForm::thin && !is_contiguous(channels));
    const bool lies_well = form == ConvForm::thin || is_contiguous(in_planes ? channels - 1 : channels);
    const bool padded = (form == ConvForm::thin || form == ConvForm::planar) && pad_input(conv, input);
    if (lies_well && !padded && is_strided_lanes(input)) return;
    const Axes order = in_planes ? Axes{0, channels} + axes_between(1, channels) : axes_between(0, channels + 1);
    input = store({.epilogue = input, .origins = kernel.origins}, order);
  }

  /// Moves the padding from the windows into the load, if any window can cross a border.
  static bool pad_input(ir::Conv& conv, plan::ScalarProgram& input) {
    Shape space = input.space;
    bool crosses = false;
    for (std::size_t i = 0; i < conv.windows.size(); ++i) {
      const ir::Window& window = conv.windows[i];
      space[i + 1] = max((window.output - 1) * window.stride + (window.size - 1) * window.dilation + 1, 0);
      crosses = crosses || window.pad != 0 || !(input.space[i + 1] - space[i + 1]).is_non_negative();
    }
    if (!crosses) return false;

    std::vector<Expr> coordinates = indices_of(space);
    ir::Guards guards;
    for (std::size_t i = 0; i < conv.windows.size(); ++i) {
      Expr& coordinate = coordinates[i + 1];
      coordinate = coordinate - std::exchange(conv.windows[i].pad, 0);
      ir::add_guard(guards, coordinate);
      ir::add_guard(guards, input.space[i + 1] - 1 - coordinate);
    }
    plan::Address address = *input.as_load();
    address.offset = address.offset.with_indices(coordinates);
    for (const Expr& guard : address.guards) ir::add_guard(guards, guard.with_indices(coordinates));
    address.guards = std::move(guards);
    input = {std::move(space), {{plan::Load{std::move(address)}, dtype_of(input)}}};
    return true;
  }

  void stage_input(plan::Kernel& kernel, bool as_bytes = false) {
    plan::ScalarProgram& input = kernel.operands[0];
    if (is_strided_lanes(input, as_bytes)) return;
    input = store({.epilogue = input, .origins = kernel.origins}, axes_between(0, rank_of(input)), as_bytes);
  }

  void stage_pool(plan::Kernel& kernel) {
    auto& pool = std::get<ir::WindowReduce>(*kernel.anchor);
    plan::ScalarProgram& input = kernel.operands[0];
    const Axes order = axes_between(0, rank_of(input));
    stage_input(kernel, pools_bytes(kernel));

    for (const int axis : order) {
      // Taking one axis first reads fewer elements, but costs a pass through memory.
      constexpr Index kTapsPerPass = 10;
      Index other_taps = 1;
      for (const int other : order) other_taps *= other == axis ? 1 : pool.windows[other].size;
      ir::Window& window = pool.windows[axis];
      if (window.stride > 1 || window.size * other_taps <= window.size + other_taps + kTapsPerPass) continue;

      ir::WindowReduce first = {pool.combine};
      for (const Expr& extent : input.space) first.windows.push_back({.output = extent});
      Shape space = input.space;
      space[axis] = window.output;
      first.windows[axis] = std::exchange(window, {.output = space[axis]});
      const plan::ScalarProgram result = {space, {{plan::AnchorResult{0}, dtype_of(input)}}};
      input = store({std::move(first), {input}, result, kernel.origins}, order, pools_bytes(kernel));
    }
  }

  plan::Schedule& schedule_;
};

}  // namespace

plan::FusionPolicy fusion_policy() {
  return {.reads_in_place = reads_in_place, .computes_in_pools = false, .finishes_products = true};
}

passes::Capabilities capabilities() {
  constexpr Index kLeastMergedDepth = 128;
  const auto has_wide_pixels = [](const ir::Node& node) {
    return form_of(std::get<ir::Conv>(node.op), node.operands[1]->shape) == ConvForm::wide;
  };
  const auto takes_attention = [](const ir::Attention& op, const ir::Node& node) {
    return node.results[0].dtype == DType::float64 ? op == ir::Attention{op.scale} : op.cap == 0 && !op.causal;
  };
  // Groups of a few channels would leave most of each panel empty.
  const auto fills_vectors = [](const ir::Node& node) {
    constexpr Index kFewestOutputs = 8;
    const auto* conv = std::get_if<ir::Conv>(&node.op);
    const Shape& weights = node.operands[1]->shape;
    return !conv || conv->groups == 1 || is_depthwise(*conv, weights) ||
           weights[0].upper() >= kFewestOutputs * conv->groups;
  };
  return {.takes_attention = takes_attention,
          .takes_patches = has_wide_pixels,
          .least_merged_depth = kLeastMergedDepth,
          .takes_resamples = true,
          .int8_products = true,
          .takes_product_of_codes = fills_vectors,
          .packed_products = true};
}

plan::Schedule stage_windows(plan::Schedule schedule) {
  plan::Schedule staged = {std::move(schedule.buffers)};
  Stager stager(staged);
  for (plan::Kernel& kernel : schedule.kernels) stager.add(std::move(kernel));
  return staged;
}

}  // namespace tiercel::cpu
