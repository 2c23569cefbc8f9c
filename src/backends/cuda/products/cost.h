// Ranks tilings, so that only the best few are compiled.
#pragma once

#include "backends/cuda/products/tiling.h"

namespace kiln::cuda {

enum class MainLoop : u8 { Wgmma, Mma };

struct RatedTiling {
  Tiling tiling;
  double seconds = 0;
};

/// The tilings of the least estimated times, in no order.
std::vector<RatedTiling> best_tilings(const TiledProduct& tiled, const std::vector<Tiling>& tilings,
                                      MainLoop loop);

}  // namespace kiln::cuda
