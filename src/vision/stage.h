#pragma once

#include <list>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tiercel/vision.h"
#include "vision/support.h"

namespace tiercel::vision {

/// Holds a pipeline for one call. A second thread gets a `busy` error.
std::unique_lock<std::mutex> hold(std::mutex& mutex, std::string_view pipeline);

/// Memory on a device that grows and is used again. A view of it keeps its memory alive.
class Room {
 public:
  TensorView fit(DType dtype, const Dims& shape, Device device);

 private:
  std::optional<Tensor> bytes_;
};

/// Tensors to give away, whose memory is used again once their owners have dropped them.
class Recycler {
 public:
  /// With `pinned`, host memory that `device` copies to quickly, for as long as few are out at once.
  Tensor take(DType dtype, const Dims& shape, Device device, bool pinned = false);

 private:
  std::vector<Tensor> kept_;
};

/// `shape` from `offset` elements into a tensor.
TensorView part_of(TensorView whole, std::int64_t offset, Dims shape);
/// Pinned memory as its device sees it.
TensorView seen_from(Device device, TensorView pinned);
/// `cycle` is repeated until the tensor is full.
Tensor filled(DType dtype, const Dims& shape, const std::vector<double>& cycle, Device device);
/// Pixels on the stream's device. Those of the host are copied to `room`, in the stream's order.
TensorView upload(const TensorView& pixels, Room& room, const Stream& stream);
/// Waits for the stream, and gives the elements as numbers of another type.
template <typename T>
std::vector<T> fetch(const TensorView& tensor, const Stream& stream) {
  const Tensor host(tensor.dtype, tensor.shape);
  std::vector<T> values(element_count(tensor.shape));
  if (!values.empty()) stream.copy(host, tensor).wait();
  for (std::int64_t i = 0; i < std::ssize(values); ++i) values[i] = static_cast<T>(element_at(host, i));
  return values;
}

/// Runs `body(is_again)` until no 16-bit tensor overflows in it. An engine that overflows widens itself for its next
/// run.
template <typename Body>
decltype(auto) with_repairs(Body body) {
  constexpr int kMostAttempts = 32;
  for (int attempt = 1;; ++attempt) {
    try {
      return body(attempt > 1);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::overflow || attempt == kMostAttempts) throw;
    }
  }
}

/// One engine of a pipeline, with memory for its outputs.
class Stage {
 public:
  explicit Stage(Engine engine);

  [[nodiscard]] const Engine& engine() const { return engine_; }
  /// Binding the same memory again costs nothing. An output that is bound once must be bound for every run.
  void bind(const std::string& name, const TensorView& tensor);
  Completion enqueue(StreamHandle stream);
  /// Waits for the latest run, and throws its fault, which waiting for the stream would not.
  void wait() { std::exchange(latest_, {}).wait(); }
  /// Both, with repairs.
  void run(StreamHandle stream);
  /// Where the latest run leaves an output. It waits for the run only where the shape depends on data.
  TensorView output(const std::string& name);

 private:
  struct Port {
    std::string name;
    std::optional<TensorView> bound;
    std::optional<Room> room;  ///< Set for an output that the stage places.
  };

  Port& port(const std::string& name);
  void place_outputs();

  Engine engine_;
  Context context_;
  std::vector<Port> ports_;
  bool shapes_changed_ = true;
  Completion latest_;
};

/// `how`, for pictures like this one. Antialiasing is quickest for a fixed size, and a camera has only one, so the
/// first size is fixed.
Preprocess preprocess_for(const Picture& picture, Preprocess how, bool is_first);
bool takes_format(const Preprocess& how, const Picture& picture);

/// Makes a model's input from pictures of any size and format.
class Resizer {
 public:
  explicit Resizer(BuildOptions options) : options_(std::move(options)) {}

  /// Queues the work. The result holds until the next call, and the completion says when the pixels have been read.
  /// Of `how`, only `antialias` may differ from call to call.
  std::pair<TensorView, Completion> run(const Picture& picture, const Preprocess& how, DType dtype, const Dims& shape,
                                        const Stream& stream);

 private:
  BuildOptions options_;
  Room upload_;
  std::list<Stage> stages_;  ///< The latest used first.
};

}  // namespace tiercel::vision
