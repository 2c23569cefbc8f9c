// What a trtexec command line asks for.
#pragma once

#include <filesystem>
#include <span>

#include "common/remote_host.h"
#include "common/search_cache.h"
#include "grammar.h"
#include "kiln/accuracy.h"
#include "kiln/build.h"

namespace kiln::trtexec {

struct ProfileShapes {
  Pairs min, opt, max;
};

/// The files of one set of inputs, and of the outputs expected for them.
struct Sample {
  Pairs inputs, references;
};

struct Settings {
  using Path = std::filesystem::path;

  // Building and loading.
  Path onnx, load_engine, save_engine, timing_cache_file;
  /// With the settings that go straight to the builder.
  BuilderConfig config;
  std::vector<ProfileShapes> profiles;
  std::vector<Format> input_formats, output_formats;
  bool fp16 = false, bf16 = false, best = false, strongly_typed = false;
  bool int8 = false, fp8 = false, int4 = false;
  Path calibration_cache;
  std::string precision_constraints = "none";
  Pairs layer_precisions, layer_output_types;
  bool error_on_cache_miss = false, prune = false;
  std::vector<Path> plugins;
  Path refit_from;
  bool strip_weights = false, time_refit = false, dump_refit = false;
  int device = 0;
  /// For the CUDA back end, if the device is a GPU.
  std::map<std::string, std::string> gpu_knobs;
  std::optional<tools::RemoteHost> remote;
  bool plugins_override = false, mark_unfused = false, dump_kernels = false;
  bool cpu_only = false, version_only = false, time_deserialize = false, skip_inference = false;

  // Inference.
  Pairs shapes;
  int profile = 0;
  std::vector<Sample> samples;
  double warm_up_ms = 200, duration_seconds = 3, sleep_ms = 0, idle_ms = 0;
  int iterations = 10, streams = 1;
  bool transfers = false, expose_dma = false, cuda_graph = true, spin_wait = true;
  std::string allocation = "static";

  // Validation.
  Comparison comparison{.measure = Measure::L0};
  std::string algorithm = "l0";
  double threshold = 0;

  // Build routes.
  std::string route;
  std::optional<std::string> knob_help;
  tools::SearchRequest search;
  Path route_file, search_cache = "best_config.json", result_file;
  bool resume = false, dry_run = false;

  // Reports.
  bool verbose = false;
  int average_runs = 10;
  std::vector<double> percentiles = {90, 95, 99};
  std::string verbosity = "layer_names_only";
  bool dump_output = false, dump_raw = false, dump_profile = false, dump_layers = false, dump_ranges = false;
  Path output_file, profile_file, layers_file, times_file;
  Pairs debug_files;
  std::vector<std::string> debug_formats;

  /// One line for each flag that was accepted but has no effect.
  std::vector<std::string> notes;
  /// Those given of the flags that have no effect on the CPU.
  std::vector<std::string> gpu_flags;

  /// Whether the engine is for a GPU that this machine may lack.
  bool builds_for_elsewhere() const { return cpu_only || remote; }
  bool infers() const {
    return !(skip_inference || builds_for_elsewhere() || time_deserialize || version_only);
  }
  /// For a machine of which it is not known whether it has a GPU.
  std::string device_request() const { return device == 0 ? "auto" : "cuda:" + std::to_string(device); }
  bool validates() const { return !samples.empty() && !samples[0].references.empty(); }
  bool searches() const { return resume || !search.expression.empty() || !route_file.empty(); }
  bool profiles_layers() const { return dump_profile || !profile_file.empty(); }
  std::vector<Path> files_read() const;
  /// Those that a flag names.
  std::vector<Path> files_written() const;
};

/// Throws Error for a flag that is unknown, malformed, refused or at odds with another.
Settings parse_arguments(std::span<const std::string> arguments);

std::string help_text();

/// Replaces a leading ~ by the user's home.
std::filesystem::path path_of(const std::string& text);

}  // namespace kiln::trtexec
