// Tuning for a device that is in another machine. The caller carries the bytes there and back.
#pragma once

#include <string_view>

#include "kiln/build.h"

namespace kiln {

/// The engine without its code for any device, and how to tune it: `there` names a device of the other
/// machine. Throws Error for an engine that is compiled only at its first run.
Tensor tuning_request(const Engine& engine, const DeviceConfig& there);

/// On that machine: tunes, and gives the chosen kernels and their code, without the weights.
Tensor answer_tuning_request(std::string_view request);

/// The engine with that code in it. `timing_cache`, if given, gains the other machine's choices.
Engine with_tuning_answer(const Engine& engine, std::string_view answer, TimingCache* timing_cache = nullptr);

}  // namespace kiln
