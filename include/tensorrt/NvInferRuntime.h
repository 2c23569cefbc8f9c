// TensorRT 10's runtime, engine, context and inspector, over kiln's. Objects may be deleted in any order, but
// the logger must outlive them.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "NvInferRuntimeBase.h"

namespace nvinfer1 {

enum class ExecutionContextAllocationStrategy : std::int32_t { kSTATIC, kON_PROFILE_CHANGE, kUSER_MANAGED };
enum class LayerInformationFormat : std::int32_t { kONELINE, kJSON };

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

class IEngineInspector : detail::Logged {
 public:
  IEngineInspector(ILogger& logger, kiln::Engine engine, kiln::Detail detail)
      : Logged(logger), engine_(std::move(engine)), detail_(detail) {}

  /// The text lasts until the next call.
  const char* getLayerInformation(std::int32_t index, LayerInformationFormat format) const noexcept {
    return attempt<const char*>(nullptr, [&] {
      const bool as_json = format == LayerInformationFormat::kJSON;
      const auto layers = (as_json ? kiln::layers_as_json : kiln::layers_as_lines)(engine_, detail_);
      detail::require(index >= 0 && index < std::ssize(layers),
                      "the engine has no layer " + std::to_string(index));
      return (text_ = layers[index]).c_str();
    });
  }

  const char* getEngineInformation(LayerInformationFormat format) const noexcept {
    if (format == LayerInformationFormat::kJSON)
      return (text_ = kiln::engine_as_json(engine_, detail_)).c_str();
    text_.clear();
    for (const std::string& line : kiln::layers_as_lines(engine_, detail_)) text_ += line + "\n";
    return text_.c_str();
  }

 private:
  kiln::Engine engine_;
  kiln::Detail detail_;
  mutable std::string text_;
};

class IExecutionContext;

/// Shapes are the model's in every format.
class ICudaEngine : detail::Logged {
 public:
  ICudaEngine(ILogger& logger, kiln::Engine engine)
      : Logged(logger),
        engine_(std::move(engine)),
        ports_(engine_.inputs()),
        size_inputs_(engine_.size_inputs()) {
    ports_.insert(ports_.end(), engine_.outputs().begin(), engine_.outputs().end());
  }

  const char* getName() const noexcept { return engine_.name().c_str(); }
  std::int32_t getNbLayers() const noexcept { return static_cast<std::int32_t>(engine_.layers().size()); }
  std::int32_t getNbIOTensors() const noexcept { return static_cast<std::int32_t>(ports_.size()); }
  std::int32_t getNbAuxStreams() const noexcept { return 0; }
  std::int32_t getNbOptimizationProfiles() const noexcept {
    return std::max(static_cast<std::int32_t>(engine_.profiles().size()), 1);
  }
  bool isRefittable() const noexcept { return kiln::is_refittable(engine_); }

  ProfilingVerbosity getProfilingVerbosity() const noexcept {
    const std::string detail = engine_.metadata()["verbosity"];
    if (detail.empty()) return ProfilingVerbosity::kDETAILED;
    return detail == "none" ? ProfilingVerbosity::kNONE : ProfilingVerbosity::kLAYER_NAMES_ONLY;
  }

