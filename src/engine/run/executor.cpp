#include "engine/run/executor.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "core/errors.h"

namespace tiercel::detail {
namespace {

bool overlaps_an_input(const Request& request, const Variant& variant, const void* address, std::size_t bytes) {
  for (std::size_t position = 0; position < request.inputs.size(); ++position) {
    const std::size_t input_bytes = byte_count(variant.inputs[position].dtype, request.shapes[position]);
    if (overlap(address, bytes, request.inputs[position].address, input_bytes)) return true;
  }
  return false;
}

void refuse_shared_outputs(const Request& request, const Variant& variant) {
  const std::vector<TensorView>& results = request.results;
  for (std::size_t later = 0; later < results.size(); ++later) {
    if (!request.outputs[later].is_bound) continue;
    for (std::size_t other = 0; other < results.size(); ++other) {
      if (other != later &&
          overlap(results[later].data, results[later].bytes(), results[other].data, results[other].bytes())) {
        fail(ErrorCode::invalid_argument, "{} and {} overlap in memory; give each its own",
             label(variant.outputs[later]), label(variant.outputs[other]));
      }
    }
  }
}

bool is_padded(const Variant& variant, std::size_t position) {
  return variant.output_shape(position) != variant.program.output(position).shape;
}

/// Whether padding may be written wherever the request's lists go. Memory behind a bare address may be someone else's.
bool has_room_for_padding(const Request& request, const Variant& variant, const Sizes& sizes) {
  for (std::size_t position = 0; position < request.outputs.size(); ++position) {
    const Binding& binding = request.outputs[position];
    if (!binding.is_bound || !is_padded(variant, position)) continue;
    const ir::Type& type = variant.program.output(position);
    if (!binding.shape || binding.capacity < byte_count(type.dtype, evaluate(type.shape, sizes))) return false;
  }
  return true;
}

}  // namespace

Executor::Workspace::Workspace(std::shared_ptr<const Variant> compiled, const Platform& platform,
                               plan::FaultWord* faults, const Arenas& arenas)
    : variant(std::move(compiled)), runner(variant->program, platform, faults, arenas) {
  if (variant->counts.empty()) return;
  const std::size_t bytes = variant->counts.size() * kDeviceAlignment;
  counts = platform.allocate_pinned(bytes);
  // A run that was only captured leaves them as they are.
  std::fill_n(counts.get(), bytes, std::byte{0});
}

Executor::Executor(std::shared_ptr<Model> model, Arenas arenas)
    : model_(std::move(model)),
      platform_(*model_->target().platform),
      faults_(std::make_shared<plan::FaultWord>(platform_.allocate_pinned(plan::FaultWord::kBytes))),
      arenas_(std::move(arenas)),
      edition_(model_->edition()),
      input_buffers_(model_->general()->inputs.size()),
      output_buffers_(model_->general()->outputs.size()),
      staging_buffers_(output_buffers_.size()) {
  if (model_->general()->needs.empty()) use_workspace_for(model_->compiled());
}

std::vector<std::shared_ptr<const void>> Executor::replaceable_memory() const {
  std::vector<std::shared_ptr<const void>> memory{workspace_};
  for (const auto* buffers : {&input_buffers_, &output_buffers_, &staging_buffers_}) {
    for (const GrowingBuffer& buffer : *buffers) memory.push_back(buffer.memory());
  }
  workspace_->runner.list_memory(memory);
  return memory;
}

void Executor::prepare(Request& request, StreamHandle stream) {
  repeatable_request_ = 0;
  const auto read = [&](std::size_t input) { return read_input(request, input, stream); };
  auto [variant, sizes] = request.choice.variant ? request.choice : model_->choose(request.shapes, read);
  sizes_ = std::move(sizes);
  if (std::exchange(edition_, request.edition) != request.edition) workspaces_.clear();
  use_workspace_for(variant);
  learner_.stop_counting();
  if (model_->learns_shapes() && !request.is_diagnostic && variant == model_->compiled())
    learner_.count_for(request.shapes);
  request.workspace = workspace_;
  place_inputs(request, *variant, stream);
  make(copies_in_, stream);
  workspace_->runner.begin(inputs_, sizes_, stream);
  place_outputs(request, *variant, stream);
  if (request.choice.variant && variant->program.steps.empty()) repeatable_request_ = request.id;
}

Array Executor::read_input(const Request& request, std::size_t position, StreamHandle stream) const {
  const DType dtype = model_->general()->inputs[position].dtype;
  // A graph holds the narrow types as their bytes.
  Array values(dtype > DType::bfloat16 ? DType::uint8 : dtype, request.shapes[position]);
  platform_.finish(stream);  // First, since it refuses a stream that is being captured.
  platform_.copy(values.data(), request.inputs[position].address, values.bytes(), stream);
  platform_.finish(stream);
  return values;
}

void Executor::use_workspace_for(const std::shared_ptr<const Variant>& variant) {
  const auto* known = workspaces_.find([&](const auto& workspace) { return workspace->variant == variant; });
  workspace_ = nullptr;
  workspace_ = known != nullptr
                   ? *known
                   : workspaces_.add(std::make_shared<Workspace>(variant, platform_, faults_.get(), arenas_));
}

bool Executor::is_aligned(const void* address, DType dtype) const {
  return address != nullptr && reinterpret_cast<std::uintptr_t>(address) % platform_.alignment(dtype) == 0;
}

void Executor::place_inputs(const Request& request, const Variant& variant, StreamHandle stream) {
  inputs_.clear();
  copies_in_.clear();
  copies_out_.clear();
  for (std::size_t position = 0; position < request.inputs.size(); ++position) {
    const ir::Type& type = variant.program.slots[position];
    void* address = request.inputs[position].address;
    const bool is_updated = variant.program.updates_input(position);
    if (is_updated && request.inputs[position].is_read_only) {
      fail(ErrorCode::invalid_argument,
           "a plugin changes {} in place, but its tensor is read-only; pass a writable copy",
           label(variant.inputs[position]));
    }
    if (!is_aligned(address, type.dtype)) {
      const std::size_t bytes = byte_count(type.dtype, request.shapes[position]);
      void* staged = input_buffers_[position].fit(platform_, stream, bytes, variant.largest_bytes(type));
      copies_in_.push_back({staged, address, bytes});
      if (is_updated) copies_out_.push_back({address, staged, bytes});
      address = staged;
    }
    inputs_.push_back(address);
  }
}

void Executor::place_outputs(Request& request, const Variant& variant, StreamHandle stream) {
  outputs_.clear();
  request.results.clear();
  request.waited_for_counts =
      !variant.counts.empty() && !(request.trims_later && has_room_for_padding(request, variant, sizes_));
  for (std::size_t position = 0; position < request.outputs.size(); ++position) {
    const ir::Type& type = variant.program.output(position);
    const Binding& binding = request.outputs[position];
    GrowingBuffer& buffer = output_buffers_[position];
    TensorView result(binding.address, variant.outputs[position].dtype, evaluate(type.shape, sizes_),
                      platform_.device());
    const std::size_t bytes = result.bytes();

    if (binding.is_bound && request.waited_for_counts && is_padded(variant, position)) {
      result.owner = binding.owner;
      outputs_.push_back(staging_buffers_[position].fit(platform_, stream, bytes, variant.largest_bytes(type)));
      request.results.push_back(std::move(result));
      continue;
    }
    if (binding.is_bound) {
      check_room(variant.outputs[position], binding, result.shape);
      result.owner = binding.owner;
    } else if (request.wants_new_outputs) {
      const auto memory = platform_.allocate(bytes);
      result.data = memory.get();
      result.owner = memory;
    } else {
      result.data = buffer.fit(platform_, stream, bytes, variant.largest_bytes(type));
      result.owner = buffer.memory();
    }

    // An output that is also an input, as a recurrent state is, is written only once every kernel has read it.
    void* address = result.data;
    if (!is_aligned(address, type.dtype) || overlaps_an_input(request, variant, address, bytes)) {
      address = staging_buffers_[position].fit(platform_, stream, bytes, variant.largest_bytes(type));
      copies_out_.push_back({result.data, address, bytes});
    }
    outputs_.push_back(address);
    request.results.push_back(std::move(result));
  }
  for (std::size_t i = 0; i < variant.counts.size(); ++i) {
    outputs_.push_back(workspace_->counts.get() + (i * kDeviceAlignment));
  }
  if (!request.waited_for_counts) refuse_shared_outputs(request, variant);
}

void Executor::trim(Request& request) {
  const Variant& variant = *workspace_->variant;
  if (variant.counts.empty()) return;
  // The kernels do not use these sizes, and a change in them would cost a new plan.
  Sizes sizes = sizes_;
  for (std::size_t i = 0; i < variant.counts.size(); ++i) {
    std::memcpy(&sizes[variant.counts[i]], workspace_->counts.get() + (i * kDeviceAlignment), sizeof(std::int64_t));
  }
  for (std::size_t position = 0; position < request.results.size(); ++position) {
    request.results[position].shape = evaluate(variant.output_shape(position), sizes);
  }
}

void Executor::deliver_lists(Request& request, StreamHandle stream) {
  platform_.finish(stream);
  trim(request);
  const Variant& variant = *workspace_->variant;
  std::vector<Copy> copies;
  for (std::size_t position = 0; position < request.results.size(); ++position) {
    if (!request.outputs[position].is_bound || !is_padded(variant, position)) continue;
    const TensorView& result = request.results[position];
    check_room(variant.outputs[position], request.outputs[position], result.shape);
    copies.push_back({result.data, outputs_[position], result.bytes()});
  }
  refuse_shared_outputs(request, variant);
  make(copies, stream);
}

}  // namespace tiercel::detail
