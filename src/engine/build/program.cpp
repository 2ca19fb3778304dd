#include "engine/build/program.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "core/fail.h"
#include "engine/build/on_device/control.h"

namespace tiercel::detail {
namespace {

/// Whether the engine carries the node out itself, between two segments.
bool is_barrier(const ir::Node& node) { return ir::is_control(node.op); }

/// Whether each segment that uses the node should have its own copy, since that costs nothing once fused.
bool is_free(const ir::Node& node) {
  return std::holds_alternative<ir::Constant>(node.op) || std::holds_alternative<ir::Iota>(node.op) ||
         std::holds_alternative<ir::View>(node.op);
}

/// What takes the decision to run a graph.
enum class Decider : std::uint8_t { none, host, device };

Program compile_nested(const ir::Graph& graph, const CompileSegment& compile, Decider decider);

/// Cuts a graph at its barriers. Each segment holds what the next barrier needs and no earlier segment has made, so a
/// node runs as late as it can, and is fused with its users.
class Cutter {
 public:
  Cutter(const ir::Graph& graph, const CompileSegment& compile, Decider decider)
      : graph_(graph),
        compile_(compile),
        decider_(decider),
        never_waits_(decider != Decider::host && can_stay_on_device(graph)) {
    for (const ir::Value* input : graph.inputs()) {
      add_slot(input);
      for (const Expr& dim : input->shape) dim.for_each_size([&](int size) { input_sizes_.insert(size); });
    }
    program_.input_count = static_cast<int>(graph.inputs().size());
    for (const auto& node : graph.nodes()) {
      if (is_barrier(*node)) barriers_.push_back(node.get());
    }
  }

  Program cut() && {
    if (barriers_.empty()) return std::move(*this).whole();
    assign_segments();
    note_size_ranges();
    for (std::size_t index = 0; index < barriers_.size(); ++index) {
      const std::vector<const ir::Value*> results = results_of(index);
      if (!results.empty()) program_.steps.emplace_back(compile_segment(index, results));
      program_.steps.push_back(step_for(*barriers_[index]));
    }
    program_.last = compile_segment(barriers_.size(), {graph_.outputs.begin(), graph_.outputs.end()});
    place_requirements();
    return std::move(program_);
  }

 private:
  static constexpr std::size_t kUnused = -1;

  Program whole() && {
    program_.requirements = graph_.requirements;
    for (int input = 0; input < program_.input_count; ++input) program_.last.inputs.push_back(input);
    for (const ir::Value* output : graph_.outputs) program_.last.outputs.push_back(add_slot(output));
    program_.last.executable = compile_(graph_, decider_ == Decider::device);
    return std::move(program_);
  }

  int add_slot(const ir::Value* value) {
    program_.slots.push_back(value->type());
    return slots_[value] = static_cast<int>(program_.slots.size()) - 1;
  }

  /// Finds the first and the last segment that need each value. Barrier `i` needs its operands after segment `i`.
  void assign_segments() {
    first_need_.assign(graph_.value_count(), kUnused);
    last_need_.assign(graph_.value_count(), 0);
    members_.resize(barriers_.size() + 1);
    const auto need = [&](const ir::Value* value, std::size_t first, std::size_t last) {
      first_need_[value->id] = std::min(first_need_[value->id], first);
      last_need_[value->id] = std::max(last_need_[value->id], last);
    };
    for (const ir::Value* output : graph_.outputs) need(output, barriers_.size(), barriers_.size());
    std::size_t barrier = barriers_.size();
    for (auto position = graph_.nodes().size(); position-- > 0;) {
      const ir::Node& node = *graph_.nodes()[position];
      if (is_barrier(node)) {
        --barrier;
        for (const ir::Value* operand : node.operands) need(operand, barrier, barrier);
        continue;
      }
      std::size_t first = ir::updates_input(node.op) ? barriers_.size() : kUnused;
      for (const ir::Value& result : node.results) first = std::min(first, first_need_[result.id]);
      if (first == kUnused || std::holds_alternative<ir::Input>(node.op)) continue;
      const std::size_t last = is_free(node) ? last_need_[node.results[0].id] : first;
      for (const ir::Value* operand : node.operands) need(operand, first, last);
      if (!is_free(node)) members_[first].push_back(&node);
    }
  }

