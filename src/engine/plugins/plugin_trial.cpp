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
Array made_up_input(const ir::Type& type, unsigned seed) {
  constexpr std::int64_t kPeriod = 4099;
  Array array(type.dtype, evaluate(type.shape, {}));
  std::minstd_rand random(seed);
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

/// A trial with its memory.
class Bench {
 public:
  Bench(const Program& trial, const Platform& platform)
      : trial_(trial),
        platform_(platform),
        stream_(platform.device().kind == DeviceKind::cpu ? OwnedStream() : platform.create_stream()),
        runner_(trial, platform, nullptr) {
    for (const ir::Type& type : std::span(trial.slots).first(trial.input_count)) inputs_.push_back(allocate(type));
    for (const int slot : trial.last.outputs) outputs_.push_back(allocate(trial.slots[slot]));
  }

  void make_up_inputs(unsigned seed) {
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      const Array values = made_up_input(trial_.slots[i], seed);
      copy(memory_[i].get(), values.data(), values.bytes());
    }
  }

  /// Gives the microseconds of each.
  double run(int runs) {
    double microseconds = 0;
    try {
      platform_.create_lane()->run_now([&] {
        const auto start = std::chrono::steady_clock::now();
        for (int run = 0; run < runs; ++run) {
          runner_.begin(inputs_, sizes_, stream_.handle);
          runner_.finish(outputs_, sizes_, stream_.handle);
        }
        platform_.finish(stream_.handle);
        microseconds = std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
      });
    } catch (const Error&) {
      platform_.finish(stream_.handle);  // What is queued still uses the memory.
      throw;
    }
    return microseconds / runs;
  }

  void append_outputs(std::vector<Array>& arrays) {
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      const Array& array = arrays.emplace_back(trial_.output(i).dtype, evaluate(trial_.output(i).shape, {}));
      copy(array.data(), outputs_[i], array.bytes());
    }
  }

 private:
  std::byte* allocate(const ir::Type& type) {
    return memory_.emplace_back(platform_.allocate(byte_count(type.dtype, evaluate(type.shape, {})))).get();
  }
  void copy(void* to, const void* from, std::size_t bytes) const {
    platform_.copy(to, from, bytes, stream_.handle);
    platform_.finish(stream_.handle);
  }

  const Program& trial_;
  const Platform& platform_;
  OwnedStream stream_;
  Runner runner_;
  Sizes sizes_;
  std::vector<std::shared_ptr<std::byte>> memory_;
  std::vector<const void*> inputs_;
  std::vector<void*> outputs_;
};

}  // namespace

Program compile_trial(const plugin::Call& call, const PluginSite& site, const CompileSegment& compile,
                      bool gives_results) {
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
    const bool needs_conversion = result->made_by<ir::Plugin>() == nullptr;
    if (gives_results ? signature.depends_on_data(output.type.shape) : !needs_conversion) continue;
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

std::vector<Array> results_of_trial(const Program& trial, const Platform& platform) {
  Bench bench(trial, platform);
  std::vector<Array> results;
  for (const unsigned seed : {1, 2}) {
    bench.make_up_inputs(seed);
    bench.run(1);
    bench.append_outputs(results);
  }
  return results;
}

double time_trial(const Program& trial, const Platform& platform) {
  Bench bench(trial, platform);
  bench.make_up_inputs(1);
  return fastest_round([&](int runs) { return bench.run(runs); });
}

}  // namespace tiercel::detail
