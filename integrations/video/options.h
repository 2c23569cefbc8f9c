#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "frames/tiling.h"

namespace kiln::video {

struct EncoderOptions {
  std::string program;
  std::string codec;  ///< empty for the default
  std::optional<int> quality;
  std::vector<std::string> settings;  ///< NAME=VALUE
  std::optional<frames::Size> size;
};

/// As a slice in Python.
struct SegmentRange {
  std::int64_t first = 0, end = INT64_MAX, step = 1;

  bool is_empty() const { return first >= end; }
  bool contains(std::int64_t i) const { return i >= first && i < end && (i - first) % step == 0; }
};

struct Options {
  std::filesystem::path source, model, output;  ///< "-" is a y4m pipe
  std::string folder_rate = "24";
  std::string matrix, range;  ///< replace the source's tags
  bool accept_damage = false;
  bool clamps = true;

  std::vector<std::string> devices = {"auto"};
  std::string precision;
  std::vector<std::string> keep_wide;
  int level = 3;
  int streams = 1;

  std::optional<frames::Size> tile;
  std::optional<std::int64_t> overlap, alignment, memory_mib;

  int interpolation = 1;
  double scene_threshold = 0.1;

  EncoderOptions encoder;
  int segment_frames = 1000;
  /// Only these are made, and none are joined.
  std::optional<SegmentRange> segments;
  /// Builds the engines even for no segments, so that the cache holds their tuning.
  bool tune_only = false;
  bool resume = false, overwrite = false, json = false;

  /// The options that were given and that decide the result, as text.
  std::string decisive;
};

}  // namespace kiln::video
