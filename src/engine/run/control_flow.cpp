#include "engine/run/control_flow.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "core/errors.h"
#include "plan/fault_word.h"
#include "tiercel/interrupt.h"

namespace tiercel::detail {
namespace {

/// Sets each size that is a whole dimension of `shape`.
void bind_dimensions(const Shape& shape, const Dims& dims, Sizes& sizes) {
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (const std::optional<int> id = shape[axis].as_size()) sizes[*id] = dims.at(axis);
  }
}

/// A nested program, with memory for its outputs.
class Nested {
 public:
  Nested(const Program& program, const Platform& platform, plan::FaultWord* faults, const Arenas& arenas)
      : program_(program),
        platform_(platform),
        runner_(program, platform, faults, arenas),
        dims_(program.output_count()) {}

  std::vector<void*> run(std::span<const void* const> inputs, std::vector<GrowingBuffer>& memory, Sizes& sizes,
                         StreamHandle stream, plan::Recording* recording = nullptr) {
    check_requirements(program_.requirements, sizes);
    runner_.begin(inputs, sizes, stream, recording);
    memory.resize(dims_.size());
    std::vector<void*> outputs;
    for (std::size_t i = 0; i < dims_.size(); ++i) {
      dims_[i] = evaluate(program_.output(i).shape, sizes);
      outputs.push_back(memory[i].fit(platform_, stream, bytes(i)));
    }
    runner_.finish(outputs, sizes, stream);
    return outputs;
  }

  void list_memory(std::vector<std::shared_ptr<const void>>& memory) const { runner_.list_memory(memory); }

  /// Of the last run.
  [[nodiscard]] const Dims& dims(std::size_t output) const { return dims_[output]; }
  [[nodiscard]] std::size_t bytes(std::size_t output) const {
    return byte_count(program_.output(output).dtype, dims_[output]);
  }

 private:
  const Program& program_;
  const Platform& platform_;
  Runner runner_;
  std::vector<Dims> dims_;
};

template <typename T>
T read_scalar(const void* address, std::byte* pinned, const Platform& platform, StreamHandle stream) {
  T value{};
  platform.copy(pinned, address, sizeof(value), stream);
  platform.finish(stream);
  std::memcpy(&value, pinned, sizeof(value));
  return value;
}

class BranchRunner final : public ControlRunner {
 public:
  BranchRunner(const RunControl& step, const Program& program, const Platform& platform, plan::FaultWord* faults,
               const Arenas& arenas)
      : step_(step),
        program_(program),
        platform_(platform),
        branches_{Nested(step.programs[0], platform, faults, arenas),
                  Nested(step.programs[1], platform, faults, arenas)},
        pinned_(platform.allocate_pinned(1)) {}

  std::vector<const void*> run(std::span<const void* const> operands, Sizes& sizes, StreamHandle stream) override {
    Nested& taken = branches_[read_scalar<std::uint8_t>(operands[0], pinned_.get(), platform_, stream) != 0 ? 0 : 1];
    const std::vector<void*> outputs = taken.run(operands.subspan(1), memory_, sizes, stream);
    for (std::size_t i = 0; i < outputs.size(); ++i)
      bind_dimensions(program_.slots[step_.outputs[i]].shape, taken.dims(i), sizes);
    return {outputs.begin(), outputs.end()};
  }

  std::vector<const void*> record(std::span<const void* const> operands, Sizes& sizes, StreamHandle stream,
                                  plan::Recording& recording) override {
    // The branches' results have the same shapes, and so get the same memory.
    std::vector<void*> outputs;
    const auto body_of = [&](Nested& branch) {
      return [&] { outputs = branch.run(operands.subspan(1), memory_, sizes, stream, &recording); };
    };
    recording.add_branch(operands[0], body_of(branches_[0]), body_of(branches_[1]));
    return {outputs.begin(), outputs.end()};
  }

  void list_memory(std::vector<std::shared_ptr<const void>>& memory) const override {
    for (const Nested& branch : branches_) branch.list_memory(memory);
    for (const GrowingBuffer& buffer : memory_) memory.push_back(buffer.memory());
  }

 private:
  const RunControl& step_;
  const Program& program_;
  const Platform& platform_;
  std::array<Nested, 2> branches_;
  std::vector<GrowingBuffer> memory_;
  std::shared_ptr<std::byte> pinned_;
};

/// The rows of a loop so far. Their number is not known beforehand, so the memory doubles as it fills.
class Stack {
 public:
  void push(const void* row, const Dims& dims, std::size_t bytes, std::size_t position, const Platform& platform,
            StreamHandle stream) {
    if (position == 0) row_dims_ = dims;
    if (dims != row_dims_) {
      fail(ErrorCode::invalid_argument, "these inputs do not suit the model: a loop gives rows of the shapes {} and {}",
           format_dims(row_dims_), format_dims(dims));
    }
    if (bytes == 0) return;
    if ((position + 1) * bytes > capacity_) {
      capacity_ = 2 * (position + 1) * bytes;
      const std::shared_ptr<std::byte> old = std::exchange(memory_, platform.allocate(capacity_));
      if (position > 0) platform.copy(memory_.get(), old.get(), position * bytes, stream);
      platform.finish(stream);
    }
    platform.copy(memory_.get() + (position * bytes), row, bytes, stream);
  }

  const void* address(const Platform& platform) {
    if (!memory_) memory_ = platform.allocate(0);
    return memory_.get();
  }
  [[nodiscard]] const Dims& row_dims() const { return row_dims_; }

