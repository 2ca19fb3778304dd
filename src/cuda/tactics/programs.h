#pragma once

#include "cuda/tactics/tactic.h"

/// Puts programs into the few spaces that the kernel templates know.
namespace tiercel::cuda {

/// The program over one axis for each group of its own axes, which are flattened in the order given.
plan::ScalarProgram grouped(const plan::ScalarProgram& program, const std::vector<std::vector<int>>& groups);
/// The axes from `begin` up to `end`.
std::vector<int> axes_between(int begin, int end);
plan::ScalarProgram flattened(const plan::ScalarProgram& program);
/// Over (batch, row, last axis), the batch being the first `batch_rank` axes.
plan::ScalarProgram as_matrices(const plan::ScalarProgram& program, int batch_rank);

/// How many tiles of pixels cover a result over (image, y, x, channel), along each of its first three axes.
Shape pixel_tiles(const Shape& result, int height, int width);
/// Its epilogue over (tile, pixel, channel), which touches nothing beyond the edges.
plan::ScalarProgram by_pixel_tiles(const plan::ScalarProgram& epilogue, int height, int width);

/// The program with more guards on each of its loads and stores.
plan::ScalarProgram guarded(plan::ScalarProgram program, const ir::Guards& guards);
/// The operand program at `position`, which is over `space`. It gives `fill` where the position is undefined.
plan::ScalarProgram operand_at(const plan::ScalarProgram& operand, const Shape& space, const ir::IndexMap& position,
                               Scalar fill = {});
/// Adds the coordinate that a window's `tap` reads for `output` to `position`, with its guards.
void add_window_axis(ir::IndexMap& position, const ir::Window& window, const Expr& extent, const Expr& output,
                     const Expr& tap);

/// The epilogue after these instructions, the last of which takes the place of the anchor's result.
plan::ScalarProgram with_result(const plan::ScalarProgram& epilogue, std::vector<plan::Instruction> instructions);

plan::ScalarProgram load_of(const plan::Address& address, const Shape& space, DType dtype);
using plan::dense_address;

/// Every address that the program loads from or stores to.
std::vector<plan::Address> addresses_of(const plan::ScalarProgram& program);
/// How many elements make 16 bytes of the narrowest tensor that the program touches, up to 8.
int preferred_width(const Problem& problem, const plan::ScalarProgram& program);

}  // namespace tiercel::cuda
