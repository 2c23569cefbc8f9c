// What the commands do around a build that quantises.
#pragma once

#include "common/model.h"
#include "options.h"

namespace kiln::command {

/// Whether the build itself measures its error.
inline bool calibrates(const BuilderConfig& config) {
  return config.quantization.format != Quantization::None || config.quantization.prune;
}

/// The options' model, with their sample inputs and calibration cache. Throws Error if one of those is among
/// the files to be written.
tools::Model open_model(const Options& options, BuilderConfig config,
                        const std::vector<std::filesystem::path>& written);

/// Writes the engine's ranges to the options' calibration cache, unless that exists.
void keep_calibration(const Options& options, const Engine& engine);

}  // namespace kiln::command
