#pragma once

#include "common/diagnosis.h"
#include "job.h"

namespace kiln::command {

/// Tests the engine of a trial against the options' references, or else the strict fp32 result.
tools::Outcome test_route(const Job& job, const Options& options);

}  // namespace kiln::command
