// From a network, or from a saved engine, to an engine.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/engine.h"
#include "kiln/kernel_cache.h"
#include "kiln/network.h"
#include "kiln/profile.h"
#include "kiln/progress.h"
#include "kiln/quantization.h"
#include "kiln/timing_cache.h"

namespace kiln {

/// What decides the code for a device. Loading needs it too, for an engine that holds no code for the device.
struct DeviceConfig {
  std::string device = "auto";  ///< or "cpu", "cuda", "cuda:N"
  /// 0 lets the cost model choose kernels; each level up to 5 compiles and times more of them.
  int level = 3;
  /// Settings of the device's back end, by name. An unknown one is an error.
  std::map<std::string, std::string> knobs;
  /// Wildcard patterns separated by commas. Where some of a layer's candidate kernels match, only those
  /// compete; a pattern that starts with ! rules out what it matches.
  std::string tactics;
  /// The most candidates to time for one layer, and the measurements of each. 0 leaves it to the level.
  int max_candidates = 0;
  int timing_iterations = 0;
  /// The most scratch memory that one kernel may use, in bytes. Plain kernels are exempt.
  std::optional<std::int64_t> workspace_limit;
  /// Whether tuned choices and compiled kernels are read from and kept in the user's cache.
  bool use_cache = true;
  /// Consulted before that cache, and given every choice.
  std::shared_ptr<TimingCache> timing_cache;
  ProgressMonitor progress;
  /// From 1 to 3, chains of layers may run in slices of the batch that stay in the device's L2 cache. Each
  /// level times one more size of slice. By default, what suits the device.
  std::optional<int> tiling_level;
  /// The most bytes of that cache that a slice may count on.
  std::optional<std::int64_t> tiling_l2_limit;
  /// Consulted before anything is compiled or, in loading, tuned; and given every kernel that the engine
  /// uses.
  std::shared_ptr<KernelCache> kernel_cache;
  /// In loading: if the engine holds no code for the device, none is made, and Engine::can_run() is false.
  bool describe_only = false;
};

/// The float type of the source layers whose name matches a wildcard pattern. F32 also rules out TF32.
struct LayerPrecision {
  std::string pattern;
  DType dtype = DType::F32;
};

struct BuilderConfig : DeviceConfig {
  /// F16 or BF16 permits narrow storage and products; F32 keeps the model's own types.
  DType precision = DType::F32;
  /// Lets large f32 products round their operands to TF32.
  bool tf32 = true;
  /// The type of the float inputs and outputs, if not the model's.
  std::optional<DType> io_type;
  /// Wildcard patterns: source layers that stay in the model's own types whatever the precision.
  std::vector<std::string> keep_wide;
  std::vector<Profile> profiles;
  /// Values of the network that become outputs too, after its own.
  std::vector<std::string> extra_outputs;
  /// GPUs ("sm_89") for which the engine holds code too, chosen by the cost model. None need be present.
  std::vector<std::string> architectures;
  std::string name;
  /// These win over `precision` and `keep_wide`, and later ones over earlier ones.
  std::vector<LayerPrecision> layer_precisions;
  /// By input or output; the others are linear. Profiles give the model's shapes, not the stored ones.
  std::map<std::string, IoFormat> io_formats;
  /// Keeps the source weights, for kiln/refit.h.
  bool refittable = false;
  /// The caller's own, for Engine::metadata().
  std::map<std::string, std::string> metadata;
  /// `precision` then applies to what is not quantised.
  QuantizationConfig quantization;
};

/// Reads "fp32", "fp16" or "bf16", and throws Error for anything else.
DType parse_precision(std::string_view name);

Engine build(const Network& network, const BuilderConfig& config = {});

/// Throws an Error that tells a damaged, a truncated, a newer and a foreign file apart.
Engine load(const std::filesystem::path& path, const DeviceConfig& config = {});
/// The bytes may be freed afterwards.
Engine load_bytes(std::string_view bytes, const DeviceConfig& config = {});

/// The settings that the engine was built with, for its present device.
BuilderConfig config_of(const Engine& engine);

/// Whether the file starts as an engine does.
bool is_engine_file(const std::filesystem::path& path);

}  // namespace kiln
