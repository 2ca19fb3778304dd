#include <algorithm>
#include <cstring>
#include <fstream>
#include <new>

#include "core/fail.h"
#include "device/allocator.h"
#include "device/cpu/queue.h"
#include "device/platform.h"

namespace tiercel::detail {
namespace {

constexpr std::align_val_t kCacheLine{allocation_alignment(DeviceKind::cpu)};

class CpuLane final : public Lane {
 public:
  std::shared_ptr<Signal> submit(StreamHandle stream, const std::shared_ptr<Work>& work) override {
    last_ = CpuQueue::find(stream)->post([work, stream, previous = last_] {
      if (previous) previous->settle();
      work->run(stream);
    });
    return last_;
  }

  void drain() override {
    if (last_) last_->settle();
  }

  void run_now(const std::function<void()>& body) override { body(); }
  void release_ended() override {}  // The queue has done so.

 private:
  std::shared_ptr<Signal> last_;
};

class CpuPlatform final : public Platform {
 public:
  [[nodiscard]] Device device() const override { return {}; }
  [[nodiscard]] std::string processor() const override {
    std::ifstream listing("/proc/cpuinfo");
    for (std::string line; std::getline(listing, line);) {
      const std::size_t colon = line.find(": ");
      if (line.starts_with("model name") && colon != std::string::npos) return line.substr(colon + 2);
    }
    return "unknown processor";
  }
  [[nodiscard]] int architecture() const override { return 0; }

  [[nodiscard]] std::shared_ptr<std::byte> allocate(std::size_t bytes) const override {
    if (std::shared_ptr<std::byte> users = allocate_from_user(device(), bytes)) return users;
    return allocate_pinned(bytes);
  }
  [[nodiscard]] std::shared_ptr<std::byte> allocate_pinned(std::size_t bytes) const override {
    void* memory = ::operator new(std::max<std::size_t>(bytes, 1), kCacheLine, std::nothrow);
    if (memory == nullptr) {
      fail(ErrorCode::out_of_memory, "the host has no room for {} more bytes; free some memory, or use smaller shapes",
           bytes);
    }
    return {static_cast<std::byte*>(memory), [](std::byte* start) { ::operator delete(start, kCacheLine); }};
  }
  [[nodiscard]] std::size_t alignment(DType dtype) const override { return item_size(dtype); }
  [[nodiscard]] std::size_t check_address(const void* /*address*/, std::string_view /*tensor*/) const override {
    return kUnknownSize;
  }
  [[nodiscard]] bool is_pinned(const void* /*address*/) const override { return true; }

  [[nodiscard]] OwnedStream create_stream() const override { return CpuQueue::create(); }
  [[nodiscard]] std::unique_ptr<Lane> create_lane() const override { return std::make_unique<CpuLane>(); }
  [[nodiscard]] std::shared_ptr<Signal> record(StreamHandle stream) const override {
    return CpuQueue::find(stream)->mark();
  }
  void wait_for(StreamHandle stream, const std::shared_ptr<Signal>& signal) const override {
    CpuQueue::find(stream)->post([signal] { signal->wait(); });
  }

  void copy(void* to, const void* from, std::size_t bytes, StreamHandle /*stream*/) const override {
    if (bytes > 0) std::memmove(to, from, bytes);
  }
  void copy_rows(void* to, const void* from, Rows rows, StreamHandle stream) const override {
    for (std::size_t start = 0; start < rows.count * rows.pitch; start += rows.pitch)
      copy(static_cast<std::byte*>(to) + start, static_cast<const std::byte*>(from) + start, rows.bytes, stream);
  }
  void finish(StreamHandle /*stream*/) const override {}
};

}  // namespace

std::shared_ptr<const Platform> cpu_platform() { return std::make_shared<CpuPlatform>(); }

}  // namespace tiercel::detail
