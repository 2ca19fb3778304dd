#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "tiercel/completion.h"
#include "tiercel/export.h"
#include "tiercel/stream.h"
#include "tiercel/tensor.h"

namespace tiercel {

namespace detail {
class Model;
class SharedBlock;
struct EngineAccess;
}  // namespace detail

using Inputs = std::map<std::string, TensorView>;
using Outputs = std::map<std::string, Tensor>;

/// The working memory for running an engine, which it keeps alive. It has one user at a time: a second thread gets a
/// `busy` error. Its runs happen in the order of the calls, whatever their streams, and finish even if it is dropped.
/// A fault that a kernel meets, such as an index outside its axis, fails that run's completion. If nobody asks that,
/// the next `enqueue`, `infer`, `output`, `state` or `reset` throws it instead.
class TIERCEL_API Context {
 public:
  Context(Context&& other) noexcept;
  Context& operator=(Context&& other) noexcept;
  ~Context();

  /// Runs on inputs that lie on the host or the engine's device, waits, and gives new host tensors.
  /// It neither uses nor changes what is bound. Where float16 overflows, it repairs the engine and runs again.
  Outputs infer(const Inputs& inputs);

  /// Makes later runs read an input from, or write an output to, memory on the engine's device.
  void bind(std::string_view name, const TensorView& tensor);
  /// The same for raw memory. An input with dynamic dimensions also needs `set_shape`.
  void bind_address(std::string_view name, void* address);
  void set_shape(std::string_view name, const Dims& shape);
  /// The shape of an input or output, given the inputs' shapes. A size that depends on data is -1 until `enqueue`,
  /// and after it this waits for the run.
  [[nodiscard]] Dims shape(std::string_view name);

  /// Queues a run on what is bound, and returns. With no stream named, the context uses one of its own.
  Completion enqueue();
  Completion enqueue(StreamHandle stream);
  Completion enqueue(const Stream& stream);
  /// For a thread that must not block. It queues nothing where `enqueue` might compile, allocate or wait: at the first
  /// run after a binding has changed, and on a GPU where a size depends on data.
  std::optional<Completion> try_enqueue(StreamHandle stream);
  /// Waits for the latest `enqueue` and gives an output with its real shape, without a copy: the next run overwrites
  /// it.
  [[nodiscard]] Tensor output(std::string_view name);

  /// Waits for the runs so far, and gives the memory from which the next one reads a state. It may be written.
  [[nodiscard]] Tensor state(std::string_view input);
  /// Waits for the runs so far, and sets every state and camera history to zeros.
  void reset();

 private:
  friend class Engine;
  struct State;
  Context(const std::shared_ptr<detail::Model>& model, std::shared_ptr<detail::SharedBlock> block);

  std::unique_ptr<State> state_;
};

}  // namespace tiercel
