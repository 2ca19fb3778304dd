#include "cuda/tactics/tactics.h"

#include "cuda/codegen/functor.h"
#include "cuda/tactics/arithmetic.h"
#include "cuda/tactics/programs.h"

namespace tiercel::cuda {
namespace {

using plan::storage_type;

constexpr std::int64_t kFewestAlignedChannels = 8;

bool reads_in_place(const plan::OperandAccess& access) {
  const ir::Node& anchor = *access.anchor;
  const Shape& shape = anchor.operands[access.operand]->shape;
  const plan::Address address{0, access.offset, access.guards, {}};
  const bool has_type = access.stored_as == access.dense_type;
  const Arithmetic arithmetic{access.dense_type};
  const int run = arithmetic.run();
  if (std::holds_alternative<ir::Attention>(anchor.op)) return has_type && has_aligned_runs(address, shape, run);

  // A stem has too few channels for vector loads wherever it lies, so it gathers from the caller's tensor.
  if (access.operand == 0 && access.from_input && arithmetic.has_tensor_cores() &&
      shape.back().upper() < kFewestAlignedChannels && (has_type || is_16_bit_float(access.dense_type))) {
    return true;
  }
  if (!has_type || !access.guards.empty()) return false;
  if (arithmetic.has_tensor_cores() && shape.back().is_multiple_of(run) && !has_aligned_runs(address, shape, run))
    return false;

  // Libraries and the copy engine want a fixed stride between rows or pixels.
  plan::ScalarProgram load{shape, {{plan::Load{address}, access.dense_type}}, {}};
  if (std::holds_alternative<ir::PackedMatMul>(anchor.op)) load = as_matrices(load, 0);
  if (std::holds_alternative<ir::MatMul>(anchor.op)) load = as_matrices(load, anchor.operands[1]->rank() - 2);
  const int rank = static_cast<int>(load.space.size());
  const std::optional<Affine> affine = as_affine(load.as_load()->offset, rank);
  return affine && (affine->strides.back() == 1 || shape.back() == 1) && affine->strides[rank - 2].lower() >= 0;
}

}  // namespace

Candidates candidates_for(const Problem& problem) {
  const plan::Kernel& kernel = problem.kernel;
  Candidates candidates;
  if (problem.next) {
    add_pairs(problem, *problem.next, candidates);
  } else if (!kernel.anchor) {
    add_pointwise(problem, candidates);
  } else if (kernel.anchored_by<ir::MatMul>() != nullptr || kernel.anchored_by<ir::Conv>() != nullptr) {
    add_products(problem, candidates);
    add_library_calls(problem, candidates);
  } else if (kernel.anchored_by<ir::PackedMatMul>() != nullptr) {
    add_products(problem, candidates);
  } else if (kernel.anchored_by<ir::Attention>() != nullptr) {
    add_attention(problem, candidates);
    add_library_calls(problem, candidates);
  } else if (kernel.anchored_by<ir::WindowReduce>() != nullptr) {
    add_windows(problem, candidates);
  } else if (kernel.anchored_by<ir::TopK>() != nullptr) {
    add_top_k(problem, candidates);
  } else if (kernel.anchored_by<ir::Compact>() != nullptr) {
    add_compact(problem, candidates);
  } else if (kernel.anchored_by<ir::Nms>() != nullptr) {
    add_nms(problem, candidates);
  } else if (kernel.anchored_by<ir::Recurrent>() != nullptr) {
    add_recurrent(problem, candidates);
  } else if (kernel.anchored_by<ir::Plugin>() != nullptr) {
    add_plugin(problem, candidates);
  } else {
    add_rows(problem, candidates);
  }
  return candidates;
}

plan::FusionPolicy fusion_policy(const GpuTarget& target) {
  return {.storage = storage_type(target.precision),
          .reads_in_place = reads_in_place,
          .swaps_neighbours = true,
          .runs_pairs = true};
}

}  // namespace tiercel::cuda
