// What the runner asks of a model.
#pragma once

#include <vector>

#include "frames/tiling.h"
#include "kiln/engine.h"

namespace kiln::frames {

/// The input of a model that maps one NCHW picture to another. Throws Error for any other model.
PortInfo picture_input(const std::vector<PortInfo>& inputs, const std::vector<PortInfo>& outputs);

inline Extents picture_shape(std::int64_t channels, Size size) {
  return {1, channels, size.height, size.width};
}

/// `wanted`, except along the axes that the port fixes.
Size size_for(const PortInfo& port, Size wanted);

/// How much larger an output of that shape is than the tile. Throws Error unless by whole factors.
Size scale_of(const Extents& output, Size tile);

}  // namespace kiln::frames
