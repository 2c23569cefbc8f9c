// Tuning through ssh, for a device that this machine lacks.
#pragma once

#include "common/remote_host.h"
#include "kiln/build.h"

namespace kiln::tools {

/// The command of `kiln` that is the far end.
inline constexpr std::string_view kFarEndCommand = "remote-tuner";

/// For building here what is to be tuned elsewhere: the same graph, made ready for the CPU without timing.
BuilderConfig for_the_near_end(BuilderConfig config);

/// The engine with the code that the host has tuned for the device that `config` names there.
Engine tune_on(const RemoteHost& host, const Engine& engine, const DeviceConfig& config);

/// Reads a request from standard input, and answers on standard output.
void serve_as_the_far_end();

}  // namespace kiln::tools
