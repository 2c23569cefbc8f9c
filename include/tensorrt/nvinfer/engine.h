// An engine, and the settings for its contexts and its serialisation.
#pragma once

#include <charconv>
#include <map>
#include <memory>

#include "../NvInferRuntimeBase.h"

namespace nvinfer1 {

enum class ExecutionContextAllocationStrategy : std::int32_t { kSTATIC, kON_PROFILE_CHANGE, kUSER_MANAGED };
enum class SerializationFlag : std::int32_t { kEXCLUDE_WEIGHTS, kEXCLUDE_LEAN_RUNTIME, kINCLUDE_REFIT };
enum class EngineStat : std::int32_t { kTOTAL_WEIGHTS_SIZE, kSTRIPPED_WEIGHTS_SIZE };
using SerializationFlags = std::uint32_t;

/// Its other two flags ask for what always holds: no runtime inside, and refitting stays possible.
class ISerializationConfig : public detail::Flags<SerializationFlag> {};

class IRuntimeConfig {
 public:
  ExecutionContextAllocationStrategy getExecutionContextAllocationStrategy() const noexcept {
    return strategy_;
  }
  void setExecutionContextAllocationStrategy(ExecutionContextAllocationStrategy strategy) noexcept {
    strategy_ = strategy;
  }

 private:
  ExecutionContextAllocationStrategy strategy_ = ExecutionContextAllocationStrategy::kSTATIC;
};

class IEngineInspector;
class IExecutionContext;

/// Shapes are the model's in every format.
class ICudaEngine : public detail::Logged {
 public:
  ICudaEngine(const Logged& parent, kiln::Engine engine) : Logged(parent), engine_(std::move(engine)) {
    describe();
  }

  const char* getName() const noexcept { return engine_.name().c_str(); }
  std::int32_t getNbLayers() const noexcept {
    return attempt(0, [&] { return static_cast<std::int32_t>(engine_.layers().size()); });
  }
  std::int32_t getNbIOTensors() const noexcept { return static_cast<std::int32_t>(ports_.size()); }
  /// They are branches of one CUDA graph, so the caller need not supply them.
  std::int32_t getNbAuxStreams() const noexcept {
    return attempt(0, [&] { return engine_.stream_count() - 1; });
  }
  std::int32_t getNbOptimizationProfiles() const noexcept {
    return std::max(static_cast<std::int32_t>(engine_.profiles().size()), 1);
  }
  bool isRefittable() const noexcept { return kiln::is_refittable(engine_); }
  bool hasImplicitBatchDimension() const noexcept { return false; }
  EngineCapability getEngineCapability() const noexcept { return EngineCapability::kSTANDARD; }
  ProfilingVerbosity getProfilingVerbosity() const noexcept {
    return recorded("verbosity", ProfilingVerbosity::kDETAILED);
  }
  HardwareCompatibilityLevel getHardwareCompatibilityLevel() const noexcept {
    return recorded("compatibility", HardwareCompatibilityLevel::kNONE);
  }
  TacticSources getTacticSources() const noexcept { return recorded("tactic_sources", TacticSources{0}); }

