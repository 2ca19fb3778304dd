#include "tiercel/context.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "core/system/background.h"
#include "device/access.h"
#include "engine/build/calibration/repair.h"
#include "engine/run/executor.h"
#include "engine/run/fault_watch.h"
#include "engine/run/states.h"
#include "engine/run/transfers.h"

namespace tiercel {

using detail::Binding;
using detail::label;

namespace {

/// A request with all that running it needs, so that it can outlive its context.
class Run final : public detail::Work {
 public:
  Run(const detail::Model& model, std::shared_ptr<detail::Executor> executor, const detail::States& states,
      detail::Request request)
      : model_(model),
        executor_(std::move(executor)),
        request_(std::move(request)),
        state_shapes_(states.shapes_after(request_)) {}

  void run(StreamHandle stream) override {
    executor_->run(request_, stream);
    if (!state_shapes_.empty()) detail::States::check_results(model_, request_, state_shapes_);
  }
  [[nodiscard]] std::vector<std::shared_ptr<const void>> replaceable_memory() const override {
    return executor_->replaceable_memory();
  }
  /// For the latest run, once it has ended.
  const TensorView& result(std::size_t position) {
    executor_->trim(request_);
    return request_.results[position];
  }
  [[nodiscard]] const detail::Request& request() const { return request_; }
  [[nodiscard]] const std::vector<Dims>& state_shapes() const { return state_shapes_; }

 private:
  const detail::Model& model_;  ///< The executor keeps it alive.
  std::shared_ptr<detail::Executor> executor_;
  detail::Request request_;
  std::vector<Dims> state_shapes_;
};

std::optional<std::size_t> position_of(const std::vector<TensorInfo>& tensors, std::string_view name) {
  const auto found = std::ranges::find(tensors, name, &TensorInfo::name);
  return found == tensors.end() ? std::nullopt : std::optional<std::size_t>(found - tensors.begin());
}

std::string names_of(const std::vector<TensorInfo>& tensors) {
  std::string names;
  for (const TensorInfo& tensor : tensors) names += fmt::format("{}'{}'", names.empty() ? "" : ", ", tensor.name);
  return names.empty() ? "none" : names;
}

bool is_fixed(const TensorInfo& info) { return info.has_rank && std::ranges::count(info.shape, -1) == 0; }

}  // namespace

struct Context::State {
  /// Holds the context for one call.
  class Lock {
   public:
    explicit Lock(State* state) : state_(state) {
      if (state == nullptr) fail(ErrorCode::invalid_argument, "this context has been moved from");
      if (state->busy.exchange(true, std::memory_order_acquire)) {
        fail(ErrorCode::busy, "another thread is using this context; give each thread its own, or use a ContextPool");
      }
    }
    Lock(const Lock&) = delete;
    Lock& operator=(const Lock&) = delete;
    ~Lock() { state_->busy.store(false, std::memory_order_release); }

   private:
    State* state_;
  };

  struct Port {
    const TensorInfo& info;
    Binding& binding;
    std::size_t position;
  };

  State(const std::shared_ptr<detail::Model>& shared_model, detail::Arenas arenas)
      : model(shared_model),
        general(*model->general()),
        platform(*model->target().platform),
        executor(std::make_shared<detail::Executor>(model, std::move(arenas))),
        transfers(platform, general),
        lane(platform.create_lane()),
        inputs(general.inputs.size()),
        outputs(general.outputs.size()),
        states(*model, inputs, outputs),
        watch(executor->faults(), platform.device().kind, !model->interface().links.empty()) {
    for (std::size_t position = 0; position < inputs.size(); ++position) {
      if (is_fixed(general.inputs[position])) inputs[position].shape = general.inputs[position].shape;
    }
  }

  /// Among the inputs or the outputs. A state is not for the caller to name.
  [[nodiscard]] std::optional<std::size_t> find(const std::vector<TensorInfo>& side, std::string_view name) const {
    const std::optional<std::size_t> position = position_of(side, name);
    if (position && states.holds(side[*position])) {
      fail(ErrorCode::invalid_argument, "the context keeps '{}' as state; leave it out, or use state() and reset()",
           name);
    }
    return position;
  }

