#pragma once

#include <functional>
#include <numeric>

#include "tiercel_nvinfer/caster.h"
#include "tiercel_nvinfer/engine.h"

namespace nvinfer1 {

/// With no GPU, its addresses are the host's, and a run has ended when the call returns, whatever the stream.
class IExecutionContext : public detail::Reporting {
 public:
  bool setInputShape(const char* name, const Dims& dims) noexcept {
    Port* port = port_of(name);
    if (port == nullptr) return false;
    if (!detail::is_valid(dims)) return reporter_.refuse("the shape for " + detail::quote(name) + " has no valid rank");
    const detail::Shape shape = detail::shape_of(dims);
    if (port->has_shape && port->shape == shape) return true;
    if (!reporter_.check(tiercel_context_set_shape(context_.get(), port->index, shape.data(), shape.size())))
      return false;
    port->shape = shape;
    port->has_shape = true;
    is_planned_ = false;
    return true;
  }
  Dims getTensorShape(const char* name) const noexcept {
    Port* port = port_of(name);
    if (port == nullptr) return detail::no_dims();
    if (port->info->is_input ? !port->has_shape : !allInputDimensionsSpecified()) return detail::dims_of(*port->info);
    if (!port->info->is_input && !find_shape(*port)) return detail::no_dims();
    return detail::dims_of(port->shape.data(), port->shape.size());
  }
  Dims getTensorStrides(const char* name) const noexcept {
    Dims dims = getTensorShape(name);
    if (dims.nbDims < 0 || !detail::is_known(detail::shape_of(dims))) return detail::no_dims();
    detail::DimSize stride = 1;
    for (int32_t axis = dims.nbDims - 1; axis >= 0; --axis) {
      std::swap(dims.d[axis], stride);
      stride *= dims.d[axis];
    }
    return dims;
  }
  /// Lists the inputs that still need a shape. It gives -1 where the shapes do not suit the model.
  int32_t inferShapes(int32_t capacity, const char** names) noexcept {
    int32_t missing = 0;
    for (const Port& port : ports_) {
      if (!port.info->is_input || port.has_shape) continue;
      if (missing < capacity && names != nullptr) names[missing] = port.info->name;
      ++missing;
    }
    for (Port& port : ports_) {
      if (missing == 0 && !port.info->is_input && !find_shape(port)) return -1;
    }
    return missing;
  }
  bool allInputDimensionsSpecified() const noexcept {
    return std::all_of(ports_.begin(), ports_.end(),
                       [](const Port& port) { return !port.info->is_input || port.has_shape; });
  }
  bool allInputShapesSpecified() const noexcept { return true; }
  int64_t getMaxOutputSize(const char* name) const noexcept {
    Port* port = output_of(name);
    if (port == nullptr || (allInputDimensionsSpecified() && !find_shape(*port))) return -1;
    if (allInputDimensionsSpecified() && !port->depends_on_data) return static_cast<int64_t>(bytes_of(*port));
    int64_t most = -1;
    if (!reporter_.check(tiercel_engine_output_bound(handle_.get(), port->index, &most))) return -1;
    if (most < 0) reporter_.refuse("nothing bounds the size of " + detail::quote(name) + "; use setOutputAllocator");
    return most;
  }

  bool setTensorAddress(const char* name, void* address) noexcept {
    Port* port = port_of(name);
    if (port != nullptr) set_address(*port, address);
    return port != nullptr;
  }
  bool setInputTensorAddress(const char* name, const void* address) noexcept {
    const Port* port = port_of(name);
    if (port == nullptr) return false;
    if (!port->info->is_input) return reporter_.refuse(detail::quote(name) + " is not an input");
    return setTensorAddress(name, const_cast<void*>(address));
  }
  bool setOutputTensorAddress(const char* name, void* address) noexcept {
    return output_of(name) != nullptr && setTensorAddress(name, address);
  }
  const void* getTensorAddress(const char* name) const noexcept {
    const Port* port = port_of(name);
    return port != nullptr ? port->address : nullptr;
  }
  void* getOutputTensorAddress(const char* name) const noexcept {
    const Port* port = output_of(name);
    return port != nullptr ? port->address : nullptr;
  }
  bool setOutputAllocator(const char* name, IOutputAllocator* allocator) noexcept {
    Port* port = output_of(name);
    if (port == nullptr) return false;
    port->allocator = allocator;
    is_planned_ = false;
    return true;
  }
  IOutputAllocator* getOutputAllocator(const char* name) const noexcept {
    const Port* port = output_of(name);
    return port != nullptr ? port->allocator : nullptr;
  }

