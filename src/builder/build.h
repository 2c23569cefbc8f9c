// From a network, or from an engine file, to an engine.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "kiln/quantization.h"
#include "network/network.h"
#include "runtime/engine.h"

namespace kiln::builder {

class KernelStore;

/// The float type of the source layers whose name matches a wildcard pattern.
struct LayerType {
  std::string pattern;
  DType dtype = DType::F32;
  /// It is the name of a layer, of which simplifying may leave nothing to match.
  bool may_vanish = false;
};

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
  /// These win over keep_wide.
  std::vector<LayerType> layer_types;
  QuantizationConfig quantization;
};

/// What decides the code for a device.
struct DeviceSettings {
  std::string device = "auto";  ///< or "cpu", "cuda", "cuda:N"
  compiler::Knobs knobs;
  compiler::TuneSettings tuning;
  ProgressMonitor progress;
  std::shared_ptr<KernelStore> kernel_cache;
  /// In loading: an engine that holds no code for the device gets no plan.
  bool describe_only = false;
};

struct BuildSettings : GraphSettings, DeviceSettings {
  std::string name;
  /// GPUs ("sm_89") for which the engine holds code too, chosen by the cost model. None need be present.
  std::vector<std::string> architectures;
  bool refittable = false;
  /// Recorded among the engine's settings.
  std::map<std::string, std::string> notes;
};

runtime::EnginePtr build_engine(const network::Network& network, const BuildSettings& settings);

/// For contents that hold a graph: takes what it can from the kernel cache, and gives it the rest.
runtime::EnginePtr engine_of_graph(runtime::EngineContents contents, compiler::BackendPtr backend,
                                   const DeviceSettings& settings, const compiler::Phase& parent);
/// For contents that hold a network: an engine that is deferred unless it is refittable and can be lowered.
runtime::EnginePtr engine_of_network(runtime::EngineContents contents, compiler::BackendPtr backend,
                                     const DeviceSettings& settings, const compiler::Phase& parent);

bool has_section(const runtime::EngineContents& contents, const Backend& backend);

/// An engine is saved by write_engine_file() or serialize_engine() of its contents().
runtime::EnginePtr load_engine(const std::filesystem::path& path, const DeviceSettings& settings);
/// The bytes may be freed afterwards.
runtime::EnginePtr load_engine_bytes(std::string_view bytes, const DeviceSettings& settings);
/// As parse_engine() needs a file's bytes.
Tensor aligned_copy(std::string_view bytes);

}  // namespace kiln::builder
