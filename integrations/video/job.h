#pragma once

#include "video/options.h"

namespace kiln::video {

/// What one run made, which is nothing if it only joined finished segments.
struct Outcome {
  std::int64_t frames = 0;
  double fps = 0;
};

/// Decodes, runs the model and encodes, all at once.
Outcome run_job(const Options& options);

}  // namespace kiln::video
