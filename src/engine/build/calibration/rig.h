#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "engine/run/executor.h"

namespace tiercel::detail {

/// The elements of a host tensor, which it shares. ONNX's types below 16 bits appear as their bytes.
Array to_array(const Tensor& tensor);

/// The variant that runs on inputs that `Context::infer` has accepted.
Choice choose_variant(Model& model, const Inputs& inputs);

/// Runs a model's own plan on fixed inputs, as a context does, but hands each run of a segment to a hook.
class Rig {
 public:
  /// `segment` counts as `segments_of` does. The hook must run the instance once.
  using Hook = std::function<void(std::size_t segment, plan::Instance&, const plan::RunArguments&)>;

  /// `Context::infer` must have accepted the inputs.
  Rig(const std::shared_ptr<Model>& model, const Inputs& inputs);
  Rig(const Rig&) = delete;
  Rig& operator=(const Rig&) = delete;
  ~Rig();

  /// By segment.
  [[nodiscard]] const std::vector<std::shared_ptr<const plan::Executable>>& executables() const { return executables_; }
  /// Those that a segment takes on these inputs.
  [[nodiscard]] std::vector<plan::StepInfo> steps(std::size_t segment) const;

  /// Runs the model `count` times, and waits for the last.
  void run(Hook hook, int count = 1);

  /// For a hook: copies between the host and the device, and waits.
  [[nodiscard]] Array download(const void* address, DType dtype, Dims dims) const;
  void upload(void* address, const Array& array) const;

 private:
  Hook hook_;
  std::vector<std::shared_ptr<const plan::Executable>> executables_;
  const Platform& platform_;
  Executor executor_;
  OwnedStream stream_;
  std::optional<Request> request_;
};

}  // namespace tiercel::detail
