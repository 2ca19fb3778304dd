#include "cuda/codegen/kernel_source.h"

#include "core/fail.h"
#include "cuda/codegen/functor.h"

namespace tiercel::cuda {
namespace {

std::string_view tensor_core_type(DType dtype) {
  switch (dtype) {
    case DType::float32: return "tf32";
    case DType::int8: return "s8";
    case DType::float8_e4m3fn: return "e4m3";
    case DType::float8_e5m2: return "e5m2";
    default: return stored_type_name(dtype);
  }
}

/// As an instruction ends: the types of the sums, the left operand and the right.
std::string product_types(const Arithmetic& arithmetic) {
  return fmt::format("{}.{}.{}", is_integer(arithmetic.sum()) ? "s32" : "f32",
                     tensor_core_type(arithmetic.left_element), tensor_core_type(arithmetic.element));
}

/// Floats take a sign for each operand. After that, 16-bit ones take whether to transpose it.
std::string_view signs_of(const Arithmetic& arithmetic) { return is_integer(arithmetic.sum()) ? "" : ", 1, 1"; }

/// The head of a wgmma instruction, up to its accumulators, and their constraints. PTX wants each register named.
std::pair<std::string, std::string> product_instruction(const Arithmetic& arithmetic, int columns) {
  std::string registers;
  std::string constraints;
  for (int i = 0; i < columns / 2; ++i) {
    registers += fmt::format("{}%{}", i == 0 ? "" : ", ", i);
    constraints += fmt::format("{}\"+{}\"(sums[{}])", i == 0 ? "" : ", ", is_integer(arithmetic.sum()) ? 'r' : 'f', i);
  }
  return {fmt::format("wgmma.mma_async.sync.aligned.m64n{}k{}.{} {{{}}}", columns, arithmetic.elements_in(32),
                      product_types(arithmetic), registers),
          constraints};
}

/// Whether the anchor gives probabilities, or picks or averages float16 values.
bool stays_in_float16_range(const Problem& problem) {
  const plan::Kernel& kernel = problem.kernel;
  if (const auto* softmax = kernel.anchored_by<ir::Softmax>()) return !softmax->log;
  const auto is_float16 = [&](std::size_t operand) {
    const plan::Address* address = kernel.operands[operand].as_load();
    return address != nullptr && problem.slots[address->buffer].dtype == DType::float16;
  };
  if (kernel.anchored_by<ir::Attention>() != nullptr) return is_float16(2);
  const auto* pool = kernel.anchored_by<ir::WindowReduce>();
  return pool != nullptr && pool->combine == ir::ScalarOp::max && is_float16(0);
}

}  // namespace

KernelSource::KernelSource(const Problem& problem, Tactic& tactic)
    : problem_(&problem), tactic_(&tactic), symbols_(tactic) {
  symbols_.anchor_fits_float16 = stays_in_float16_range(problem);
}

KernelSource& KernelSource::arithmetic(const Arithmetic& arithmetic) {
  text_ += fmt::format("#define LEFT_TYPE \"{}\"\n#define RIGHT_TYPE \"{}\"\n",
                       tensor_core_type(arithmetic.left_element), tensor_core_type(arithmetic.element));
  return type("Element", arithmetic.element)
      .type("Sum", arithmetic.sum())
      .truth("kCompensates", arithmetic.compensates);
}

KernelSource& KernelSource::narrowing(std::string_view name, DType from, DType to, const ir::Fault& fault) {
  return constant(name, from == DType::float32 && to == DType::float16 ? symbols_.fault(fault) : -1);
}

KernelSource& KernelSource::constant(std::string_view name, std::int64_t value) {
  text_ += fmt::format("constexpr int {} = {};\n", name, value);
  return *this;
}

KernelSource& KernelSource::flag(std::string_view name) {
  text_ += fmt::format("#define {}\n", name);
  return *this;
}

KernelSource& KernelSource::real(std::string_view name, double value) {
  text_ += fmt::format("#define {} {}\n", name, literal_text(value, DType::float64));
  return *this;
}

KernelSource& KernelSource::type(std::string_view name, DType stored) {
  text_ += fmt::format("using {} = {};\n", name, stored_type_name(stored));
  return *this;
}

KernelSource& KernelSource::size(std::string_view name, const Expr& value) {
  text_ += fmt::format("INLINE Index {}(const Args& args) {{ return {}; }}\n", name, symbols_.text(value));
  return *this;
}

KernelSource& KernelSource::pointer(std::string_view name, int slot) {
  text_ += fmt::format("INLINE auto {}(const Args& args) {{ return {}; }}\n", name, symbols_.pointer(slot));
  return *this;
}

KernelSource& KernelSource::tensor_map(std::string_view name, TensorMap map) {
  text_ += fmt::format("INLINE const TensorMap& {}(const Args& args) {{ return args.m{}; }}\n", name, maps_.size());
  maps_.push_back(std::move(map));
  return *this;
}

KernelSource& KernelSource::sizes(std::string_view name, std::span<const Expr> values) {
  text_ += fmt::format("INLINE i64 {}(const Args& args, int i) {{\n", name);
  for (std::size_t i = 0; i < values.size(); ++i) {
    text_ += fmt::format("  if (i == {}) return {};\n", i, symbols_.text(values[i]));
  }
  text_ += "  return 0;\n}\n";
  return *this;
}

KernelSource& KernelSource::pointers(std::string_view name, DType stored, std::span<const int> slots) {
  text_ += fmt::format("INLINE {}* {}(const Args& args, int i) {{\n", stored_type_name(stored), name);
  for (std::size_t i = 0; i < slots.size(); ++i) {
    if (slots[i] >= 0) text_ += fmt::format("  if (i == {}) return {};\n", i, symbols_.pointer(slots[i]));
  }
  text_ += "  return nullptr;\n}\n";
  return *this;
}

KernelSource& KernelSource::coordinates(std::string_view name, int indices, std::span<const Expr> values) {
  text_ += fmt::format("INLINE Coordinates {}(const Args& args", name);
  for (int i = 0; i < indices; ++i) text_ += fmt::format(", Index i{}", i);
  text_ += ") { return {";
  for (const Expr& value : values) text_ += fmt::format("i32({}), ", symbols_.text(value));
  text_ += "}; }\n";
  return *this;
}

KernelSource& KernelSource::reduction(ir::ScalarOp combine, DType dtype) {
  text_ += fmt::format(
      "INLINE {0} identity() {{ return {1}; }}\nINLINE {0} combine({0} a, {0} b) {{ return op::{2}(a, b); }}\n",
      value_type_name(dtype), literal_text(ir::identity_of(combine, dtype), dtype), ir::to_string(combine));
  return *this;
}

KernelSource& KernelSource::loader(std::string_view name, const plan::ScalarProgram& program, int width) {
  text_ += loader_text(symbols_, name, program, width);
  return *this;
}

KernelSource& KernelSource::locator(std::string_view name, const plan::ScalarProgram& program) {
  text_ += locator_text(symbols_, name, program);
  return *this;
}

KernelSource& KernelSource::epilogue(const plan::ScalarProgram& program, int width, int results,
                                     std::string_view name) {
  text_ += epilogue_text(symbols_, name, program, width, results);
  return *this;
}

KernelSource& KernelSource::shared_product(std::string_view name, const Arithmetic& arithmetic, int columns) {
  const auto [instruction, sums] = product_instruction(arithmetic, columns);
  const int next = columns / 2;
  text_ += fmt::format(
      "INLINE void {}({} (&sums)[{}], u64 a, u64 b, bool adds) {{\n"
      "  asm volatile(\"{{ .reg .pred adds; setp.ne.b32 adds, %{}, 0; {}, %{}, %{}, adds{}{}; }}\"\n"
      "      : {} : \"l\"(a), \"l\"(b), \"r\"(i32(adds)));\n}}\n",
      name, stored_type_name(arithmetic.sum()), next, next + 2, instruction, next, next + 1, signs_of(arithmetic),
      arithmetic.bytes() == 2 ? ", 0, 0" : "", sums);
  return *this;
}

KernelSource& KernelSource::register_product(std::string_view name, const Arithmetic& arithmetic, int columns,
                                             bool transposes_b) {
  const auto [instruction, sums] = product_instruction(arithmetic, columns);
  const int next = columns / 2;
  text_ += fmt::format(
      "INLINE void {}({} (&sums)[{}], const u32* a, u64 b, bool adds = true) {{\n"
      "  asm volatile(\"{{ .reg .pred adds; setp.ne.b32 adds, %{}, 0; {}, {{%{}, %{}, %{}, %{}}}, %{}, adds{}{}; "
      "}}\"\n"
      "      : {} : \"r\"(a[0]), \"r\"(a[1]), \"r\"(a[2]), \"r\"(a[3]), \"l\"(b), \"r\"(i32(adds)));\n}}\n",
      name, stored_type_name(arithmetic.sum()), next, next + 5, instruction, next, next + 1, next + 2, next + 3,
      next + 4, signs_of(arithmetic), arithmetic.bytes() == 2 ? fmt::format(", {:d}", transposes_b) : "", sums);
  return *this;
}

KernelSource& KernelSource::cluster(int blocks) {
  text_ += blocks > 1 ? fmt::format("#define CLUSTER __cluster_dims__({}, 1, 1)\n", blocks) : "#define CLUSTER\n";
  return *this;
}

void KernelSource::launch(std::string entry, const Expr& blocks, int threads, int shared_bytes) {
  symbols_.note_range(blocks * threads);
  const Precision precision = problem_->target->precision;
  const DeviceDescription& gpu = problem_->target->device;
  expect(threads <= 1024 && shared_bytes <= gpu.shared_bytes_per_block, "a launch within the GPU's limits");
  std::string source;
  if (gpu.is_rehearsal()) source = fmt::format("#undef __CUDA_ARCH__\n#define __CUDA_ARCH__ {}0\n", gpu.architecture);
  source += fmt::format("constexpr bool kRoundsTo16Bits = {};\n#include \"scalar_ops.cuh\"\n",
                        precision == Precision::fp16 || precision == Precision::bf16);
  if (symbols_.packs_codes) source += "#include \"codes.cuh\"\n";
  source += fmt::format("using Index = {};\nstruct Args {{\n", symbols_.needs_wide_index ? "i64" : "i32");
  for (std::size_t i = 0; i < maps_.size(); ++i) source += fmt::format("  TensorMap m{};\n", i);
  for (const int slot : symbols_.slots) {
    source += fmt::format("  {}* p{};\n", stored_type_name(tactic_->slots[slot].dtype), slot);
  }
  for (const int size : symbols_.sizes) source += fmt::format("  i64 n{};\n", size);
  source += "  i32 is_backwards;\n  u32 first_fault;\n  u32* faults;\n";
  if (prefetches_later_weights(entry)) source += "  const u8* later_weights;\n  u64 later_bytes;\n";
  source += fmt::format("}};\n{}#include \"{}.cuh\"\n", text_, entry);
  tactic_->launches.emplace_back(KernelLaunch{std::move(entry),
                                              std::move(source),
                                              -1,
                                              blocks,
                                              threads,
                                              shared_bytes,
                                              std::move(maps_),
                                              {symbols_.slots.begin(), symbols_.slots.end()},
                                              {symbols_.sizes.begin(), symbols_.sizes.end()}});
}

}  // namespace tiercel::cuda
