// The options of each command, and where in Options their values go.
#pragma once

#include <CLI/CLI.hpp>

#include "options.h"

namespace kiln::command {

/// The heading of the options that a saved engine refuses.
inline constexpr const char* kBuildGroup = "Building from ONNX";

void add_build_options(CLI::App& app, Options& o);
void add_run_options(CLI::App& app, Options& o);
void add_bench_options(CLI::App& app, Options& o);
void add_check_options(CLI::App& app, Options& o);
void add_tune_options(CLI::App& app, Options& o);
void add_inspect_options(CLI::App& app, Options& o);

}  // namespace kiln::command
