#include "device/cuda/platform.h"

#include <algorithm>
#include <array>
#include <mutex>

#include "core/fail.h"
#include "core/log.h"
#include "core/system/background.h"
#include "device/cuda/capture.h"
#include "device/cuda/driver.h"
#include "device/cuda/lane.h"

namespace tiercel::detail {
namespace {

CUdeviceptr to_cuda(const void* address) { return reinterpret_cast<CUdeviceptr>(address); }
using detail::to_cuda;

/// What the driver knows of an address. All is zero for ordinary host memory.
struct Allocation {
  unsigned memory_type = 0;
  unsigned managed = 0;
  int ordinal = 0;
  CUdeviceptr start = 0;
  std::size_t bytes = 0;
};

class CudaPlatform final : public Platform {
 public:
  explicit CudaPlatform(std::shared_ptr<cuda::Device> device) : device_(std::move(device)) {}

  [[nodiscard]] Device device() const override { return {DeviceKind::cuda, device_->ordinal()}; }
  [[nodiscard]] std::string processor() const override { return device_->description().identity(); }
  [[nodiscard]] int architecture() const override { return device_->description().real_architecture; }
  [[nodiscard]] const std::shared_ptr<cuda::Device>& gpu() const { return device_; }

  [[nodiscard]] std::shared_ptr<std::byte> allocate(std::size_t bytes) const override {
    return device_->allocate(bytes);
  }
  [[nodiscard]] std::shared_ptr<std::byte> allocate_pinned(std::size_t bytes) const override {
    return device_->allocate_pinned(bytes);
  }
  [[nodiscard]] std::size_t alignment(DType /*dtype*/) const override { return kDeviceAlignment; }

  [[nodiscard]] std::size_t check_address(const void* address, std::string_view tensor) const override {
    const Allocation found = locate(address);
    if (found.memory_type == 0) {
      fail(ErrorCode::invalid_argument,
           "the address {} for '{}' is not memory that cuda:{} can reach; copy the data to the GPU, or use infer",
           address, tensor, device_->ordinal());
    }
    if (found.memory_type == CU_MEMORYTYPE_DEVICE && found.managed == 0 && found.ordinal != device_->ordinal()) {
      fail(ErrorCode::invalid_argument, "the memory for '{}' is on cuda:{}, but the engine is on cuda:{}", tensor,
           found.ordinal, device_->ordinal());
    }
    const CUdeviceptr offset = to_cuda(address) - found.start;
    return offset < found.bytes ? found.bytes - offset : kUnknownSize;
  }
  [[nodiscard]] bool is_pinned(const void* address) const override { return locate(address).memory_type != 0; }
  [[nodiscard]] bool is_integrated() const override { return device_->description().is_integrated; }
  [[nodiscard]] void* shared_address(const void* address) const override {
    if (!is_integrated() || !is_pinned(address)) return nullptr;
    // Memory that was pinned after it was allocated may have another address there, or none.
    const cuda::Device::Scope scope(*device_);
    void* shared = nullptr;
    const CUresult result = cuda::driver().cuPointerGetAttribute(static_cast<void*>(&shared),
                                                                 CU_POINTER_ATTRIBUTE_DEVICE_POINTER, to_cuda(address));
    return result == CUDA_SUCCESS ? shared : nullptr;
  }

  [[nodiscard]] OwnedStream create_stream() const override {
    // Keeping order with the default stream makes what PyTorch or CuPy queued there visible, with no care by the user.
    auto stream = std::make_shared<cuda::Stream>(device_, CU_STREAM_DEFAULT);
    return {reinterpret_cast<StreamHandle>(stream->get()), stream};
  }
  [[nodiscard]] std::unique_ptr<Lane> create_lane() const override { return make_cuda_lane(device_); }

  [[nodiscard]] bool is_capturing(StreamHandle stream) const override {
    const cuda::Device::Scope scope(*device_);
    return cuda::is_capturing(to_cuda(stream));
  }

