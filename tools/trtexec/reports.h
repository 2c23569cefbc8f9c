// What trtexec prints and exports. Each function does only what the settings ask for.
#pragma once

#include "inference.h"

namespace kiln::trtexec {

/// The layers, and the ranges of the inputs.
void report_engine(const Engine& engine, const Settings& settings);
void report_times(const Trace& trace, const Engine& engine, const Settings& settings);
void report_profile(Context& context, const Settings& settings);
/// The inputs, outputs and debug tensors of the context's last run.
void report_tensors(Context& context, const Inputs& inputs, const Settings& settings);

}  // namespace kiln::trtexec
