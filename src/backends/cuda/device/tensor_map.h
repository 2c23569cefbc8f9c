#pragma once

#include "backends/cuda/device/driver.h"
#include "backends/cuda/launch.h"

namespace kiln::cuda {

/// `address` is the value of map.address.
CUtensorMap encode(const TensorMap& map, void* address, const Bindings& sizes);

}  // namespace kiln::cuda