 private:
  std::shared_ptr<std::byte> memory_;
  std::size_t capacity_ = 0;
  Dims row_dims_;
};

class LoopRunner final : public ControlRunner {
 public:
  LoopRunner(const RunControl& step, const Program& program, const Platform& platform, plan::FaultWord* faults,
             const Arenas& arenas)
      : step_(step),
        program_(program),
        platform_(platform),
        faults_(faults),
        body_(step.programs[0], platform, faults, arenas),
        stacks_(step.outputs.size() - step.states),
        pinned_(platform.allocate_pinned(2 * sizeof(std::int64_t))),
        number_(platform.allocate(sizeof(std::int64_t))) {}

  std::vector<const void*> run(std::span<const void* const> operands, Sizes& sizes, StreamHandle stream) override {
    const auto most_steps = read_scalar<std::int64_t>(operands[0], pinned_.get(), platform_, stream);
    const void* condition = operands[1];
    std::vector<const void*> inputs(operands.begin() + 1, operands.end());
    inputs[0] = number_.get();
    for (int i = 0; i < step_.states; ++i)
      bind_result(i, evaluate(program_.slots[step_.inputs[2 + i]].shape, sizes), sizes);

    std::int64_t steps = 0;
    for (; steps < most_steps && read_scalar<std::uint8_t>(condition, pinned_.get(), platform_, stream) != 0; ++steps) {
      InterruptScope::poll();
      // After a fault the condition means nothing, and might never end the loop.
      if (faults_ != nullptr && faults_->is_set()) break;
      condition = take_step(steps, inputs, sizes, stream);
    }

    std::vector<const void*> results(inputs.begin() + 1, inputs.begin() + 1 + step_.states);
    for (Stack& stack : stacks_) {
      Dims dims = evaluate(program_.slots[step_.outputs[results.size()]].shape, sizes);
      dims.at(0) = steps;
      if (steps > 0) std::ranges::copy(stack.row_dims(), dims.begin() + 1);
      bind_result(results.size(), dims, sizes);
      results.push_back(stack.address(platform_));
    }
    return results;
  }

  std::vector<const void*> record(std::span<const void* const> operands, Sizes& sizes, StreamHandle stream,
                                  plan::Recording& recording) override {
    plan::LoopFrame frame{.most_steps = operands[0], .starts = operands[1], .step = number_.get(), .faults = faults_};
    std::vector<const void*> inputs(operands.begin() + 1, operands.end());
    inputs[0] = frame.step;
    std::vector<void*> results;
    recorded_results_.resize(step_.outputs.size());
    for (int i = 0; i < std::ssize(step_.outputs); ++i) {
      const ir::Type& type = program_.slots[step_.outputs[i]];
      const std::size_t bytes = byte_count(type.dtype, evaluate(type.shape, sizes));
      results.push_back(recorded_results_[i].fit(platform_, stream, bytes));
      if (i < step_.states) frame.first_states.push_back({results[i], std::exchange(inputs[1 + i], results[i]), bytes});
    }
    recording.add_loop(frame, [&] {
      const std::vector<void*> outputs = body_.run(inputs, memory_[0], sizes, stream, &recording);
      frame.goes_on = outputs[0];
      for (int i = 0; i < std::ssize(results); ++i) {
        (i < step_.states ? frame.next_states : frame.rows).push_back({results[i], outputs[1 + i], body_.bytes(1 + i)});
      }
    });
    return {results.begin(), results.end()};
  }

  void list_memory(std::vector<std::shared_ptr<const void>>& memory) const override {
    body_.list_memory(memory);
    for (const auto* buffers : {memory_.data(), &recorded_results_}) {
      for (const GrowingBuffer& buffer : *buffers) memory.push_back(buffer.memory());
    }
  }

 private:
  /// Points `inputs` at the next states, and gives the address of the next condition.
  const void* take_step(std::int64_t number, std::vector<const void*>& inputs, Sizes& sizes, StreamHandle stream) {
    // Reading the condition has just drained the stream, so the last step's copy from here is over.
    std::byte* staged = pinned_.get() + sizeof(number);
    std::memcpy(staged, &number, sizeof(number));
    platform_.copy(number_.get(), staged, sizeof(number), stream);
    const std::vector<void*> outputs = body_.run(inputs, memory_.at(number % 2), sizes, stream);
    for (int i = 0; i < step_.states; ++i) {
      inputs[1 + i] = outputs[1 + i];
      bind_result(i, body_.dims(1 + i), sizes);
    }
    for (std::size_t i = 0; i < stacks_.size(); ++i) {
      const std::size_t output = 1 + step_.states + i;
      stacks_[i].push(outputs[output], body_.dims(output), body_.bytes(output), number, platform_, stream);
    }
    return outputs[0];
  }

  void bind_result(std::size_t result, const Dims& dims, Sizes& sizes) const {
    bind_dimensions(program_.slots[step_.outputs[result]].shape, dims, sizes);
  }

  const RunControl& step_;
  const Program& program_;
  const Platform& platform_;
  plan::FaultWord* faults_;
  Nested body_;
  /// A step reads its states from one, and writes to the other.
  std::array<std::vector<GrowingBuffer>, 2> memory_;
  std::vector<Stack> stacks_;
  std::vector<GrowingBuffer> recorded_results_;
  std::shared_ptr<std::byte> pinned_;
  std::shared_ptr<std::byte> number_;
};

}  // namespace

std::unique_ptr<ControlRunner> make_control_runner(const RunControl& step, const Program& program,
                                                   const Platform& platform, plan::FaultWord* faults,
                                                   const Arenas& arenas) {
  if (step.is_loop()) return std::make_unique<LoopRunner>(step, program, platform, faults, arenas);
  return std::make_unique<BranchRunner>(step, program, platform, faults, arenas);
}

}  // namespace tiercel::detail
