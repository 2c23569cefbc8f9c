#pragma once

#include "builder/build.h"
#include "kiln/io_format.h"
#include "kiln/network.h"

namespace kiln {

/// The network with layers that convert those ports. Their ranges in `settings` change to the stored shapes,
/// and the notes gain what recorded_format() reads.
network::Network with_formats(const Network& network, const std::map<std::string, IoFormat>& formats,
                              builder::BuildSettings& settings);

PortFormat recorded_format(const runtime::EngineContents& contents, const std::string& port);

}  // namespace kiln