  [[nodiscard]] std::size_t require(const std::vector<TensorInfo>& side, std::string_view name) const {
    if (const auto position = find(side, name)) return *position;
    const bool is_input = &side == &general.inputs;
    fail(ErrorCode::invalid_argument, "the engine has no {0} '{1}'; its {0}s are {2}", is_input ? "input" : "output",
         name, names_of(is_input ? model->interface().inputs : model->interface().outputs));
  }

  Port port(std::string_view name) {
    if (const auto input = find(general.inputs, name)) return {general.inputs[*input], inputs[*input], *input};
    if (const auto output = find(general.outputs, name)) {
      return {general.outputs[*output], outputs[*output], *output};
    }
    fail(ErrorCode::invalid_argument, "the engine has no tensor '{}'; its inputs are {} and its outputs are {}", name,
         names_of(model->interface().inputs), names_of(model->interface().outputs));
  }

  void bindings_changed() {
    if (!current) return;  // Nothing has been queued since the last change.
    current = nullptr;
    lane->release_ended();
  }

  StreamHandle own_stream() {
    if (stream_depth != detail::fork_depth()) {
      stream = platform.create_stream();
      stream_depth = detail::fork_depth();
    }
    return stream.handle;
  }

  [[nodiscard]] std::vector<Dims> input_shapes() const {
    std::vector<Dims> shapes;
    shapes.reserve(inputs.size());
    for (std::size_t position = 0; position < inputs.size(); ++position) {
      const std::optional<Dims>& shape = inputs[position].shape;
      if (!shape) {
        fail(ErrorCode::invalid_argument,
             "{} has dynamic dimensions and no shape yet; bind a tensor, or call set_shape",
             label(general.inputs[position]));
      }
      shapes.push_back(*shape);
    }
    return shapes;
  }

  std::shared_ptr<Run> make_run() {
    for (std::size_t position = 0; position < inputs.size(); ++position) {
      if (!inputs[position].is_bound) {
        fail(ErrorCode::invalid_argument, "{} is not bound; call bind or bind_address",
             label(general.inputs[position]));
      }
    }
    static_cast<void>(input_shapes());
    states_moved = false;
    return detail::guarded([&] {
      detail::Request request(*model, inputs, outputs);
      request.trims_later = model->interface().links.empty();
      return std::make_shared<Run>(*model, executor, states, std::move(request));
    });
  }

  /// Deals with the faults of queued runs, and throws one that no completion has given to the caller.
  void attend_to_faults() {
    if (!watch.has_findings()) return;
    std::optional<Error> untold;
    for (auto& [fault, error] : watch.take_findings(*lane)) {
      if (fault.kind == ir::Fault::Kind::overflow) overflow = {fault, queued_edition};
      if (fault.kind == ir::Fault::Kind::room) executor->note_excess();
      if (!untold) untold = std::move(error);
    }
    if (!model->interface().links.empty()) reset_states();
    if (untold) throw Error(*untold);
  }

  void reset_states() {
    states_moved = true;
    detail::guarded([&] { states.reset(); });
  }

  /// Lets all queued runs end.
  void drain() {
    detail::Access::completion(latest_signal).settle();
    lane->drain();
  }

  /// Widens what overflowed last, judging by the request's inputs.
  std::vector<detail::Pin> repair(const detail::Request& request, StreamHandle on) {
    platform.finish(on);
    Inputs sample;
    for (std::size_t position = 0; position < inputs.size(); ++position) {
      const TensorInfo& info = general.inputs[position];
      if (states.holds(info) && !model->adapters().state.contains(info.name)) continue;
      const TensorView input(request.inputs[position].address, info.dtype, request.shapes[position], platform.device());
      sample[info.name] = Tensor(input).to({});
    }
    const auto [fault, edition] = *std::exchange(overflow, std::nullopt);
    return detail::guarded([&] { return detail::repair(*model, edition, fault, sample); });
  }

  Completion enqueue(StreamHandle on) {
    attend_to_faults();
    if (overflow) detail::announce_repair(*model, repair(make_run()->request(), on));
    if (!current || states_moved || current->request().edition != model->edition()) {
      current = nullptr;
      current = make_run();
    }
    queued_edition = current->request().edition;
    latest_signal = nullptr;
    try {
      const auto seated = model->gate().enter(*seat);
      latest_signal = detail::guarded([&] { return watch.submit(*lane, on, current); });
      if (platform.device().kind != DeviceKind::cpu) model->gate().note_run(*seat, latest_signal, queued_edition);
    } catch (...) {
      latest = nullptr;
      attend_to_faults();
      throw;
    }
    latest = current;
    if (states.has_rings() && latest_signal->is_captured()) {
      fail(ErrorCode::unsupported,
           "a run that keeps a camera's history cannot be captured into a CUDA graph, since it uses another slot each "
           "time; enqueue it directly, which launches one graph");
    }
    states_moved = states.advance(current->state_shapes());
    return detail::Access::completion(latest_signal);
  }

