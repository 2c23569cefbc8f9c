// Running an engine on the caller's pointers.
#pragma once

#include <optional>

#include "engine.h"
#include "kiln/file.h"

namespace nvinfer1 {

class IProfiler {
 public:
  virtual ~IProfiler() = default;
  virtual void reportLayerTime(const char* name, float milliseconds) noexcept = 0;
};

class IOutputAllocator {
 public:
  virtual ~IOutputAllocator() = default;
  virtual void* reallocateOutput(const char* /*name*/, void* /*memory*/, std::uint64_t /*size*/,
                                 std::uint64_t /*alignment*/) noexcept {
    return nullptr;
  }
  virtual void* reallocateOutputAsync(const char* name, void* memory, std::uint64_t size,
                                      std::uint64_t alignment, cudaStream_t /*stream*/) {
    return reallocateOutput(name, memory, size, alignment);
  }
  virtual void notifyShape(const char* name, const Dims& dims) noexcept = 0;
};

class IExecutionContext : public detail::Logged {
 public:
  IExecutionContext(const ICudaEngine& engine, kiln::ContextMemory memory)
      : Logged(engine), engine_(engine), context_(engine.engine_, memory) {
    select(0);
  }
  IExecutionContext(const IExecutionContext&) = delete;
  IExecutionContext& operator=(const IExecutionContext&) = delete;
  ~IExecutionContext() = default;

  const ICudaEngine& getEngine() const noexcept { return engine_; }
  const char* getName() const noexcept { return name_.c_str(); }
  void setName(const char* name) noexcept {
    succeeds([&] { name_ = detail::text_of(name); });
  }
  std::int32_t getOptimizationProfile() const noexcept { return profile_; }
  bool setOptimizationProfileAsync(std::int32_t profile, cudaStream_t /*stream*/) noexcept {
    return profile == profile_ || succeeds([&] { select(profile); });
  }

  bool setInputShape(const char* name, const Dims& dims) noexcept {
    return succeeds([&] {
      const kiln::Extents shape = engine_.format(name).stored_shape(detail::extents_of(dims));
      kiln::ExtentRange range = engine_.range(name, profile_);
      std::ranges::replace(range.min, kiln::kUnknownExtent, 0);
      std::ranges::replace(range.max, kiln::kUnknownExtent, INT64_MAX);
      detail::require(range.contains(shape), "input '" + std::string(name) + "': shape " +
                                                 kiln::shape_text(shape) + " is outside the range " +
                                                 format_as(range));
      change(bindings_[name].shape, std::optional(shape));
    });
  }
  bool allInputDimensionsSpecified() const noexcept {
    return std::ranges::all_of(engine_.engine_.inputs(),
                               [&](const auto& input) { return bindings_[input.name].shape.has_value(); });
  }
  bool allInputShapesSpecified() const noexcept {
    return std::ranges::all_of(engine_.size_inputs_,
                               [&](const auto& name) { return bindings_[name].address != nullptr; });
  }
  /// The number of inputs that lack a shape, or a shape tensor's address; -1 if the shapes do not fit each
  /// other.
  std::int32_t inferShapes(std::int32_t capacity, const char** names) noexcept {
    return attempt(-1, [&] {
      std::int32_t count = 0;
      for (const kiln::PortInfo& port : engine_.ports_) {
        const Binding& binding = bindings_[port.name];
        if (!engine_.is_input(port) || (binding.shape && (binding.address != nullptr || !is_on_host(port))))
          continue;
        if (names != nullptr && count < capacity) names[count] = port.name.c_str();
        ++count;
      }
      if (count == 0) bind_inputs().arena_bytes();
      return count;
    });
  }
  Dims getTensorShape(const char* name) const noexcept {
    return attempt(detail::kInvalidDims,
                   [&] { return engine_.model_dims(name, stored_shape(engine_.port(name))); });
  }
  /// Along the model's axes, in elements; in a format with packs, an element is a pack.
  Dims getTensorStrides(const char* name) const noexcept {
    return attempt(detail::kInvalidDims, [&] {
      return detail::dims_of(engine_.format(name).strides(stored_shape(engine_.port(name))));
    });
  }
  std::int64_t getMaxOutputSize(const char* name) const noexcept {
    return attempt<std::int64_t>(-1, [&]() -> std::int64_t {
      const kiln::PortInfo& port = engine_.port(name);
      const kiln::Extents shape = stored_shape(port);
      const bool varies = port.data_dependent && engine_.size_inputs_.empty();
      if (varies || std::ranges::count(shape, kiln::kUnknownExtent) > 0) return -1;
      return static_cast<std::int64_t>(kiln::Tensor(port.dtype, shape, nullptr).bytes());
    });
  }