  const char* getIOTensorName(std::int32_t index) const noexcept {
    return attempt<const char*>(nullptr, [&] {
      detail::require(index >= 0 && index < getNbIOTensors(),
                      "the engine has no tensor " + std::to_string(index));
      return ports_[index].name.c_str();
    });
  }
  TensorIOMode getTensorIOMode(const char* name) const noexcept {
    return attempt(TensorIOMode::kNONE,
                   [&] { return is_input(port(name)) ? TensorIOMode::kINPUT : TensorIOMode::kOUTPUT; });
  }
  Dims getTensorShape(const char* name) const noexcept {
    return attempt(detail::kInvalidDims, [&] { return model_dims(name, port(name).shape); });
  }
  DataType getTensorDataType(const char* name) const noexcept {
    return attempt(DataType::kFLOAT, [&] { return detail::type_of(port(name).dtype); });
  }
  bool isShapeInferenceIO(const char* name) const noexcept {
    return attempt(false, [&] { return std::ranges::count(size_inputs_, port(name).name) > 0; });
  }
  TensorLocation getTensorLocation(const char* name) const noexcept {
    return isShapeInferenceIO(name) ? TensorLocation::kHOST : TensorLocation::kDEVICE;
  }
  TensorFormat getTensorFormat(const char* name, std::int32_t profile = 0) const noexcept {
    return attempt(TensorFormat::kLINEAR, [&] {
      const auto* found = std::ranges::find(detail::kFormats, kiln::name_of(format(name, profile).format));
      return static_cast<TensorFormat>(found - detail::kFormats.begin());
    });
  }
  std::int32_t getTensorVectorizedDim(const char* name, std::int32_t profile = 0) const noexcept {
    return attempt(-1, [&] { return format(name, profile).vectorized_axis(getTensorShape(name).nbDims); });
  }
  std::int32_t getTensorComponentsPerElement(const char* name, std::int32_t profile = 0) const noexcept {
    return getTensorVectorizedDim(name, profile) < 0 ? -1 : format(name, profile).components();
  }
  std::int32_t getTensorBytesPerComponent(const char* name, std::int32_t profile = 0) const noexcept {
    return getTensorVectorizedDim(name, profile) < 0
               ? -1
               : static_cast<std::int32_t>(kiln::bytes_of(port(name).dtype));
  }
  Dims getProfileShape(const char* name, std::int32_t profile, OptProfileSelector selector) const noexcept {
    return attempt(detail::kInvalidDims, [&] {
      const kiln::ExtentRange limits = range(name, profile);
      return model_dims(
          name, std::array{limits.min, limits.opt, limits.max}.at(static_cast<std::size_t>(selector)));
    });
  }

  std::int64_t getDeviceMemorySizeForProfileV2(std::int32_t profile) const noexcept {
    return attempt<std::int64_t>(0, [&] { return static_cast<std::int64_t>(engine_.arena_bytes(profile)); });
  }
  std::int64_t getDeviceMemorySizeV2() const noexcept {
    std::int64_t most = 0;
    for (std::int32_t i = 0; i < getNbOptimizationProfiles(); ++i)
      most = std::max(most, getDeviceMemorySizeForProfileV2(i));
    return most;
  }

  IHostMemory* serialize() const noexcept {
    return attempt<IHostMemory*>(nullptr, [&] { return new IHostMemory(engine_.serialize()); });
  }
  IEngineInspector* createEngineInspector() const noexcept {
    constexpr std::array kDetails{kiln::Detail::Names, kiln::Detail::None, kiln::Detail::Full};
    return attempt<IEngineInspector*>(nullptr, [&] {
      return new IEngineInspector(*logger_, engine_,
                                  kDetails.at(static_cast<std::size_t>(getProfilingVerbosity())));
    });
  }
  IExecutionContext* createExecutionContext(ExecutionContextAllocationStrategy strategy =
                                                ExecutionContextAllocationStrategy::kSTATIC) const noexcept;

 private:
  friend class IExecutionContext;

  const kiln::PortInfo& port(const char* name) const {
    const auto found = std::ranges::find(ports_, detail::text_of(name), &kiln::PortInfo::name);
    if (found == ports_.end())
      throw kiln::Error("the engine has no tensor named '" + std::string(name) + "'");
    return *found;
  }
  bool is_input(const kiln::PortInfo& each) const {
    return &each - ports_.data() < std::ssize(engine_.inputs());
  }
  void require_profile(std::int32_t index) const {
    detail::require(index >= 0 && index < getNbOptimizationProfiles(),
                    "the engine has no profile " + std::to_string(index));
  }
  kiln::PortFormat format(const char* name, std::int32_t profile = 0) const {
    require_profile(profile);
    return engine_.format(port(name).name);
  }
  Dims model_dims(const char* name, const kiln::Extents& stored) const {
    return detail::dims_of(format(name).model_shape(stored));
  }
  /// Of an input's stored shape. A size without a range is unknown in all three.
  kiln::ExtentRange range(const char* name, std::int32_t profile) const {
    require_profile(profile);
    const kiln::PortInfo& input = engine_.input(port(name).name);
    const auto& profiles = engine_.profiles();
    if (profiles.empty() || !profiles[profile].shapes.contains(input.name))
      return {input.shape, input.shape, input.shape};
    return profiles[profile].shapes.at(input.name);
  }