  /// Whether `enqueue` would only launch the latest run again.
  [[nodiscard]] bool is_steady() const {
    if (!current || current != latest || overflow || watch.has_findings() || executor->has_excess()) return false;
    const detail::Request& request = current->request();
    if (request.edition != model->edition() || states_moved) return false;
    return platform.device().kind == DeviceKind::cpu ||
           (request.choice.variant && request.choice.variant->program.steps.empty() && !request.waited_for_counts);
  }

  const TensorView& latest_result(std::size_t position) const {
    // A captured run has no end to wait for, but where its outputs will be is known.
    if (!latest_signal->is_captured()) latest_signal->wait_unless_interrupted();
    return latest->result(position);
  }

  /// The tensors in the engine's order, with null for each state.
  [[nodiscard]] std::vector<const TensorView*> check_inputs(const Inputs& given) const {
    std::vector<const TensorView*> tensors(inputs.size());
    for (const auto& [name, tensor] : given) {
      const std::size_t position = require(general.inputs, name);
      detail::check_tensor(general.inputs[position], tensor);
      if (tensor.device.kind != DeviceKind::cpu) check_device(general.inputs[position], tensor);
      tensors[position] = &tensor;
    }
    for (std::size_t position = 0; position < tensors.size(); ++position) {
      if (tensors[position] != nullptr || states.holds(general.inputs[position])) continue;
      fail(ErrorCode::invalid_argument, "{} is missing; the engine's inputs are {}", label(general.inputs[position]),
           names_of(model->interface().inputs));
    }
    return tensors;
  }

  void check_device(const TensorInfo& info, const TensorView& tensor) const {
    if (tensor.device == platform.device()) return;
    fail(ErrorCode::invalid_argument, "the tensor for {} is on {}, but the engine is on {}; {}", label(info),
         to_string(tensor.device), to_string(platform.device()),
         tensor.device.kind == DeviceKind::cpu ? "move it there, or use infer" : "move it there");
  }

  detail::Request request_for(const std::vector<const TensorView*>& tensors, StreamHandle on) {
    std::vector<Binding> bindings;
    bindings.reserve(tensors.size());
    for (std::size_t position = 0; position < tensors.size(); ++position) {
      if (tensors[position] == nullptr) {
        bindings.push_back(inputs[position]);
        continue;
      }
      const TensorView& tensor = *tensors[position];
      bindings.push_back({true, is_uploaded(&tensor) ? transfers.upload(position, tensor, on) : tensor.data,
                          tensor.bytes(), tensor.shape, nullptr, tensor.read_only});
    }
    std::vector<Binding> targets(outputs.size());
    for (const detail::StateLink& link : model->interface().links) targets[link.output] = outputs[link.output];
    detail::Request request(*model, std::move(bindings), std::move(targets));
    request.wants_new_outputs = platform.device().kind == DeviceKind::cpu;
    request.guards_states = !model->interface().links.empty();
    transfers.share_outputs(request);
    return request;
  }

  /// Throws the fault that the run on `on` has met, unless it is an overflow that a second run can do without.
  bool must_run_again(const Run& run, const std::vector<const TensorView*>& tensors) {
    plan::FaultWord& word = *executor->faults();
    const std::optional<ir::Fault> fault = word.read();
    if (!fault) return false;
    word.clear();
    if (fault->kind != ir::Fault::Kind::overflow || !model->target().repairs) throw fault->error();
    overflow = {*fault, run.request().edition};
    for (std::size_t position = 0; position < tensors.size(); ++position) {
      if (executor->updated(position) && !is_uploaded(tensors[position])) throw fault->error();
    }
    return true;
  }

  [[nodiscard]] bool is_uploaded(const TensorView* tensor) const {
    return tensor != nullptr && tensor->device != platform.device();
  }

