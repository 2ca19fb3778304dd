#include <algorithm>
#include <bit>

#include "core/fail.h"
#include "cuda/tactics/attention/heads.h"

namespace tiercel::cuda {
namespace {

void add_warps(const Problem& problem, const Heads& heads, int warps, int split, Candidates& candidates) {
  const auto row_bytes = [&](int size) { return ((size + 15) / 16 * 16 * heads.arithmetic.bytes()) + kRunBytes; };
  const int key_bytes = row_bytes(heads.head_size()) + row_bytes(heads.value_size());
  const int room = problem.target->device.shared_bytes_per_block;
  const int most_keys = key_bytes > 600 ? 32 : (key_bytes < 200 && warps == 1 ? 128 : 64);
  int tile_keys = even_tile(heads.keys(), most_keys);
  int stages = ceil_div(ceil_div(heads.keys(), tile_keys), split).upper() > 1 ? 2 : 1;
  const auto shared_bytes = [&] {
    return (16 * warps * row_bytes(heads.head_size())) + (stages * tile_keys * key_bytes);
  };
  while (shared_bytes() > room && tile_keys > 16) tile_keys -= 16;
  while (shared_bytes() > room && warps > 1) warps /= 2;
  if (shared_bytes() > room) stages = 1;
  const std::string name = fmt::format("flash mma {}x{} split {}", 16 * warps, tile_keys, split);
  if (candidates.has(name)) return;

  Tactic& tactic = candidates.add(problem, name);
  const int sums = heads.add_partial_sums(tactic, split);
  heads.source(problem, tactic, split, sums)
      .constant("kWarps", warps)
      .constant("kTileKeys", tile_keys)
      .constant("kStages", stages)
      .locator("Queries", heads.operands[0])
      .locator("Keys", heads.operands[1])
      .locator("Values", heads.operands[2])
      .launch("attention_mma", heads.batch() * ceil_div(heads.queries(), 16 * warps) * split, 32 * warps,
              shared_bytes());
  heads.launch_merge(problem, tactic, split, sums);
}

}  // namespace

void add_mma_attention(const Problem& problem, const Heads& heads, Candidates& candidates) {
  const auto warps = static_cast<int>(std::clamp<std::int64_t>((problem.typical(heads.queries()) + 15) / 16, 1, 4));
  add_warps(problem, heads, warps, 1, candidates);

  const std::int64_t blocks =
      std::max<std::int64_t>(problem.typical(heads.batch() * ceil_div(heads.queries(), 16 * warps)), 1);
  if (warps == 4 && blocks < problem.processors()) add_warps(problem, heads, 2, 1, candidates);
  const bool has_rivals = problem.target->has_wgmma() && !heads.arithmetic.compensates;
  if (!has_rivals && warps == 4 && blocks > problem.processors()) add_warps(problem, heads, 8, 1, candidates);
  const auto split = static_cast<int>(std::bit_floor<std::uint64_t>(std::min<std::int64_t>(
      {std::int64_t{2} * problem.processors() / blocks, problem.typical(heads.keys()) / 128, 32})));
  if (split >= (has_rivals ? 4 : 2)) {
    add_warps(problem, heads, warps, split, candidates);
    if (!has_rivals || problem.typical(heads.queries()) < 32) candidates.prefer_last();
  }
}

}  // namespace tiercel::cuda
