// From a network, or from an engine file, to an engine.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "network/network.h"
#include "runtime/engine.h"

namespace kiln::builder {

/// What decides the portable graph.
struct GraphSettings {
  /// F16 or BF16 permits narrow storage and products; F32 keeps the model's own types.
  DType precision = DType::F32;
  bool tf32 = true;
  /// The type of the float inputs and outputs, if not the model's.
  std::optional<DType> io_type;
  /// Wildcard patterns: source layers that stay in the model's own types.
  std::vector<std::string> keep_wide;
  std::vector<Profile> profiles;
  /// Values of the network that become outputs too, after its own.
  std::vector<std::string> extra_outputs;
};

/// What decides the code for a device.
struct DeviceSettings {
  std::string device = "auto";  ///< or "cpu", "cuda", "cuda:N"
  compiler::Knobs knobs;
  compiler::TuneSettings tuning;
  ProgressMonitor progress;
};

struct BuildSettings : GraphSettings, DeviceSettings {
  std::string name;
  /// GPUs ("sm_89") for which the engine holds code too, chosen by the cost model. None need be present.
  std::vector<std::string> architectures;
};

runtime::EnginePtr build_engine(const network::Network& network, const BuildSettings& settings);

/// An engine is saved by write_engine_file() or serialize_engine() of its contents().
runtime::EnginePtr load_engine(const std::filesystem::path& path, const DeviceSettings& settings);
/// The bytes may be freed afterwards.
runtime::EnginePtr load_engine_bytes(std::string_view bytes, const DeviceSettings& settings);

}  // namespace kiln::builder
