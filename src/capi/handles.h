#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "capi/boundary.h"
#include "tiercel/engine.h"
#include "tiercel/network.h"
#include "tiercel/pool.h"

namespace tiercel::capi {

Device from_c(tiercel_device device);
tiercel_device to_c(Device device);
DType dtype_from_c(tiercel_dtype dtype);
Dims dims_from_c(const std::int64_t* sizes, std::size_t rank, const char* name);
TensorView view_from_c(const tiercel_view* view, const char* name);
Span<const std::byte> bytes_from_c(const void* data, std::size_t size);

/// The inputs and then the outputs, which is how the C interface numbers them.
class Ports {
 public:
  explicit Ports(std::vector<TensorInfo> tensors);
  Ports(const Ports&) = delete;
  Ports& operator=(const Ports&) = delete;

  void count(std::size_t* inputs, std::size_t* outputs) const;
  [[nodiscard]] const TensorInfo& at(std::size_t index) const;
  [[nodiscard]] const TensorInfo& output_at(std::size_t index) const;
  [[nodiscard]] const tiercel_tensor_info& c_info_at(std::size_t index) const;
  [[nodiscard]] std::size_t find(const std::string& name) const;

  [[nodiscard]] Inputs inputs_from_c(const tiercel_view* views, std::size_t count) const;
  /// Checks the caller's array and fills it with nulls, before any work is done for it.
  void clear_outputs(tiercel_tensor** tensors, std::size_t count) const;
  void hand_over(const Outputs& outputs, tiercel_tensor** tensors) const;

 private:
  std::vector<TensorInfo> tensors_;
  std::size_t input_count_ = 0;
  std::vector<tiercel_tensor_info> c_infos_;  ///< They point into `tensors_`.
};

/// A value that the first thread to ask works out.
template <typename T>
class Lazy {
 public:
  template <typename Compute>
  const T& get(const Compute& compute) const {
    const std::lock_guard lock(mutex_);
    if (!value_) value_ = compute();
    return *value_;
  }

 private:
  mutable std::mutex mutex_;
  mutable std::optional<T> value_;
};

struct Request {
  Future<Outputs> future;
  std::shared_ptr<const Ports> ports;
};

}  // namespace tiercel::capi

struct tiercel_bytes {
  std::string data;
};

struct tiercel_tensor {
  explicit tiercel_tensor(tiercel::TensorView memory);
  tiercel_tensor(const tiercel_tensor&) = delete;
  tiercel_tensor& operator=(const tiercel_tensor&) = delete;

  tiercel::TensorView view;
  tiercel_view c_view;
};

struct tiercel_completion {
  std::variant<tiercel::Completion, tiercel::Event, tiercel::Future<tiercel::Engine>, tiercel::capi::Request> work;

  [[nodiscard]] const tiercel::Completion& completion() const;
};

struct tiercel_stream {
  tiercel::Stream stream;
};

struct tiercel_options {
  tiercel::BuildOptions build;
  const char* build_only = nullptr;  ///< The name of an option that was set, and that a load has no use for.
};

struct tiercel_network {
  tiercel::Network network;
  std::unique_ptr<tiercel::capi::Ports> ports;  ///< Null until they are asked for.
};

struct tiercel_engine {
  explicit tiercel_engine(tiercel::Engine built);

  tiercel::Engine engine;
  std::shared_ptr<const tiercel::capi::Ports> ports;
  tiercel::capi::Lazy<std::vector<std::pair<std::string, std::string>>> metadata;
  tiercel::capi::Lazy<std::map<std::string, std::vector<std::string>>> dimension_names;
  tiercel::capi::Lazy<std::vector<std::int64_t>> output_bounds;
  tiercel::capi::Lazy<std::shared_ptr<const tiercel::capi::Ports>> weights;
};

struct tiercel_working_memory {
  tiercel::WorkingMemory memory;
};

struct tiercel_context {
  tiercel::Context context;
  std::shared_ptr<const tiercel::capi::Ports> ports;
};

struct tiercel_pool {
  mutable tiercel::ContextPool pool;
  std::shared_ptr<const tiercel::capi::Ports> ports;
};

namespace tiercel::capi {

/// Runs a function that starts work, whose completion the caller may not want.
template <typename Start>
tiercel_error* start(tiercel_completion** done, const Start& begin) noexcept {
  return done != nullptr ? make(done, "done", begin) : guard(begin);
}

}  // namespace tiercel::capi
