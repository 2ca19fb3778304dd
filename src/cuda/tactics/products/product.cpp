#include "cuda/tactics/products/product.h"

#include "cuda/codegen/functor.h"
#include "cuda/codegen/kernel_source.h"
#include "cuda/tactics/programs.h"

namespace tiercel::cuda {
namespace {

using plan::ScalarProgram;

void view_convolution(Product& product, const plan::Kernel& kernel, const ir::Conv& conv) {
  const ScalarProgram& image = kernel.operands[0];
  const ScalarProgram& weights = kernel.operands[1];
  Shape pixels(kernel.epilogue.space.begin(), kernel.epilogue.space.end() - 1);
  if (kernel.pools_result) pixels.insert(pixels.end(), {2, 2});
  const Shape taps(weights.space.begin() + 1, weights.space.end());
  const Expr rows = tiercel::product(pixels);
  const Expr depth = tiercel::product(taps);
  const Expr columns = weights.space[0] / conv.groups;
  const Expr group = Expr::index(0, conv.groups);

  const std::vector<Expr> pixel = unflatten(Expr::index(1, rows), pixels);
  std::vector<Expr> tap = unflatten(Expr::index(2, depth), taps);
  ir::IndexMap position{{pixel[0]}, {}};
  for (std::size_t i = 0; i < conv.windows.size(); ++i) {
    const Expr output = kernel.pools_result ? pixel[i + 1] * 2 + pixel[i + 3] : pixel[i + 1];
    add_window_axis(position, conv.windows[i], image.space[i + 1], output, tap[i]);
  }
  position.coordinates.push_back(group * taps.back() + tap.back());
  product.left = operand_at(image, {conv.groups, rows, depth}, position);

  tap.insert(tap.begin(), group * columns + Expr::index(1, columns));
  product.right = weights.reindexed({conv.groups, columns, depth}, tap);

  std::vector<Expr> output(pixel.begin(), pixel.begin() + std::ssize(conv.windows) + 1);
  output.push_back(group * columns + Expr::index(2, columns));
  product.epilogue = kernel.epilogue.reindexed({conv.groups, rows, columns}, output);
}

void add_tensor_core_products(const Problem& problem, const Product& product, Candidates& candidates) {
  if (problem.kernel.anchored_by<ir::PackedMatMul>() != nullptr)
    return add_packed_products(problem, product, candidates);
  const bool has_wgmma = product.arithmetic.suits_wgmma(*problem.target) &&
                         (problem.kernel.pools_result || add_wgmma_products(problem, product, candidates));
  add_mma_products(problem, product, has_wgmma, candidates);
  add_stem_convolutions(problem, product, candidates);
  add_halo_convolutions(problem, product, candidates);
}

}  // namespace

Product::Product(const Problem& problem) : arithmetic(Arithmetic::of(problem)) {
  const plan::Kernel& kernel = problem.kernel;
  if (const auto* conv = kernel.anchored_by<ir::Conv>()) {
    view_convolution(*this, kernel, *conv);
  } else if (kernel.anchored_by<ir::PackedMatMul>() != nullptr) {
    left = as_matrices(kernel.operands[0], 0);
    right = as_matrices(unpacked_weights(kernel), 0);
    epilogue = as_matrices(kernel.epilogue, 0);
  } else {
    const int batch_rank = static_cast<int>(kernel.operands[1].space.size()) - 2;
    left = as_matrices(kernel.operands[0], batch_rank);
    right = as_matrices(kernel.operands[1], batch_rank);
    epilogue = as_matrices(kernel.epilogue, batch_rank);
  }
}

bool is_copyable(const std::vector<Slot>& slots, const ScalarProgram& operand, DType element) {
  const plan::Address* address = operand.as_load();
  return address != nullptr && slots[address->buffer].dtype == element &&
         has_aligned_runs(*address, operand.space, Arithmetic{element}.run());
}

std::optional<ScalarProgram> derived_weights(const ScalarProgram& weights, Tactic& tactic, int depth_multiple,
                                             int column_multiple, Slot::Part part) {
  if (weights.as_load() == nullptr) return std::nullopt;
  const plan::Address& address = *weights.as_load();
  const Slot& slot = tactic.slots[address.buffer];
  const Shape space{weights.space[0], ceil_div(weights.space[1], column_multiple) * column_multiple,
                    ceil_div(weights.space[2], depth_multiple) * depth_multiple};
  if (slot.kind != Slot::Kind::constant || !is_static(space) || !is_dense(address, weights.space) ||
      slot.elements != product(weights.space) || (space[0] != 1 && space[1] != weights.space[1])) {
    return std::nullopt;
  }
  if (space == weights.space && part == Slot::Part::whole) return weights;
  const int derived = tactic.add_slot({Slot::Kind::derived, slot.dtype, product(space), address.buffer,
                                       weights.space[2].constant(), space[2].constant(), 1, part});
  return load_of(dense_address(derived, space), space, weights.instructions[0].dtype);
}

std::optional<TensorMap> describe_image(const Problem& problem, const Product& product) {
  constexpr int kHighestRank = 5;
  const ScalarProgram& image = problem.kernel.operands[0];
  const plan::Address& address = *image.as_load();
  const int rank = static_cast<int>(image.space.size());
  const std::optional<Affine> affine = as_affine(address.offset, rank);
  if (rank < 3 || rank > kHighestRank || !affine || !address.guards.empty() || !image.space.back().is_constant() ||
      !is_copyable(problem.slots, image, product.arithmetic.left_element)) {
    return std::nullopt;
  }
  TensorMap map{address.buffer, affine->base, {image.space.back()}};
  map.element_bytes = product.arithmetic.bytes();
  map.rounds_to_tf32 = product.arithmetic.is_tf32();
  Expr packed = image.space.back();
  for (int axis = rank - 2; axis >= 0; --axis) {
    map.dims.push_back(image.space[axis]);
    map.strides.push_back(image.space[axis] == 1 ? packed : affine->strides[axis]);
    if (map.strides.back() == 0 || !map.strides.back().is_non_negative()) return std::nullopt;
    packed = map.strides.back() * image.space[axis];
  }
  return map;
}

void add_norms(const Product& product, int width, KernelSource& source) {
  if (product.left_norm) {
    source.truth("kLeftIsCentred", product.left_norm->centred)
        .real("kLeftEpsilon", product.left_norm->epsilon)
        .constant("kLeftWidth", product.depth().constant())
        .flag("NORMALIZES_LEFT");
  }
  if (!product.norm) return;
  source.truth("kCentred", product.norm->first.centred)
      .real("kEpsilon", product.norm->first.epsilon)
      .epilogue(product.norm->second, width, 1, "Normalized")
      .flag("NORMALIZES");
}

void add_products(const Problem& problem, Candidates& candidates) {
  const Product product(problem);
  const bool is_narrow = product.batch() != 1 && product.columns().upper() <= 8;
  const bool pools = problem.kernel.pools_result;
  if (problem.kernel.anchored_by<ir::Conv>() != nullptr && is_narrow && !pools)
    return add_direct_convolution(problem, product, candidates);
  add_plain_product(problem, product, candidates);
  if (product.depth() == 0) return;
  if (product.arithmetic.runs_on(problem.target->capabilities()))
    add_tensor_core_products(problem, product, candidates);
  // A pool is joined to a convolution only for a kernel that is as fast as any.
  if (!pools) add_simt_products(problem, product, candidates);
  if (candidates.tactics.size() > 1) return;
  candidates.why_only_fallback =
      product.arithmetic.has_tensor_cores()
          ? "no tensor-core kernel can read its operands' layout"
          : fmt::format("Tiercel has no tensor-core kernel for {}", to_string(product.arithmetic.element));
}

}  // namespace tiercel::cuda
