#include "engine/build/model.h"

#include <algorithm>
#include <array>
#include <deque>

#include "core/errors.h"
#include "core/log.h"
#include "core/precision.h"
#include "core/system/files.h"
#include "engine/build/backends.h"
#include "engine/build/on_device/caps.h"
#include "engine/build/on_device/control.h"
#include "engine/build/probe.h"
#include "engine/build/tuning_points.h"
#include "engine/build/weights.h"
#include "engine/file/stored_plan.h"
#include "engine/plugins/plugin_tuner.h"
#include "plugin/lower.h"

namespace tiercel::detail {
namespace {

plan::Pins to_plan(std::span<const Pin> pins) {
  plan::Pins names;
  for (const Pin& pin : pins) {
    if (pin.operands) names.operands.insert(pin.node);
    if (pin.results) names.results.insert(pin.node);
  }
  return names;
}

const char* kind_of(const Target& target) { return target.device().kind == DeviceKind::cpu ? "cpu" : "cuda"; }

std::vector<TensorInfo> describe_ports(const std::vector<std::string>& names, const std::vector<onnx::Port>& ports,
                                       bool are_inputs) {
  std::vector<TensorInfo> infos;
  infos.reserve(ports.size());
  for (std::size_t position = 0; position < ports.size(); ++position) {
    const onnx::Port& port = ports[position];
    infos.push_back({.name = names[position],
                     .dtype = port.dtype,
                     .shape = port.dims.value_or(Dims()),
                     .is_input = are_inputs,
                     .has_rank = port.dims.has_value()});
  }
  return infos;
}

Variant make_variant(const onnx::ImportedModel& imported, const ir::Graph& graph, const CompileSegment& compile) {
  Variant variant;
  variant.inputs = describe_ports(imported.input_names, imported.inputs, true);
  variant.outputs = describe_ports(imported.output_names, imported.outputs, false);
  variant.needs = imported.needs;
  variant.size_count = imported.typical_sizes.size();
  if (imported.asks) variant.probe = std::make_shared<Probe>();
  if (variant.needs.empty() || imported.asks) variant.program = compile_program(graph, compile);
  return variant;
}

/// With as few waits as pay. It sets the sizes in `settings` before anything is compiled.
Variant make_padded_variant(const onnx::ImportedModel& imported, const PaddingOptions& options,
                            plan::CompileOptions& settings, const CompileSegment& compile) {
  const auto is_control = [](const auto& node) { return ir::is_control(node->op); };
  std::optional<ir::Graph> rewritten;
  if (!options.is_for_cpu && std::ranges::any_of(imported.graph.nodes(), is_control)) {
    rewritten = with_fewer_decisions(imported.graph);
  }
  const ir::Graph& graph = rewritten ? *rewritten : imported.graph;
  std::optional<PaddedLists> padded = imported.needs.empty() ? pad_lists(graph, options) : std::nullopt;
  if (!padded) return make_variant(imported, graph, compile);
  fit_rooms(padded->rooms, {}, settings.typical_sizes);
  Variant variant = make_variant(imported, padded->graph, compile);
  variant.counts = std::move(padded->counts);
  variant.real_shapes = std::move(padded->real_shapes);
  variant.rooms = std::move(padded->rooms);
  return variant;
}

/// The most that the graph takes a size to be.
std::int64_t bound_of(const ir::Graph& graph, int size) {
  for (const auto& node : graph.nodes()) {
    for (const ir::Value& result : node->results) {
      const auto dim = std::ranges::find(result.shape, size, &Expr::as_size);
      if (dim != result.shape.end()) return dim->upper();
    }
  }
  return Expr::kUnbounded;
}

std::vector<const RunSegment*> compiled_segments(const Variant& variant) {
  return variant.program.last.executable ? segments_of(variant.program) : std::vector<const RunSegment*>();
}

/// Contexts hold on to the tensors that the engine was built with.
void require_same_tensors(const Variant& old, const Variant& refitted) {
  const auto same = [](const TensorInfo& a, const TensorInfo& b) {
    return a.name == b.name && a.dtype == b.dtype && a.shape == b.shape && a.has_rank == b.has_rank;
  };
  if (std::ranges::equal(old.inputs, refitted.inputs, same) &&
      std::ranges::equal(old.outputs, refitted.outputs, same) && old.needs == refitted.needs) {
    return;
  }
  fail(ErrorCode::invalid_argument,
       "this refit would change the types or shapes of the engine's inputs or outputs; build a new engine instead");
}

bool have_same_plan(const Variant& old, const Variant& refitted) {
  const auto same = [](const RunSegment* a, const RunSegment* b) { return a->executable->has_plan_of(*b->executable); };
  return old.needs.empty() && std::ranges::equal(segments_of(old.program), segments_of(refitted.program), same) &&
         outline_of(old) == outline_of(refitted);
}

/// Each costs a tuning and some code.
constexpr std::size_t kMostLearnedShapes = 8;

/// Whether some size has no bound, and bears on a kernel that has tactics to choose from.
bool could_learn_shapes(const Variant& variant) {
  if (!variant.needs.empty() || !variant.program.steps.empty() || !variant.counts.empty()) return false;
  const auto is_open = [](const ir::Type& type) { return product(type.shape).upper() == Expr::kUnbounded; };
  const auto has_choice = [](const plan::StepInfo& step) { return step.tactic_count > 1 && !is_static(step.shape); };
  return std::ranges::any_of(std::span(variant.program.slots).first(variant.inputs.size()), is_open) &&
         std::ranges::any_of(variant.program.last.executable->steps(), has_choice);
}

void write_dump(const std::filesystem::path& folder, std::string_view name, std::string_view text) {
  std::error_code problem;
  std::filesystem::create_directories(folder, problem);
  if (problem) fail(ErrorCode::io, "cannot make the folder '{}': {}", folder.string(), problem.message());
  write_file_atomically(folder / name, std::array{std::as_bytes(std::span(text))}, false);
}

}  // namespace

std::unique_ptr<plan::Backend> Target::backend() const {
  if (make_backend) return make_backend();
  return platform ? backend_for(*platform, threads) : make_offline_cuda_backend(architecture);
}

Model::Model(Portable portable, const std::optional<std::filesystem::path>& path, Target target,
             const ProgressCallback& progress)
    : portable_(std::move(portable)), target_(std::move(target)), backend_(target_.backend()) {
  const auto read_and_keep = [&](const std::string& location) {
    Blob& kept = portable_.external_files[location];
    if (!kept) kept = blob_of(read_external_file(*path, location));
    return kept();
  };
  onnx::Source source{portable_.name, portable_.model()};
  if (path) source.open_external = read_and_keep;
  compile_general(source, progress);
}

Model::Model(EngineFile file, const std::string& name, Target target, const ProgressCallback& progress)
    : portable_(std::move(file.portable)), target_(std::move(target)), backend_(target_.backend()) {
  if (std::optional<Variant> restored = restore(file.plan, name)) {
    if (!restored->program.last.executable->is_tuned()) tune_restored(*restored, progress);
    adopt(std::move(*restored));
    return;
  }
  keep_model_in_memory();
  compile_general(source_of(portable_), progress);
}

void Model::keep_model_in_memory() {
  portable_.model = blob_of(portable_.model());
  for (auto& [location, blob] : portable_.external_files) blob = blob_of(blob());
}

void Model::tune_restored(Variant& restored, const ProgressCallback& progress) {
  log_info(fmt::format("tuning '{}', which was compiled without a GPU; save it to keep the result", portable_.name));
  keep_model_in_memory();
  try {
    const onnx::ImportedModel imported = read_graph(source_of(portable_), general_options());
    restored = compile(imported, portable_.pins, points_for(imported, portable_.tuned_shapes), progress);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::unavailable && error.code() != ErrorCode::out_of_memory) throw;
    log_warning(fmt::format("the engine '{}' runs untuned: {}", portable_.name, error.what()));
  }
}

