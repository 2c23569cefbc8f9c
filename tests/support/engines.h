// Engines for graphs in the text form, on every device that tests can reach.
#pragma once

#include <gtest/gtest.h>

#include "runtime/context.h"
#include "support/graphs.h"

namespace kiln::test {

/// Level 0, and no disk cache.
inline const compiler::TuneSettings kUntuned{.level = 0, .use_disk_cache = false};

runtime::EnginePtr engine_of(Graph graph, compiler::BackendPtr backend,
                             const compiler::TuneSettings& tuning = kUntuned,
                             std::vector<Profile> profiles = {});

/// Inputs and outputs are in the graph's order.
std::vector<Tensor> run(runtime::Context& context, const std::vector<Tensor>& inputs);

/// Whether the context's engine gives what the interpreter does.
testing::AssertionResult matches_interpreter(runtime::Context& context, const std::vector<Tensor>& inputs,
                                             Tolerance tolerance = {});

/// Null if there is no GPU.
compiler::BackendPtr gpu();

}  // namespace kiln::test
