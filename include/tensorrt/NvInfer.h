// TensorRT 10's builder, over kiln's. Networks come from NvOnnxParser.h. A setting that is missing here is
// one that kiln does not have.
#pragma once

#include <deque>
#include <memory>

#include "NvInferRuntime.h"

namespace nvonnxparser {
class IParser;
}

namespace nvinfer1 {

enum class NetworkDefinitionCreationFlag : std::int32_t { kEXPLICIT_BATCH, kSTRONGLY_TYPED };
enum class MemoryPoolType : std::int32_t { kWORKSPACE };
enum class BuilderFlag : std::int32_t {
  kFP16 = 0,
  kINT8 = 1,
  kREFIT = 4,
  kDISABLE_TIMING_CACHE = 5,
  kTF32 = 6,
  kSPARSE_WEIGHTS = 7,
  kOBEY_PRECISION_CONSTRAINTS = 9,
  kPREFER_PRECISION_CONSTRAINTS = 10,
  kDIRECT_IO = 11,
  kVERSION_COMPATIBLE = 13,
  kBF16 = 17,
};
using BuilderFlags = std::uint32_t;
using NetworkDefinitionCreationFlags = std::uint32_t;
using TensorFormats = std::uint32_t;

/// An input or output. The network owns it.
class ITensor : detail::Logged {
 public:
  ITensor(ILogger& logger, kiln::Network& network, std::string name, bool is_input)
      : Logged(logger), network_(&network), name_(std::move(name)), is_input_(is_input) {}

  const char* getName() const noexcept { return name_.c_str(); }
  void setName(const char* name) noexcept {
    if (succeeds([&] { network_->rename_value(name_, detail::text_of(name)); })) name_ = name;
  }
  bool isNetworkInput() const noexcept { return is_input_; }
  bool isNetworkOutput() const noexcept { return !is_input_; }
  bool isShapeTensor() const noexcept {
    return attempt(false, [&] { return std::ranges::count(network_->size_inputs(), name_) > 0; });
  }

  Dims getDimensions() const noexcept {
    return attempt(detail::kInvalidDims,
                   [&] { return detail::dims_of(network_->describe({name_})[0].shape); });
  }
  void setDimensions(const Dims& dims) noexcept {
    succeeds([&] { network_->set_input_shape(name_, detail::extents_of(dims)); });
  }
  DataType getType() const noexcept {
    return attempt(DataType::kFLOAT, [&] { return detail::type_of(network_->describe({name_})[0].dtype); });
  }
  void setType(DataType type) noexcept {
    succeeds([&] {
      const kiln::DType dtype = detail::kTypes.at(static_cast<std::size_t>(type));
      const bool needs_scale =
          kiln::bits_of(dtype) <= 8 && type != DataType::kUINT8 && type != DataType::kBOOL;
      detail::require(!needs_scale || type == getType(),
                      "'" + name_ + "' cannot take a type that needs a scale");
      is_input_ ? network_->set_input_type(name_, dtype) : network_->set_output_type(name_, dtype);
    });
  }
  TensorFormats getAllowedFormats() const noexcept { return formats_; }
  void setAllowedFormats(TensorFormats formats) noexcept { formats_ = formats; }

 private:
  kiln::Network* network_;
  std::string name_;
  bool is_input_;
  TensorFormats formats_ = 1;
};

class INetworkDefinition : detail::Logged {
 public:
  INetworkDefinition(ILogger& logger, NetworkDefinitionCreationFlags flags) : Logged(logger), flags_(flags) {}

  const char* getName() const noexcept { return name_.c_str(); }
  void setName(const char* name) noexcept {
    succeeds([&] { name_ = detail::text_of(name); });
  }
  bool getFlag(NetworkDefinitionCreationFlag flag) const noexcept {
    return (flags_ >> static_cast<int>(flag) & 1) != 0;
  }
  std::int32_t getNbLayers() const noexcept {
    return static_cast<std::int32_t>(model_->network.layers().size());
  }
  std::int32_t getNbInputs() const noexcept { return static_cast<std::int32_t>(model_->inputs.size()); }
  std::int32_t getNbOutputs() const noexcept { return static_cast<std::int32_t>(model_->outputs.size()); }
  ITensor* getInput(std::int32_t index) const noexcept {
    return index >= 0 && index < getNbInputs() ? &model_->inputs[index] : nullptr;
  }
  ITensor* getOutput(std::int32_t index) const noexcept {
    return index >= 0 && index < getNbOutputs() ? &model_->outputs[index] : nullptr;
  }

 private:
  friend class IBuilder;
  friend class nvonnxparser::IParser;

  /// Shared with the parser, so that either may be deleted first.
  struct Model {
    kiln::Network network;
    std::deque<ITensor> inputs, outputs;
  };

  std::shared_ptr<Model> model_ = std::make_shared<Model>();
  NetworkDefinitionCreationFlags flags_;
  std::string name_ = "Unnamed Network 0";
};

/// The builder owns it.
class IOptimizationProfile : detail::Logged {
 public:
  explicit IOptimizationProfile(ILogger& logger) : Logged(logger) {}

