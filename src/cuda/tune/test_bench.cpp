#include "cuda/tune/test_bench.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>

#include "core/fail.h"
#include "cuda/codegen/symbols.h"
#include "cuda/tune/pause.h"
#include "device/cuda/transfer.h"

namespace tiercel::cuda {
namespace {

constexpr std::size_t kCacheFillerBytes = std::size_t{96} << 20U;
constexpr std::size_t kChunkBytes = std::size_t{128} << 20U;
constexpr std::size_t kAlignment = 256;

}  // namespace

TestBench::TestBench(const std::shared_ptr<Device>& device, Compiler& compiler, Loader& loader, bool weights_are_cold)
    : device_(device),
      compiler_(&compiler),
      loader_(&loader),
      weights_are_cold_(weights_are_cold),
      stream_(device),
      rounds_{Round(device), Round(device), Round(device), Round(device)},
      cache_filler_(device->allocate(kCacheFillerBytes)) {}

std::string TestBench::source_for(DType dtype) {
  return fmt::format("#include \"prelude.cuh\"\nusing Element = {};\n#include \"tuning.cuh\"\n",
                     stored_type_name(dtype));
}

std::byte* TestBench::take(std::size_t bytes) {
  bytes = (bytes / kAlignment + 1) * kAlignment;
  auto chunk = std::ranges::find_if(chunks_, [&](const Chunk& x) { return x.size - x.used >= bytes; });
  if (chunk == chunks_.end()) {
    std::erase_if(chunks_, [](const Chunk& x) { return x.used == 0; });
    const std::size_t size = std::max(bytes, kChunkBytes);
    chunk = chunks_.insert(chunks_.end(), {device_->allocate(size), size, 0});
  }
  chunk->used += bytes;
  return chunk->memory.get() + chunk->used - bytes;
}

std::byte* TestBench::upload(const Array& array) {
  std::byte* memory = take(array.bytes());
  copy_and_wait(memory, array.data(), array.bytes(), stream_.get());
  return memory;
}

void TestBench::run_helper(const char* entry, DType dtype, std::vector<void*> arguments) {
  const CUlaunchConfig config{1024, 1, 1, 256, 1, 1, 0, stream_.get(), nullptr, 0};
  TIERCEL_CU(cuLaunchKernelEx, &config, loader_->function(compiler_->code(source_for(dtype)), entry), arguments.data(),
             nullptr);
}

void TestBench::fill(int slot, std::byte* memory) {
  std::int64_t count = problem_->typical(problem_->slots[slot].elements);
  run_helper("fill_randomly", problem_->slots[slot].dtype, {&memory, &count, &slot});
}

void TestBench::set_problem(const Problem& problem, std::vector<Array> constants) {
  for (Chunk& chunk : chunks_) chunk.used = 0;
  problem_ = &problem;
  constants_ = std::move(constants);
  shared_.clear();
  activations_.assign(problem.slots.size(), nullptr);
  for (int slot = 0; slot < std::ssize(problem.slots); ++slot) {
    if (problem.slots[slot].is_constant()) continue;
    activations_[slot] = take(bytes_of(problem.slots[slot]));
    fill(slot, activations_[slot]);
  }
}

std::vector<std::byte*> TestBench::pointers_for(const Tactic& tactic, int copy) {
  std::vector<std::byte*> pointers = activations_;
  pointers.resize(tactic.slots.size());
  for (std::size_t i = 0; i < pointers.size(); ++i) {
    const Slot& slot = tactic.slots[i];
    if (slot.kind == Slot::Kind::activation) continue;
    const std::size_t bytes = bytes_of(slot);
    const std::string name = fmt::format("{} {} {} {} {} {} {}", i, static_cast<int>(slot.kind), to_string(slot.dtype),
                                         bytes, slot.source, slot.pitch, static_cast<int>(slot.part));
    std::byte*& first = shared_[name];
    if (first == nullptr && slot.kind == Slot::Kind::workspace) first = take(bytes);
    if (first == nullptr)
      first = upload(slot.kind == Slot::Kind::derived ? derive(slot, constants_[slot.source]) : constants_[i]);
    pointers[i] = first;
    if (copy == 0 || !slot.is_constant()) continue;
    std::byte*& other = shared_[fmt::format("{} {}", name, copy)];
    if (other == nullptr) copy_and_wait(other = take(bytes), first, bytes, stream_.get());
    pointers[i] = other;
  }
  return pointers;
}

void TestBench::on_stream_of(const LoadedTactic& tactic, const std::function<void(CUstream)>& work) {
  if (!tactic.tactic->calls_library()) return work(stream_.get());
  CUstream stream = tactic.calls[0]->stream();
  TIERCEL_CU(cuStreamSynchronize, stream_.get());
  try {
    work(stream);
  } catch (...) {
    driver().cuStreamSynchronize(stream);
    throw;
  }
  TIERCEL_CU(cuStreamSynchronize, stream);
}

double TestBench::time_runs(const LoadedTactic& tactic, int runs) {
  std::vector<std::vector<std::byte*>> pointers(runs);
  for (int run = 0; run < runs; ++run) pointers[run] = pointers_for(*tactic.tactic, weights_are_cold_ ? run : 0);
  if (!tactic.tactic->calls_library()) return time_in_graph(tactic, pointers) / runs;
  double each = 0;
  on_stream_of(tactic, [&](CUstream stream) { each = time_on_stream(tactic, pointers, stream) / runs; });
  // What a call takes longer on a stream than in a graph, where it will run; measured on Hopper.
  constexpr double kStreamsExtraMicroseconds = 1.7;
  return std::max(each - kStreamsExtraMicroseconds, each / 2);
}

double TestBench::time_in_graph(const LoadedTactic& tactic, const std::vector<std::vector<std::byte*>>& runs) {
  LaunchGraph graph(device_, problem_->target->typical_sizes);
  for (int run = 0; run < std::ssize(runs); ++run)
    graph.add(&tactic, runs[run], run > 0 ? std::vector{run - 1} : std::vector<int>{});
  graph.instantiate();
  const auto launch = [&] { graph.launch(stream_.get()); };
  launch();
  return time_rounds(runs.size() == 1, stream_.get(), [] {}, launch);
}

double TestBench::time_on_stream(const LoadedTactic& tactic, const std::vector<std::vector<std::byte*>>& runs,
                                 CUstream stream) {
  constexpr double kLongestHeadStart = 2000;
  const LaunchGraph launcher(device_, problem_->target->typical_sizes);
  const auto launch = [&] {
    for (const std::vector<std::byte*>& pointers : runs) launcher.launch_directly(tactic, pointers, stream, false);
  };
  // The first call loads the library's kernels.
  if (runs.size() == 1) launch();
  const auto before = std::chrono::steady_clock::now();
  launch();
  const std::chrono::duration<double, std::micro> on_host = std::chrono::steady_clock::now() - before;
  // A call can take longer to make than to run, so the GPU waits until a round is queued.
  const Pause head_start(*compiler_, *loader_, stream, std::min(1.5 * on_host.count(), kLongestHeadStart));
  return time_rounds(runs.size() == 1, stream, [&] { head_start.launch({}); }, launch);
}

double TestBench::time_rounds(bool is_one_round, CUstream stream, const std::function<void()>& untimed,
                              const std::function<void()>& timed) {
  // All rounds are queued at once, so that the GPU does not wait for a host that is busy compiling.
  const auto rounds = std::span(rounds_).first(is_one_round ? 1 : rounds_.size());
  for (const Round& round : rounds) {
    untimed();
    poison(cache_filler_.get(), kCacheFillerBytes, stream);
    TIERCEL_CU(cuEventRecord, round.start.get(), stream);
    timed();
    TIERCEL_CU(cuEventRecord, round.end.get(), stream);
  }
  TIERCEL_CU(cuEventSynchronize, rounds.back().end.get());
  float best = std::numeric_limits<float>::infinity();
  for (const Round& round : rounds) {
    float milliseconds = 0;
    TIERCEL_CU(cuEventElapsedTime, &milliseconds, round.start.get(), round.end.get());
    best = std::min(best, milliseconds);
  }
  return 1e3 * best;
}

bool TestBench::is_sound() const { return driver().cuStreamSynchronize(stream_.get()) == CUDA_SUCCESS; }

double TestBench::time(const LoadedTactic& tactic) {
  constexpr double kMicrosecondsARound = 600;
  const double once = time_runs(tactic, 1);
  return once > 2 * kMicrosecondsARound
             ? once
             : time_runs(tactic, std::clamp(static_cast<int>(kMicrosecondsARound / once), 2, 12));
}

Distance TestBench::distance(const LoadedTactic& found, const LoadedTactic& expected) {
  const std::vector<int> written = problem_->writes();
  const auto run = [&](const LoadedTactic& tactic, bool aside) {
    std::vector<std::byte*> pointers = pointers_for(*tactic.tactic, 0);
    for (const int slot : written) {
      if (aside) {
        std::byte*& memory = shared_[fmt::format("expected {}", slot)];
        pointers[slot] = memory = memory != nullptr ? memory : take(bytes_of(problem_->slots[slot]));
      }
      // A kernel may write a part of a buffer, so both begin alike.
      fill(slot, pointers[slot]);
    }
    const LaunchGraph launcher(device_, problem_->target->typical_sizes);
    on_stream_of(tactic, [&](CUstream stream) { launcher.launch_directly(tactic, pointers, stream, false); });
    return pointers;
  };
  std::vector<std::byte*> mine = run(found, false);
  std::vector<std::byte*> theirs = run(expected, true);
  Distance greatest;
  for (const int slot : written) {
    std::array<double, 3> sums{};
    std::byte* device_sums = take(sizeof sums);
    copy_and_wait(device_sums, sums.data(), sizeof sums, stream_.get());
    std::int64_t count = problem_->typical(problem_->slots[slot].elements);
    for (const char* entry : {"measure_distance", "find_worst_element"}) {
      run_helper(entry, problem_->slots[slot].dtype, {&mine[slot], &theirs[slot], &count, &device_sums});
    }
    copy_and_wait(sums.data(), device_sums, sizeof sums, stream_.get());
    if (std::isnan(sums[0])) return {std::numeric_limits<double>::infinity()};
    if (sums[0] > 0)
      greatest = {std::max(greatest.overall, std::sqrt(sums[0] / sums[1])), std::max(greatest.worst, sums[2])};
  }
  return greatest;
}

}  // namespace tiercel::cuda