  bool enqueueV3(cudaStream_t stream) noexcept { return run(stream, false); }
  bool executeV2(void* const* bindings) noexcept { return set_addresses(bindings) && run(nullptr, true); }

#ifdef TIERCEL_HAS_CUDA_RUNTIME
  /// It is recorded at the end of each run. Only a program that calls this must link CUDA's runtime.
  bool setInputConsumedEvent(cudaEvent_t event) noexcept {
    consumed_ = event;
    record_ = [](cudaEvent_t reached, cudaStream_t stream) { return cudaEventRecord(reached, stream) == cudaSuccess; };
    return true;
  }
  cudaEvent_t getInputConsumedEvent() const noexcept { return consumed_; }
#endif

  void setDeviceMemoryV2(void* memory, int64_t size) noexcept {
    if (memory == memory_address_ && size == memory_size_) return;
    const tiercel_view view = {memory, &size, 1, TIERCEL_UINT8, device_, false, nullptr};
    tiercel_working_memory* made = nullptr;
    if (memory != nullptr && !reporter_.check(tiercel_working_memory_create(&view, &made))) return;
    memory_.reset(made);
    memory_address_ = memory;
    memory_size_ = size;
    is_planned_ = false;
    needs_renewal_ = true;
  }
  void setDeviceMemory(void* memory) noexcept { setDeviceMemoryV2(memory, engine_.getDeviceMemorySizeV2()); }
  size_t updateDeviceMemorySizeForShapes() noexcept { return engine_.getDeviceMemorySize(); }

  bool setOptimizationProfileAsync(int32_t profile, cudaStream_t /*stream*/) noexcept {
    return engine_.check_profile(profile) && (profile_ = profile, true);
  }
  int32_t getOptimizationProfile() const noexcept { return profile_; }

  const ICudaEngine& getEngine() const noexcept { return engine_; }
  void setName(const char* name) noexcept { name_ = name != nullptr ? name : ""; }
  const char* getName() const noexcept { return name_.c_str(); }
  /// With it, each run is waited for.
  void setDebugSync(bool waits) noexcept { always_waits_ = waits; }
  bool getDebugSync() const noexcept { return always_waits_; }

  void setProfiler(IProfiler* profiler) noexcept {
    if (profiler != nullptr) reporter_.warn("setProfiler has no effect; use `tiercel profile`");
  }
  IProfiler* getProfiler() const noexcept { return nullptr; }
  bool reportToProfiler() const noexcept { return false; }
  void setEnqueueEmitsProfile(bool /*emits*/) noexcept {}
  bool setNvtxVerbosity(ProfilingVerbosity /*verbosity*/) noexcept { return false; }
  void setPersistentCacheLimit(size_t bytes) noexcept {
    if (bytes > 0) reporter_.warn("setPersistentCacheLimit has no effect");
  }

#if NV_TENSORRT_MAJOR == 8
  bool setBindingDimensions(int32_t index, const Dims& dims) noexcept {
    return setInputShape(engine_.getBindingName(index), dims);
  }
  Dims getBindingDimensions(int32_t index) const noexcept { return getTensorShape(engine_.getBindingName(index)); }
  Dims getStrides(int32_t index) const noexcept { return getTensorStrides(engine_.getBindingName(index)); }
  bool setOptimizationProfile(int32_t profile) noexcept { return setOptimizationProfileAsync(profile, nullptr); }

  bool enqueueV2(void* const* bindings, cudaStream_t stream, std::nullptr_t /*consumed*/) noexcept {
    return set_addresses(bindings) && run(stream, false);
  }
#ifdef TIERCEL_HAS_CUDA_RUNTIME
  /// A template, so that NULL and 0 choose the other.
  template <typename Event>
  bool enqueueV2(void* const* bindings, cudaStream_t stream, Event* consumed) noexcept {
    return enqueueV2(bindings, stream, nullptr) &&
           (consumed == nullptr || cudaEventRecord(*consumed, stream) == cudaSuccess);
  }
#endif
  /// The batch is a dimension of the tensors, so `batch` changes nothing.
  template <typename Event>
  bool enqueue(int32_t /*batch*/, void* const* bindings, cudaStream_t stream, Event* consumed) noexcept {
    return enqueueV2(bindings, stream, consumed);
  }
  bool enqueue(int32_t /*batch*/, void* const* bindings, cudaStream_t stream, std::nullptr_t /*consumed*/) noexcept {
    return enqueueV2(bindings, stream, nullptr);
  }
  bool execute(int32_t /*batch*/, void* const* bindings) noexcept { return executeV2(bindings); }
#endif

 private:
  friend class ICudaEngine;

  struct Port {
    size_t index = 0;
    const tiercel_tensor_info* info = nullptr;
    void* address = nullptr;
    IOutputAllocator* allocator = nullptr;
    detail::Shape shape;
    bool has_shape = false;        ///< An input's.
    bool depends_on_data = false;  ///< It stays set, since after a run the context gives that run's shape.
    bool is_also_an_input = false;
    bool is_bound = false;
    std::unique_ptr<detail::Caster> caster;

