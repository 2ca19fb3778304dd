#include "engine/build/calibration/twin.h"

namespace tiercel::detail {
namespace {

class TwinBackend final : public plan::Backend {
 public:
  TwinBackend(const plan::Backend& other, Twin::Compile compile, std::shared_ptr<Twin::Segments> segments)
      : other_(other), compile_(std::move(compile)), segments_(std::move(segments)) {}

  [[nodiscard]] ir::Graph optimize(const ir::Graph& graph, const plan::CompileOptions& options) const override {
    return other_.optimize(graph, options);
  }

  std::unique_ptr<plan::Executable> compile(const ir::Graph& graph, const plan::CompileOptions& options) override {
    ir::Graph planned = optimize(graph, options);
    std::unique_ptr<plan::Executable> executable = compile_(graph, planned, options);
    (*segments_)[executable.get()] = {std::move(planned), options};
    return executable;
  }

  std::unique_ptr<plan::Executable> restore(std::span<const std::byte> /*plan*/) override {
    fail(ErrorCode::unsupported, "a reference keeps no plan");
  }

  [[nodiscard]] std::int64_t most_recurrent_weights() const override { return other_.most_recurrent_weights(); }

 private:
  const plan::Backend& other_;
  Twin::Compile compile_;
  std::shared_ptr<Twin::Segments> segments_;
};

}  // namespace

Twin::Twin(const Portable& portable, const plan::Backend& other, const Compile& compile, DeviceKind device) {
  const auto make_backend = [&other, compile, segments = segments_] {
    return std::make_unique<TwinBackend>(other, compile, segments);
  };
  model_ = std::make_shared<Model>(
      EngineFile{portable, {.device = "cpu"}}, portable.name,
      Target{.platform = cpu_platform(), .repairs = false, .imitates = device, .make_backend = make_backend}, nullptr);
}

Outputs Twin::infer(const Inputs& inputs) const {
  return EngineAccess::engine(model_).create_context().infer(copies_of(inputs));
}

Inputs copies_of(const Inputs& inputs) {
  Inputs copies;
  for (const auto& [name, tensor] : inputs) copies[name] = Tensor(tensor).to({});
  return copies;
}

std::vector<const ir::Value*> values_of(const ir::Graph& graph) {
  std::vector<const ir::Value*> values(graph.value_count());
  for (const auto& node : graph.nodes()) {
    for (const ir::Value& value : node->results) values[value.id] = &value;
  }
  return values;
}

}  // namespace tiercel::detail
