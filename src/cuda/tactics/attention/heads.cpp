#include "cuda/tactics/attention/heads.h"

#include <algorithm>
#include <cmath>

#include "core/fail.h"
#include "cuda/codegen/functor.h"
#include "cuda/tactics/programs.h"

namespace tiercel::cuda {
namespace {

constexpr int kHeadMultiple = 8;

int widest_slice(const Arithmetic& arithmetic) { return arithmetic.elements_in(512); }

/// The fewest equal slices that fit.
std::int64_t slices_of(std::int64_t value_size, int widest) {
  std::int64_t slices = (value_size + widest - 1) / widest;
  while (value_size % (slices * kHeadMultiple) != 0) ++slices;
  return slices;
}

bool depends_on_query(const plan::Instruction& instruction) {
  const auto uses = [](const Expr& expr) { return expr.uses_index(1); };
  if (const auto* load = std::get_if<plan::Load>(&instruction.what)) {
    return uses(load->address.offset) || std::ranges::any_of(load->address.guards, uses);
  }
  if (const auto* test = std::get_if<plan::GuardTest>(&instruction.what))
    return std::ranges::any_of(test->guards, uses);
  if (const auto* index = std::get_if<plan::IndexValue>(&instruction.what)) return uses(index->value);
  return !std::holds_alternative<plan::Literal>(instruction.what) &&
         !std::holds_alternative<plan::Apply>(instruction.what);
}

}  // namespace

Heads::Heads(const Problem& problem)
    : op(*problem.kernel.anchored_by<ir::Attention>()), arithmetic(Arithmetic::of(problem)) {
  const int batch_rank = static_cast<int>(problem.kernel.epilogue.space.size()) - 2;
  for (const plan::ScalarProgram& operand : problem.kernel.operands)
    operands.push_back(as_matrices(operand, batch_rank));
  epilogue = as_matrices(problem.kernel.epilogue, batch_rank);

  const std::int64_t slices = slices_of(value_size(), widest_slice(arithmetic));
  const auto slice = [&](plan::ScalarProgram& program, bool is_cut) {
    const Shape space{program.space[0] * slices, program.space[1], program.space[2] / (is_cut ? slices : 1)};
    const std::vector<Expr> at = indices_of(space);
    program = program.reindexed(space, Shape{at[0] / slices, at[1], at[2] + (is_cut ? at[0] % slices * space[2] : 0)});
  };
  for (std::size_t i = 0; i < operands.size(); ++i) slice(operands[i], i == 2);
  slice(epilogue, true);
}

bool Heads::has_bias_by_key() const {
  return has_bias() && std::ranges::none_of(operands[3].instructions, depends_on_query);
}

KernelSource Heads::source(const Problem& problem, Tactic& tactic, int split, int partial_sums) const {
  // Looking for the end of the padding takes about as long as one tile.
  constexpr std::int64_t kFewestKeysToSkip = 1024;
  const bool hidden_keys_count = std::isfinite(op.hidden_score.value_or(-HUGE_VAL));
  const plan::ScalarProgram no_bias{{1, 1, 2}, {{plan::Literal{}, DType::float32}}, {}};
  const int bias_width = has_bias() ? widest_vector(keys(), 2) : 2;
  KernelSource source(problem, tactic);
  source.arithmetic(arithmetic)
      .constant("kHeadSize", head_size())
      .constant("kValueSize", value_size())
      .constant("kSplit", split)
      .real("kScale", op.scale)
      .real("kCap", op.cap != 0 ? op.cap : 1)
      .real("kHiddenScore", op.hidden_score.value_or(0))
      .truth("kAdjustsScores", has_bias() || op.cap != 0 || op.scale <= 0 || arithmetic.compensates)
      .truth("kCaps", op.cap != 0)
      .truth("kHasBias", has_bias())
      .truth("kBiasByKey", has_bias_by_key())
      .truth("kSkipsPadding", has_bias_by_key() && !hidden_keys_count && problem.typical(keys()) >= kFewestKeysToSkip)
      .truth("kHides", op.hidden_score.has_value())
      .truth("kIsCausal", op.causal.has_value())
      .truth("kZeroesBlindRows", op.zeroes != ir::Attention::Zeroes::none)
      .truth("kZeroesNanRows", op.zeroes == ir::Attention::Zeroes::nan_rows)
      .constant("kBiasWidth", bias_width)
      .size("batches", batch())
      .size("queries", queries())
      .size("keys", keys())
      .size("causal_offset", op.causal.value_or(0))
      .pointer("partial_sums", partial_sums)
      .loader("Bias", has_bias() ? operands[3] : no_bias, bias_width)
      .epilogue(epilogue, 2);
  return source;
}

int Heads::add_partial_sums(Tactic& tactic, int split) const {
  return tactic.add_workspace(DType::float32, split > 1 ? batch() * queries() * split * (value_size() + 2) : 0);
}

void Heads::launch_merge(const Problem& problem, Tactic& tactic, int split, int partial_sums) const {
  constexpr int kMergeThreads = 128;
  if (split == 1) return;
  source(problem, tactic, split, partial_sums)
      .constant("kThreads", kMergeThreads)
      .launch("attention_merge", ceil_div(batch() * queries() * (value_size() / 2), kMergeThreads / split),
              kMergeThreads);
}

int even_tile(const Expr& keys, int most, int unit) {
  const std::int64_t count = std::max<std::int64_t>(keys.upper(), 1);
  if (count > std::int64_t{16} * most) return most;
  const std::int64_t tiles = (count + most - 1) / most;
  return static_cast<int>((((count + tiles - 1) / tiles) + unit - 1) / unit * unit);
}

std::string why_no_attention(const GpuTarget& target, DType element, const Expr& head_size, const Expr& value_size) {
  const Arithmetic arithmetic{element};
  if (!is_float(element) || !arithmetic.runs_on(target.capabilities()))
    return fmt::format("Tiercel has no attention kernel for {} on sm_{}", to_string(element),
                       target.device.architecture);
  const int most = 2 * widest_slice(arithmetic);
  const auto fits = [&](const Expr& size) {
    return size.is_constant() && size.constant() > 0 && size.constant() <= most;
  };
  return fits(head_size) && fits(value_size) ? ""
                                             : fmt::format("the size of a head is not fixed between 1 and {}", most);
}

bool takes_attention(const GpuTarget& target, const ir::Node& attention) {
  const DType dtype = attention.results[0].dtype;
  return why_no_attention(target, dtype == DType::float32 ? plan::storage_type(target.precision) : dtype,
                          attention.operands[0]->shape.back(), attention.operands[2]->shape.back())
      .empty();
}

void add_attention(const Problem& problem, Candidates& candidates) {
  const Heads heads(problem);
  add_mma_attention(problem, heads, candidates);
  if (problem.target->has_wgmma() && !heads.arithmetic.compensates) add_wgmma_attention(problem, heads, candidates);
}

}  // namespace tiercel::cuda