  bool setDimensions(const char* input, OptProfileSelector selector, const Dims& dims) noexcept {
    return succeeds([&] { limit(profile_.shapes, input, selector) = detail::extents_of(dims); });
  }
  Dims getDimensions(const char* input, OptProfileSelector selector) const noexcept {
    if (input == nullptr || !profile_.shapes.contains(input)) return detail::kInvalidDims;
    auto shapes = profile_.shapes;
    return attempt(detail::kInvalidDims, [&] { return detail::dims_of(limit(shapes, input, selector)); });
  }
  bool setShapeValuesV2(const char* input, OptProfileSelector selector, const std::int64_t* values,
                        std::int32_t count) noexcept {
    return succeeds([&] {
      detail::require(values != nullptr && count >= 0, "the values are null");
      limit(profile_.values, input, selector).assign(values, values + count);
    });
  }
  bool isValid() const noexcept {
    const auto is_ordered = [](const auto& entry) { return entry.second.contains(entry.second.opt); };
    return std::ranges::all_of(profile_.shapes, is_ordered) &&
           std::ranges::all_of(profile_.values, is_ordered);
  }

 private:
  friend class IBuilderConfig;

  static kiln::Extents& limit(std::map<std::string, kiln::ExtentRange>& ranges, const char* input,
                              OptProfileSelector selector) {
    kiln::ExtentRange& range = ranges[detail::text_of(input)];
    return *std::array{&range.min, &range.opt, &range.max}.at(static_cast<std::size_t>(selector));
  }

  kiln::Profile profile_;
};

/// Each entry names its device, so those of another device are never used, and never a mismatch.
class ITimingCache {
 public:
  IHostMemory* serialize() const {
    const auto bytes = std::make_shared<std::string>(cache_->serialize());
    return new IHostMemory({kiln::DType::U8, {std::ssize(*bytes)}, {bytes, bytes->data()}});
  }
  bool combine(const ITimingCache& other, bool /*ignore_mismatch*/) {
    cache_->merge(other.cache_->serialize());
    return true;
  }
  bool reset() {
    cache_->clear();
    return true;
  }

 private:
  friend class IBuilderConfig;
  std::shared_ptr<kiln::TimingCache> cache_ = std::make_shared<kiln::TimingCache>();
};

class IBuilderConfig : detail::Logged {
 public:
  explicit IBuilderConfig(ILogger& logger) : Logged(logger) {}
  void reset() noexcept { *this = IBuilderConfig(*logger_); }

  BuilderFlags getFlags() const noexcept { return flags_; }
  void setFlags(BuilderFlags flags) noexcept { flags_ = flags; }
  bool getFlag(BuilderFlag flag) const noexcept { return (flags_ & mask(flag)) != 0; }
  void setFlag(BuilderFlag flag) noexcept { flags_ |= mask(flag); }
  void clearFlag(BuilderFlag flag) noexcept { flags_ &= ~mask(flag); }

  std::size_t getMemoryPoolLimit(MemoryPoolType /*pool*/) const noexcept {
    return config_.workspace_limit.value_or(INT64_MAX);
  }
  void setMemoryPoolLimit(MemoryPoolType /*pool*/, std::size_t bytes) noexcept {
    config_.workspace_limit = std::min<std::size_t>(bytes, INT64_MAX);
  }
  std::int32_t getBuilderOptimizationLevel() const noexcept { return config_.level; }
  void setBuilderOptimizationLevel(std::int32_t level) noexcept {
    config_.level = std::min(level, kHighestLevel);
  }
  std::int32_t getAvgTimingIterations() const noexcept { return std::max(config_.timing_iterations, 1); }
  void setAvgTimingIterations(std::int32_t count) noexcept { config_.timing_iterations = count; }
  std::int32_t getMaxNbTactics() const noexcept {
    return config_.max_candidates > 0 ? config_.max_candidates : -1;
  }
  void setMaxNbTactics(std::int32_t count) noexcept { config_.max_candidates = std::max(count, 0); }
  std::int32_t getMaxAuxStreams() const noexcept { return aux_streams_; }
  void setMaxAuxStreams(std::int32_t count) noexcept { aux_streams_ = count; }
  ProfilingVerbosity getProfilingVerbosity() const noexcept { return verbosity_; }
  void setProfilingVerbosity(ProfilingVerbosity verbosity) noexcept { verbosity_ = verbosity; }
  void setProfileStream(cudaStream_t /*stream*/) const noexcept { hint("a stream for timing"); }

  std::int32_t getNbOptimizationProfiles() const noexcept {
    return static_cast<std::int32_t>(config_.profiles.size());
  }
  /// Copies the profile.
  std::int32_t addOptimizationProfile(const IOptimizationProfile* profile) noexcept {
    return attempt(-1, [&] {
      detail::require(profile != nullptr && profile->isValid(),
                      "a profile needs min <= opt <= max, all of one rank");
      config_.profiles.push_back(profile->profile_);
      return getNbOptimizationProfiles() - 1;
    });
  }