std::optional<Variant> Model::restore(const StoredPlan& plan, const std::string& name) {
  std::string reason;
  if (plan.device != kind_of(target_)) {
    reason = fmt::format("it was built for the device '{}'", plan.device);
  } else if (plan.blobs.empty()) {
    return std::nullopt;
  } else if (plan.format != plan_format()) {
    reason = fmt::format("it was built by Tiercel {}, and this is {}", plan.format, plan_format());
  } else {
    try {
      return restore_plan(plan.blobs, *backend_);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::unsupported) throw;
      reason = error.what();
    }
  }
  log_warning(fmt::format("compiling the engine '{}' again for {}, because {}; save it to keep the result", name,
                          to_string(target_.device()), reason));
  return std::nullopt;
}

void Model::adopt(Variant general) {
  for (TensorInfo& input : general.inputs) {
    const auto profile = portable_.shapes.find(input.name);
    if (profile != portable_.shapes.end() && !portable_.adapters.replaces(input.name)) input.profile = profile->second;
  }
  interface_ = Interface(general.inputs, general.outputs, portable_.adapters);
  compiled_ = std::make_shared<const Variant>(general);
  learns_shapes_ =
      target_.tunes_on_gpu() && portable_.tuned_shapes.size() < kMostLearnedShapes && could_learn_shapes(general);
  // A repair must be able to free them.
  for (RunSegment* segment : segments_of(general.program)) segment->executable = nullptr;
  general_ = std::make_shared<const Variant>(std::move(general));
}

