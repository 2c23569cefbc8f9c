// The settings of a build, and their translation to kiln's.
#pragma once

#include <optional>

#include "calibrator.h"
#include "profile.h"
#include "progress.h"

namespace nvinfer1 {

enum class BuilderFlag : std::int32_t {
  kFP16,
  kINT8,
  kDEBUG,
  kGPU_FALLBACK,
  kREFIT,
  kDISABLE_TIMING_CACHE,
  kTF32,
  kSPARSE_WEIGHTS,
  kSAFETY_SCOPE,
  kOBEY_PRECISION_CONSTRAINTS,
  kPREFER_PRECISION_CONSTRAINTS,
  kDIRECT_IO,
  kREJECT_EMPTY_ALGORITHMS,
  kVERSION_COMPATIBLE,
  kEXCLUDE_LEAN_RUNTIME,
  kFP8,
  kERROR_ON_TIMING_CACHE_MISS,
  kBF16,
  kDISABLE_COMPILATION_CACHE,
  kSTRIP_PLAN,
  kREFIT_IDENTICAL,
  kWEIGHT_STREAMING,
  kINT4,
  kREFIT_INDIVIDUAL,
  kSTRICT_NANS,
  kMONITOR_MEMORY,
  kFP4,
  kEDITABLE_TIMING_CACHE,
  kDISTRIBUTIVE_INDEPENDENCE,
  kWEIGHTLESS = kSTRIP_PLAN,
};
enum class MemoryPoolType : std::int32_t {
  kWORKSPACE,
  kDLA_MANAGED_SRAM,
  kDLA_LOCAL_DRAM,
  kDLA_GLOBAL_DRAM,
  kTACTIC_DRAM,
  kTACTIC_SHARED_MEMORY
};
enum class PreviewFeature : std::int32_t {
  kPROFILE_SHARING_0806,
  kALIASED_PLUGIN_IO_10_03,
  kRUNTIME_ACTIVATION_RESIZE_10_10,
  kMULTIDEVICE_RUNTIME_10_16
};
enum class TilingOptimizationLevel : std::int32_t { kNONE, kFAST, kMODERATE, kFULL };
enum class RuntimePlatform : std::int32_t { kSAME_AS_BUILD, kWINDOWS_AMD64 };
enum class DeviceType : std::int32_t { kGPU, kDLA };
/// From TensorRT-RTX. Any other number is taken too.
enum class ComputeCapability : std::int32_t {
  kNONE = 0,
  kCURRENT = 1,
  kSM75 = 75,
  kSM80 = 80,
  kSM86 = 86,
  kSM89 = 89,
  kSM90 = 90,
  kSM100 = 100,
  kSM120 = 120
};
using BuilderFlags = std::uint32_t;

/// Each entry names its device, so those of another device are never used, and never a mismatch.
class ITimingCache {
 public:
  IHostMemory* serialize() const {
    return new IHostMemory(std::make_shared<std::string>(cache_->serialize()));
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

class IBuilderConfig : public detail::Logged, public detail::Flags<BuilderFlag> {
 public:
  explicit IBuilderConfig(const Logged& parent)
      : Logged(parent), Flags(detail::mask_of(BuilderFlag::kTF32)) {}
  void reset() noexcept { *this = IBuilderConfig(static_cast<const Logged&>(*this)); }

  std::size_t getMemoryPoolLimit(MemoryPoolType pool) const noexcept {
    return pool_limits_.contains(pool) ? pool_limits_.at(pool) : is_of_dla(pool) ? 0 : INT64_MAX;
  }
  void setMemoryPoolLimit(MemoryPoolType pool, std::size_t bytes) noexcept {
    if (is_of_dla(pool)) return report(kNoDla);
    if (pool != MemoryPoolType::kWORKSPACE) hint("a limit on that pool", "only the workspace is limited");
    pool_limits_[pool] = std::min<std::size_t>(bytes, INT64_MAX);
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
  cudaStream_t getProfileStream() const noexcept { return profile_stream_; }
  void setProfileStream(cudaStream_t stream) noexcept {
    hint("a stream for timing", "kernels are timed on a stream of their own");
    profile_stream_ = stream;
  }
  IProgressMonitor* getProgressMonitor() const noexcept { return monitor_; }
  void setProgressMonitor(IProgressMonitor* monitor) noexcept { monitor_ = monitor; }
  IInt8Calibrator* getInt8Calibrator() const noexcept { return calibrator_; }
  void setInt8Calibrator(IInt8Calibrator* calibrator) noexcept { calibrator_ = calibrator; }
  const IOptimizationProfile* getCalibrationProfile() const noexcept {
    return calibration_profile_ ? &*calibration_profile_ : nullptr;
  }
  /// Copies the profile.
  bool setCalibrationProfile(const IOptimizationProfile* profile) noexcept {
    return succeeds([&] { calibration_profile_ = checked(profile); });
  }

  TacticSources getTacticSources() const noexcept { return sources_; }
  bool setTacticSources(TacticSources sources) noexcept {
    return succeeds([&] {
      using enum TacticSource;
      detail::require((sources & ~kAllSources) == 0, "that is not a mask of tactic sources");
      if ((sources_ & ~sources &
           (detail::mask_of(kEDGE_MASK_CONVOLUTIONS) | detail::mask_of(kJIT_CONVOLUTIONS))) != 0)
        hint("ruling out a source of convolutions", "its own kernels compete for every layer");
      sources_ = sources;
    });
  }
  bool getPreviewFeature(PreviewFeature feature) const noexcept { return previews_.getFlag(feature); }
  void setPreviewFeature(PreviewFeature feature, bool enable) noexcept {
    if (enable) hint("a preview feature", "it has none");
    enable ? previews_.setFlag(feature) : previews_.clearFlag(feature);
  }
  TilingOptimizationLevel getTilingOptimizationLevel() const noexcept {
    return static_cast<TilingOptimizationLevel>(config_.tiling_level.value_or(0));
  }
  bool setTilingOptimizationLevel(TilingOptimizationLevel level) noexcept {
    return succeeds([&] {
      detail::require(level >= TilingOptimizationLevel::kNONE && level <= TilingOptimizationLevel::kFULL,
                      "that is not a tiling level");
      config_.tiling_level = static_cast<int>(level);
    });
  }
  std::int64_t getL2LimitForTiling() const noexcept { return config_.tiling_l2_limit.value_or(-1); }
  bool setL2LimitForTiling(std::int64_t bytes) noexcept {
    return succeeds([&] {
      detail::require(bytes >= -1, "a limit on the L2 cache cannot be negative");
      config_.tiling_l2_limit = bytes < 0 ? std::nullopt : std::optional(bytes);
    });
  }

  HardwareCompatibilityLevel getHardwareCompatibilityLevel() const noexcept { return compatibility_; }
  void setHardwareCompatibilityLevel(HardwareCompatibilityLevel level) noexcept { compatibility_ = level; }
  std::int32_t getNbComputeCapabilities() const noexcept {
    return static_cast<std::int32_t>(capabilities_.size());
  }
  bool setNbComputeCapabilities(std::int32_t count) noexcept {
    return succeeds([&] {
      detail::require(count >= 0, "the number of compute capabilities cannot be negative");
      capabilities_.resize(count, ComputeCapability::kNONE);
    });
  }
  ComputeCapability getComputeCapability(std::int32_t index) const noexcept {
    return index >= 0 && index < getNbComputeCapabilities() ? capabilities_[index] : ComputeCapability::kNONE;
  }
  bool setComputeCapability(ComputeCapability capability, std::int32_t index) noexcept {
    return succeeds([&] {
      detail::require(index >= 0 && index < getNbComputeCapabilities(),
                      "there is no such slot; call setNbComputeCapabilities first");
      capabilities_[index] = capability;
    });
  }

  // A build refuses all but the defaults of these.
  RuntimePlatform getRuntimePlatform() const noexcept { return platform_; }
  void setRuntimePlatform(RuntimePlatform platform) noexcept { platform_ = platform; }
  EngineCapability getEngineCapability() const noexcept { return capability_; }
  void setEngineCapability(EngineCapability capability) noexcept { capability_ = capability; }
  DeviceType getDefaultDeviceType() const noexcept { return device_type_; }
  void setDefaultDeviceType(DeviceType type) noexcept { device_type_ = type; }
  std::int32_t getDLACore() const noexcept { return dla_core_; }
  void setDLACore(std::int32_t core) noexcept { dla_core_ = core; }

  std::int32_t getNbOptimizationProfiles() const noexcept {
    return static_cast<std::int32_t>(config_.profiles.size());
  }
  /// Copies the profile.
  std::int32_t addOptimizationProfile(const IOptimizationProfile* profile) noexcept {
    return attempt(-1, [&] {
      config_.profiles.push_back(checked(profile).profile_);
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
  static constexpr TacticSources kAllSources = 2 * detail::mask_of(TacticSource::kJIT_CONVOLUTIONS) - 1;
  static constexpr const char* kNoDla = "kiln does not run on DLA";

  struct FlagNote {
    BuilderFlag flag;
    const char *name, *why;
  };

  static const IOptimizationProfile& checked(const IOptimizationProfile* profile) {
    detail::require(profile != nullptr && profile->isValid(),
                    "a profile needs min <= opt <= max, all of one rank");
    return *profile;
  }

  static bool is_of_dla(MemoryPoolType pool) {
    return pool > MemoryPoolType::kWORKSPACE && pool < MemoryPoolType::kTACTIC_DRAM;
  }

  template <class... Flag>
  bool has(Flag... flags) const {
    return (getFlag(flags) || ...);
  }

  /// Throws for what kiln refuses, and logs what it ignores.
  void check() const {
    using enum BuilderFlag;
    constexpr FlagNote kRefused[] = {
        {kSAFETY_SCOPE, "kSAFETY_SCOPE", "kiln has no safety certification"},
        {kSTRICT_NANS, "kSTRICT_NANS", "kiln's rewrites do not promise to keep every NaN"},
        {kDISTRIBUTIVE_INDEPENDENCE, "kDISTRIBUTIVE_INDEPENDENCE", "kiln does not promise it"},
    };
    constexpr FlagNote kIgnored[] = {
        {kFP4, "kFP4", "that type is used where the model has Q/DQ layers"},
        {kDEBUG, "kDEBUG", "call setDebugSync on a context instead"},
        {kDIRECT_IO, "kDIRECT_IO", "inputs and outputs always have the format that is asked for"},
        {kEXCLUDE_LEAN_RUNTIME, "kEXCLUDE_LEAN_RUNTIME", "an engine never holds a runtime"},
        {kGPU_FALLBACK, "kGPU_FALLBACK", kNoDla},
        {kMONITOR_MEMORY, "kMONITOR_MEMORY", "the build keeps no such record"},
        {kOBEY_PRECISION_CONSTRAINTS, "kOBEY_PRECISION_CONSTRAINTS",
         "this interface has no layers to constrain"},
        {kPREFER_PRECISION_CONSTRAINTS, "kPREFER_PRECISION_CONSTRAINTS",
         "this interface has no layers to constrain"},
        {kREJECT_EMPTY_ALGORITHMS, "kREJECT_EMPTY_ALGORITHMS", "every layer has a kernel"},
        {kSPARSE_WEIGHTS, "kSPARSE_WEIGHTS", "sparse kernels compete for 2:4 weights even without it"},
        {kVERSION_COMPATIBLE, "kVERSION_COMPATIBLE", "later releases read every engine"},
        {kWEIGHT_STREAMING, "kWEIGHT_STREAMING", "all weights stay on the device"},
    };
    for (const auto& [flag, name, why] : kRefused)
      detail::require(!has(flag), std::string(name) + " is refused: " + why);
    detail::require(dla_core_ < 0 && device_type_ == DeviceType::kGPU, kNoDla);
    detail::require(capability_ == EngineCapability::kSTANDARD,
                    "kiln has neither safety certification nor DLA");
    detail::require(platform_ == RuntimePlatform::kSAME_AS_BUILD, "kiln runs only on Linux");
    for (const auto& [flag, name, why] : kIgnored) {
      if (has(flag)) hint(name, why);
    }
    if (compatibility_ == HardwareCompatibilityLevel::kSAME_COMPUTE_CAPABILITY)
      hint("kSAME_COMPUTE_CAPABILITY", "every engine runs on any device");
  }

  std::map<std::string, std::string> gpu_knobs() const {
    using enum TacticSource;
    std::map<std::string, std::string> knobs;
    if ((sources_ & detail::mask_of(kCUDNN)) == 0) knobs["cudnn"] = "0";
    if ((sources_ & (detail::mask_of(kCUBLAS) | detail::mask_of(kCUBLAS_LT))) == 0) knobs["cublas"] = "0";
    if (aux_streams_ >= 0) knobs["streams"] = std::to_string(std::min(aux_streams_, kMostAuxStreams) + 1);
    return knobs;
  }

  std::vector<std::string> architectures() const {
    std::vector<std::string> names;
    if (compatibility_ == HardwareCompatibilityLevel::kAMPERE_PLUS)
      names = {"sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_120"};
    for (const ComputeCapability each : capabilities_) {
      detail::require(each != ComputeCapability::kNONE, "a slot for a compute capability is not set");
      if (each != ComputeCapability::kCURRENT)
        names.push_back("sm_" + std::to_string(static_cast<int>(each)));
    }
    return names;
  }

  /// The inputs at the shapes that a calibrator gives: the usual ones of its profile, or else of the first.
  std::vector<kiln::PortInfo> calibration_inputs(const kiln::Network& network) const {
    std::vector<kiln::Profile> profiles = config_.profiles;
    if (calibration_profile_) profiles = {calibration_profile_->profile_};
    std::vector<kiln::PortInfo> inputs = network.inputs();
    for (kiln::PortInfo& input : inputs) {
      if (std::ranges::count(input.shape, kiln::kUnknownExtent) == 0) continue;
      detail::require(!profiles.empty() && profiles[0].shapes.contains(input.name),
                      "input '" + input.name + "' is dynamic, so calibrating needs a profile for it");
      input.shape = profiles[0].shapes.at(input.name).opt;
    }
    return inputs;
  }

  /// A network with Q/DQ layers brings its own scales.
  void add_quantization(const kiln::Network& network, kiln::BuilderConfig& config) const {
    using enum BuilderFlag;
    const bool has_scales = kiln::is_quantized(network);
    if (!has_scales && has(kINT8, kFP8) && calibrator_ != nullptr) {
      config.quantization.format = has(kINT8) ? kiln::Quantization::Int8 : kiln::Quantization::Fp8;
      return detail::calibrate(*calibrator_, calibration_inputs(network), config);
    }
    if (calibrator_ != nullptr)
      hint("the calibrator", "it serves kINT8 and kFP8, in a model without scales of its own");
    if (has_scales) return;
    if (has(kINT8, kFP8)) hint("kINT8 or kFP8", "the model has no Q/DQ layers, and the config no calibrator");
    if (has(kINT4)) config.quantization.format = kiln::Quantization::Int4Weights;
  }

  kiln::BuilderConfig for_device(const std::string& device) const {
    using enum BuilderFlag;
    check();
    kiln::BuilderConfig config = config_;
    config.device = device;
    if (has(kFP16, kBF16)) config.precision = has(kFP16) ? kiln::DType::F16 : kiln::DType::BF16;
    config.tf32 = has(kTF32);
    config.refittable = has(kREFIT, kREFIT_IDENTICAL, kREFIT_INDIVIDUAL, kSTRIP_PLAN);
    config.use_cache = !has(kDISABLE_TIMING_CACHE, kDISABLE_COMPILATION_CACHE);
    if (cache_ && !has(kDISABLE_TIMING_CACHE)) config.timing_cache = cache_->cache_;
    if (pool_limits_.contains(MemoryPoolType::kWORKSPACE))
      config.workspace_limit = pool_limits_.at(MemoryPoolType::kWORKSPACE);
    if (device != "cpu") config.knobs = gpu_knobs();
    if (monitor_ != nullptr) config.progress = detail::ProgressRelay(*monitor_);
    config.architectures = architectures();
    const auto record = [&](const std::string& name, auto setting) {
      config.metadata[detail::kRecordPrefix + name] = std::to_string(static_cast<int>(setting));
    };
    record("verbosity", verbosity_);
    record("compatibility", compatibility_);
    record("tactic_sources", sources_);
    return config;
  }

  kiln::BuilderConfig config_;
  std::map<MemoryPoolType, std::size_t> pool_limits_;
  std::int32_t aux_streams_ = -1;
  ProfilingVerbosity verbosity_ = ProfilingVerbosity::kLAYER_NAMES_ONLY;
  cudaStream_t profile_stream_ = nullptr;
  IProgressMonitor* monitor_ = nullptr;
  IInt8Calibrator* calibrator_ = nullptr;
  std::optional<IOptimizationProfile> calibration_profile_;
  TacticSources sources_ = kAllSources;
  detail::Flags<PreviewFeature> previews_;
  HardwareCompatibilityLevel compatibility_ = HardwareCompatibilityLevel::kNONE;
  std::vector<ComputeCapability> capabilities_;
  RuntimePlatform platform_ = RuntimePlatform::kSAME_AS_BUILD;
  EngineCapability capability_ = EngineCapability::kSTANDARD;
  DeviceType device_type_ = DeviceType::kGPU;
  std::int32_t dla_core_ = -1;
  std::optional<ITimingCache> cache_;
};

}  // namespace nvinfer1
