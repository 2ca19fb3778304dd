#include "plan/fusion.h"

#include <algorithm>
#include <deque>
#include <queue>

#include "core/fail.h"
#include "plan/dead_stores.h"
#include "plan/group.h"
#include "plan/joins.h"
#include "plan/realize.h"
#include "tiercel/interrupt.h"

namespace tiercel::plan {
namespace {

using ir::IndexMap;
using ir::Value;

/// Bounds a kernel's registers and its time to compile.
constexpr std::size_t kLongestEpilogue = 256;
/// Pieces of a concatenation with shorter runs than this are interleaved by one kernel.
constexpr std::int64_t kShortestSliceRun = 8;
/// How far back a kernel looks for one over the same indices to share its loads with.
constexpr int kSiblingReach = 16;

/// Where a value ended up, once some kernel stores it.
struct Written {
  int group;
  Group::Held held;
};

/// Walks the graph in order. Each tensor that must reach memory joins the epilogue of the last kernel that it needs,
/// if it can, and else starts a kernel.
class Fuser {
 public:
  Fuser(const ir::Graph& graph, const FusionPolicy& policy)
      : graph_(&graph),
        policy_(&policy),
        storage_(graph, policy.storage, policy.pins),
        realized_(choose_realized(graph, policy)) {}

  Schedule run() {
    for (int i = 0; i < std::ssize(graph_->inputs()); ++i) {
      const Value* input = graph_->inputs()[i];
      storage_.set_home(input, storage_.add(KernelBuffer::Kind::input, i, input->dtype, input->shape));
    }
    for (int i = 0; i < std::ssize(graph_->outputs); ++i) {
      const Value* output = graph_->outputs[i];
      unwritten_outputs_.emplace(output->id, add_buffer(KernelBuffer::Kind::output, i, output->dtype, output));
    }
    for (const auto& node : graph_->nodes()) {
      InterruptScope::poll();
      visit(*node);
      for (const Value& value : node->results) {
        for (auto [output, end] = unwritten_outputs_.equal_range(value.id); output != end; ++output) {
          store(&value, Access::dense(output->second, value.shape));
        }
      }
    }
    return {std::move(storage_.buffers), ordered_kernels()};
  }

 private:
  void visit(const ir::Node& node) {
    expect(!node.results.empty(), "a graph that the engine has cut into segments");
    const Value* value = node.results.data();
    if (const auto* gather = value->made_by<ir::Gather>()) choose_gather_source(node, *gather);
    if (!realized_[value->id]) return;
    if (ir::stands_alone(node.op)) return add_alone(node);
    if (is_anchor(node)) {
      add_anchor(node);
      return;
    }
    const int buffer = buffer_for(value);
    const auto* concat = value->made_by<ir::Concat>();
    if (const auto* scatter = value->made_by<ir::Scatter>()) {
      add_scatter(node, *scatter, buffer);
    } else if (concat != nullptr && has_long_runs(node, concat->axis)) {
      store_pieces(node, concat->axis, buffer);
    } else {
      const Written written = store(value, Access::dense(buffer, value->shape));
      groups_[written.group].held.emplace(value->id, written.held);
    }
    storage_.set_home(value, buffer);
  }

  /// An output lives in the caller's memory.
  int buffer_for(const Value* value) {
    if (const auto output = unwritten_outputs_.find(value->id); output != unwritten_outputs_.end()) {
      return unwritten_outputs_.extract(output).mapped();
    }
    return add_buffer(KernelBuffer::Kind::temporary, 0, storage_.stored_type(value), value);
  }

  int add_buffer(KernelBuffer::Kind kind, int position, DType dtype, const Value* value) {
    const int buffer = storage_.add(kind, position, dtype, value->shape);
    tensors_[buffer] = value->id;
    // A fused node lists the one that gives its result last.
    if (!value->node->origins.empty()) storage_.buffers[buffer].overflow.node = *value->node->origins.back();
    return buffer;
  }

