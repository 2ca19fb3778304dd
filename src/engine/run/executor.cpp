#include "engine/run/executor.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "core/errors.h"
#include "device/signals.h"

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
  return !variant.counts.empty() && std::ranges::any_of(variant.output_shape(position),
                                                        [&](const Expr& dim) { return variant.depends_on_data(dim); });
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
  for (const Room& room : variant->rooms) {
    rooms.push_back(room.first);
    is_untried |= room.is_guessed;
  }
}

std::int64_t Executor::Workspace::count(std::size_t position) const {
  std::int64_t value = 0;
  std::memcpy(&value, counts.get() + (position * kDeviceAlignment), sizeof(value));
  return value;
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
  fit_rooms(variant->rooms, workspace_->rooms, sizes_);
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

// A run that waits for its counts anyway, or has reason to doubt its rooms, runs again until every list fits.
void Executor::finish_with_rooms(Request& request, StreamHandle stream) {
  const bool has_doubts = (workspace_->is_untried || has_excess_) && !platform_.is_capturing(stream);
  if (!has_doubts && !request.waited_for_counts) return workspace_->runner.finish(outputs_, sizes_, stream);
  platform_.finish(stream);
  // The fault of an earlier run must stay in the word, and it fails this run too.
  const bool may_clear = !faults_->is_set();
  if (has_excess_.exchange(false) && grow_rooms()) prepare(request, stream);
  while (true) {
    workspace_->runner.finish(outputs_, sizes_, stream);
    platform_.finish(stream);
    if (!may_clear || !grow_rooms()) break;
    faults_->clear();
    prepare(request, stream);
  }
  workspace_->is_untried = false;
}

bool Executor::grow_rooms() {
  const std::vector<Room>& rooms = workspace_->variant->rooms;
  for (std::size_t i = 0; i < rooms.size(); ++i) {
    // Later runs are like this one, but not the same. The user's cap stays until it is exceeded.
    const std::int64_t count = workspace_->count(i);
    const std::int64_t ample = count + (count / 2);
    if ((rooms[i].is_guessed ? ample : count) <= workspace_->rooms[i]) continue;
    workspace_->rooms[i] = static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(ample)));
  }
  Sizes grown = sizes_;
  fit_rooms(rooms, workspace_->rooms, grown);
  return grown != sizes_;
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

void Executor::wait_for_loops(StreamHandle stream) {
  if (platform_.device().kind == DeviceKind::cpu || !workspace_->runner.may_leave_decisions_to_device()) return;
  try {
    platform_.record(stream)->wait_unless_interrupted();
  } catch (...) {
    faults_->report({ir::Fault::Kind::size, "the run was interrupted"});
    throw;
  }
}

void Executor::trim(Request& request) {
  const Variant& variant = *workspace_->variant;
  if (variant.counts.empty()) return;
  // For the kernels these sizes are capacities, and a change in them would cost a new plan.
  Sizes sizes = sizes_;
  for (std::size_t i = 0; i < variant.counts.size(); ++i) {
    std::int64_t& size = sizes[variant.counts[i]];
    size = i < variant.rooms.size() ? std::min(workspace_->count(i), size) : workspace_->count(i);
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
