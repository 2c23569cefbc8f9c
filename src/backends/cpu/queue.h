#pragma once

#include "compiler/backend.h"

namespace kiln::cpu {

/// Runs work at once, on the caller's thread and `threads` - 1 others.
std::unique_ptr<Queue> new_host_queue(int threads);

}  // namespace kiln::cpu
