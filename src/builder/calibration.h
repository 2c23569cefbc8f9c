// Builds that quantise or prune. Calibration ends in settings that hold the ranges as text, so that what
// follows is an ordinary build, which a refit can repeat.
#pragma once

#include "builder/build.h"
#include "passes/calibration/narrow_layers.h"

namespace kiln::builder {

/// Among an engine's settings, the largest relative error of an output on the samples.
inline constexpr const char* kMeasuredError = "quantization_error";

std::optional<Quantization> quantization_named(std::string_view name);

inline bool narrows_layers(const QuantizationConfig& config) {
  return config.format != Quantization::None || config.prune;
}

/// For calibrated settings.
passes::Narrowing narrowing_of(const GraphSettings& settings);

runtime::EnginePtr build_narrowed_engine(const network::Network& network, BuildSettings settings);

}  // namespace kiln::builder