    int64_t count() const {
      return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<int64_t>());
    }
    /// Whether it is copied out after the run, which alone tells how much memory it needs.
    bool is_late() const { return depends_on_data && (allocator != nullptr || caster); }
  };

  explicit IExecutionContext(const ICudaEngine& engine)
      : Reporting(engine.reporter_),
        engine_(engine),
        handle_(engine.engine_),
        device_(engine.device_),
        context_(nullptr, tiercel_context_destroy),
        memory_(nullptr, tiercel_working_memory_destroy),
        ports_(engine.tensors_.size()) {}

  bool start() {
    const detail::CallScope scope(reporter_);
    for (size_t index = 0; index < ports_.size(); ++index) {
      Port& port = ports_[index];
      port.index = index;
      port.info = engine_.tensors_[index];
      port.is_also_an_input = static_cast<size_t>(engine_.position_of(port.info->name)) != index;
      port.shape.assign(port.info->shape, port.info->shape + port.info->rank);
      port.has_shape = port.info->is_input && port.info->has_rank && detail::is_known(port.shape);
      if (!detail::is_narrowed(*port.info)) continue;
      port.caster = detail::Caster::make(reporter_, device_, port.info->is_input);
      if (!port.caster) return false;
    }
    return renew();
  }

  /// A context of Tiercel's cannot change its working memory, or unbind an output.
  bool renew() {
    tiercel_context* made = nullptr;
    if (!reporter_.check(tiercel_context_create(handle_.get(), memory_.get(), &made))) return false;
    context_.reset(made);
    needs_renewal_ = false;
    for (Port& port : ports_) {
      port.is_bound = false;
      if (port.has_shape &&
          !reporter_.check(tiercel_context_set_shape(made, port.index, port.shape.data(), port.shape.size())))
        return false;
    }
    return true;
  }

  Port* port_of(const char* name) const {
    const int32_t index = engine_.index_of(name);
    return index >= 0 ? &ports_[static_cast<size_t>(index)] : nullptr;
  }
  Port* output_of(const char* name) const {
    Port* port = port_of(name);
    if (port == nullptr || !port->info->is_input) return port;
    reporter_.refuse(detail::quote(name) + " is not an output");
    return nullptr;
  }
  size_t bytes_of(const Port& port) const { return static_cast<size_t>(port.count()) * engine_.item_bytes(*port.info); }

  bool find_shape(Port& output) const {
    int64_t sizes[Dims::MAX_DIMS];
    size_t rank = 0;
    if (!reporter_.check(tiercel_context_shape(context_.get(), output.index, sizes, Dims::MAX_DIMS, &rank)))
      return false;
    output.shape.assign(sizes, sizes + rank);
    if (!output.info->has_rank || !detail::is_known(output.shape)) output.depends_on_data = true;
    return true;
  }

  void set_address(Port& port, void* address) {
    if (port.address != address) is_planned_ = false;
    port.address = address;
  }
  bool set_addresses(void* const* bindings) {
    if (bindings == nullptr) return reporter_.refuse("the array of bindings is null");
    for (Port& port : ports_) set_address(port, bindings[port.index]);
    return true;
  }

  /// Works out the outputs' shapes, and binds what the program has set.
  bool plan() {
    for (Port& port : ports_) {
      if (port.info->is_input && !port.has_shape) {
        return reporter_.refuse("input " + detail::quote(port.info->name) + " has no shape; call setInputShape");
      }
      if (!port.info->is_input && !find_shape(port)) return false;
      if (port.address == nullptr && port.allocator == nullptr && port.count() != 0 && !port.is_also_an_input) {
        return reporter_.refuse(detail::quote(port.info->name) + " has no address; call setTensorAddress");
      }
      if (port.is_bound && port.is_late()) needs_renewal_ = true;
    }
    if (needs_renewal_ && !renew()) return false;
    for (Port& port : ports_) {
      if (!port.is_late() && !port.is_also_an_input && (port.allocator == nullptr || port.caster) && !bind(port))
        return false;
    }
    return is_planned_ = true;
  }

  bool bind(Port& port) {
    port.is_bound = true;
    if (!port.caster) return reporter_.check(tiercel_context_bind_address(context_.get(), port.index, port.address));
    const tiercel_view* room = port.caster->room_for(reporter_, port.count());
    if (room == nullptr) return false;
    tiercel_view wide = *room;
    wide.shape = port.shape.data();
    wide.rank = port.shape.size();
    return reporter_.check(tiercel_context_bind(context_.get(), port.index, &wide));
  }

