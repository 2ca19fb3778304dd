#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ir/graph.h"
#include "plan/backend.h"

namespace tiercel::detail {

/// Runs a piece of the graph that a back end compiled. The numbers are slots.
struct RunSegment {
  std::shared_ptr<const plan::Executable> executable;
  std::vector<int> inputs;
  std::vector<int> outputs;
};

/// Waits for an int64 scalar, and makes it the value of a run-time size.
struct ReadSize {
  int slot = 0;
  int size = 0;
  /// The range that the graph takes for granted.
  std::int64_t lower = -Expr::kUnbounded;
  std::int64_t upper = Expr::kUnbounded;
  std::string origin;
  /// Those that can be checked once this size is known.
  std::vector<ir::Requirement> requirements;
};

/// The memory of an `ir::Nonce`.
struct Counter {
  std::optional<std::int64_t> first;
};

struct Program;

/// An If or a Loop, with the operands and results that the IR gives it. The numbers are slots.
struct RunControl {
  /// An If's two branches, or a Loop's body.
  std::vector<Program> programs;
  int states = 0;  ///< A Loop's.
  std::vector<int> inputs;
  std::vector<int> outputs;
  /// Those that can be checked once the sizes of its results are known.
  std::vector<ir::Requirement> requirements;

  /// Whether a device that can take decisions itself is to take these. It then sets no sizes.
  bool stays_on_device = false;

  [[nodiscard]] bool is_loop() const;
};

/// Calls a JIT plugin. The numbers are slots.
struct RunPlugin {
  ir::Plugin op;
  std::vector<int> inputs;
  std::vector<int> outputs;
};

using ProgramStep = std::variant<RunSegment, ReadSize, RunControl, RunPlugin>;

/// An input that plugins change in place.
struct InputUpdate {
  int input = 0;
  /// The output of the last segment that is copied to it at the end, or -1 where the plugins write the input itself.
  int output = -1;
};

/// A graph, cut wherever the host must see a value before the device can go on.
struct Program {
  /// The tensors that pass between steps. The graph's inputs come first, in order.
  std::vector<ir::Type> slots;
  int input_count = 0;
  /// Those that can be checked before the first step.
  std::vector<ir::Requirement> requirements;
  /// After these, every size is known. For nearly every model there are none.
  std::vector<ProgramStep> steps;
  /// Its outputs are the model's, and then any that are only for `updates` and `counters`.
  RunSegment last;
  std::vector<InputUpdate> updates;
  /// Their slots follow the inputs'. The last segment's last outputs are their next values.
  std::vector<Counter> counters;

  [[nodiscard]] bool updates_input(std::size_t position) const;
  /// How many outputs its caller gives memory for.
  [[nodiscard]] std::size_t output_count() const;

  [[nodiscard]] const ir::Type& output(std::size_t position) const { return slots[last.outputs[position]]; }
};

inline bool RunControl::is_loop() const { return programs.size() == 1; }

/// The flag is as in `plan::CompileOptions`.
using CompileSegment = std::function<std::shared_ptr<const plan::Executable>(const ir::Graph&, bool may_be_recorded)>;

Program compile_program(const ir::Graph& graph, const CompileSegment& compile);

/// Every segment, in the order in which they first run.
std::vector<const RunSegment*> segments_of(const Program& program);
std::vector<RunSegment*> segments_of(Program& program);

}  // namespace tiercel::detail
