#include "device/cuda/lane.h"

#include <algorithm>
#include <deque>
#include <vector>

#include "core/fail.h"
#include "device/cuda/capture.h"
#include "device/cuda/driver.h"

namespace tiercel::detail {
namespace {

/// Enough for a caller who keeps a few completions in hand. One who keeps more pays for an event each.
constexpr std::size_t kReusedSignals = 8;

/// Stands for work that went into the caller's CUDA graph, and so runs only when that is launched.
class CapturedSignal final : public Signal {
 public:
  bool poll() override { refuse(); }
  void wait() override { refuse(); }
  [[nodiscard]] double milliseconds_since(const Signal& /*earlier*/) const override { refuse(); }
  [[nodiscard]] bool is_captured() const override { return true; }

 private:
  [[noreturn]] static void refuse() {
    fail(ErrorCode::invalid_argument, "this work was captured into a CUDA graph; launch that, and wait for its stream");
  }
};

class CudaLane final : public Lane {
 public:
  explicit CudaLane(std::shared_ptr<cuda::Device> device) : device_(std::move(device)) {}
  CudaLane(const CudaLane&) = delete;
  CudaLane& operator=(const CudaLane&) = delete;

  ~CudaLane() override {
    if (in_flight_.empty()) return;
    const cuda::Device::Scope scope(*device_, std::nothrow);
    const std::shared_ptr<CudaSignal> last = in_flight_.back().signal;
    if (!scope.active() || last->has_ended()) return;
    try {
      last->subscribe([kept = in_flight_](const Error*) {});
    } catch (const std::exception&) {
      last->settle();
    }
  }

  std::shared_ptr<Signal> submit(StreamHandle stream, const std::shared_ptr<Work>& work) override {
    const cuda::Device::Scope scope(*device_);
    const bool is_captured = cuda::is_capturing(to_cuda(stream));
    // The driver gives a destroyed stream's handle to the next, and the per-thread streams all share one.
    unsigned long long stream_id = 0;
    if (is_captured) {
      if (!in_flight_.empty()) in_flight_.back().signal->settle();  // A graph cannot depend on work outside it.
    } else {
      TIERCEL_CU(cuStreamGetId, to_cuda(stream), &stream_id);
      if (!in_flight_.empty() && stream_id != last_stream_id_) {
        TIERCEL_CU(cuStreamWaitEvent, to_cuda(stream), in_flight_.back().signal->event(), 0);
      }
    }
    try {
      work->run(stream);
    } catch (...) {
      // Part of it may be queued, and nothing will stand for that part.
      const cuda::RelaxedCapture relaxed;
      if (!is_captured) cuda::driver().cuStreamSynchronize(to_cuda(stream));
      throw;
    }
    if (is_captured) return leave_to_graph(stream, work);
    last_stream_id_ = stream_id;
    return track(stream, work);
  }

  void drain() override {
    if (!in_flight_.empty()) in_flight_.back().signal->settle();
    in_flight_.clear();
  }

  void run_now(const std::function<void()>& body) override {
    const cuda::Device::Scope scope(*device_);
    body();
  }

  void release_ended() override { release_all_but(0); }

 private:
  struct Entry {
    std::shared_ptr<Work> work;
    std::shared_ptr<CudaSignal> signal;  ///< Follows the work's latest run.
  };

  /// The caller's graph holds only addresses, and may be launched at any time.
  static std::shared_ptr<Signal> leave_to_graph(StreamHandle stream, const std::shared_ptr<Work>& work) {
    auto kept = std::make_shared<std::vector<std::shared_ptr<const void>>>(work->replaceable_memory());
    kept->push_back(work);
    cuda::keep_with_capture(to_cuda(stream), std::move(kept));
    return std::make_shared<CapturedSignal>();
  }

  /// All of this comes after the launch, while the GPU is busy.
  std::shared_ptr<Signal> track(StreamHandle stream, const std::shared_ptr<Work>& work) {
    std::shared_ptr<CudaSignal> signal = spare_signal();
    TIERCEL_CU(cuEventRecord, signal->event(), to_cuda(stream));
    if (!in_flight_.empty() && in_flight_.back().work == work) {
      in_flight_.back().signal = signal;
    } else {
      in_flight_.push_back({work, signal});
    }
    release_all_but(1);
    return signal;
  }

  std::shared_ptr<CudaSignal> spare_signal() {
    const auto unused = std::ranges::find_if(signals_, [](const auto& signal) { return signal.use_count() == 1; });
    if (unused != signals_.end()) return *unused;
    auto signal = std::make_shared<CudaSignal>(device_, CU_EVENT_DISABLE_TIMING);
    if (signals_.size() < kReusedSignals) signals_.push_back(signal);
    return signal;
  }

  void release_all_but(std::size_t newest) {
    while (in_flight_.size() > newest && in_flight_.front().signal->has_ended()) in_flight_.pop_front();
  }

  std::shared_ptr<cuda::Device> device_;
  std::deque<Entry> in_flight_;
  unsigned long long last_stream_id_ = 0;
  std::vector<std::shared_ptr<CudaSignal>> signals_;
};

}  // namespace

bool CudaSignal::poll() {
  const cuda::Device::Scope scope(event_.device());
  const cuda::RelaxedCapture relaxed;
  const CUresult result = cuda::driver().cuEventQuery(event());
  if (result == CUDA_ERROR_NOT_READY) return false;
  cuda::check(result, "work on the GPU");
  return true;
}

void CudaSignal::wait() {
  const cuda::Device::Scope scope(event_.device());
  const cuda::RelaxedCapture relaxed;
  cuda::check(cuda::driver().cuEventSynchronize(event()), "work on the GPU");
}

double CudaSignal::milliseconds_since(const Signal& earlier) const {
  const auto* start = dynamic_cast<const CudaSignal*>(&earlier);
  if (start == nullptr || &start->event_.device() != &event_.device()) refuse_to_time_across_devices();
  const cuda::Device::Scope scope(event_.device());
  float milliseconds = 0;
  TIERCEL_CU(cuEventElapsedTime, &milliseconds, start->event(), event());
  return milliseconds;
}

std::unique_ptr<Lane> make_cuda_lane(std::shared_ptr<cuda::Device> device) {
  return std::make_unique<CudaLane>(std::move(device));
}

}  // namespace tiercel::detail
