#pragma once

#include <functional>

#include "ir/graph.h"

namespace kiln::test {

/// A graph with the inputs of each run.
struct Trial {
  Graph graph;
  std::vector<std::vector<Tensor>> runs;
};

/// Every value of the trial's graph in one run, by node; empty for a node that has not exactly one.
std::vector<Tensor> all_values(const Trial& trial, std::size_t run);

/// A smaller trial that still fails: it ends at an earlier node, and takes other nodes' values as inputs.
Trial shrink(Trial trial, const std::function<bool(const Trial&)>& fails);

}  // namespace kiln::test
