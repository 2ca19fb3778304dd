#include <algorithm>
#include <bit>

#include "core/fail.h"
#include "cuda/codegen/kernel_source.h"
#include "cuda/tactics/boxes.h"
#include "cuda/tactics/hopper_blocks.h"
#include "cuda/tactics/programs.h"
#include "cuda/tactics/tactics.h"

namespace tiercel::cuda {
namespace {

using plan::ScalarProgram;

/// Attention with every program over (batch, row, column).
struct Heads {
  explicit Heads(const Problem& problem) : scale(problem.kernel.anchored_by<ir::Attention>()->scale) {
    const int batch_rank = static_cast<int>(problem.kernel.epilogue.space.size()) - 2;
    for (const ScalarProgram& operand : problem.kernel.operands) operands.push_back(as_matrices(operand, batch_rank));
    epilogue = as_matrices(problem.kernel.epilogue, batch_rank);
    element = problem.slots[operands[0].as_load()->buffer].dtype;
  }

  [[nodiscard]] const Expr& batch() const { return epilogue.space[0]; }
  [[nodiscard]] const Expr& queries() const { return epilogue.space[1]; }
  [[nodiscard]] const Expr& keys() const { return operands[1].space[1]; }
  [[nodiscard]] int head_size() const { return static_cast<int>(operands[0].space[2].constant()); }
  [[nodiscard]] int value_size() const { return static_cast<int>(epilogue.space[2].constant()); }
  [[nodiscard]] bool has_bias() const { return operands.size() > 3; }

  KernelSource common(const Problem& problem, Tactic& tactic) const {
    KernelSource source(problem, tactic);
    source.type("Element", element)
        .constant("kHeadSize", head_size())
        .constant("kValueSize", value_size())
        .real("kScale", scale)
        .size("queries", queries())
        .size("keys", keys())
        .epilogue(epilogue, 2);
    return source;
  }

