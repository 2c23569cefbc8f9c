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

/// How many results of a row the epilogue stores at once, if those are so few that its stores are slow; else
/// 0.
int scattered_run(const Product& product);

}  // namespace kiln::cuda
