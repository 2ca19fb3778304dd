#include <algorithm>
#include <bit>

#include "core/fail.h"
#include "cuda/tactics/attention/heads.h"
#include "cuda/tactics/blocks.h"
#include "cuda/tactics/boxes.h"
#include "cuda/tactics/programs.h"

namespace tiercel::cuda {
namespace {

/// A row cut into panels, as wide as can be without more padding than one instruction's depth needs.
struct Panels {
  explicit Panels(int bytes) {
    const int rounded = (bytes + 31) / 32 * 32;
    row_bytes = rounded % 128 == 0 ? 128 : (rounded % 64 == 0 ? 64 : 32);
    count = rounded / row_bytes;
  }
  [[nodiscard]] int bytes() const { return count * row_bytes; }

  int row_bytes;
  int count;
};

/// The sizes of `attention_tiles.cuh`.
struct AttentionTile {
  AttentionTile(const Heads& heads, int tile_queries, int most_keys)
      : is_wide(heads.arithmetic.is_tf32()),
        element_bytes(heads.arithmetic.bytes()),
        queries(tile_queries),
        keys(even_tile(heads.keys(), most_keys)),
        head(heads.head_size() * element_bytes),
        value((is_wide ? keys : heads.value_size()) * element_bytes),
        value_columns(is_wide ? heads.value_size() : value.bytes() / element_bytes),
        registers((keys / 2) + (keys * element_bytes / 8) + (value_columns / 2) +
                  (heads.has_bias_by_key() ? keys / 4 : 0) + 36) {}

  [[nodiscard]] int query_bytes() const { return queries * head.bytes(); }
  [[nodiscard]] int stage_bytes() const { return keys * (head.bytes() + (value_columns * element_bytes)); }
  /// Each tile must begin at a whole period of its swizzle.
  [[nodiscard]] bool is_aligned() const {
    return keys * head.bytes() % (8 * value.row_bytes) == 0 && stage_bytes() % (8 * head.row_bytes) == 0;
  }

