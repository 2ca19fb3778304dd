#include "engine/plugins/plugin_trial.h"

#include <algorithm>
#include <chrono>
#include <random>

#include "core/errors.h"
#include "engine/run/runner.h"
#include "plugin/lower.h"

namespace tiercel::detail {
namespace {

/// Floats fall in [-1, 1). All else is zero, since an integer may be an index.
Array made_up_input(const ir::Type& type) {
  constexpr std::int64_t kPeriod = 4099;
  Array array(type.dtype, evaluate(type.shape, {}));
  std::minstd_rand random;
  std::uniform_real_distribution<double> uniform(-1, 1);
  const std::int64_t count = std::min(kPeriod, array.size());
  for (std::int64_t i = 0; i < count; ++i) array.set(i, is_float(type.dtype) ? Scalar(uniform(random)) : Scalar(0));
  for (std::size_t done = count * item_size(type.dtype); done < array.bytes(); done *= 2) {
    std::copy_n(array.data(), std::min(done, array.bytes() - done), array.data() + done);
  }
  return array;
}

/// Calls `time_runs` for long enough to be steady, and no longer.
double fastest_round(const std::function<double(int runs)>& time_runs) {
  constexpr double kMicrosecondsARound = 1000;
  constexpr double kMostMicroseconds = 50'000;
  constexpr int kMostRounds = 5;
  time_runs(1);  // The first run compiles and allocates.
  double best = time_runs(1);
  const int runs = static_cast<int>(std::clamp(kMicrosecondsARound / best, 1.0, 100.0));
  for (int round = 0; round < kMostRounds && round * best < kMostMicroseconds; ++round) {
    best = std::min(best, time_runs(runs));
  }
  return best;
}

}  // namespace

Program compile_trial(const plugin::Call& call, const PluginSite& site, const CompileSegment& compile) {
  const plugin::Signature& signature = call.signature;
  const Dims opt = evaluate(signature.with_counts(to_shape(site.sizes), &plugin::Signature::Count::opt), {});
  ir::Graph graph;
  ir::Builder builder(graph);
  std::vector<ir::Value*> operands;
  for (const ir::Type& input : signature.inputs) {
    const std::optional<Array>& constant = site.constants[operands.size()];
    const DType dtype = site.stored_as[operands.size()];
    operands.push_back(constant ? builder.constant(*constant)
                                : graph.add_input(dtype, to_shape(evaluate(input.shape, opt))));
  }
  const std::vector<ir::Value*> results = plugin::append_call(builder, std::make_shared<const plugin::Call>(call),
                                                              signature.with_counts(to_shape(site.sizes)), operands,
                                                              std::span(site.stored_as).subspan(operands.size()));
  for (std::size_t i = 0; i < results.size(); ++i) {
    const plugin::Signature::Output& output = signature.outputs[i];
    ir::Value* result = results[i];
    if (result->made_by<ir::Plugin>() != nullptr) continue;  // It needs no conversion, so nothing follows.
    if (signature.depends_on_data(output.type.shape)) {
      const Expr room = product(result->shape);
      const Expr count = std::max<std::int64_t>(product(output.type.shape).evaluate(opt), 0);
      result = builder.slice(builder.reshape(result, {room}), 0, 0, min(count, room));
    }
    graph.outputs.push_back(result);
  }
  for (const auto& node : graph.nodes()) {
    // That keeps it in the graph although no output needs it.
    if (auto* op = std::get_if<ir::Plugin>(&node->op)) op->updates_input = true;
  }
  graph.remove_dead_nodes();
  plugin::allow_overwriting(graph, true);
  return compile_program(graph, compile);
}

double time_trial(const Program& trial, const Platform& platform) {
  const OwnedStream stream = platform.device().kind == DeviceKind::cpu ? OwnedStream() : platform.create_stream();
  std::vector<std::shared_ptr<std::byte>> memory;
  const auto allocate = [&](const ir::Type& type) {
    return memory.emplace_back(platform.allocate(byte_count(type.dtype, evaluate(type.shape, {})))).get();
  };
  std::vector<const void*> inputs;
  for (const ir::Type& type : std::span(trial.slots).first(trial.input_count)) {
    const Array values = made_up_input(type);
    std::byte* address = allocate(type);
    platform.copy(address, values.data(), values.bytes(), stream.handle);
    platform.finish(stream.handle);
    inputs.push_back(address);
  }
  std::vector<void*> outputs;
  outputs.reserve(trial.last.outputs.size());
  for (const int slot : trial.last.outputs) outputs.push_back(allocate(trial.slots[slot]));

  Runner runner(trial, platform);
  Sizes sizes;
  const auto time_runs = [&](int runs) {
    const auto start = std::chrono::steady_clock::now();
    for (int run = 0; run < runs; ++run) {
      runner.begin(inputs, sizes, stream.handle);
      runner.finish(outputs, sizes, stream.handle);
    }
    platform.finish(stream.handle);
    return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count() / runs;
  };
  double microseconds = 0;
  try {
    platform.create_lane()->run_now([&] { microseconds = fastest_round(time_runs); });
  } catch (const Error&) {
    platform.finish(stream.handle);  // What is queued still uses the memory.
    throw;
  }
  return microseconds;
}

}  // namespace tiercel::detail
