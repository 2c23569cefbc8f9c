#pragma once

#include "common/model.h"
#include "frames/runner.h"
#include "video/options.h"

namespace kiln::video {

struct TilingProblem {
  const tools::Model& model;
  const BuilderConfig& config;
  std::int64_t channels;
  frames::Size frame;
  bool subsampled;
};

/// One tile, unless the options, the model's sizes or the memory demand more. Tells the user what it chose.
frames::Tiling choose_tiling(const Options& options, const TilingProblem& problem);

}  // namespace kiln::video