  bool setTensorAddress(const char* name, void* data) noexcept {
    return succeeds([&] { change(bindings_[engine_.port(name).name].address, data); });
  }
  bool setInputTensorAddress(const char* name, const void* data) noexcept {
    return setTensorAddress(name, const_cast<void*>(data));
  }
  bool setOutputTensorAddress(const char* name, void* data) noexcept { return setTensorAddress(name, data); }
  const void* getTensorAddress(const char* name) const noexcept {
    return attempt<const void*>(nullptr, [&] { return bindings_[engine_.port(name).name].address; });
  }
  void* getOutputTensorAddress(const char* name) const noexcept {
    return const_cast<void*>(getTensorAddress(name));
  }
  IOutputAllocator* getOutputAllocator(const char* name) const noexcept {
    return attempt<IOutputAllocator*>(nullptr, [&] { return bindings_[engine_.port(name).name].allocator; });
  }
  bool setOutputAllocator(const char* name, IOutputAllocator* allocator) noexcept {
    return succeeds(
        [&] { change(bindings_[engine_.engine_.output(detail::text_of(name)).name].allocator, allocator); });
  }

  void setDeviceMemoryV2(void* memory, std::int64_t size) noexcept {
    succeeds([&] { context_.set_arena(memory, size); });
  }
  void setDeviceMemory(void* memory) noexcept { setDeviceMemoryV2(memory, engine_.getDeviceMemorySizeV2()); }
  std::size_t updateDeviceMemorySizeForShapes() noexcept {
    return attempt<std::size_t>(0, [&] { return bind_inputs().arena_bytes(); });
  }

  void setProfiler(IProfiler* profiler) noexcept { profiler_ = profiler; }
  IProfiler* getProfiler() const noexcept { return profiler_; }
  void setEnqueueEmitsProfile(bool emits) noexcept { emits_profile_ = emits; }
  bool getEnqueueEmitsProfile() const noexcept { return emits_profile_; }
  /// Runs the engine again, since layers are timed one by one.
  bool reportToProfiler() const noexcept {
    return succeeds([&] { run_profiled(); });
  }

  void setDebugSync(bool waits) noexcept { always_waits_ = waits; }
  bool getDebugSync() const noexcept { return always_waits_; }
  bool setInputConsumedEvent(cudaEvent_t event) noexcept {
    consumed_ = event;
    return true;
  }
  cudaEvent_t getInputConsumedEvent() const noexcept { return consumed_; }
  void setAuxStreams(cudaStream_t* /*streams*/, std::int32_t /*count*/) const noexcept {
    hint("setAuxStreams", "a run is one CUDA graph");
  }
  void setPersistentCacheLimit(std::size_t bytes) const noexcept {
    if (bytes > 0) hint("setPersistentCacheLimit", "no part of the L2 cache is set aside");
  }
  std::size_t getPersistentCacheLimit() const noexcept { return 0; }
  bool setNvtxVerbosity(ProfilingVerbosity /*verbosity*/) const noexcept {
    return hint("setNvtxVerbosity", "each run is one NVTX range");
  }
  ProfilingVerbosity getNvtxVerbosity() const noexcept { return ProfilingVerbosity::kLAYER_NAMES_ONLY; }

  bool enqueueV3(cudaStream_t stream) noexcept {
    return succeeds([&] { run(stream, always_waits_); });
  }
  bool executeV2(void* const* bindings) noexcept {
    return succeeds([&] {
      detail::require(bindings != nullptr, "the bindings are null");
      for (std::size_t i = 0; const kiln::PortInfo& port : engine_.ports_)
        change(bindings_[port.name].address, bindings[i++]);
      run(nullptr, true);
    });
  }

 private:
  friend class IEngineInspector;
  static constexpr std::uintptr_t kAlignment = 256;

  struct Binding {
    std::optional<kiln::Extents> shape;
    void* address = nullptr;
    IOutputAllocator* allocator = nullptr;
  };

  template <class Setting>
  void change(Setting& setting, const Setting& value) {
    is_bound_ = is_bound_ && setting == value;
    setting = value;
  }

  void select(std::int32_t profile) {
    engine_.require_profile(profile);
    context_.select_profile(profile);
    profile_ = profile;
    is_bound_ = false;
    for (const kiln::PortInfo& input : engine_.engine_.inputs()) {
      const bool is_fixed = std::ranges::count(input.shape, kiln::kUnknownExtent) == 0;
      bindings_[input.name].shape = is_fixed ? std::optional(input.shape) : std::nullopt;
    }
  }

  bool is_on_host(const kiln::PortInfo& port) const { return engine_.isShapeInferenceIO(port.name.c_str()); }

  kiln::Extents stored_shape(const kiln::PortInfo& port) const {
    if (engine_.is_input(port) || !allInputDimensionsSpecified())
      return bindings_[port.name].shape.value_or(port.shape);
    const kiln::Inputs sizes = size_values();
    return sizes.empty() ? bind_inputs().output_shape(port.name)
                         : bind_inputs().output_shape(port.name, sizes);
  }