  /// Gives nothing where the model must be repaired first.
  std::optional<std::vector<Tensor>> try_to_infer(const std::vector<const TensorView*>& tensors, StreamHandle on) {
    Run run(*model, executor, states, request_for(tensors, on));
    std::vector<Tensor> results;
    try {
      const auto seated = model->gate().enter(*seat);
      lane->run_now([&] { run.run(on); });
      executor->wait_for_loops(on);
      std::vector<TensorView> views;
      views.reserve(outputs.size());
      for (std::size_t position = 0; position < outputs.size(); ++position) {
        if (!states.holds(general.outputs[position])) views.push_back(run.request().results[position]);
      }
      results = run.request().wants_new_outputs ? std::vector<Tensor>(views.begin(), views.end())
                                                : transfers.download(views, on);
    } catch (const Error& error) {
      platform.finish(on);
      if (error.code() == ErrorCode::invalid_argument && must_run_again(run, tensors)) return std::nullopt;
      throw;
    }
    if (must_run_again(run, tensors)) return std::nullopt;

    states_moved |= states.advance(run.state_shapes());
    for (std::size_t position = 0; position < tensors.size(); ++position) {
      // What a plugin changed in place goes back to where it was uploaded from.
      if (!is_uploaded(tensors[position]) || !executor->updated(position)) continue;
      platform.copy(tensors[position]->data, run.request().inputs[position].address, tensors[position]->bytes(), on);
      platform.finish(on);
    }
    return results;
  }

  std::vector<Tensor> infer(const std::vector<const TensorView*>& tensors, StreamHandle on) {
    std::vector<detail::Pin> widened;
    while (true) {
      if (overflow) std::ranges::copy(repair(request_for(tensors, on), on), std::back_inserter(widened));
      if (std::optional<std::vector<Tensor>> results = try_to_infer(tensors, on)) {
        detail::announce_repair(*model, widened);
        return std::move(*results);
      }
    }
  }

  std::shared_ptr<detail::Model> model;
  const detail::Variant& general;
  const detail::Platform& platform;
  std::shared_ptr<detail::Executor> executor;
  detail::Transfers transfers;
  detail::OwnedStream stream;
  int stream_depth = -1;  ///< The `fork_depth` at which `stream` was made.
  std::unique_ptr<detail::Lane> lane;
  std::atomic<bool> busy = false;
  std::shared_ptr<detail::RunGate::Seat> seat = model->gate().add_seat();

  std::vector<Binding> inputs;
  std::vector<Binding> outputs;
  detail::States states;
  bool states_moved = false;     ///< Whether their bindings have changed since `current` was made.
  std::shared_ptr<Run> current;  ///< The Run of what is bound now, once that has been checked.
  std::shared_ptr<Run> latest;   ///< The Run whose outputs `output` gives.
  std::shared_ptr<detail::Signal> latest_signal;