  [[nodiscard]] std::shared_ptr<Signal> record(StreamHandle stream) const override {
    const cuda::Device::Scope scope(*device_);
    auto signal = std::make_shared<CudaSignal>(device_, CU_EVENT_DEFAULT);
    TIERCEL_CU(cuEventRecord, signal->event(), to_cuda(stream));
    signal->was_recorded_in_capture = cuda::is_capturing(to_cuda(stream));
    return signal;
  }

  void wait_for(StreamHandle stream, const std::shared_ptr<Signal>& signal) const override {
    const auto* on_gpu = dynamic_cast<const CudaSignal*>(signal.get());
    if (on_gpu == nullptr) return signal->wait();
    const cuda::Device::Scope scope(*device_);
    // A graph cannot depend on work outside it.
    if (cuda::is_capturing(to_cuda(stream)) && !on_gpu->was_recorded_in_capture) return signal->wait();
    TIERCEL_CU(cuStreamWaitEvent, to_cuda(stream), on_gpu->event(), 0);
  }

  void copy(void* to, const void* from, std::size_t bytes, StreamHandle stream) const override {
    if (bytes == 0) return;
    const cuda::Device::Scope scope(*device_);
    TIERCEL_CU(cuMemcpyAsync, to_cuda(to), to_cuda(from), bytes, to_cuda(stream));
  }

  void copy_rows(void* to, const void* from, Rows rows, StreamHandle stream) const override {
    if (rows.count == 0 || rows.bytes == 0) return;
    const cuda::Device::Scope scope(*device_);
    const CUDA_MEMCPY2D rectangle{.srcMemoryType = CU_MEMORYTYPE_UNIFIED,
                                  .srcDevice = to_cuda(from),
                                  .srcPitch = rows.pitch,
                                  .dstMemoryType = CU_MEMORYTYPE_UNIFIED,
                                  .dstDevice = to_cuda(to),
                                  .dstPitch = rows.pitch,
                                  .WidthInBytes = rows.bytes,
                                  .Height = rows.count};
    TIERCEL_CU(cuMemcpy2DAsync, &rectangle, to_cuda(stream));
  }

  void finish(StreamHandle stream) const override {
    const cuda::Device::Scope scope(*device_);
    if (cuda::is_capturing(to_cuda(stream))) {
      fail(ErrorCode::unsupported,
           "this run cannot be captured into a CUDA graph, because it must wait for the GPU: either a size depends on "
           "data, or memory must grow, which one run at these shapes before the capture prevents");
    }
    const cuda::RelaxedCapture relaxed;
    cuda::check(cuda::driver().cuStreamSynchronize(to_cuda(stream)), "work on the GPU");
  }

 private:
  [[nodiscard]] Allocation locate(const void* address) const {
    const cuda::Device::Scope scope(*device_);
    Allocation found;
    std::array attributes{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                          CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                          CU_POINTER_ATTRIBUTE_RANGE_SIZE};
    std::array<void*, attributes.size()> fields{&found.memory_type, &found.managed, &found.ordinal, &found.start,
                                                &found.bytes};
    TIERCEL_CU(cuPointerGetAttributes, attributes.size(), attributes.data(), fields.data(), to_cuda(address));
    return found;
  }

  std::shared_ptr<cuda::Device> device_;
};

}  // namespace

std::shared_ptr<const Platform> open_cuda_platform(int index) {
  auto platform = std::make_shared<CudaPlatform>(cuda::Device::open(index));
  static std::once_flag driver_loaded;
  std::call_once(driver_loaded, wait_at_exit);
  return platform;
}

std::shared_ptr<const Platform> open_usable_gpu() {
  const int count = cuda::device_count();
  const int preferred = std::max(cuda::current_ordinal(), 0);
  for (int turn = 0;; ++turn) {
    const int ordinal = (preferred + turn) % std::max(count, 1);
    try {
      cuda::require_supported(cuda::describe_device(ordinal));
      return open_cuda_platform(ordinal);
    } catch (const Error& error) {
      if (turn + 1 >= count) throw;
      log_warning(fmt::format("passing over cuda:{}: {}", ordinal, error.what()));
    }
  }
}

const std::shared_ptr<cuda::Device>& gpu_of(const Platform& platform) {
  return dynamic_cast<const CudaPlatform&>(platform).gpu();
}

}  // namespace tiercel::detail