  /// What a segment before a barrier must leave in slots.
  [[nodiscard]] std::vector<const ir::Value*> results_of(std::size_t segment) const {
    std::vector<const ir::Value*> results;
    for (const ir::Node* node : members_[segment]) {
      for (const ir::Value& result : node->results) {
        if (last_need_[result.id] > segment) results.push_back(&result);
      }
    }
    for (const ir::Value* operand : barriers_[segment]->operands) {
      if (!slots_.contains(operand) && std::ranges::count(results, operand) == 0) results.push_back(operand);
    }
    return results;
  }

  RunSegment compile_segment(std::size_t index, const std::vector<const ir::Value*>& results) {
    RunSegment segment;
    ir::Graph piece;
    std::unordered_map<const ir::Value*, ir::Value*> copies;
    std::vector<const ir::Node*> nodes;
    std::vector<const ir::Value*> wanted = results;
    for (const ir::Node* member : members_[index]) wanted.push_back(member->results.data());
    while (!wanted.empty()) {
      const ir::Value* value = wanted.back();
      wanted.pop_back();
      if (copies.contains(value)) continue;
      if (const auto slot = slots_.find(value); slot != slots_.end() && !is_free(*value->node)) {
        segment.inputs.push_back(slot->second);
        copies[value] = piece.add_input(value->dtype, value->shape);
        continue;
      }
      for (const ir::Value& result : value->node->results) copies[&result] = nullptr;
      nodes.push_back(value->node);
      wanted.insert(wanted.end(), value->node->operands.begin(), value->node->operands.end());
    }

    std::ranges::sort(nodes, {}, &ir::Node::order);
    for (const ir::Node* node : nodes) {
      std::vector<ir::Value*> operands;
      operands.reserve(node->operands.size());
      for (const ir::Value* operand : node->operands) operands.push_back(copies.at(operand));
      ir::Node* copy = piece.append(node->op, std::move(operands), node->origins);
      for (const ir::Value& result : node->results) copies[&result] = &copy->results[result.result];
    }
    for (const ir::Value* result : results) {
      piece.outputs.push_back(copies.at(result));
      segment.outputs.push_back(add_slot(result));
    }
    segment.executable = compile_(piece, decider_ == Decider::device);
    return segment;
  }

  ProgramStep control_step(const ir::Node& node) {
    RunControl step;
    // Where the host waits anyway, sizes keep changing, and one more wait costs less than a new graph for each.
    step.stays_on_device = never_waits_ || (std::holds_alternative<ir::Loop>(node.op) && can_stay_on_device(node));
    const auto nested = [&](const ir::Graph& graph) {
      return compile_nested(graph, compile_, step.stays_on_device ? Decider::device : Decider::host);
    };
    if (const auto* loop = std::get_if<ir::Loop>(&node.op)) {
      step.programs = {nested(*loop->body)};
      step.states = loop->states;
    } else {
      const auto& branch = std::get<ir::If>(node.op);
      step.programs = {nested(*branch.then_branch), nested(*branch.else_branch)};
    }
    for (const ir::Value* operand : node.operands) step.inputs.push_back(slots_.at(operand));
    // The results may also use sizes from before, which were placed earlier, or are the inputs'.
    for (const ir::Value& result : node.results) {
      step.outputs.push_back(add_slot(&result));
      for (const Expr& dim : result.shape) {
        const std::optional<int> size = dim.as_size();
        if (size && !step.stays_on_device && !input_sizes_.contains(*size))
          step_of_size_.emplace(*size, program_.steps.size());
      }
    }
    return step;
  }

  ProgramStep plugin_step(const ir::Node& node) {
    RunPlugin step{std::get<ir::Plugin>(node.op)};
    for (const ir::Value* operand : node.operands) step.inputs.push_back(slots_.at(operand));
    for (const ir::Value& result : node.results) step.outputs.push_back(add_slot(&result));
    return step;
  }

