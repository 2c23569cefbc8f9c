#pragma once

#include "engine.h"
#include "kiln/suggest.h"

namespace nvonnxparser {
class IParserRefitter;
}

namespace nvinfer1 {

/// The engine keeps its source weights, so changing one never makes another missing. It must outlive this.
class IRefitter : public detail::Logged {
 public:
  IRefitter(ICudaEngine& engine, ILogger& logger)
      : Logged(logger), engine_(&engine), weights_(kiln::refittable_weights(engine.engine_)) {}

  std::int32_t getAllWeights(std::int32_t capacity, const char** names) const noexcept {
    return list(capacity, names, [](const kiln::WeightInfo&) { return true; });
  }
  std::int32_t getMissingWeights(std::int32_t capacity, const char** names) const noexcept {
    return list(capacity, names, [&](const kiln::WeightInfo& weight) {
      return weight.missing && !given_.contains(weight.name);
    });
  }
  Weights getWeightsPrototype(const char* name) const noexcept {
    return attempt(Weights{DataType::kFLOAT, nullptr, -1}, [&] {
      const kiln::WeightInfo& weight = named(name);
      return Weights{detail::type_of(weight.dtype), nullptr,
                     kiln::Tensor(weight.dtype, weight.shape, nullptr).size()};
    });
  }

  bool setNamedWeights(const char* name, Weights weights,
                       TensorLocation location = TensorLocation::kHOST) noexcept {
    return succeeds([&] {
      const kiln::WeightInfo& weight = named(name);
      const Weights wanted = getWeightsPrototype(name);
      detail::require(
          weights.type == wanted.type && weights.count == wanted.count && weights.values != nullptr,
          "'" + weight.name + "' is " + std::string(name_of(weight.dtype)) + " " +
              kiln::shape_text(weight.shape));
      detail::require(kiln::bits_of(weight.dtype) >= 8, "4-bit weights are refitted through kiln/refit.h");
      given_[name] = {{weight.dtype, weight.shape, const_cast<void*>(weights.values), {}}, location};
    });
  }
  bool unsetNamedWeights(const char* name) noexcept { return name != nullptr && given_.erase(name) > 0; }

  bool refitCudaEngine() noexcept {
    return succeeds([&] {
      std::map<std::string, kiln::Tensor> tensors;
      for (const auto& [name, given] : given_) {
        const kiln::DeviceTensor& values = given.values;
        tensors[name] = given.location == TensorLocation::kDEVICE
                            ? engine_->engine_.device().download(values)
                            : kiln::Tensor(values.dtype, values.shape, {values.owner, values.data});
      }
      const detail::LibraryLog log(*getLogger());
      kiln::refit(engine_->engine_, tensors);
      engine_->describe();
      for (kiln::WeightInfo& weight : weights_) weight.missing = false;
    });
  }
  /// Waits for the stream, and for the refit.
  bool refitCudaEngineAsync(cudaStream_t stream) noexcept {
    return succeeds([&] { kiln::wait_for_stream(stream); }) && refitCudaEngine();
  }

 private:
  friend class nvonnxparser::IParserRefitter;

  struct Given {
    kiln::DeviceTensor values;
    TensorLocation location = TensorLocation::kHOST;
  };

  void take_weights_of(const kiln::Network& model) {
    for (const auto& [name, tensor] : kiln::weights_from(model, engine_->engine_))
      given_[name] = {{tensor.dtype(), tensor.shape(), tensor.data(), tensor.storage()}};
  }

  const kiln::WeightInfo& named(const char* name) const {
    const auto found = std::ranges::find(weights_, detail::text_of(name), &kiln::WeightInfo::name);
    if (found != weights_.end()) return *found;
    throw kiln::Error("the engine has no refittable weight named '" + std::string(name) + "'",
                      kiln::suggest(name, kiln::names_of(weights_)));
  }

  template <class Predicate>
  std::int32_t list(std::int32_t capacity, const char** names, const Predicate& is_listed) const {
    std::int32_t count = 0;
    for (const kiln::WeightInfo& weight : weights_) {
      if (!is_listed(weight)) continue;
      if (names != nullptr && count < capacity) names[count] = weight.name.c_str();
      ++count;
    }
    return count;
  }

  ICudaEngine* engine_;
  std::vector<kiln::WeightInfo> weights_;
  std::map<std::string, Given> given_;
};

inline IRefitter* createInferRefitter(ICudaEngine& engine, ILogger& logger) {
  if (engine.isRefittable()) return new IRefitter(engine, logger);
  logger.log(ILogger::Severity::kERROR, "the engine was not built with kREFIT");
  return nullptr;
}

}  // namespace nvinfer1