  kiln::Engine engine_;
  std::vector<kiln::PortInfo> ports_;
  std::vector<std::string> size_inputs_;
};

class IExecutionContext : detail::Logged {
 public:
  IExecutionContext(const ICudaEngine& engine, bool user_managed)
      : Logged(*engine.logger_), engine_(engine), context_(engine.engine_), needs_memory_(user_managed) {
    select(0);
  }
  IExecutionContext(const IExecutionContext&) = delete;
  IExecutionContext& operator=(const IExecutionContext&) = delete;
  ~IExecutionContext() = default;

  const ICudaEngine& getEngine() const noexcept { return engine_; }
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
      bindings_[name].shape = shape;
    });
  }
  bool allInputDimensionsSpecified() const noexcept {
    return std::ranges::all_of(engine_.engine_.inputs(),
                               [&](const auto& input) { return bindings_[input.name].shape.has_value(); });
  }
  Dims getTensorShape(const char* name) const noexcept {
    return attempt(detail::kInvalidDims, [&] {
      const kiln::PortInfo& port = engine_.port(name);
      if (engine_.is_input(port) || !allInputDimensionsSpecified())
        return engine_.model_dims(name, bindings_[name].shape.value_or(port.shape));
      bind_inputs();
      const kiln::Inputs sizes = size_values();
      return engine_.model_dims(
          name, sizes.empty() ? context_.output_shape(name) : context_.output_shape(name, sizes));
    });
  }

  bool setTensorAddress(const char* name, void* data) noexcept {
    return succeeds([&] { bindings_[engine_.port(name).name].address = data; });
  }
  bool setInputTensorAddress(const char* name, const void* data) noexcept {
    return setTensorAddress(name, const_cast<void*>(data));
  }
  bool setOutputTensorAddress(const char* name, void* data) noexcept { return setTensorAddress(name, data); }
  const void* getTensorAddress(const char* name) const noexcept {
    return attempt<const void*>(nullptr, [&] { return bindings_[engine_.port(name).name].address; });
  }
  bool setOutputAllocator(const char* name, IOutputAllocator* allocator) noexcept {
    return succeeds(
        [&] { bindings_[engine_.engine_.output(detail::text_of(name)).name].allocator = allocator; });
  }

  void setDeviceMemoryV2(void* memory, std::int64_t size) noexcept {
    if (succeeds([&] { context_.set_arena(memory, size); }) && memory != nullptr) needs_memory_ = false;
  }
  void setDeviceMemory(void* memory) noexcept { setDeviceMemoryV2(memory, engine_.getDeviceMemorySizeV2()); }
  std::size_t updateDeviceMemorySizeForShapes() noexcept {
    return attempt<std::size_t>(0, [&] {
      bind_inputs();
      return context_.arena_bytes();
    });
  }

  void setProfiler(IProfiler* profiler) noexcept { profiler_ = profiler; }
  IProfiler* getProfiler() const noexcept { return profiler_; }

  bool enqueueV3(cudaStream_t stream) noexcept {
    return succeeds([&] {
      context_.use_stream(stream);
      bind_inputs();
      for (const kiln::PortInfo& port : engine_.ports_) bind_memory(port, stream);
      detail::require(!needs_memory_ || context_.arena_bytes() == 0, "the context needs setDeviceMemoryV2");
      if (profiler_ == nullptr) return context_.enqueue();
      for (const kiln::LayerTime& time : context_.profile(1)) {
        profiler_->reportLayerTime(kiln::layer_name(time.layer, time.position).c_str(),
                                   static_cast<float>(time.seconds * 1e3));
      }
    });
  }
  bool executeV2(void* const* bindings) noexcept {
    const auto bind = [&] {
      detail::require(bindings != nullptr, "the bindings are null");
      for (std::size_t i = 0; const kiln::PortInfo& port : engine_.ports_)
        bindings_[port.name].address = bindings[i++];
    };
    return succeeds(bind) && enqueueV3(nullptr) && succeeds([&] { context_.wait(); });
  }

 private:
  static constexpr std::uintptr_t kAlignment = 256;

  struct Binding {
    std::optional<kiln::Extents> shape;
    void* address = nullptr;
    IOutputAllocator* allocator = nullptr;
  };

  void select(std::int32_t profile) {
    engine_.require_profile(profile);
    context_.select_profile(profile_ = profile);
    for (const kiln::PortInfo& input : engine_.engine_.inputs()) {
      const bool is_fixed = std::ranges::count(input.shape, kiln::kUnknownExtent) == 0;
      bindings_[input.name].shape = is_fixed ? std::optional(input.shape) : std::nullopt;
    }
  }

  // Shapes can be asked for before there are addresses. A run checks those first.
  void bind_inputs() const {
    for (const kiln::PortInfo& input : engine_.engine_.inputs()) {
      const Binding& binding = bindings_[input.name];
      if (!binding.shape) throw kiln::Error("the shape of input '" + input.name + "' is not set");
      void* address = binding.address != nullptr ? binding.address : reinterpret_cast<void*>(kAlignment);
      context_.set_input(input.name, {input.dtype, *binding.shape, address, {}});
    }
  }

  void bind_memory(const kiln::PortInfo& port, cudaStream_t stream) {
    const Binding& binding = bindings_[port.name];
    if (!engine_.is_input(port)) {
      return context_.set_output_allocator(
          port.name, [&, stream](const kiln::Extents& shape) { return place(port, shape, stream); });
    }
    if (binding.address == nullptr && on_host(port).size() > 0)
      throw kiln::Error("input '" + port.name + "' has no address");
    if (engine_.isShapeInferenceIO(port.name.c_str())) context_.upload(port.name, on_host(port));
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

  kiln::DeviceTensor place(const kiln::PortInfo& port, const kiln::Extents& shape, cudaStream_t stream) {
    const Binding& binding = bindings_[port.name];
    kiln::DeviceTensor tensor{port.dtype, shape, binding.address, {}};
    if (binding.allocator == nullptr) return tensor;
    const char* name = port.name.c_str();
    tensor.data = binding.allocator->reallocateOutputAsync(
        name, binding.address, std::max<std::size_t>(tensor.bytes(), 1), kAlignment, stream);
    binding.allocator->notifyShape(name, engine_.model_dims(name, shape));
    return tensor;
  }

  ICudaEngine engine_;
  mutable kiln::Context context_;
  mutable std::map<std::string, Binding> bindings_;
  bool needs_memory_;
  std::int32_t profile_ = 0;
  IProfiler* profiler_ = nullptr;
};

inline IExecutionContext* ICudaEngine::createExecutionContext(
    ExecutionContextAllocationStrategy strategy) const noexcept {
  const bool user_managed = strategy == ExecutionContextAllocationStrategy::kUSER_MANAGED;
  return attempt<IExecutionContext*>(nullptr, [&] { return new IExecutionContext(*this, user_managed); });
}

class IRuntime : detail::Logged {
 public:
  explicit IRuntime(ILogger& logger) : Logged(logger) {}

  std::int32_t getNbDLACores() const noexcept { return 0; }
  ICudaEngine* deserializeCudaEngine(const void* blob, std::size_t size) noexcept {
    return attempt<ICudaEngine*>(nullptr, [&] {
      detail::require(blob != nullptr, "the serialised engine is null");
      kiln::DeviceConfig config;
      config.device = device();
      return new ICudaEngine(*logger_, kiln::load_bytes({static_cast<const char*>(blob), size}, config));
    });
  }
};

inline IRuntime* createInferRuntime(ILogger& logger) { return new IRuntime(logger); }

}  // namespace nvinfer1
