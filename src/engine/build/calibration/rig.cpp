#include "engine/build/calibration/rig.h"

#include <cstring>

namespace tiercel::detail {
namespace {

class HookedInstance final : public plan::Instance {
 public:
  HookedInstance(std::unique_ptr<plan::Instance> inner, std::size_t segment, const Rig::Hook& hook)
      : inner_(std::move(inner)), segment_(segment), hook_(hook) {}

  void run(const plan::RunArguments& arguments) override { hook_(segment_, *inner_, arguments); }

 private:
  std::unique_ptr<plan::Instance> inner_;
  std::size_t segment_;
  const Rig::Hook& hook_;
};

class HookedExecutable final : public plan::Executable {
 public:
  HookedExecutable(std::shared_ptr<const plan::Executable> inner, std::size_t segment, const Rig::Hook& hook)
      : inner_(std::move(inner)), segment_(segment), hook_(hook) {}

  [[nodiscard]] std::unique_ptr<plan::Instance> instantiate() const override {
    return std::make_unique<HookedInstance>(inner_->instantiate(), segment_, hook_);
  }
  [[nodiscard]] std::vector<std::byte> serialize() const override { return inner_->serialize(); }
  [[nodiscard]] std::vector<plan::StepInfo> steps() const override { return inner_->steps(); }
  [[nodiscard]] std::size_t weight_bytes() const override { return inner_->weight_bytes(); }
  [[nodiscard]] std::size_t arena_bytes() const override { return inner_->arena_bytes(); }

 private:
  std::shared_ptr<const plan::Executable> inner_;
  std::size_t segment_;
  const Rig::Hook& hook_;
};

/// With the zeros from which a context starts each state.
Inputs with_first_state(const Model& model, Inputs inputs) {
  for (const TensorInfo& state : model.interface().state) {
    const Tensor zeros(state.dtype, state.profile ? state.profile->min : state.shape);
    std::memset(zeros.data(), 0, zeros.bytes());
    inputs.emplace(state.name, zeros);
  }
  return inputs;
}

}  // namespace

Array to_array(const Tensor& tensor) {
  const TensorView& view = tensor;
  return {view.dtype > DType::bfloat16 ? DType::uint8 : view.dtype, view.shape, {view.owner, tensor.data<std::byte>()}};
}

Choice choose_variant(Model& model, const Inputs& given) {
  const Inputs inputs = with_first_state(model, given);
  const std::vector<TensorInfo>& infos = model.general()->inputs;
  std::vector<Dims> shapes;
  shapes.reserve(infos.size());
  for (const TensorInfo& info : infos) shapes.push_back(inputs.at(info.name).shape);
  return model.choose(shapes, [&](std::size_t input) { return to_array(Tensor(inputs.at(infos[input].name)).to({})); });
}

Rig::Rig(const std::shared_ptr<Model>& model, const Inputs& given)
    : platform_(*model->target().platform), executor_(model), stream_(platform_.create_stream()) {
  const Inputs inputs = with_first_state(*model, given);
  std::vector<Binding> bindings;
  for (const TensorInfo& info : model->general()->inputs) {
    const TensorView& input = inputs.at(info.name);
    const std::shared_ptr<std::byte> memory = platform_.allocate(input.bytes());
    platform_.copy(memory.get(), input.data, input.bytes(), stream_.handle);
    platform_.finish(stream_.handle);
    bindings.push_back({true, memory.get(), input.bytes(), input.shape, memory});
  }

  // The copy shares the compiled segments with the engine, so its kernels, weights and placement are the engine's.
  Choice choice = choose_variant(*model, inputs);
  const auto hooked = std::make_shared<Variant>(*choice.variant);
  for (RunSegment* segment : segments_of(hooked->program)) {
    executables_.push_back(segment->executable);
    segment->executable = std::make_shared<HookedExecutable>(segment->executable, executables_.size() - 1, hook_);
  }
  request_.emplace(*model, std::move(bindings), std::vector<Binding>(hooked->outputs.size())).choice = {
      hooked, std::move(choice.sizes)};
  request_->is_diagnostic = true;
}

std::vector<plan::StepInfo> Rig::steps(std::size_t segment) const {
  return executables_[segment]->steps_at(request_.value().choice.sizes);
}

Rig::~Rig() = default;

void Rig::run(Hook hook, int count) {
  hook_ = std::move(hook);
  platform_.create_lane()->run_now([&] {
    for (int run = 0; run < count; ++run) executor_.run(request_.value(), stream_.handle);
  });
  platform_.finish(stream_.handle);
}

Array Rig::download(const void* address, DType dtype, Dims dims) const {
  Array array(dtype, std::move(dims));
  platform_.copy(array.data(), address, array.bytes(), stream_.handle);
  platform_.finish(stream_.handle);
  return array;
}

void Rig::upload(void* address, const Array& array) const {
  platform_.copy(address, array.data(), array.bytes(), stream_.handle);
  platform_.finish(stream_.handle);
}

}  // namespace tiercel::detail
