#include "cuda/plan/archive.h"

#include <cstring>

#include "core/fail.h"

namespace tiercel::cuda {
namespace {

template <typename T, typename Wanted>
concept Is = std::is_same_v<std::remove_const_t<T>, Wanted>;

void fields(auto& io, Is<Slot> auto& x) {
  io(x.kind, x.dtype, x.elements, x.source, x.row_length, x.pitch, x.step, x.part);
}
void fields(auto& io, Is<TensorMap> auto& x) {
  io(x.slot, x.offset, x.dims, x.strides, x.box, x.first_corner, x.last_corner, x.window_strides, x.element_bytes,
     x.rounds_to_tf32);
}
void fields(auto& io, Is<PluginLaunch> auto& x) { io(x.id, x.is_source, x.inputs, x.geometry, x.arguments); }
void fields(auto& io, Is<KernelLaunch> auto& x) {
  io(x.entry, x.source, x.module, x.blocks, x.threads, x.shared_bytes, x.maps, x.slots, x.sizes, x.plugin);
}
void fields(auto& io, Is<LibraryTensor> auto& x) { io(x.slot, x.dtype, x.offset, x.dims, x.strides); }
void fields(auto& io, Is<LibraryCall> auto& x) {
  io(x.kind, x.operands, x.bias, x.residual, x.result, x.relu, x.allows_tf32, x.scale, x.pads_before, x.pads_after,
     x.strides, x.dilations, x.workspace, x.choice);
}
void fields(auto& io, Is<Tactic> auto& x) { io(x.name, x.slots, x.launches); }
void fields(auto& io, Is<plan::StepResult> auto& x) { io(x.buffer, x.tensor, x.dtype, x.elements); }
void fields(auto& io, Is<plan::StepInfo> auto& x) {
  io(x.kind, x.tactic, x.tactic_count, x.shape, x.origins, x.tuned_microseconds, x.dtype, x.multiplies, x.operations,
     x.bytes, x.results);
}
void fields(auto& io, Is<PlanBuffer> auto& x) { io(x.kind, x.position, x.bytes); }
void fields(auto& io, Is<ir::Fault> auto& x) { io(x.kind, x.node, x.is_of_operands); }
void fields(auto& io, Is<PlanStep> auto& x) {
  io(x.tactic, x.tactic.faults, x.buffers, x.predecessors, x.work, x.is_backwards, x.info);
}
void fields(auto& io, Is<Plan> auto& x) { io(x.reach, x.typical_sizes, x.buffers, x.steps, x.counted_sizes); }
void fields(auto& io, Is<PlanSet> auto& x) {
  io(x.architecture, x.is_tuned, x.libraries, x.plans, x.scale, x.modules, x.steering_module, x.weight_bytes);
}

template <typename T>
concept Plain = std::is_arithmetic_v<T> || std::is_enum_v<T>;

class Writer {
 public:
  explicit Writer(std::vector<std::byte>& out) : out_(&out) {}
  void operator()(const auto&... values) { (write(values), ...); }

 private:
  void raw(const void* data, std::size_t size) {
    const auto* bytes = static_cast<const std::byte*>(data);
    out_->insert(out_->end(), bytes, bytes + size);
  }
  template <typename T>
  void write(const T& value) {
    if constexpr (Plain<T>) {
      raw(&value, sizeof value);
    } else {
      fields(*this, value);
    }
  }
  template <typename T>
  void write(const std::vector<T>& values) {
    write(values.size());
    for (const T& value : values) write(value);
  }
  void write(const std::string& text) {
    write(text.size());
    raw(text.data(), text.size());
  }
  void write(const std::optional<DType>& dtype) { write(dtype.value_or(DType{})); }
  void write(const Expr& expr) { write(encode_expr(expr)); }
  void write(const Launch& launch) {
    write(launch.index());
    std::visit([&](const auto& held) { this->write(held); }, launch);
  }

  std::vector<std::byte>* out_;
};

class Reader {
 public:
  explicit Reader(std::span<const std::byte>& bytes) : bytes_(&bytes) {}
  void operator()(auto&... values) { (read(values), ...); }

 private:
  void need(std::size_t size) const {
    if (size > bytes_->size()) fail(ErrorCode::invalid_engine, "the engine's CUDA plan is cut short");
  }
  void raw(void* data, std::size_t size) {
    need(size);
    std::memcpy(data, bytes_->data(), size);
    *bytes_ = bytes_->subspan(size);
  }
  std::size_t count() {
    std::size_t value = 0;
    read(value);
    need(value);
    return value;
  }
  template <typename T>
  void read(T& value) {
    if constexpr (Plain<T>) {
      raw(&value, sizeof value);
    } else {
      fields(*this, value);
    }
  }
  template <typename T>
  void read(std::vector<T>& values) {
    for (std::size_t left = count(); left > 0; --left) read(values.emplace_back());
  }
  void read(std::string& text) {
    text.resize(count());
    raw(text.data(), text.size());
  }
  void read(bool& flag) {
    std::uint8_t byte = 0;
    read(byte);
    flag = byte != 0;
  }
  void read(std::optional<DType>& dtype) {
    DType stored{};
    read(stored);
    if (stored != DType{}) dtype = stored;
  }
  void read(Expr& expr) {
    std::vector<std::int64_t> code;
    read(code);
    expr = decode_expr(code);
  }
  void read(Launch& launch) {
    if (count() == 0) {
      read(launch.emplace<KernelLaunch>());
    } else {
      read(launch.emplace<LibraryCall>());
    }
  }

  std::span<const std::byte>* bytes_;
};

}  // namespace

void append_bytes(std::vector<std::byte>& out, const PlanSet& plans) { Writer{out}(plans); }
void append_bytes(std::vector<std::byte>& out, const Tactic& tactic) { Writer{out}(tactic); }

PlanSet read_plans(std::span<const std::byte>& bytes) {
  PlanSet set;
  Reader{bytes}(set);
  if (set.plans.empty()) fail(ErrorCode::invalid_engine, "the engine's CUDA plan is empty");
  return set;
}

}  // namespace tiercel::cuda