std::shared_ptr<const Variant> Model::compiled() const {
  const std::lock_guard lock(variants_mutex_);
  return compiled_;
}

Portable Model::portable() const {
  const std::lock_guard lock(variants_mutex_);
  return portable_;
}

void Model::replace_variants(std::shared_ptr<const Variant> general) {
  compiled_ = std::move(general);
  variants_.clear();
  ++edition_;
}

std::unique_lock<std::mutex> Model::claim_compiler() {
  ++waiting_to_compile_;
  std::unique_lock lock(compiler_mutex_);
  --waiting_to_compile_;
  return lock;
}

bool Model::widen(std::span<const Pin> pins, int edition) {
  const std::unique_lock compiling = claim_compiler();
  if (edition != edition_) return false;
  std::vector<Pin> all = portable_.pins;
  all.insert(all.end(), pins.begin(), pins.end());
  const onnx::ImportedModel imported = read_graph(source_of(portable_), general_options());
  Variant general = compile(imported, all, points_for(imported, portable_.tuned_shapes), nullptr);
  general.inputs = general_->inputs;

  const std::lock_guard lock(variants_mutex_);
  portable_.pins = std::move(all);
  replace_variants(std::make_shared<const Variant>(std::move(general)));
  return true;
}

void Model::learn(std::span<const Dims> shapes, const ProgressCallback& progress) {
  const std::lock_guard compiling(compiler_mutex_);
  InputShapes named;
  for (std::size_t input = 0; input < shapes.size(); ++input) named[general_->inputs[input].name] = shapes[input];
  if (!learns_shapes_ || gate_.was_captured() || std::ranges::count(portable_.tuned_shapes, named) > 0) return;
  progress("reading", 0, 1);
  const onnx::ImportedModel imported = read_graph(source_of(portable_), general_options());
  learns_shapes_ = takes_tuning_points(imported);
  if (!learns_shapes_) return;

  std::vector<InputShapes> all = portable_.tuned_shapes;
  const Dims fresh = sizes_of(imported, std::span(&all.emplace_back(std::move(named)), 1)).front();
  Variant general = compile(imported, portable_.pins, points_for(imported, all), progress, compiled().get(), &fresh);
  general.inputs = general_->inputs;
  // A graph that the user has captured would keep the old plan's weights, which no later refit reaches.
  learns_shapes_ = !gate_.was_captured();
  if (!learns_shapes_) return;
  learns_shapes_ = all.size() < kMostLearnedShapes;
  {
    const std::lock_guard lock(variants_mutex_);
    portable_.tuned_shapes = std::move(all);
    replace_variants(std::make_shared<const Variant>(std::move(general)));
  }
  log_info(fmt::format("'{}' is now tuned for shapes that it was given; save it to keep the result", portable_.name));
}

void Model::refit(const std::function<Portable(const Portable&)>& change) {
  std::unique_lock compiling = claim_compiler();
  Portable changed = change(portable_);
  std::shared_ptr<const Variant> general = compiled();
  const onnx::ImportedModel imported = read_graph(source_of(changed), general_options());
  Variant refitted =
      compile(imported, changed.pins, points_for(imported, changed.tuned_shapes), nullptr, general.get());
  require_same_tensors(*general, refitted);
  refitted.inputs = general_->inputs;

  const bool is_in_place = have_same_plan(*general, refitted);
  if (is_in_place) {
    const std::vector<const RunSegment*> targets = segments_of(general->program);
    const std::vector<const RunSegment*> sources = compiled_segments(refitted);
    gate_.close_for([&] {
      for (std::size_t i = 0; i < targets.size(); ++i) {
        targets[i]->executable->take_weights(*sources[i]->executable, gate_.was_captured());
      }
    });
  } else {
    general = std::make_shared<const Variant>(std::move(refitted));
  }

  std::unique_lock lock(variants_mutex_);
  portable_.name.swap(changed.name);
  portable_.model.swap(changed.model);
  portable_.external_files.swap(changed.external_files);
  portable_.source.swap(changed.source);
  const bool has_other_variants = variants_.find([](const auto&) { return true; }) != nullptr;
  const bool changes_plan = !is_in_place || has_other_variants;
  if (changes_plan) replace_variants(std::move(general));
  lock.unlock();
  compiling.unlock();
  if (gate_.was_captured_before(edition_)) {
    log_warning(
        "the engine's plan has changed; CUDA graphs that captured its runs before that do not see the refit, and must "
        "be captured again");
  } else if (changes_plan && target_.device().kind != DeviceKind::cpu) {
    log_info("the refit has changed the engine's plan");
  }
}

