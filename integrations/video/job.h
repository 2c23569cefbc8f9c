#pragma once

#include "video/options.h"

namespace kiln::video {

/// Decodes, runs the model and encodes, all at once.
void run_job(const Options& options);

}  // namespace kiln::video
