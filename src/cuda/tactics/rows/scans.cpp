#include "core/fail.h"
#include "cuda/codegen/functor.h"
#include "cuda/codegen/kernel_source.h"
#include "cuda/tactics/programs.h"
#include "cuda/tactics/rows/rows.h"

namespace tiercel::cuda {
namespace {

using plan::ScalarProgram;

constexpr int kScanRun = 8;

struct ScanShape {
  bool is_serial;  ///< Whether a thread takes a row, and not a block.
  int threads;
  int width = 1;
};

ScanShape plain_shape(const Problem& problem, const Rows& rows) {
  const bool is_serial =
      problem.typical(rows.length()) <= 32 || (rows.is_interleaved && problem.typical(rows.count()) >= 1024);
  return {.is_serial = is_serial, .threads = !is_serial && problem.typical(rows.length()) > 4096 ? 1024 : 128};
}

/// `start` gives what comes before each row. With none, that is the identity.
void launch_scan(const Problem& problem, Tactic& tactic, const Rows& rows, ScanShape shape,
                 const std::optional<ScalarProgram>& start = {}) {
  const ir::ScalarOp combine = problem.kernel.anchored_by<ir::Scan>()->combine;
  const ScalarProgram identity{
      {rows.count()}, {{plan::Literal{ir::identity_of(combine, rows.dtype())}, rows.dtype()}}, {}};
  KernelSource(problem, tactic)
      .constant("kThreads", shape.threads)
      .constant("kRun", kScanRun)
      .constant("kSerial", shape.is_serial ? 1 : 0)
      .size("rows", rows.count())
      .size("length", rows.length())
      .reduction(combine, rows.dtype())
      .loader("Start", start.value_or(identity))
      .loader("Operand", rows.operand, shape.width)
      .epilogue(rows.epilogue, shape.width)
      .launch("scan", shape.is_serial ? ceil_div(rows.count(), shape.threads) : rows.count(), shape.threads);
}

/// Cuts rows into chunks, which then count as rows: their totals are taken and scanned, and each goes on from there.
void add_chunked_scan(const Problem& problem, const Rows& rows, ScanShape shape, Candidates& candidates) {
  const ir::ScalarOp combine = problem.kernel.anchored_by<ir::Scan>()->combine;
  const Scalar identity = ir::identity_of(combine, rows.dtype());
  const int chunk = kScanRun * (shape.is_serial ? 4 : shape.threads);
  const Expr chunks = ceil_div(rows.length(), chunk);
  const Shape space{rows.count() * chunks, chunk};
  const Expr piece = Expr::index(0, space[0]);
  // Pieces that are neighbours in memory get neighbouring numbers.
  const Expr row = rows.is_interleaved ? piece % rows.count() : piece / chunks;
  const Expr number = rows.is_interleaved ? piece / rows.count() : piece % chunks;
  ir::IndexMap position{{row, number * chunk + Expr::index(1, chunk)}, {}};
  ir::add_guard(position.guards, rows.length() - 1 - position.coordinates[1]);

  Tactic& tactic = candidates.add(problem, fmt::format("scan in chunks x{}", shape.width));
  const DType dtype = rows.partial_type();
  const Shape table{rows.count(), chunks};
  const int totals = tactic.add_workspace(dtype, space[0]);
  const int running = tactic.add_workspace(dtype, space[0]);
  Rows pieces{operand_at(rows.operand, space, position, identity),
              stores_to({totals}, table, dtype).reindexed({space[0]}, Shape{row, number}), shape.is_serial};
  launch_reduce(problem, tactic, pieces, combine, shape.width, shape.is_serial ? 2 : 128);

  const Rows of_totals{load_of(dense_address(totals, table), table, dtype), stores_to({running}, table, dtype)};
  launch_scan(problem, tactic, of_totals, plain_shape(problem, of_totals));

  ir::IndexMap previous{{row, number - 1}, {}};
  ir::add_guard(previous.guards, number - 1);
  pieces.epilogue = guarded(rows.epilogue.reindexed(space, position.coordinates), position.guards);
  launch_scan(problem, tactic, pieces, shape,
              operand_at(load_of(dense_address(running, table), table, dtype), {space[0]}, previous, identity));
}

}  // namespace

void add_scans(const Problem& problem, const Rows& rows, Candidates& candidates) {
  ScanShape shape = plain_shape(problem, rows);
  const std::string name = shape.is_serial ? "scan by thread" : "scan by block";
  launch_scan(problem, candidates.add(problem, name), rows, shape);

  if (!rows.is_interleaved) shape.width = widest_vector(rows.length(), preferred_width(problem, rows.operand));
  if (shape.width > 1) {
    launch_scan(problem, candidates.add(problem, fmt::format("{} x{}", name, shape.width)), rows, shape);
    candidates.prefer_last();
  }

  const std::int64_t count = problem.typical(rows.count());
  const std::int64_t length = problem.typical(rows.length());
  const bool is_serial = rows.is_interleaved && problem.typical(rows.neighbours) >= 8;
  const bool leaves_processors_idle = count < std::int64_t{problem.processors()} * (is_serial ? 512 : 2);
  if (!leaves_processors_idle || length <= (is_serial ? 256 : 8192)) return;
  add_chunked_scan(problem, rows, {.is_serial = is_serial, .threads = 256, .width = shape.width}, candidates);
  if (is_serial || length > 32768) candidates.prefer_last();
}

}  // namespace tiercel::cuda