onnx::ImportOptions Model::general_options() const {
  onnx::ImportOptions options{.most_recurrent_weights = backend_->most_recurrent_weights(),
                              .stored_calls = portable_.plugins};
  for (const auto& [input, profile] : portable_.shapes) options.shapes[input] = {profile.min, profile.opt, profile.max};
  for (const auto& [input, steps] : portable_.multiple_of) options.shapes.at(input).multiple_of = steps;
  return options;
}

std::vector<plan::TuningPoint> Model::points_for(const onnx::ImportedModel& imported,
                                                 std::span<const InputShapes> tuned_shapes) const {
  const std::vector<Dims> exact = sizes_of(imported, tuned_shapes);
  return target_.tunes_on_gpu() ? tuning_points(imported, exact) : std::vector<plan::TuningPoint>();
}

onnx::ImportedModel Model::read_graph(const onnx::Source& source, const onnx::ImportOptions& options) const {
  return adapt(onnx::import_model(source, options), portable_.adapters);
}

Variant Model::compile(const onnx::ImportedModel& imported, std::span<const Pin> pins,
                       std::vector<plan::TuningPoint> points, const ProgressCallback& progress, const Variant* earlier,
                       const Dims* fresh) {
  plan::CompileOptions settings{.precision = float_precision(portable_.precision),
                                .pins = to_plan(pins),
                                .typical_sizes = imported.typical_sizes,
                                .cache_directory = target_.cache_directory,
                                .progress = progress};
  const std::map<int, std::int64_t> caps = caps_by_size(imported, portable_.caps);
  for (const auto& [size, names] : imported.counted_sizes) settings.counted_sizes.push_back(size);
  for (const auto& [size, room] : caps) settings.typical_sizes[size] = std::min(room, bound_of(imported.graph, size));
  // Segments are compiled in the order in which they are listed.
  const auto earlier_segments = earlier != nullptr ? compiled_segments(*earlier) : std::vector<const RunSegment*>();
  std::size_t position = 0;
  const auto compile_segment = [&](const ir::Graph& segment, bool may_be_recorded) {
    std::vector<plan::StepInfo> steps;
    if (position < earlier_segments.size()) steps = earlier_segments[position++]->executable->steps();
    plan::CompileOptions options = settings;
    options.may_be_recorded = may_be_recorded;
    if (earlier != nullptr) options.earlier_steps = &steps;
    std::deque<std::vector<plan::StepInfo>> steps_at_points;
    for (plan::TuningPoint& point : points) {
      if (earlier_segments.size() != 1 || (fresh != nullptr && point.sizes == *fresh)) continue;
      point.earlier_steps = &steps_at_points.emplace_back(earlier_segments[0]->executable->steps_at(point.sizes));
    }
    options.tuning_points = points;
    if (!target_.dump_directory.empty() && !general_) {
      const std::filesystem::path folder = target_.dump_directory / fmt::format("segment-{}", dumped_graphs_++);
      options.dump = [folder](std::string_view name, std::string_view text) { write_dump(folder, name, text); };
    }
    return backend_->compile(segment, options);
  };
  if (!plugin::has_plugins(imported.graph)) {
    const bool is_for_cpu = target_.imitates.value_or(target_.device().kind) == DeviceKind::cpu;
    return make_padded_variant(imported, {settings.typical_sizes, caps, is_for_cpu}, settings, compile_segment);
  }

  TunedPlugins tuned = tune_plugins(imported.graph, target_, *backend_, settings, portable_.plugins);
  // Once there is a general variant, other threads may be reading the portable part.
  if (!general_) portable_.plugins = std::move(tuned.calls);
  // A plugin that the host calls cuts the graph into segments.
  if (std::ranges::any_of(tuned.graph.nodes(), [](const auto& node) { return ir::is_control(node->op); }))
    points.clear();
  Variant variant = make_variant(imported, tuned.graph, compile_segment);
  variant.program.updates = std::move(tuned.updates);
  return variant;
}