  std::vector<ScalarProgram> operands;
  ScalarProgram epilogue;
  DType element;
  double scale;
};

/// Tiles of equal size, up to `most`, that leave the least padding.
int even_tile(const Problem& problem, const Expr& keys, int most) {
  const std::int64_t count = std::max<std::int64_t>(keys.is_constant() ? problem.typical(keys) : keys.upper(), 1);
  if (count > std::int64_t{16} * most) return most;
  const std::int64_t tiles = (count + most - 1) / most;
  return static_cast<int>((((count + tiles - 1) / tiles) + 15) / 16 * 16);
}

void add_mma(const Problem& problem, const Heads& heads, int warps, int split, Candidates& candidates) {
  const auto row_bytes = [](int size) { return ((size + 15) / 16 * 32) + 16; };
  const int key_bytes = row_bytes(heads.head_size()) + row_bytes(heads.value_size());
  const int tile_keys =
      even_tile(problem, heads.keys(), key_bytes > 600 ? 32 : (key_bytes < 200 && warps == 1 ? 128 : 64));
  const int stages = ceil_div(ceil_div(heads.keys(), tile_keys), split).upper() > 1 ? 2 : 1;
  const int shared_bytes = (16 * warps * row_bytes(heads.head_size())) + (stages * tile_keys * key_bytes);
  if (!candidates.tactics.empty() && shared_bytes > problem.target->device.shared_bytes_per_block) return;

  Tactic& tactic = candidates.add(problem, fmt::format("flash mma {}x{} split {}", 16 * warps, tile_keys, split));
  const Expr rows = heads.batch() * heads.queries();
  const int sums = tactic.add_workspace(DType::float32, split > 1 ? rows * split * (heads.value_size() + 2) : 0);
  const ScalarProgram no_bias{{1, 1, 1}, {{plan::Literal{}, DType::float32}}, {}};
  heads.common(problem, tactic)
      .constant("kWarps", warps)
      .constant("kTileKeys", tile_keys)
      .constant("kStages", stages)
      .constant("kSplit", split)
      .constant("kHasBias", heads.has_bias() ? 1 : 0)
      .locator("Queries", heads.operands[0])
      .locator("Keys", heads.operands[1])
      .locator("Values", heads.operands[2])
      .loader("Bias", heads.has_bias() ? heads.operands[3] : no_bias)
      .pointer("partial_sums", sums)
      .launch("attention_mma", heads.batch() * ceil_div(heads.queries(), 16 * warps) * split, 32 * warps, shared_bytes);
  if (split == 1) return;
  constexpr int kThreads = 128;
  heads.common(problem, tactic)
      .constant("kThreads", kThreads)
      .constant("kSplit", split)
      .size("batches", heads.batch())
      .pointer("partial_sums", sums)
      .launch("attention_merge", ceil_div(rows * (heads.value_size() / 2), kThreads / split), kThreads);
}

void add_wgmma(const Problem& problem, const Heads& heads, int warpgroups, int split, int most_keys,
               Candidates& candidates) {
  const int tile_queries = 64 * warpgroups / split;
  const int sizes = heads.head_size() | heads.value_size();
  const int panel = sizes % 64 == 0 ? 64 : (sizes % 32 == 0 ? 32 : 16);
  const int tile_keys = even_tile(problem, heads.keys(), most_keys);
  const auto queries = describe_boxes(heads.operands[0], tile_queries, panel);
  const auto keys = describe_boxes(heads.operands[1], tile_keys, panel);
  const auto values = describe_boxes(heads.operands[2], tile_keys, panel);
  if (sizes % 16 != 0 || !queries || !keys || !values) return;

  const int fixed_bytes = (128 * warpgroups * heads.head_size()) + kSharedOverhead;
  const int stage_bytes = split * 2 * tile_keys * (heads.head_size() + heads.value_size());
  const std::int64_t steps = std::max<std::int64_t>(ceil_div(heads.keys(), tile_keys * split).upper(), 1);
  const int registers = (tile_keys * 3 / 4) + (heads.value_size() / 2) + 36;
  int resident = 4;
  int stages = 0;
  for (; resident >= 1; --resident) {
    stages =
        static_cast<int>(std::min<std::int64_t>({(shared_bytes_each(resident) - fixed_bytes) / stage_bytes, steps, 4}));
    // The kernel refills a stage two steps after its use, so a ring needs three.
    if (stages >= std::min<std::int64_t>(steps, 3) && registers_each(resident, 4 * warpgroups) >= registers) break;
  }
  const std::string name = fmt::format("flash wgmma {}x{} split {}", tile_queries, tile_keys, split);
  const bool has_room_to_join = stages * stage_bytes / split >= 512 * (4 + (heads.value_size() / 2));
  if (resident == 0 || (split > 1 && !has_room_to_join) ||
      std::ranges::count(candidates.tactics, name, &Tactic::name) > 0)
    return;

  heads.common(problem, candidates.add(problem, name))
      .constant("kWarpgroups", warpgroups)
      .constant("kSplit", split)
      .constant("kTileKeys", tile_keys)
      .constant("kStages", stages)
      .constant("kBlocksPerProcessor", resident)
      .constant("kPanel", panel)
      .tensor_map("query_map", queries->map)
      .tensor_map("key_map", keys->map)
      .tensor_map("value_map", values->map)
      .coordinates("query_box", 3, queries->at(free_index(1), free_index(2)))
      .coordinates("key_box", 3, keys->at(free_index(1), free_index(2)))
      .coordinates("value_box", 3, values->at(free_index(1), free_index(2)))
      .shared_product("score", heads.element, tile_keys)
      .register_product("weigh", heads.element, heads.value_size(), true)
      .launch("attention_wgmma", heads.batch() * ceil_div(heads.queries(), tile_queries), 128 * warpgroups,
              fixed_bytes + (stages * stage_bytes));
  if (candidates.untuned == 0) candidates.prefer_last();
}

}  // namespace

void add_attention(const Problem& problem, Candidates& candidates) {
  const Heads heads(problem);
  const std::int64_t queries = problem.typical(heads.queries());
  const std::int64_t keys = problem.typical(heads.keys());
  const auto warps = static_cast<int>(std::clamp<std::int64_t>((queries + 15) / 16, 1, 4));
  add_mma(problem, heads, warps, 1, candidates);

  const std::int64_t blocks =
      std::max<std::int64_t>(problem.typical(heads.batch() * ceil_div(heads.queries(), 16 * warps)), 1);
  if (warps == 4 && blocks < problem.processors()) add_mma(problem, heads, 2, 1, candidates);
  const auto split = static_cast<int>(std::bit_floor<std::uint64_t>(
      std::min<std::int64_t>({std::int64_t{2} * problem.processors() / blocks, keys / 128, 32})));
  if (split >= 4) {
    add_mma(problem, heads, warps, split, candidates);
    candidates.prefer_last();
  }

  if (problem.architecture() != 90 || heads.has_bias() || heads.scale <= 0 || queries < 32 || keys < 32) return;
  for (const int most_keys : {128, 64}) {
    if (blocks <= problem.processors() && keys > most_keys) add_wgmma(problem, heads, 2, 2, most_keys, candidates);
    if (queries > 64) add_wgmma(problem, heads, 2, 1, most_keys, candidates);
    add_wgmma(problem, heads, 1, 1, most_keys, candidates);
  }
}

}  // namespace tiercel::cuda
