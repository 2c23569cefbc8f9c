#pragma once

#include "network/network.h"

namespace kiln::network {

/// In the weights and layers, but not in the network's own ports.
void rename_value(Network& network, const std::string& from, const std::string& to);

/// Puts `adapter`, which gets its one input and output here, between a port and the layers. Returns the port,
/// for the caller to declare what it has become.
Declaration& adapt_port(Network& network, bool is_input, const std::string& name, Layer adapter);

/// Moves the layers that a registered plugin is named after out of ONNX's domain, and returns their number.
int override_with_plugins(Network& network);

}  // namespace kiln::network
