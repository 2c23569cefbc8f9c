#pragma once

#include "options.h"

namespace kiln::command {

/// Builds an engine that meets the options' limit on each of their samples, with as few layers wide as it
/// can, or throws Error. `destination` is only checked against the files that are read.
Engine build_within_limit(const Options& options, const std::filesystem::path& destination);

}  // namespace kiln::command
