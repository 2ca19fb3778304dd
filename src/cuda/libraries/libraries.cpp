#include "cuda/libraries/libraries.h"

#include <map>
#include <mutex>

namespace tiercel::cuda {
namespace {

/// Closing a library waits for the whole GPU, and spoils every capture in the process. So it is kept for its next user.
struct IdleLibraries {
  std::mutex mutex;
  std::multimap<std::pair<const Device*, std::size_t>, std::unique_ptr<Library>> by_device;
};

IdleLibraries& idle_libraries() {
  static auto* const idle = new IdleLibraries;  // Outlives every user, as the devices do.
  return *idle;
}

}  // namespace

Libraries::~Libraries() {
  IdleLibraries& idle = idle_libraries();
  for (std::size_t number = 0; number < opened_.size(); ++number) {
    if (!opened_[number]) continue;
    const std::scoped_lock lock(idle.mutex);
    idle.by_device.emplace(std::pair(device_.get(), number), std::move(opened_[number]));
  }
}

Library& Libraries::library_for(const LibraryCall& call) {
  const bool is_matmul = call.kind == LibraryCall::Kind::matmul;
  const std::size_t number = is_matmul ? 0 : 1;
  std::unique_ptr<Library>& library = opened_[number];
  if (!library) {
    IdleLibraries& idle = idle_libraries();
    const std::scoped_lock lock(idle.mutex);
    if (auto found = idle.by_device.extract({device_.get(), number})) library = std::move(found.mapped());
  }
  if (!library) library = is_matmul ? open_cublaslt(device_) : open_cudnn(device_);
  return *library;
}

}  // namespace tiercel::cuda