  ProgramStep step_for(const ir::Node& barrier) {
    if (std::holds_alternative<ir::Plugin>(barrier.op)) return plugin_step(barrier);
    if (!std::holds_alternative<ir::BindSize>(barrier.op)) return control_step(barrier);
    ReadSize step{.slot = slots_.at(barrier.operands[0]), .size = std::get<ir::BindSize>(barrier.op).id};
    if (const auto atom = size_atoms_.find(step.size); atom != size_atoms_.end()) {
      step.lower = atom->second->lower;
      step.upper = atom->second->upper;
    }
    if (!barrier.origins.empty()) step.origin = *barrier.origins.front();
    step_of_size_[step.size] = program_.steps.size();
    return step;
  }

  void note_size_ranges() {
    for (const auto& node : graph_.nodes()) {
      for (const ir::Value& result : node->results) {
        for (const Expr& dim : result.shape) note_size_ranges(dim);
      }
    }
  }

  void note_size_ranges(const Expr& expr) {
    for (const Term& term : expr.terms()) {
      for (const auto& atom : term.factors) {
        if (atom->kind == Atom::Kind::size) size_atoms_.emplace(atom->id, atom.get());
        note_size_ranges(atom->left);
        note_size_ranges(atom->right);
      }
    }
  }

  /// Each goes after the step that binds the last of its sizes.
  void place_requirements() {
    for (const ir::Requirement& requirement : graph_.requirements) {
      std::optional<std::size_t> latest;
      requirement.non_negative.for_each_size([&](int size) {
        const auto step = step_of_size_.find(size);
        if (step != step_of_size_.end()) latest = std::max(latest.value_or(0), step->second);
      });
      if (!latest) {
        program_.requirements.push_back(requirement);
      } else if (auto* control = std::get_if<RunControl>(&program_.steps[*latest])) {
        control->requirements.push_back(requirement);
      } else {
        std::get<ReadSize>(program_.steps[*latest]).requirements.push_back(requirement);
      }
    }
  }

  const ir::Graph& graph_;
  const CompileSegment& compile_;
  Decider decider_;
  bool never_waits_;
  Program program_;
  std::vector<const ir::Node*> barriers_;
  std::vector<std::vector<const ir::Node*>> members_;  ///< By segment, less the free nodes.
  std::vector<std::size_t> first_need_;                ///< By value.
  std::vector<std::size_t> last_need_;
  std::unordered_map<const ir::Value*, int> slots_;
  std::unordered_map<int, const Atom*> size_atoms_;
  std::unordered_map<int, std::size_t> step_of_size_;
  std::unordered_set<int> input_sizes_;
};

Program compile_nested(const ir::Graph& graph, const CompileSegment& compile, Decider decider) {
  std::vector<Counter> counters;
  for (const auto& node : graph.nodes()) {
    if (const auto* nonce = std::get_if<ir::Nonce>(&node->op)) counters.push_back({nonce->first});
  }
  if (counters.empty()) return Cutter(graph, compile, decider).cut();
  Program program = Cutter(with_nonces_as_inputs(graph), compile, decider).cut();
  program.input_count = static_cast<int>(graph.inputs().size());
  program.counters = std::move(counters);
  return program;
}

}  // namespace

bool Program::updates_input(std::size_t position) const {
  return std::ranges::count(updates, position, &InputUpdate::input) > 0;
}

std::size_t Program::output_count() const {
  return last.outputs.size() - counters.size() - updates.size() + std::ranges::count(updates, -1, &InputUpdate::output);
}

Program compile_program(const ir::Graph& graph, const CompileSegment& compile) {
  return compile_nested(graph, compile, Decider::none);
}

std::vector<const RunSegment*> segments_of(const Program& program) {
  std::vector<const RunSegment*> segments;
  for (const ProgramStep& step : program.steps) {
    if (const auto* segment = std::get_if<RunSegment>(&step)) segments.push_back(segment);
    if (const auto* control = std::get_if<RunControl>(&step)) {
      for (const Program& nested : control->programs)
        std::ranges::copy(segments_of(nested), std::back_inserter(segments));
    }
  }
  segments.push_back(&program.last);
  return segments;
}

std::vector<RunSegment*> segments_of(Program& program) {
  std::vector<RunSegment*> segments;
  for (const RunSegment* segment : segments_of(std::as_const(program)))
    segments.push_back(const_cast<RunSegment*>(segment));
  return segments;
}

}  // namespace tiercel::detail