  // Shapes can be asked for before there are addresses. A run checks those first.
  kiln::Context& bind_inputs() const {
    if (is_bound_) return context_;
    for (const kiln::PortInfo& input : engine_.engine_.inputs()) {
      const Binding& binding = bindings_[input.name];
      if (!binding.shape) throw kiln::Error("the shape of input '" + input.name + "' is not set");
      void* address = binding.address != nullptr ? binding.address : reinterpret_cast<void*>(kAlignment);
      context_.set_input(input.name, {input.dtype, *binding.shape, address, {}});
    }
    return context_;
  }

  kiln::Context& bind() const {
    if (!is_bound_) {
      bind_inputs().defer_faults();
      host_outputs_.clear();
      for (const kiln::PortInfo& port : engine_.ports_) bind_memory(port);
      is_bound_ = true;
    }
    for (const auto& [name, values] : size_values()) context_.upload(name, values);
    return context_;
  }

  void bind_memory(const kiln::PortInfo& port) const {
    const Binding& binding = bindings_[port.name];
    const bool is_placed = binding.address != nullptr || (binding.allocator != nullptr && !is_on_host(port));
    detail::require(is_placed || std::ranges::count(stored_shape(port), 0) > 0,
                    "'" + port.name + "' has no address");
    if (engine_.is_input(port)) return;
    if (is_on_host(port)) return host_outputs_.push_back(&port);
    context_.set_output_allocator(port.name, [&](const kiln::Extents& shape) { return place(port, shape); });
  }

  void run(cudaStream_t stream, bool waits) {
    context_.use_stream(stream_ = stream);
    if (profiler_ != nullptr && emits_profile_) {
      run_profiled();
    } else {
      bind().enqueue();
    }
    if (consumed_ != nullptr) kiln::record_event(consumed_, stream);
    for (const kiln::PortInfo* output : host_outputs_) {
      const kiln::Tensor values = context_.download(output->name);
      std::ranges::copy(kiln::as_text(values), static_cast<char*>(bindings_[output->name].address));
    }
    if (waits) context_.wait();
    // Programs warm up on memory that holds anything, and expect that run and the next to succeed.
    if (const auto fault = context_.take_fault())
      report((std::string("in this run or an earlier one: ") + fault->what()).c_str());
  }

  void run_profiled() const {
    detail::require(profiler_ != nullptr, "the context has no profiler");
    for (const kiln::LayerTime& time : bind().profile(1)) {
      profiler_->reportLayerTime(kiln::layer_name(time.layer, time.position).c_str(),
                                 static_cast<float>(time.seconds * 1e3));
    }
  }

  kiln::Tensor on_host(const kiln::PortInfo& input) const {
    const Binding& binding = bindings_[input.name];
    return {input.dtype, binding.shape.value_or(input.shape), {std::shared_ptr<void>(), binding.address}};
  }

  /// The shape tensors that have an address, which is the host's.
  kiln::Inputs size_values() const {
    kiln::Inputs values;
    for (const std::string& name : engine_.size_inputs_) {
      if (bindings_[name].address != nullptr) values[name] = on_host(engine_.port(name.c_str()));
    }
    return values;
  }

  kiln::DeviceTensor place(const kiln::PortInfo& port, const kiln::Extents& shape) const {
    const Binding& binding = bindings_[port.name];
    kiln::DeviceTensor tensor{port.dtype, shape, binding.address, {}};
    if (binding.allocator == nullptr) return tensor;
    const char* name = port.name.c_str();
    tensor.data = binding.allocator->reallocateOutputAsync(
        name, binding.address, std::max<std::size_t>(tensor.bytes(), 1), kAlignment, stream_);
    binding.allocator->notifyShape(name, engine_.model_dims(name, shape));
    return tensor;
  }

  ICudaEngine engine_;
  mutable kiln::Context context_;
  mutable std::map<std::string, Binding> bindings_;
  /// Whether context_ has all of those.
  mutable bool is_bound_ = false;
  mutable std::vector<const kiln::PortInfo*> host_outputs_;
  std::string name_;
  cudaStream_t stream_ = nullptr;
  cudaEvent_t consumed_ = nullptr;
  std::int32_t profile_ = 0;
  IProfiler* profiler_ = nullptr;
  bool emits_profile_ = true;
  bool always_waits_ = false;
};

inline IExecutionContext* ICudaEngine::createExecutionContext(
    ExecutionContextAllocationStrategy strategy) const noexcept {
  using enum kiln::ContextMemory;
  return attempt<IExecutionContext*>(nullptr, [&] {
    return new IExecutionContext(
        *this, std::array{Static, PerProfile, Callers}.at(static_cast<std::size_t>(strategy)));
  });
}

}  // namespace nvinfer1
