#pragma once

#include <string>

#include "cuda/codegen/symbols.h"

/// Programs as CUDA structs that a kernel template calls. Each works on `width` neighbours along the program's last
/// axis, so its last index counts vectors. The width divides that axis.
namespace tiercel::cuda {

/// A store to this buffer puts its value in the place of the anchor's result, for the kernel to go on with.
/// Vectors of 8-bit codes stay packed there, four to each of the first results.
constexpr int kInRegisters = -1;

/// `Value`, and `read(args, indices..., Value* out)`.
std::string loader_text(Symbols& symbols, std::string_view name, const plan::ScalarProgram& program, int width);

/// `Inputs fetch(args, indices...)` starts the loads, `finish(args, inputs, indices..., results...)` does the rest,
/// and `run(args, indices..., results...)` does both.
std::string epilogue_text(Symbols& symbols, std::string_view name, const plan::ScalarProgram& program, int width,
                          int results);

/// `locate(args, indices...)` gives the `address` of 16 bytes and whether it is `valid`, for a program that
/// `has_aligned_runs`.
std::string locator_text(Symbols& symbols, std::string_view name, const plan::ScalarProgram& program);

/// Whether every `width` neighbours along the last axis lie side by side, aligned, and under the same guards.
bool has_aligned_runs(const plan::Address& address, const Shape& space, int width);

/// The greatest power of two up to `most` that divides `extent`.
int widest_vector(const Expr& extent, int most);

}  // namespace tiercel::cuda