  void add_anchor(const ir::Node& node) {
    std::vector<ScalarProgram> operands;
    std::set<int> needed;
    ir::Origins origins = node.origins;
    for (std::size_t i = 0; i < node.operands.size(); ++i) {
      const Value* operand = node.operands[i];
      ProgramWriter writer(storage_, operand->shape);
      const IndexMap everywhere = IndexMap::identity(operand->shape);
      const int result = is_plain_operand(node, i)
                             ? writer.add({Load{plain_access(node, i).at(everywhere)}, operand->dtype})
                             : writer.element(operand, everywhere);
      // An operand's value is its last instruction.
      writer.program.stores.push_back({{}, result, std::nullopt});
      writer.program.remove_dead_instructions();
      writer.program.stores.clear();
      add_writers_of_loads(writer.program, needed);
      ir::merge_origins(origins, writer.origins);
      operands.push_back(std::move(writer.program));
    }
    const int number = add_group(node.results[0].shape, needed);
    Group& group = groups_[number];
    group.anchor = node.op;
    group.swaps_neighbours = policy_->swaps_neighbours && std::holds_alternative<ir::MatMul>(node.op) &&
                             node.results[0].shape.back().is_multiple_of(2);
    group.operands = std::move(operands);
    group.epilogue.origins = std::move(origins);
    for (const Value& value : node.results) {
      const int buffer = buffer_for(&value);
      const Group::Held held{IndexMap::identity(value.shape),
                             group.epilogue.add({AnchorResult{value.result}, value.dtype})};
      add_store(number, {Access::dense(buffer, value.shape).at(held.position), held.instruction, std::nullopt});
      group.held.emplace(value.id, held);
      storage_.set_home(&value, buffer);
    }
  }

  /// Nothing rides on such a kernel. It has a load for each operand and a store for each result, to name buffers.
  void add_alone(const ir::Node& node) {
    const auto* plugin = std::get_if<ir::Plugin>(&node.op);
    std::vector<int> results;
    std::map<std::size_t, int> shared;  // From an operand to the buffer that it shares with a result.
    for (const Value& value : node.results) {
      const auto [type, alias, overwrites] = plugin != nullptr ? plugin->results[value.result] : ir::Plugin::Result{};
      results.push_back(overwrites ? storage_.home(node.operands[alias]).value() : buffer_for(&value));
      if (alias < 0) continue;
      if (!overwrites) {
        tensors_[results.back()] = node.operands[alias]->id;
        store(node.operands[alias], Access::dense(results.back(), value.shape));
      }
      const bool is_input = storage_.buffers[results.back()].kind == KernelBuffer::Kind::input;
      tensors_[results.back()] = is_input ? -1 : value.id;
      shared[alias] = results.back();
    }
    std::vector<ScalarProgram> operands;
    std::set<int> needed;
    for (const Value* operand : node.operands) {
      const auto in_place = shared.find(operands.size());
      const Access access = in_place != shared.end() ? Access::dense(in_place->second, operand->shape) : exact(operand);
      operands.push_back({operand->shape, {{Load{access.at(IndexMap::identity(operand->shape))}, operand->dtype}}});
      add_writers_of_loads(operands.back(), needed);
    }
    const int number = add_group({}, needed);
    Group& group = groups_[number];
    group.anchor = node.op;
    group.operands = std::move(operands);
    group.epilogue.origins = node.origins;
    for (const Value& value : node.results) {
      add_store(number, {{results[value.result]}, group.epilogue.add({AnchorResult{value.result}, value.dtype})});
      storage_.set_home(&value, results[value.result]);
    }
  }

  /// A buffer that holds the value row by row, in its own type.
  Access exact(const Value* value) {
    const std::optional<Access> access = storage_.access(value, value->dtype);
    const bool fits = access && access->guards.empty() && access->offset == Access::dense(0, value->shape).offset &&
                      storage_.buffers[access->buffer].dtype == value->dtype;
    return fits ? *access : dense_copy(value, value->dtype);
  }

  Access plain_access(const ir::Node& anchor, std::size_t position) {
    const Value* operand = anchor.operands[position];
    const DType wanted = storage_.operand_type(anchor, position);
    if (const std::optional<Access> access = storage_.access(operand, wanted)) {
      const KernelBuffer& buffer = storage_.buffers[access->buffer];
      const bool is_dense = access->guards.empty() && access->offset == Access::dense(0, operand->shape).offset;
      const OperandAccess question{&anchor,
                                   static_cast<int>(position),
                                   buffer.dtype,
                                   wanted,
                                   buffer.kind == KernelBuffer::Kind::input,
                                   access->offset,
                                   access->guards};
      if ((is_dense && buffer.dtype == wanted) || policy_->reads_in_place(question)) return *access;
    }
    Access copy = dense_copy(operand, wanted);
    storage_.buffers[copy.buffer].overflow = overflow_of_operands(anchor.origins);
    return copy;
  }

  Access dense_copy(const Value* value, DType dtype) {
    const auto [copy, is_new] = dense_copies_.try_emplace({value->id, dtype});
    if (is_new) {
      copy->second = add_buffer(KernelBuffer::Kind::temporary, 0, dtype, value);
      store(value, Access::dense(copy->second, value->shape));
    }
    return Access::dense(copy->second, value->shape);
  }

