// What the commands do around a build: its samples, its calibration cache, and the safety of its files.
#pragma once

#include "common/model.h"
#include "options.h"

namespace kiln::command {

/// Whether the build itself measures its error.
inline bool calibrates(const BuilderConfig& config) {
  return config.quantization.format != Quantization::None || config.quantization.prune;
}

/// The options' model, with their sample inputs and calibration cache.
tools::Model open_model(const Options& options, BuilderConfig config);

/// The model's files, the plugins, the samples, and the calibration cache if it exists.
std::vector<std::filesystem::path> files_built_from(const Options& options, const tools::Model& model);

/// Throws Error unless the command can write those files and a new calibration cache, without harm to the
/// files that it builds from or to the others that it reads.
void require_harmless(const Options& options, const tools::Model& model,
                      std::vector<std::filesystem::path> written,
                      std::vector<std::filesystem::path> read = {});

/// Writes the engine's ranges to the options' calibration cache, unless that exists.
void keep_calibration(const Options& options, const Engine& engine);

}  // namespace kiln::command
