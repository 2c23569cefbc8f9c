// TensorRT 10's builder, over kiln's. Networks come from NvOnnxParser.h. What is missing here is something
// that kiln does not have, or has only in its own interface.
#pragma once

#include "NvInferRuntime.h"
#include "nvinfer/config.h"
#include "nvinfer/network.h"

namespace nvinfer1 {

class IStreamWriter {
 public:
  virtual ~IStreamWriter() = default;
  virtual std::int64_t write(const void* data, std::int64_t size) = 0;
};

class IBuilder : public detail::Logged {
 public:
  using Logged::Logged;
  void reset() noexcept { threads_ = 1; }

  bool platformHasTf32() const noexcept { return true; }
  bool platformHasFastFp16() const noexcept { return true; }
  bool platformHasFastInt8() const noexcept { return true; }
  std::int32_t getNbDLACores() const noexcept { return 0; }
  std::int32_t getMaxThreads() const noexcept { return threads_; }
  bool setMaxThreads(std::int32_t count) noexcept { return set_thread_count(threads_, count); }

  INetworkDefinition* createNetworkV2(NetworkDefinitionCreationFlags flags) {
    return new INetworkDefinition(*this, flags);
  }
  IBuilderConfig* createBuilderConfig() { return new IBuilderConfig(*this); }
  IOptimizationProfile* createOptimizationProfile() { return &profiles_.emplace_back(*this); }

  bool isNetworkSupported(const INetworkDefinition& network, const IBuilderConfig& config) const noexcept {
    return succeeds([&] { translate(network, config); });
  }
  IHostMemory* buildSerializedNetwork(INetworkDefinition& network, IBuilderConfig& config) noexcept {
    return attempt<IHostMemory*>(nullptr, [&] { return new IHostMemory(plan_of(network, config)); });
  }
  bool buildSerializedNetworkToStream(INetworkDefinition& network, IBuilderConfig& config,
                                      IStreamWriter& writer) noexcept {
    return succeeds([&] {
      const kiln::Tensor plan = plan_of(network, config);
      detail::require(writer.write(plan.data(), plan.size()) == plan.size(),
                      "the stream did not take the whole engine");
    });
  }
  ICudaEngine* buildEngineWithConfig(INetworkDefinition& network, IBuilderConfig& config) noexcept {
    return attempt<ICudaEngine*>(nullptr, [&] {
      if (!config.getFlag(BuilderFlag::kSTRIP_PLAN)) return new ICudaEngine(*this, build(network, config));
      kiln::DeviceConfig loading;
      loading.device = device();
      return new ICudaEngine(*this, kiln::load_bytes(kiln::as_text(plan_of(network, config)), loading));
    });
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

  kiln::BuilderConfig translate(const INetworkDefinition& network, const IBuilderConfig& settings) const {
    kiln::BuilderConfig config = settings.for_device(device());
    detail::require(network.getNbOutputs() > 0, "the network has no output");
    detail::require(config.precision == kiln::DType::F32 ||
                        !network.getFlag(NetworkDefinitionCreationFlag::kSTRONGLY_TYPED),
                    "a strongly typed network takes no precision flags");
    config.name = network.name_;
    for (const auto* ports : {&network.model_->inputs, &network.model_->outputs}) {
      for (const ITensor& port : *ports) config.io_formats[port.getName()] = format_of(port);
    }
    return config;
  }

  kiln::Engine build(const INetworkDefinition& network, const IBuilderConfig& settings) const {
    kiln::BuilderConfig config = translate(network, settings);
    settings.add_quantization(network.model_->network, config);
    const auto timed = [&] { return config.timing_cache ? config.timing_cache->size() : 0; };
    const std::size_t known = timed();
    const detail::LibraryLog log(*getLogger());
    kiln::Engine engine = kiln::build(network.model_->network, config);
    if (engine.is_deferred())
      throw kiln::Error("the model's inputs decide its ranks or axes", "run it through kiln's own interface");
    detail::require(timed() == known || !settings.getFlag(BuilderFlag::kERROR_ON_TIMING_CACHE_MISS),
                    "the timing cache lacks " + std::to_string(timed() - known) + " of the layers");
    if (const auto report = kiln::quantization_report(engine); report && !config.quantization.samples.empty())
      settings.getInt8Calibrator()->writeCalibrationCache(report->cache.data(), report->cache.size());
    return engine;
  }

  kiln::Tensor plan_of(const INetworkDefinition& network, const IBuilderConfig& settings) const {
    const kiln::Engine engine = build(network, settings);
    return settings.getFlag(BuilderFlag::kSTRIP_PLAN) ? kiln::serialize_without_weights(engine)
                                                      : engine.serialize();
  }

  std::deque<IOptimizationProfile> profiles_;
  std::int32_t threads_ = 1;
};

inline IBuilder* createInferBuilder(ILogger& logger) { return new IBuilder(logger); }

}  // namespace nvinfer1