  /// A weight that was left out counts as stripped, and towards the total.
  std::int64_t getEngineStat(EngineStat stat) const noexcept {
    return attempt<std::int64_t>(-1, [&] {
      std::size_t bytes = stat == EngineStat::kTOTAL_WEIGHTS_SIZE ? engine_.weight_bytes() : 0;
      for (const kiln::WeightInfo& weight :
           isRefittable() ? refittable_weights(engine_) : std::vector<kiln::WeightInfo>())
        bytes += weight.missing ? kiln::Tensor(weight.dtype, weight.shape, nullptr).bytes() : 0;
      return static_cast<std::int64_t>(bytes);
    });
  }
  std::int64_t getStreamableWeightsSize() const noexcept { return 0; }
  std::int64_t getWeightStreamingAutomaticBudget() const noexcept { return 0; }
  std::int64_t getWeightStreamingScratchMemorySize() const noexcept { return 0; }
  std::int64_t getWeightStreamingBudgetV2() const noexcept { return 0; }
  bool setWeightStreamingBudgetV2(std::int64_t /*bytes*/) const noexcept {
    return hint("a budget for weight streaming", "all weights stay on the device");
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
    return attempt(false, [&] {
      return std::ranges::count(size_inputs_, port(name).name) > 0 || note("on_host", name) != nullptr;
    });
  }
  const char* getAliasedInputTensor(const char* name) const noexcept {
    return attempt<const char*>(nullptr, [&] { return note("aliases", port(name).name); });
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
  /// The text lasts as long as the engine.
  const char* getTensorFormatDesc(const char* name, std::int32_t profile = 0) const noexcept {
    return attempt("", [&] {
      require_profile(profile);
      return format_descriptions_.at(port(name).name).c_str();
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
      return model_dims(name, detail::selected(limits, selector));
    });
  }
  const std::int64_t* getProfileTensorValuesV2(const char* name, std::int32_t profile,
                                               OptProfileSelector selector) const noexcept {
    return attempt<const std::int64_t*>(nullptr, [&] {
      require_profile(profile);
      const auto& profiles = engine_.profiles();
      detail::require(!profiles.empty() && profiles[profile].values.contains(port(name).name),
                      "the profile has no values for '" + std::string(name) + "'");
      return detail::selected(profiles[profile].values.at(name), selector).data();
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
  std::size_t getDeviceMemorySize() const noexcept { return getDeviceMemorySizeV2(); }
  std::size_t getDeviceMemorySizeForProfile(std::int32_t profile) const noexcept {
    return getDeviceMemorySizeForProfileV2(profile);
  }

  IHostMemory* serialize() const noexcept { return serializeWithConfig(ISerializationConfig()); }
  ISerializationConfig* createSerializationConfig() const { return new ISerializationConfig; }
  IHostMemory* serializeWithConfig(const ISerializationConfig& config) const noexcept {
    return attempt<IHostMemory*>(nullptr, [&] {
      const bool strips = config.getFlag(SerializationFlag::kEXCLUDE_WEIGHTS);
      return new IHostMemory(strips ? kiln::serialize_without_weights(engine_) : engine_.serialize());
    });
  }

  IEngineInspector* createEngineInspector() const;
  IRuntimeConfig* createRuntimeConfig() const { return new IRuntimeConfig; }
  IExecutionContext* createExecutionContext(ExecutionContextAllocationStrategy strategy =
                                                ExecutionContextAllocationStrategy::kSTATIC) const noexcept;
  IExecutionContext* createExecutionContext(const IRuntimeConfig* config) const noexcept {
    return createExecutionContext(
        (config != nullptr ? *config : IRuntimeConfig()).getExecutionContextAllocationStrategy());
  }
  IExecutionContext* createExecutionContextWithoutDeviceMemory() const noexcept {
    return createExecutionContext(ExecutionContextAllocationStrategy::kUSER_MANAGED);
  }

 private:
  friend class IEngineInspector;
  friend class IExecutionContext;
  friend class IRefitter;

  /// Again after a refit, since only an engine with its weights knows which inputs give sizes.
  void describe() {
    size_inputs_ = engine_.size_inputs();
    if (!ports_.empty()) return;  // callers hold their names
    ports_ = engine_.inputs();
    // The tensorrt module makes outputs of the tensors that are marked for debugging.
    std::ranges::copy_if(engine_.outputs(), std::back_inserter(ports_), [&](const kiln::PortInfo& output) {
      return note("hidden", output.name) == nullptr;
    });
    for (const kiln::PortInfo& each : ports_) {
      if (kiln::bits_of(each.dtype) == 4)
        throw kiln::Error("'" + each.name + "' has a 4-bit type, which kiln does not pack", "add a cast");
      format_descriptions_[each.name] = engine_.format(each.name).description();
    }
  }

  /// What the builder recorded of a tensor; null for nothing.
  const char* note(const std::string& kind, const std::string& tensor) const {
    const auto found = metadata_.find(detail::kRecordPrefix + kind + "." + tensor);
    return found == metadata_.end() ? nullptr : found->second.c_str();
  }
  /// Engines from kiln's own tools have no record.
  template <class Setting>
  Setting recorded(const std::string& name, Setting fallback) const {
    auto number = static_cast<int>(fallback);
    if (const auto found = metadata_.find(detail::kRecordPrefix + name); found != metadata_.end())
      std::from_chars(found->second.data(), found->second.data() + found->second.size(), number);
    return static_cast<Setting>(number);
  }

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
  std::map<std::string, std::string> metadata_ = engine_.metadata();
  std::vector<kiln::PortInfo> ports_;
  std::map<std::string, std::string> format_descriptions_;
  std::vector<std::string> size_inputs_;
};

}  // namespace nvinfer1
