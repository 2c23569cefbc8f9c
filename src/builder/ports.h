#pragma once

#include <vector>

#include "kiln/info.h"
#include "network/network.h"

namespace kiln::builder {

/// A network's inputs or outputs, as it declares them. A dynamic size without a name has an empty one.
std::vector<PortInfo> declared_ports(const std::vector<network::Declaration>& declarations);

}  // namespace kiln::builder