  bool is_wide;
  int element_bytes;
  int queries;
  int keys;
  Panels head;
  Panels value;
  int value_columns;
  int registers;
};

/// Adds a launch that writes the values over (batch, column, key), with the even keys of each eight first.
plan::ScalarProgram transposed_values(const Problem& problem, const Heads& heads, Tactic& tactic) {
  const Shape stored{heads.batch(), heads.value_size(), ceil_div(heads.keys(), 8) * 8};
  const Shape space{heads.batch(), stored[2] / 8, heads.value_size(), 8};
  const std::vector<Expr> at = indices_of(space);
  const Expr key = at[1] * 8 + at[3] % 4 * 2 + at[3] / 4;
  ir::IndexMap position{{at[0], key, at[2]}, {}};
  ir::add_guard(position.guards, heads.keys() - 1 - key);
  plan::ScalarProgram copy = operand_at(heads.operands[2], space, position);
  const int slot = tactic.add_workspace(DType::float32, product(stored));
  copy.stores.push_back({{slot, flatten(Shape{at[0], at[2], at[1] * 8 + at[3]}, stored), {}, {}}, 0, std::nullopt});
  launch_pointwise(problem, tactic, copy);
  return load_of(dense_address(slot, stored), stored, DType::float32);
}

/// What `attention_tiles.cuh` is given, if TMA can read the operands.
std::optional<KernelSource> tiles_source(const Problem& problem, const Heads& heads, const AttentionTile& tile,
                                         Tactic& tactic, int split, int sums) {
  const Arithmetic& arithmetic = heads.arithmetic;
  const int head_panel = arithmetic.elements_in(tile.head.row_bytes);
  const auto queries = describe_boxes(heads.operands[0], arithmetic, tile.queries, head_panel);
  const auto keys = describe_boxes(heads.operands[1], arithmetic, tile.keys, head_panel);
  const auto values =
      describe_boxes(tile.is_wide ? transposed_values(problem, heads, tactic) : heads.operands[2], arithmetic,
                     tile.is_wide ? tile.value_columns : tile.keys, arithmetic.elements_in(tile.value.row_bytes));
  if (!queries || !keys || !values || !tile.is_aligned()) return std::nullopt;
  KernelSource source = heads.source(problem, tactic, split, sums);
  source.constant("kTileQueries", tile.queries)
      .constant("kTileKeys", tile.keys)
      .constant("kHeadPanels", tile.head.count)
      .constant("kHeadRowBytes", tile.head.row_bytes)
      .constant("kValueColumns", tile.value_columns)
      .constant("kValueRowBytes", tile.value.row_bytes)
      .tensor_map("query_map", queries->map)
      .tensor_map("key_map", keys->map)
      .tensor_map("value_map", values->map)
      .coordinates("query_box", 3, queries->at(free_index(1), free_index(2)))
      .coordinates("key_box", 3, keys->at(free_index(1), free_index(2)))
      .coordinates("value_box", 3, values->at(free_index(1), free_index(2)))
      .shared_product("score", arithmetic, tile.keys)
      .register_product("weigh", arithmetic, tile.value_columns, true);
  return source;
}

void add_short_run(const Problem& problem, const Heads& heads, int warpgroups, int rings, int most_keys,
                   Candidates& candidates) {
  const AttentionTile tile(heads, 64 * warpgroups / rings, most_keys);
  constexpr int kRingsBarrierBytes = 96;
  const int fixed_bytes = tile.query_bytes() + kSharedOverhead + (std::max(rings - 2, 0) * kRingsBarrierBytes);
  const int stage_bytes = rings * tile.stage_bytes();
  const std::int64_t steps = std::max<std::int64_t>(ceil_div(heads.keys(), tile.keys * rings).upper(), 1);
  // Several rings have enough loads in flight between them.
  const int most_stages = rings > 1 ? 2 : 3;
  int resident = 4;
  int stages = 0;
  for (; resident >= 1; --resident) {
    stages = static_cast<int>(std::min<std::int64_t>(
        {(problem.target->shared_bytes_each(resident) - fixed_bytes) / stage_bytes, steps, most_stages}));
    if (stages >= std::min<std::int64_t>(steps, 2) && registers_each(resident, 4 * warpgroups) >= tile.registers) break;
  }
  Tactic tactic{fmt::format("flash wgmma {}x{} split {}", tile.queries, tile.keys, rings), problem.slots};
  const bool has_room_to_join = stages * tile.stage_bytes() >= 512 * (4 + (heads.value_size() / 2));
  if (resident == 0 || (rings > 1 && !has_room_to_join) || candidates.has(tactic.name)) return;
  std::optional<KernelSource> source = tiles_source(problem, heads, tile, tactic, 1, heads.add_partial_sums(tactic, 1));
  if (!source) return;
  source->constant("kWarpgroups", warpgroups)
      .constant("kRings", rings)
      .constant("kStages", stages)
      .constant("kBlocksPerProcessor", resident)
      .launch("attention_wgmma", heads.batch() * ceil_div(heads.queries(), tile.queries), 128 * warpgroups,
              fixed_bytes + (stages * stage_bytes));
  candidates.tactics.push_back(std::move(tactic));
  if (candidates.untuned == 0) candidates.prefer_last();
}

/// With the largest tiles of keys, up to `most_keys`, that the registers and the shared memory hold.
void add_long_run(const Problem& problem, const Heads& heads, int warpgroups, int most_keys, Candidates& candidates) {
  const int room = problem.target->shared_bytes_each(1) - kSharedOverhead;
  const auto fits = [&](const AttentionTile& tile) {
    const bool is_one_step = heads.keys().upper() <= tile.keys;
    // With one step, scores give their registers to the weights.
    return tile.registers - (is_one_step ? tile.keys / 4 : 0) <= (warpgroups == 2 ? 240 : 168) && tile.is_aligned() &&
           tile.query_bytes() + (2 * tile.stage_bytes()) <= room;
  };
  while (most_keys >= 32 && !fits({heads, 64 * warpgroups, most_keys})) most_keys -= 16;
  if (most_keys < 32) return;
  const AttentionTile tile(heads, 64 * warpgroups, most_keys);
  const Expr query_tiles = heads.batch() * ceil_div(heads.queries(), tile.queries);
  const std::int64_t typical_tiles = std::max<std::int64_t>(problem.typical(query_tiles), 1);
  const auto split = static_cast<int>(std::bit_floor<std::uint64_t>(std::clamp<std::int64_t>(
      std::min(problem.processors() / typical_tiles, problem.typical(heads.keys()) / (std::int64_t{4} * tile.keys)), 1,
      32)));
  const bool has_more_jobs = typical_tiles > problem.processors();
  const int query_stages = has_more_jobs && 2 * (tile.query_bytes() + tile.stage_bytes()) <= room ? 2 : 1;
  const int stages = std::min((room - (query_stages * tile.query_bytes())) / tile.stage_bytes(), 4);

  Tactic tactic{fmt::format("flash pipelined {}x{} split {}", tile.queries, tile.keys, split), problem.slots};
  if (candidates.has(tactic.name)) return;
  const int sums = heads.add_partial_sums(tactic, split);
  std::optional<KernelSource> source = tiles_source(problem, heads, tile, tactic, split, sums);
  if (!source) return;
  source->constant("kWarpgroups", warpgroups)
      .constant("kStages", stages)
      .constant("kQueryStages", query_stages)
      .launch("attention_pipelined", min(query_tiles * split, problem.processors()), 128 * (warpgroups + 1),
              (query_stages * tile.query_bytes()) + (stages * tile.stage_bytes()) + kSharedOverhead);
  heads.launch_merge(problem, tactic, split, sums);
  candidates.tactics.push_back(std::move(tactic));
  if (candidates.untuned == 0) candidates.prefer_last();
}

}  // namespace

void add_wgmma_attention(const Problem& problem, const Heads& heads, Candidates& candidates) {
  const std::int64_t queries = problem.typical(heads.queries());
  const std::int64_t keys = problem.typical(heads.keys());
  if (queries < 32 || keys < 32) return;
  const std::int64_t blocks = problem.typical(heads.batch() * ceil_div(heads.queries(), 64));
  for (const int most_keys : {128, 64}) {
    if (blocks <= problem.processors() && keys > most_keys) add_short_run(problem, heads, 2, 2, most_keys, candidates);
    if (queries > 64) add_short_run(problem, heads, 2, 1, most_keys, candidates);
    add_short_run(problem, heads, 1, 1, most_keys, candidates);
  }
  for (const int rings : {3, 4}) {
    if (blocks <= problem.processors() && keys > 64 * (rings - 1))
      add_short_run(problem, heads, rings, rings, 64, candidates);
  }
  if (queries <= 64 && candidates.untuned != 0) return;
  add_long_run(problem, heads, 2, 256, candidates);
  add_long_run(problem, heads, 2, 128, candidates);
  if (queries > 128) add_long_run(problem, heads, 3, 128, candidates);
}

}  // namespace tiercel::cuda