  /// An index from a tensor can only step through memory at a fixed stride.
  void choose_gather_source(const ir::Node& node, const ir::Gather& gather) {
    const Value* data = node.operands[0];
    std::optional<Access> access = storage_.access(data);
    for (int axis = 0; access && axis < data->rank(); ++axis) {
      if (!gather.addressing[axis] && (!access->guards.empty() || !stride_along(access->offset, data->shape, axis))) {
        access.reset();
      }
    }
    storage_.gather_sources.emplace(&node, access ? *access : dense_copy(data, storage_.stored_type(data)));
  }

  void add_scatter(const ir::Node& node, const ir::Scatter& scatter, int buffer) {
    const Value* updates = node.operands[1];
    const Shape& shape = node.results[0].shape;
    const Access target = Access::dense(buffer, shape);
    tensors_[buffer] = node.operands[0]->id;
    std::set<int> needed{store(node.operands[0], target).group};
    tensors_[buffer] = node.results[0].id;
    for (const Value* operand : std::span(node.operands).subspan(1)) add_writers_of(operand, needed);
    const int number = add_group(updates->shape, needed);
    ProgramWriter& writer = groups_[number].epilogue;
    writer.origins = node.origins;
    const IndexMap everywhere = IndexMap::identity(updates->shape);
    const auto indices = std::span(node.operands).subspan(2);
    Address address = writer.indexed_address(target, shape, scatter.addressing, indices, everywhere);
    add_store(number, {std::move(address), writer.element(updates, everywhere), scatter.combine});
  }

  static bool has_long_runs(const ir::Node& concat, int axis) {
    return concat.operands.size() > 2 || std::ranges::any_of(concat.operands, [&](const Value* piece) {
             return product(std::span(piece->shape).subspan(axis)).upper() >= kShortestSliceRun;
           });
  }

  void store_pieces(const ir::Node& concat, int axis, int buffer) {
    Expr start = 0;
    for (const Value* piece : concat.operands) {
      std::vector<Expr> coordinates = indices_of(piece->shape);
      coordinates[axis] = coordinates[axis] + start;
      const Written written = store(piece, {buffer, flatten(coordinates, concat.results[0].shape), {}});
      ir::merge_origins(groups_[written.group].epilogue.origins, concat.origins);
      start = start + piece->shape[axis];
    }
  }

  /// Has some kernel write every element of `value` to `target`.
  Written store(const Value* value, const Access& target) {
    std::set<int> needed;
    add_writers_of(value, needed);
    std::optional<Written> written = extend_producer(value, needed);
    if (written) {
      fill_padding(value, target, groups_[written->group].predecessors);
    } else {
      const int number = sibling_group(value, needed).value_or(static_cast<int>(groups_.size()));
      if (number == std::ssize(groups_)) add_group(value->shape, needed);
      const IndexMap everywhere = IndexMap::identity(value->shape);
      written = Written{number, {everywhere, groups_[number].epilogue.element(value, everywhere)}};
      ir::merge_origins(groups_[number].epilogue.origins, value->node->origins);
    }
    for (const int earlier : needed) add_edge(earlier, written->group);
    add_store(written->group, {target.at(written->held.position), written->held.instruction, std::nullopt});
    return *written;
  }

  /// Only a deepest producer can be extended: none of the others can be waiting for it.
  std::optional<Written> extend_producer(const Value* value, const std::set<int>& needed) {
    const int deepest = depth_after(needed) - 1;
    for (auto number = needed.rbegin(); number != needed.rend(); ++number) {
      Group& group = groups_[*number];
      if (group.depth != deepest || group.epilogue.program.instructions.size() > kLongestEpilogue) continue;
      EpilogueExtension extension(group, storage_);
      if (auto position = extension.position_of(value, true)) {
        return Written{*number, {std::move(*position), extension.write(value)}};
      }
    }
    return std::nullopt;
  }

  /// A recent kernel with no anchor that runs over the same indices, and waits for the same kernels or more.
  [[nodiscard]] std::optional<int> sibling_group(const Value* value, const std::set<int>& needed) const {
    const int count = static_cast<int>(groups_.size());
    for (int number = count - 1; number >= std::max(0, count - kSiblingReach); --number) {
      const Group& group = groups_[number];
      const ScalarProgram& program = group.epilogue.program;
      if (!group.anchor && program.space == value->shape && program.instructions.size() <= kLongestEpilogue &&
          program.stores.front().address.lookups.empty() && group.depth == depth_after(needed) &&
          std::ranges::includes(group.predecessors, needed)) {
        return number;
      }
    }
    return std::nullopt;
  }

  /// Writes the padding of a view whose other elements ride on their producer's store.
  void fill_padding(const Value* value, const Access& target, const std::set<int>& after) {
    const auto* view = value->made_by<ir::View>();
    if (view == nullptr || view->read.guards.empty()) return;
    // It waits for what the producer waits for, so that the buffer need not exist any sooner.
    const int number = add_group(value->shape, after);
    groups_[number].epilogue.origins = value->node->origins;
    const int fill = groups_[number].epilogue.add({Literal{view->fill}, value->dtype});
    for (const Expr& guard : view->read.guards) {
      add_store(number, {target.at({indices_of(value->shape), {-guard - 1}}), fill, std::nullopt});
    }
  }

