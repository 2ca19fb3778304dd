#pragma once

#include "cuda/tactics/tactic.h"

namespace tiercel::cuda {

/// What every kernel loads, copies and swizzles in.
constexpr int kRunBytes = 16;

/// How tensor cores multiply a kernel's operands. The templates work in bytes, and take the rest from this.
struct Arithmetic {
  DType element = DType::float16;  ///< As stored.
  /// For float32: three tf32 products of the operands' high and low parts, as accurate as one in float32. Else one.
  bool compensates = false;
  DType left_element = element;  ///< Only one 8-bit type meets another.

  /// For a product or an Attention.
  static Arithmetic of(const Problem& problem);

  [[nodiscard]] bool has_tensor_cores() const {
    return is_16_bit_float(element) || element == DType::float32 || is_code(element);
  }
  [[nodiscard]] bool runs_on(const Capabilities& gpu) const {
    if (is_8_bit_float(element)) return gpu.multiplies_fp8;
    return has_tensor_cores() && (element == DType::float16 || is_code(element) || gpu.multiplies_tf32);
  }
  [[nodiscard]] bool suits_wgmma(const GpuTarget& target) const;
  [[nodiscard]] DType sum() const { return is_integer(element) ? DType::int32 : DType::float32; }
  /// For a kernel that gives the tensor cores the right operand as their left.
  [[nodiscard]] Arithmetic swapped() const { return {left_element, compensates, element}; }
  [[nodiscard]] bool is_tf32() const { return element == DType::float32 && !compensates; }
  [[nodiscard]] int bytes() const { return static_cast<int>(item_size(element)); }
  /// How many elements make so many bytes. One instruction multiplies 32 bytes of each row.
  [[nodiscard]] int elements_in(int byte_count) const { return byte_count / bytes(); }
  [[nodiscard]] int run() const { return elements_in(kRunBytes); }
  [[nodiscard]] int parts() const { return compensates ? 2 : 1; }
  /// Multiply-adds in one cycle of one multiprocessor.
  [[nodiscard]] double rate(const Capabilities& gpu) const { return gpu.rates.half / bytes() / (compensates ? 3 : 1); }
  /// The same through mma.sync, which the faster tensor cores outrun.
  [[nodiscard]] double mma_rate(const Capabilities& gpu) const {
    return rate(gpu) * std::min(2560 / gpu.rates.half, 1.0);
  }
};

/// A program that gives what tensor cores leave out of the operand's float32 values, of which they read the top 19
/// bits.
plan::ScalarProgram low_part(plan::ScalarProgram operand);

/// The program with its value in the type of sums, where it gives codes.
plan::ScalarProgram widened(plan::ScalarProgram operand);

/// Adds a launch that writes the operand densely into a workspace, and gives the load of that.
plan::ScalarProgram staged(const Problem& problem, Tactic& tactic, plan::ScalarProgram operand);

}  // namespace tiercel::cuda