void Model::compile_general(const onnx::Source& source, const ProgressCallback& progress) {
  if (progress) progress("reading", 0, 1);
  const onnx::ImportedModel imported = read_graph(source, general_options());
  if (progress) progress("reading", 1, 1);
  try {
    adopt(compile(imported, portable_.pins, points_for(imported, portable_.tuned_shapes), progress));
  } catch (const Error& error) {
    const bool is_the_gpus = error.code() == ErrorCode::unavailable || error.code() == ErrorCode::out_of_memory;
    if (!is_the_gpus || !target_.is_automatic || target_.device().kind == DeviceKind::cpu) throw;
    log_warning(fmt::format("using the CPU instead of {}: {}", to_string(target_.device()), error.what()));
    target_.platform = cpu_platform();
    backend_ = target_.backend();
    compile_general(source, progress);
  }
}

Choice Model::choose(std::span<const Dims> shapes, const ReadInput& read_input) {
  const auto attempt = [&](bool assume_equal_sizes) {
    Choice choice{specialise(shapes, read_input, assume_equal_sizes)};
    if (choice.variant) choice.sizes = choice.variant->sizes_for(shapes);
    return choice;
  };
  try {
    return attempt(true);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::invalid_argument) throw;
  }
  // Exporters give one name to sizes that differ, and a dynamic size of 1 may be broadcast.
  return attempt(false);
}

std::shared_ptr<const Variant> Model::specialise(std::span<const Dims> shapes, const ReadInput& read_input,
                                                 bool assume_equal_sizes) {
  if (assume_equal_sizes && general_->needs.empty()) return compiled();

  onnx::ImportOptions options = general_options();
  options.assume_equal_sizes = assume_equal_sizes;
  std::string facts = assume_equal_sizes ? "" : "unequal ";
  auto variant =
      assume_equal_sizes ? compiled() : obtain(facts, options, shapes, "sizes that it took to be equal differ");
  while (!variant->needs.empty()) {
    if (variant->probe) {
      if (!read_input) return nullptr;
      const Array& answer =
          options.answers.emplace_back(variant->probe->run(*variant, target_.platform, shapes, read_input));
      facts.append("?").append(answer.data<char>(), answer.bytes());
      variant = obtain(facts, options, shapes, "its structure depends on a value that it computes");
      continue;
    }
    // With more inputs fixed, the import asks other questions.
    options.answers.clear();
    std::string reason;
    for (const onnx::Need& need : variant->needs) {
      const std::string& name = general_->inputs[need.input].name;
      const Dims& shape = shapes[need.input];
      if (need.values && !read_input) return nullptr;
      facts += fmt::format("{}{}{}", need.input, need.values ? "=" : ":", format_dims(shape));
      reason += fmt::format("{} the {} of '{}'", reason.empty() ? "its structure depends on" : " and",
                            need.values ? "values" : "shape", name);
      options.shapes[name] = {shape, shape, shape};
      if (!need.values) continue;
      const Array& values = options.fixed_values[name] = read_input(need.input);
      facts.append(values.data<char>(), values.bytes());
    }
    variant = obtain(facts, options, shapes, reason);
  }
  return variant;
}

std::shared_ptr<const Variant> Model::obtain(const std::string& facts, const onnx::ImportOptions& options,
                                             std::span<const Dims> shapes, const std::string& reason) {
  if (auto known = recall(facts)) return known;
  const std::unique_lock compiling = claim_compiler();
  if (auto known = recall(facts)) return known;

  const onnx::ImportedModel imported = read_graph(source_of(portable_), options);
  if (imported.needs.empty()) {
    static_cast<void>(
        make_variant(imported, imported.graph, [](const ir::Graph&, bool) { return nullptr; }).sizes_for(shapes));
    log_info(fmt::format("compiling '{}' for these inputs, because {}", portable_.name, reason));
  }
  auto variant = std::make_shared<const Variant>(compile(imported, portable_.pins, {}, nullptr));
  const std::lock_guard lock(variants_mutex_);
  return variants_.add({facts, std::move(variant)}).second;
}

std::shared_ptr<const Variant> Model::recall(const std::string& facts) {
  const std::lock_guard lock(variants_mutex_);
  const auto* found = variants_.find([&](const auto& entry) { return entry.first == facts; });
  return found != nullptr ? found->second : nullptr;
}

EngineFile Model::to_file() const {
  const std::lock_guard compiling(compiler_mutex_);  // So that no refit comes between the model and its plan.
  return {portable_, {plan_format(), kind_of(target_), store_plan(*compiled())}};
}

}  // namespace tiercel::detail
