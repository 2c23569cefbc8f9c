// What a network's graph says about cutting its input into tiles.
#pragma once

#include "frames/tiling.h"
#include "kiln/network.h"

namespace kiln::video {

struct Reach {
  /// In input pixels. Rounded up to the alignment, it is an overlap that leaves no seams.
  std::int64_t radius = 0;
  /// Sizes and tile origins must be multiples of this, for the network's strides.
  std::int64_t alignment = 1;
  /// The operator of a layer that may look anywhere, such as a global mean or a warp; empty if there is none.
  std::string global_op;
};

/// The network is one that frames::picture_input() takes, and `probe` is a shape that it accepts.
Reach reach_of(const Network& network, const Extents& probe);

}  // namespace kiln::video