  detail::FaultWatch watch;
  int queued_edition = 0;                             ///< The model's, in the latest queued run.
  std::optional<std::pair<ir::Fault, int>> overflow;  ///< One that the next run must repair, with its edition.
};

Context::Context(const std::shared_ptr<detail::Model>& model, std::shared_ptr<detail::SharedBlock> block)
    : state_(std::make_unique<State>(model, detail::Arenas(std::move(block)))) {}
Context::Context(Context&& other) noexcept = default;
Context& Context::operator=(Context&& other) noexcept = default;
Context::~Context() = default;

Outputs Context::infer(const Inputs& inputs) {
  const State::Lock lock(state_.get());
  State& state = *state_;
  const std::vector<const TensorView*> tensors = state.check_inputs(inputs);
  const StreamHandle stream = state.platform.device().kind == DeviceKind::cpu ? 0 : state.own_stream();
  state.drain();
  state.attend_to_faults();
  state.latest = nullptr;
  std::vector<Tensor> results;
  try {
    results = detail::guarded([&] { return state.infer(tensors, stream); });
  } catch (...) {
    state.platform.finish(stream);  // Copies from the caller's memory may still be queued.
    state.executor->faults()->clear();
    throw;
  }
  Outputs outputs;
  for (std::size_t position = 0; position < results.size(); ++position) {
    outputs.emplace(state.model->interface().outputs[position].name, std::move(results[position]));
  }
  return outputs;
}

void Context::bind(std::string_view name, const TensorView& tensor) {
  const State::Lock lock(state_.get());
  const auto [info, binding, position] = state_->port(name);
  detail::check_tensor(info, tensor, info.is_input || state_->general.needs.empty());
  void* shared = tensor.device.kind == DeviceKind::cpu ? state_->platform.shared_address(tensor.data) : nullptr;
  if (shared == nullptr) state_->check_device(info, tensor);
  void* address = shared != nullptr ? shared : tensor.data;
  if (!info.is_input && tensor.read_only) {
    fail(ErrorCode::invalid_argument, "the tensor for {} is read-only", label(info));
  }
  std::size_t capacity = tensor.bytes();
  if (capacity > 0) capacity = std::min(capacity, state_->platform.check_address(address, name));
  binding = {true, address, capacity, tensor.shape, tensor.owner, tensor.read_only};
  state_->bindings_changed();
}

void Context::bind_address(std::string_view name, void* address) {
  const State::Lock lock(state_.get());
  const auto [info, binding, position] = state_->port(name);
  const std::size_t capacity = address == nullptr ? 0 : state_->platform.check_address(address, name);
  if (binding.is_bound && binding.address == address && binding.capacity == capacity && !binding.owner &&
      (info.is_input || !binding.shape)) {
    return;
  }
  binding = {true, address, capacity, info.is_input ? binding.shape : std::nullopt, nullptr};
  state_->bindings_changed();
}

void Context::set_shape(std::string_view name, const Dims& shape) {
  const State::Lock lock(state_.get());
  const std::size_t position = state_->require(state_->general.inputs, name);
  Binding& binding = state_->inputs[position];
  if (binding.shape == shape) return;
  detail::check_shape(state_->general.inputs[position], shape);
  binding.shape = shape;
  state_->bindings_changed();
}

Dims Context::shape(std::string_view name) {
  const State::Lock lock(state_.get());
  State& state = *state_;
  const auto [info, binding, position] = state.port(name);
  if (info.is_input) return binding.shape.value_or(info.shape);
  if (state.general.needs.empty() && is_fixed(info)) return info.shape;

  const std::vector<Dims> shapes = state.input_shapes();
  const auto [variant, sizes] = detail::guarded([&] { return state.model->choose(shapes, nullptr); });
  Dims shape = variant ? variant->predict_output(position, sizes) : Dims(info.shape.size(), -1);
  const bool depends_on_data = !variant || std::ranges::count(shape, -1) > 0;
  return depends_on_data && state.latest && state.latest == state.current ? state.latest_result(position).shape : shape;
}

Completion Context::enqueue() {
  const State::Lock lock(state_.get());
  return state_->enqueue(state_->own_stream());
}

Completion Context::enqueue(StreamHandle stream) {
  const State::Lock lock(state_.get());
  return state_->enqueue(stream);
}

Completion Context::enqueue(const Stream& stream) {
  const State::Lock lock(state_.get());
  if (stream.device() != state_->platform.device()) {
    fail(ErrorCode::invalid_argument, "the stream is on {}, but the engine is on {}", to_string(stream.device()),
         to_string(state_->platform.device()));
  }
  return state_->enqueue(stream.handle());
}

std::optional<Completion> Context::try_enqueue(StreamHandle stream) {
  const State::Lock lock(state_.get());
  if (!state_->is_steady()) return std::nullopt;
  return state_->enqueue(stream);
}

Tensor Context::output(std::string_view name) {
  const State::Lock lock(state_.get());
  const std::size_t position = state_->require(state_->general.outputs, name);
  if (!state_->latest) fail(ErrorCode::invalid_argument, "output '{}' has no value yet; call enqueue first", name);
  const Tensor result(state_->latest_result(position));
  state_->attend_to_faults();
  return result;
}

Tensor Context::state(std::string_view input) {
  const State::Lock lock(state_.get());
  const std::vector<TensorInfo>& all = state_->model->interface().state;
  const std::optional<std::size_t> number = position_of(all, input);
  if (!number)
    fail(ErrorCode::invalid_argument, "the engine has no state '{}'; its states are {}", input, names_of(all));
  state_->drain();
  state_->attend_to_faults();
  return Tensor(state_->states.current(*number));
}

void Context::reset() {
  const State::Lock lock(state_.get());
  state_->drain();
  state_->reset_states();
  state_->attend_to_faults();
}

}  // namespace tiercel
