#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "network/network.h"

namespace kiln::network {

/// The layer's inputs, and the outer values that its nested networks use.
std::vector<std::string_view> names_read_by(const Layer& layer);

/// The layers that `outputs` need, each after those it reads from and otherwise in the network's order.
std::vector<const Layer*> layers_in_order(const Network& network, std::span<const std::string_view> outputs);

/// The layer's own name, or else that of its first output.
std::string_view label_of(const Layer& layer);

}  // namespace kiln::network
