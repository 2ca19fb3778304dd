#pragma once

#include <array>
#include <map>

#include "cuda/run/launch_graph.h"
#include "cuda/tune/compiler.h"
#include "cuda/tune/tolerance.h"

namespace tiercel::cuda {

/// Runs the tactics of one problem after another on made-up activations and the real constants.
class TestBench {
 public:
  /// With `weights_are_cold`, a kernel is timed as it runs in a model too large for the cache.
  TestBench(const std::shared_ptr<Device>& device, Compiler& compiler, Loader& loader, bool weights_are_cold);

  /// The source of the bench's own kernels for one type. It must have been compiled for every slot's type.
  static std::string source_for(DType dtype);

  /// `constants` is by slot.
  void set_problem(const Problem& problem, std::vector<Array> constants);
  /// Microseconds for one run among others.
  double time(const LoadedTactic& tactic);
  /// The greatest over the tensors that the problem writes.
  Distance distance(const LoadedTactic& found, const LoadedTactic& expected);
  /// False once a kernel has faulted, which ends the context. A refused launch does not.
  [[nodiscard]] bool is_sound() const;

 private:
  std::byte* take(std::size_t bytes);
  std::byte* upload(const Array& array);
  [[nodiscard]] std::size_t bytes_of(const Slot& slot) const { return problem_->typical(slot.bytes()); }
  std::vector<std::byte*> pointers_for(const Tactic& tactic, int copy);
  void run_helper(const char* entry, DType dtype, std::vector<void*> arguments);
  void fill(int slot, std::byte* memory);
  /// Gives `work` the stream on which the tactic runs with no capture, in order with the bench's own.
  void on_stream_of(const LoadedTactic& tactic, const std::function<void(CUstream)>& work);
  double time_runs(const LoadedTactic& tactic, int runs);
  double time_in_graph(const LoadedTactic& tactic, const std::vector<std::vector<std::byte*>>& runs);
  double time_on_stream(const LoadedTactic& tactic, const std::vector<std::vector<std::byte*>>& runs, CUstream stream);
  /// The least microseconds of a few rounds of `timed`, each after `untimed` and with a flushed cache.
  double time_rounds(bool is_one_round, CUstream stream, const std::function<void()>& untimed,
                     const std::function<void()>& timed);

  std::shared_ptr<Device> device_;
  Compiler* compiler_;
  Loader* loader_;
  bool weights_are_cold_;
  Stream stream_;
  struct Round {
    explicit Round(const std::shared_ptr<Device>& device)
        : start(device, CU_EVENT_DEFAULT), end(device, CU_EVENT_DEFAULT) {}
    Event start, end;
  };
  std::array<Round, 4> rounds_;
  std::shared_ptr<std::byte> cache_filler_;

  /// Memory is handed out from chunks that the next problem uses again.
  struct Chunk {
    std::shared_ptr<std::byte> memory;
    std::size_t size, used;
  };
  std::vector<Chunk> chunks_;

  const Problem* problem_ = nullptr;
  std::vector<Array> constants_;
  std::vector<std::byte*> activations_;
  std::map<std::string, std::byte*> shared_;  ///< Constants and workspaces, by what they hold.
};

}  // namespace tiercel::cuda