  ITimingCache* createTimingCache(const void* blob, std::size_t size) const noexcept {
    return attempt<ITimingCache*>(nullptr, [&] {
      auto cache = std::make_unique<ITimingCache>();
      if (blob != nullptr) cache->cache_->merge({static_cast<const char*>(blob), size});
      return cache.release();
    });
  }
  bool setTimingCache(const ITimingCache& cache, bool /*ignore_mismatch*/) noexcept {
    cache_ = cache;
    return true;
  }
  const ITimingCache* getTimingCache() const noexcept { return cache_ ? &*cache_ : nullptr; }

 private:
  friend class IBuilder;
  static constexpr std::int32_t kHighestLevel = 5;
  static constexpr std::int32_t kMostAuxStreams = 63;

  static constexpr BuilderFlags mask(BuilderFlag flag) { return 1U << static_cast<int>(flag); }

  kiln::BuilderConfig for_device(const std::string& device) const {
    using enum BuilderFlag;
    const BuilderFlags obeyed =
        mask(kFP16) | mask(kBF16) | mask(kTF32) | mask(kREFIT) | mask(kDISABLE_TIMING_CACHE);
    if ((flags_ & ~obeyed) != 0)
      hint("a flag other than kFP16, kBF16, kTF32, kREFIT and kDISABLE_TIMING_CACHE");
    kiln::BuilderConfig config = config_;
    config.device = device;
    if (getFlag(kFP16) || getFlag(kBF16))
      config.precision = getFlag(kFP16) ? kiln::DType::F16 : kiln::DType::BF16;
    config.tf32 = getFlag(kTF32);
    config.refittable = getFlag(kREFIT);
    config.use_cache = !getFlag(kDISABLE_TIMING_CACHE);
    if (cache_ && config.use_cache) config.timing_cache = cache_->cache_;
    if (aux_streams_ >= 0 && device != "cpu")
      config.knobs["streams"] = std::to_string(std::min(aux_streams_, kMostAuxStreams) + 1);
    if (verbosity_ != ProfilingVerbosity::kDETAILED)
      config.metadata["verbosity"] = verbosity_ == ProfilingVerbosity::kNONE ? "none" : "names";
    return config;
  }

  kiln::BuilderConfig config_;
  BuilderFlags flags_ = mask(BuilderFlag::kTF32);
  std::int32_t aux_streams_ = -1;
  ProfilingVerbosity verbosity_ = ProfilingVerbosity::kLAYER_NAMES_ONLY;
  std::optional<ITimingCache> cache_;
};

class IBuilder : detail::Logged {
 public:
  explicit IBuilder(ILogger& logger) : Logged(logger) {}

  bool platformHasTf32() const noexcept { return true; }
  bool platformHasFastFp16() const noexcept { return true; }
  bool platformHasFastInt8() const noexcept { return false; }
  std::int32_t getNbDLACores() const noexcept { return 0; }

  INetworkDefinition* createNetworkV2(NetworkDefinitionCreationFlags flags) {
    return new INetworkDefinition(*logger_, flags);
  }
  IBuilderConfig* createBuilderConfig() { return new IBuilderConfig(*logger_); }
  IOptimizationProfile* createOptimizationProfile() { return &profiles_.emplace_back(*logger_); }

  IHostMemory* buildSerializedNetwork(INetworkDefinition& network, IBuilderConfig& config) noexcept {
    return attempt<IHostMemory*>(nullptr,
                                 [&] { return new IHostMemory(build(network, config).serialize()); });
  }
  ICudaEngine* buildEngineWithConfig(INetworkDefinition& network, IBuilderConfig& config) noexcept {
    return attempt<ICudaEngine*>(nullptr, [&] { return new ICudaEngine(*logger_, build(network, config)); });
  }

 private:
  /// The first that is allowed, which is the linear one if that is.
  static kiln::IoFormat format_of(const ITensor& port) {
    for (std::size_t i = 0; i < detail::kFormats.size(); ++i) {
      const std::string_view name = detail::kFormats.at(i);
      if ((port.getAllowedFormats() >> i & 1) != 0 && !name.empty()) return kiln::parse_io_format(name);
    }
    throw kiln::Error("'" + std::string(port.getName()) + "' allows no format but those of DLA");
  }

  kiln::Engine build(const INetworkDefinition& network, const IBuilderConfig& settings) const {
    kiln::BuilderConfig config = settings.for_device(device());
    detail::require(network.getNbOutputs() > 0, "the network has no output");
    detail::require(config.precision == kiln::DType::F32 ||
                        !network.getFlag(NetworkDefinitionCreationFlag::kSTRONGLY_TYPED),
                    "a strongly typed network takes no precision flags");
    config.name = network.name_;
    for (const auto* ports : {&network.model_->inputs, &network.model_->outputs}) {
      for (const ITensor& port : *ports) config.io_formats[port.getName()] = format_of(port);
    }
    return kiln::build(network.model_->network, config);
  }

  std::deque<IOptimizationProfile> profiles_;
};

inline IBuilder* createInferBuilder(ILogger& logger) { return new IBuilder(logger); }

}  // namespace nvinfer1