  void add_writers_of(const Value* root, std::set<int>& needed) {
    std::set<int> seen;
    std::vector<const Value*> pending{root};
    while (!pending.empty()) {
      const Value* value = pending.back();
      pending.pop_back();
      if (!seen.insert(value->id).second) continue;
      if (const std::optional<int> home = storage_.home(value)) {
        needed.insert(writers_[*home].begin(), writers_[*home].end());
        continue;
      }
      std::span<Value* const> operands = value->node->operands;
      if (value->made_by<ir::Gather>() != nullptr) {
        const std::set<int>& writers = writers_[storage_.gather_sources.at(value->node).buffer];
        needed.insert(writers.begin(), writers.end());
        operands = operands.subspan(1);
      }
      pending.insert(pending.end(), operands.begin(), operands.end());
    }
  }

  void add_writers_of_loads(const ScalarProgram& program, std::set<int>& needed) {
    for (const Instruction& instruction : program.instructions) {
      if (const auto* load = std::get_if<Load>(&instruction.what)) {
        needed.insert(writers_[load->address.buffer].begin(), writers_[load->address.buffer].end());
      }
    }
  }

  void add_store(int group, Store store) {
    store.tensor = tensors_.at(store.address.buffer);
    writers_[store.address.buffer].insert(group);
    groups_[group].written.insert(store.address.buffer);
    groups_[group].epilogue.program.stores.push_back(std::move(store));
  }

  [[nodiscard]] int depth_after(const std::set<int>& groups) const {
    int depth = 0;
    for (const int number : groups) depth = std::max(depth, groups_[number].depth + 1);
    return depth;
  }

  int add_group(const Shape& space, const std::set<int>& predecessors) {
    const int number = static_cast<int>(groups_.size());
    groups_.emplace_back(storage_, space);
    for (const int earlier : predecessors) add_edge(earlier, number);
    return number;
  }

  void add_edge(int from, int to) {
    if (from == to) return;
    groups_[from].successors.insert(to);
    groups_[to].predecessors.insert(from);
    std::vector<std::pair<int, int>> pending{{from, to}};
    while (!pending.empty()) {
      const auto [earlier, later] = pending.back();
      pending.pop_back();
      if (groups_[later].depth > groups_[earlier].depth) continue;
      groups_[later].depth = groups_[earlier].depth + 1;
      for (const int next : groups_[later].successors) pending.emplace_back(later, next);
    }
  }

  /// Keeps the model's order where it can, which tends to keep a tensor in cache for its reader.
  std::vector<Kernel> ordered_kernels() {
    std::priority_queue<int, std::vector<int>, std::greater<>> ready;
    for (int number = 0; number < std::ssize(groups_); ++number) {
      if (groups_[number].predecessors.empty()) ready.push(number);
    }
    std::vector<Kernel> kernels;
    while (!ready.empty()) {
      const int number = ready.top();
      ready.pop();
      Group& group = groups_[number];
      kernels.push_back({std::move(group.anchor), std::move(group.operands), std::move(group.epilogue.program),
                         std::move(group.epilogue.origins)});
      for (const int next : group.successors) {
        groups_[next].predecessors.erase(number);
        if (groups_[next].predecessors.empty()) ready.push(next);
      }
    }
    expect(kernels.size() == groups_.size(), "no cycle among the kernels");
    return kernels;
  }

  const ir::Graph* graph_;
  const FusionPolicy* policy_;
  Storage storage_;
  std::vector<bool> realized_;
  std::deque<Group> groups_;
  std::map<int, std::set<int>> writers_;               ///< The groups that write each buffer.
  std::map<int, int> tensors_;                         ///< The value that each buffer is being given.
  std::multimap<int, int> unwritten_outputs_;          ///< From value to buffer.
  std::map<std::pair<int, DType>, int> dense_copies_;  ///< From value and type to buffer.
};

}  // namespace

DType storage_type(Precision precision) {
  if (precision == Precision::fp16) return DType::float16;
  return precision == Precision::bf16 ? DType::bfloat16 : DType::float32;
}

Schedule fuse(const ir::Graph& graph, const FusionPolicy& policy) {
  Schedule schedule = Fuser(graph, policy).run();
  remove_dead_stores(schedule);
  trim_unread_columns(schedule);
  if (policy.takes_pooled) fuse_pools(schedule, policy);
  if (policy.runs_pairs) schedule.pairs = find_pairs(schedule);
  return schedule;
}

}  // namespace tiercel::plan
