// A network in binary form, for engines that are lowered only when their inputs are known.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "network/network.h"

namespace kiln::network {

/// Tensors are appended to `tensors` and written as their position there.
std::string serialize(const Network& network, std::vector<Tensor>& tensors);

/// Throws Error if the bytes are damaged.
Network deserialize(std::string_view bytes, const std::vector<Tensor>& tensors);

}  // namespace kiln::network
