#pragma once

#include <filesystem>
#include <optional>

#include "kiln/build.h"

namespace kiln::tools {

/// An ONNX model or a saved engine, whichever a file holds.
class Model {
 public:
  /// For a saved engine, the `opt` shapes of the config's first profile are only the shapes to run at.
  Model(std::filesystem::path path, BuilderConfig config);

  static bool is_saved_engine(const std::filesystem::path& path);

  /// The file itself, and any that hold its weights.
  std::vector<std::filesystem::path> files() const;

  /// With the shapes that the config fixes filled in.
  std::vector<PortInfo> inputs() const;
  std::vector<PortInfo> outputs() const;

  void calibrate_on(std::vector<Sample> samples) { config_.quantization.samples = std::move(samples); }

  /// An ONNX model is built now, for the shapes of `inputs` where the config gives no range.
  Engine engine(const Inputs& inputs = {}) const;

  /// None for a saved engine.
  const std::optional<Network>& network() const { return network_; }

 private:
  std::filesystem::path path_;
  BuilderConfig config_;
  std::optional<Network> network_;
  std::optional<Engine> engine_;
};

}  // namespace kiln::tools
