// The inputs of a run, and the check of its outputs.
#pragma once

#include "kiln/context.h"
#include "settings.h"

namespace kiln::trtexec {

/// The files that `files` names, and random values for the other inputs.
Inputs make_inputs(const Engine& engine, const Settings& settings, const Pairs& files);

/// Runs each sample that has references, and logs and records the worst loss of each output.
void validate(const Engine& engine, const Settings& settings, tools::Measurement& measurement);

}  // namespace kiln::trtexec
