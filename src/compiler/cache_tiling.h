// Running chains of kernels a slice of the batch at a time, so that each finds its input in cache.
#pragma once

#include "compiler/schedule.h"

namespace kiln::compiler {

/// Where neighbouring kernels of the first segment use more than `cache_bytes` between them at the typical
/// sizes, they become a chain that is repeated for each slice. Values that stay inside a chain shrink to one
/// slice. If nothing can be tiled, the steps stay as many as they were.
Schedule tile_for_cache(const Schedule& whole, const FusionPolicy& policy, const Bindings& typical,
                        i64 cache_bytes);

}  // namespace kiln::compiler
