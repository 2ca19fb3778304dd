// Products without tensor cores.
#include "core/fail.h"
#include "cuda/codegen/functor.h"
#include "cuda/tactics/products/product.h"

namespace tiercel::cuda {
namespace {

struct SimtTile {
  int rows = 64;
  int columns = 64;
  int depth = 16;
  int width = 1;  ///< Of the loads.

  [[nodiscard]] Expr blocks(const Product& product) const {
    return product.batch() * ceil_div(product.rows(), rows) * ceil_div(product.columns(), columns);
  }
};

void launch_simt(const Problem& problem, const Product& product, const SimtTile& tile, Tactic& tactic) {
  KernelSource(problem, tactic)
      .constant("kTileM", tile.rows)
      .constant("kTileN", tile.columns)
      .constant("kTileK", tile.depth)
      .truth("kPooled", problem.kernel.pools_result)
      .size("rows", product.rows())
      .size("columns", product.columns())
      .size("depth", product.depth())
      .loader("Left", widened(product.left), tile.width)
      .loader("Right", widened(product.right), tile.width)
      .epilogue(product.epilogue, widest_vector(product.columns(), 4))
      .launch("gemm_simt", tile.blocks(product), 256);
}

}  // namespace

void add_plain_product(const Problem& problem, const Product& product, Candidates& candidates) {
  launch_simt(problem, product, {}, candidates.add(problem, "fallback GEMM"));
}

void add_simt_products(const Problem& problem, const Product& product, Candidates& candidates) {
  const Capabilities gpu = problem.target->capabilities();
  const Arithmetic& arithmetic = product.arithmetic;
  // Three tf32 products are hardly faster than one in float32, except on the GPUs of data centres.
  const double lead = arithmetic.runs_on(gpu) ? 2 * arithmetic.rate(gpu) / gpu.rates.float32 : 0;
  if (!arithmetic.has_tensor_cores() || lead > 1.5) return;
  const int width = widest_vector(product.depth(), 4);
  for (const SimtTile& tile : {SimtTile{.width = width}, SimtTile{.rows = 128, .width = width},
                               SimtTile{.rows = 128, .columns = 128, .depth = 8, .width = width}}) {
    const bool fills_gpu = problem.typical(tile.blocks(product)) >= problem.processors() &&
                           problem.typical(product.columns()) > tile.columns - 64;
    if (tile.rows > 64 && !fills_gpu) break;
    launch_simt(problem, product, tile, candidates.add(problem, fmt::format("simt {}x{}", tile.rows, tile.columns)));
    if (lead == 0 || (lead < 1 && fills_gpu)) candidates.prefer_last();
  }
}

}  // namespace tiercel::cuda