  bool allocate(Port& output, cudaStream_t stream) {
    const uint64_t alignment = 256;
    const char* name = output.info->name;
    const uint64_t bytes = std::max<uint64_t>(bytes_of(output), 1);
    output.address = output.allocator->reallocateOutputAsync(name, output.address, bytes, alignment, stream);
    if (output.address == nullptr) {
      return reporter_.refuse("the allocator of " + detail::quote(name) + " gave no memory",
                              ErrorCode::kFAILED_ALLOCATION);
    }
    output.allocator->notifyShape(name, detail::dims_of(output.shape.data(), output.shape.size()));
    return true;
  }

  tiercel_stream_handle handle_of(cudaStream_t stream) const {
    return device_.kind == TIERCEL_CPU ? 0 : reinterpret_cast<tiercel_stream_handle>(stream);
  }

  bool launch(tiercel_context* context, cudaStream_t stream, bool waits) {
    if (context == nullptr) return false;
    tiercel_completion* done = nullptr;
    if (device_.kind == TIERCEL_CPU)
      return reporter_.check(tiercel_context_enqueue(context, nullptr, &done)) && finish(done);
    return reporter_.check(tiercel_context_enqueue_on(context, handle_of(stream), waits ? &done : nullptr)) &&
           (!waits || finish(done));
  }
  bool finish(tiercel_completion* done) {
    const detail::Handle<tiercel_completion> held(done, tiercel_completion_destroy);
    return reporter_.check(tiercel_completion_wait(done));
  }

  bool convert(Port& port, cudaStream_t stream, bool waits) {
    const tiercel_view* wide = port.caster->room_for(reporter_, port.count());
    if (wide == nullptr) return false;
    void* to = port.info->is_input ? wide->data : port.address;
    void* from = port.info->is_input ? port.address : wide->data;
    return launch(port.caster->aim(reporter_, to, from, port.count()), stream, waits);
  }

  /// It waits for the copy, because the next run overwrites the result and may be on another stream.
  bool deliver(Port& output, cudaStream_t stream) {
    tiercel_tensor* result = nullptr;
    if (!reporter_.check(tiercel_context_output(context_.get(), output.index, &result))) return false;
    const detail::Handle<tiercel_tensor> held(result, tiercel_tensor_destroy);
    const tiercel_view* from = tiercel_tensor_view(result);
    output.shape.assign(from->shape, from->shape + from->rank);
    if (output.allocator != nullptr && !allocate(output, stream)) return false;
    if (output.caster)
      return launch(output.caster->aim(reporter_, output.address, from->data, output.count()), stream, true);

    const tiercel_view to = {output.address, from->shape, from->rank, from->dtype, device_, false, nullptr};
    tiercel_stream* wrapped = nullptr;
    if (!reporter_.check(tiercel_stream_wrap(device_, handle_of(stream), &wrapped))) return false;
    const detail::Handle<tiercel_stream> queue(wrapped, tiercel_stream_destroy);
    tiercel_completion* done = nullptr;
    return reporter_.check(tiercel_stream_copy(wrapped, &to, from, &done)) && finish(done);
  }

  bool run(cudaStream_t stream, bool waits) {
    const detail::CallScope scope(reporter_);
    if (!is_planned_ && !plan()) return false;
    waits = waits || always_waits_;
    for (Port& port : ports_) {
      if (port.info->is_input && port.caster && !convert(port, stream, false)) return false;
      if (port.allocator != nullptr && !port.is_late() && !(allocate(port, stream) && (port.caster || bind(port))))
        return false;
    }
    if (!launch(context_.get(), stream, waits)) return false;
    for (Port& port : ports_) {
      if (port.info->is_input || port.is_also_an_input) continue;
      if (port.is_late() ? !deliver(port, stream) : port.caster && !convert(port, stream, waits)) return false;
    }
    return consumed_ == nullptr || record_(consumed_, stream) ||
           reporter_.refuse("the input-consumed event could not be recorded");
  }

  const ICudaEngine& engine_;
  std::shared_ptr<tiercel_engine> handle_;
  tiercel_device device_;
  detail::Handle<tiercel_context> context_;
  detail::Handle<tiercel_working_memory> memory_;
  void* memory_address_ = nullptr;
  int64_t memory_size_ = 0;
  mutable std::vector<Port> ports_;
  bool is_planned_ = false;
  bool needs_renewal_ = false;
  bool always_waits_ = false;
  int32_t profile_ = 0;
  std::string name_;
  cudaEvent_t consumed_ = nullptr;
  bool (*record_)(cudaEvent_t, cudaStream_t) = nullptr;
};

inline IExecutionContext* ICudaEngine::createExecutionContext(
    ExecutionContextAllocationStrategy /*strategy*/) noexcept {
  std::unique_ptr<IExecutionContext> context(new IExecutionContext(*this));
  return context->start() ? context.release() : nullptr;
}

}  // namespace nvinfer1
