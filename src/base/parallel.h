#pragma once

#include <functional>

#include "base/elements.h"

namespace kiln {

/// The number of cores that this process may use.
int available_cores();

/// Runs job(0) to job(count - 1) on all cores and rethrows the first failure. It wakes threads, so it is for
/// coarse work at build time, not for running engines.
void parallel_jobs(i64 count, const std::function<void(i64)>& job);

}  // namespace kiln
