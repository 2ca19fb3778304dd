#include "engine/build/calibration/plain_backend.h"

#include <algorithm>

#include "core/fail.h"
#include "ir/reference/reference.h"

namespace tiercel::detail {
namespace {

class PlainInstance final : public plan::Instance {
 public:
  explicit PlainInstance(const ir::Graph& graph) : graph_(graph) {}

  void run(const plan::RunArguments& arguments) override {
    std::vector<Array> inputs;
    for (const ir::Value* input : graph_.inputs()) {
      const auto* given = static_cast<const std::byte*>(arguments.inputs[inputs.size()]);
      const Array& array = inputs.emplace_back(input->dtype, evaluate(input->shape, arguments.sizes));
      std::copy_n(given, array.bytes(), array.data());
    }
    const std::vector<Array> outputs = ir::evaluate(graph_, inputs, {arguments.sizes.begin(), arguments.sizes.end()});
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      std::copy_n(outputs[i].data(), outputs[i].bytes(), static_cast<std::byte*>(arguments.outputs[i]));
    }
  }

 private:
  const ir::Graph& graph_;
};

class PlainExecutable final : public plan::Executable {
 public:
  explicit PlainExecutable(ir::Graph graph) : graph_(std::move(graph)) {}

  [[nodiscard]] std::unique_ptr<plan::Instance> instantiate() const override {
    return std::make_unique<PlainInstance>(graph_);
  }
  [[nodiscard]] std::vector<std::byte> serialize() const override { return {}; }
  [[nodiscard]] std::vector<plan::StepInfo> steps() const override { return {}; }
  [[nodiscard]] std::size_t weight_bytes() const override { return 0; }
  [[nodiscard]] std::size_t arena_bytes() const override { return 0; }

 private:
  ir::Graph graph_;
};

class PlainBackend final : public plan::Backend {
 public:
  [[nodiscard]] ir::Graph optimize(const ir::Graph& graph, const plan::CompileOptions& /*options*/) const override {
    return with_outputs(graph, graph.outputs);
  }
  std::unique_ptr<plan::Executable> compile(const ir::Graph& graph, const plan::CompileOptions& options) override {
    return std::make_unique<PlainExecutable>(optimize(graph, options));
  }
  std::unique_ptr<plan::Executable> restore(std::span<const std::byte> /*plan*/) override {
    fail(ErrorCode::unsupported, "a reference keeps no plan");
  }
};

}  // namespace

std::unique_ptr<plan::Backend> make_plain_backend() { return std::make_unique<PlainBackend>(); }

ir::Graph with_outputs(const ir::Graph& graph, std::span<const ir::Value* const> outputs) {
  ir::Graph copy;
  copy.requirements = graph.requirements;
  std::vector<ir::Value*> copies(graph.value_count());
  for (const ir::Value* input : graph.inputs()) copies[input->id] = copy.add_input(input->dtype, input->shape);
  for (const auto& node : graph.nodes()) {
    if (std::holds_alternative<ir::Input>(node->op)) continue;
    std::vector<ir::Value*> operands;
    operands.reserve(node->operands.size());
    for (const ir::Value* operand : node->operands) operands.push_back(copies[operand->id]);
    ir::Node* added = copy.append(node->op, std::move(operands), node->origins);
    for (const ir::Value& result : node->results) copies[result.id] = &added->results[result.result];
  }
  for (const ir::Value* output : outputs) copy.outputs.push_back(copies[output->id]);
  copy.remove_dead_nodes();
  return copy;
}

}  // namespace tiercel::detail
