#pragma once

#include "network/network.h"

namespace kiln::network {

/// The same model with every tensor that it stores among its own weights: those of Constant layers, and those
/// of nested networks. Where nested networks use one name twice, the later values become "name#2" and so on.
Network with_constants_as_weights(Network network);

}  // namespace kiln::network
