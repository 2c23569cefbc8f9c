// The command line, as text and as the library's settings.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "common/picture_tensor.h"
#include "common/random_inputs.h"
#include "common/search.h"
#include "kiln/accuracy.h"
#include "kiln/build.h"

namespace kiln::command {

/// Each command has some of these.
struct Options {
  std::filesystem::path model;
  bool json = false;

  // Building and loading.
  BuilderConfig config;
  std::string precision = "fp32";
  std::string io_type;
  std::vector<std::string> shapes, values, knobs;
  /// Those given of the options that only building from ONNX can obey.
  std::vector<std::string> build_only;
  std::filesystem::path engine_file;
  std::vector<std::string> plugins;
  /// The address of the machine that tunes, if not this one.
  std::string remote;

  // Calibrating.
  std::vector<std::string> samples;
  std::string range_method = "minmax";
  std::filesystem::path calibration_cache;

  // Running.
  std::vector<std::string> inputs, outputs, random;
  tools::PictureOptions pictures;
  std::string picture_range;

  // Timing.
  double round_seconds = 0.25;
  bool profile = false;
  std::filesystem::path trace_file, page_file;

  // Checking.
  std::vector<std::string> references;
  std::filesystem::path onnx_file;
  std::string measure = "relative";
  Comparison comparison;
  double max_error = 0.01;
  /// For `build`: whether to keep layers wide until the limit is met.
  bool repair = false;

  // Searching build routes.
  tools::SearchRequest search;
  std::filesystem::path search_cache, resumed_cache;
  bool dry_run = false;
  /// Set in the child processes of a search.
  tools::TrialOrder trial;

  bool clear_cache = false;

  std::filesystem::path engine_destination() const;
  BuilderConfig builder_config() const;
  Comparison accuracy() const;
  tools::PictureOptions picture_options() const;
  tools::RandomOptions random_options() const;
};

}  // namespace kiln::command
