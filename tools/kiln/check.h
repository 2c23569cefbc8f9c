#pragma once

#include "common/diagnosis.h"
#include "job.h"

namespace kiln::command {

/// Builds an engine that meets the options' limit on their inputs, with as few layers wide as it can, or
/// throws Error. `destination` is only checked against the files that are read.
Engine build_within_limit(const Options& options, const std::filesystem::path& destination);

/// Tests the engine of a trial against the options' references, or else the strict fp32 result.
tools::Outcome test_route(const Job& job, const Options& options);

}  // namespace kiln::command
