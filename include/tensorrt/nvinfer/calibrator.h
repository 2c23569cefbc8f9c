// Calibrators, which give a build the ranges for 8-bit arithmetic.
#pragma once

#include "../NvInferRuntimeBase.h"

namespace nvinfer1 {

enum class CalibrationAlgoType : std::int32_t {
  kLEGACY_CALIBRATION,
  kENTROPY_CALIBRATION,
  kENTROPY_CALIBRATION_2,
  kMINMAX_CALIBRATION
};

class IInt8Calibrator {
 public:
  virtual ~IInt8Calibrator() = default;
  virtual CalibrationAlgoType getAlgorithm() noexcept = 0;
  /// It is not asked: a batch has the shapes of the network's inputs.
  virtual std::int32_t getBatchSize() const noexcept = 0;
  /// Gives a device pointer for each of the named inputs; false after the last batch.
  virtual bool getBatch(void** bindings, const char** names, std::int32_t count) noexcept = 0;
  virtual const void* readCalibrationCache(std::size_t& length) noexcept = 0;
  virtual void writeCalibrationCache(const void* cache, std::size_t length) noexcept = 0;
};

namespace detail {

template <CalibrationAlgoType kAlgorithm>
class Calibrator : public IInt8Calibrator {
 public:
  CalibrationAlgoType getAlgorithm() noexcept override { return kAlgorithm; }
};

}  // namespace detail

class IInt8EntropyCalibrator : public detail::Calibrator<CalibrationAlgoType::kENTROPY_CALIBRATION> {};
class IInt8EntropyCalibrator2 : public detail::Calibrator<CalibrationAlgoType::kENTROPY_CALIBRATION_2> {};
class IInt8MinMaxCalibrator : public detail::Calibrator<CalibrationAlgoType::kMINMAX_CALIBRATION> {};

/// Of its own settings only the quantile is asked for.
class IInt8LegacyCalibrator : public detail::Calibrator<CalibrationAlgoType::kLEGACY_CALIBRATION> {
 public:
  virtual double getQuantile() const noexcept = 0;
  virtual double getRegressionCutoff() const noexcept = 0;
  virtual const void* readHistogramCache(std::size_t& length) noexcept = 0;
  virtual void writeHistogramCache(const void* cache, std::size_t length) noexcept = 0;
};

namespace detail {

/// Gives `config` the calibrator's cache, or else its batches, whose inputs have those types and shapes.
inline void calibrate(IInt8Calibrator& calibrator, const std::vector<kiln::PortInfo>& inputs,
                      kiln::BuilderConfig& config) {
  using enum kiln::RangeMethod;
  kiln::QuantizationConfig& settings = config.quantization;
  settings.method = std::array{Percentile, Entropy, Entropy, MinMax}.at(
      static_cast<std::size_t>(calibrator.getAlgorithm()));
  if (const auto* legacy = dynamic_cast<IInt8LegacyCalibrator*>(&calibrator))
    settings.percentile = 100 * legacy->getQuantile();

  std::size_t length = 0;
  if (const void* cache = calibrator.readCalibrationCache(length))
    settings.cache.assign(static_cast<const char*>(cache), length);
  if (!settings.cache.empty()) return;

  const kiln::Device device(config.device);
  std::vector<const char*> names;
  for (const kiln::PortInfo& input : inputs) names.push_back(input.name.c_str());
  std::vector<void*> pointers(inputs.size());
  while (calibrator.getBatch(pointers.data(), names.data(), static_cast<std::int32_t>(names.size()))) {
    // Each is copied at once, since a calibrator fills the same memory with the next.
    kiln::Sample& sample = settings.samples.emplace_back();
    for (std::size_t i = 0; const kiln::PortInfo& input : inputs) {
      require(pointers[i] != nullptr, "the calibrator gives no pointer for '" + input.name + "'");
      sample[input.name] = device.download({input.dtype, input.shape, pointers[i++], {}});
    }
  }
  require(!settings.samples.empty(), "the calibrator has neither a cache nor any batch");
}

}  // namespace detail
}  // namespace nvinfer1
