// Runs a graph on the CPU back end alone, with no runtime around it.
#pragma once

#include <map>
#include <set>

#include "compiler/backend.h"
#include "support/graphs.h"

namespace kiln::test {

using Knobs = std::map<std::string, std::string>;

std::shared_ptr<Backend> open_cpu(const Knobs& knobs = {});

struct CpuRun {
  std::vector<Tensor> outputs;
  Fault fault = Fault::None;
  std::multiset<std::string> kernels;
};

/// Every buffer starts as garbage and ends at a page that cannot be touched. The graph has no control flow.
/// `typical` gives the input shapes for which kernels are chosen, if not those of `inputs`.
CpuRun run_on_cpu(const Graph& graph, const std::vector<Tensor>& inputs, const Knobs& knobs = {},
                  const std::vector<Tensor>& typical = {});

struct Case {
  std::string text;
  /// A kernel that must be among those that run, at the last of the sizes; empty for any.
  std::string kernel;
  std::vector<Sizes> sizes{{}};
  Tolerance tolerance;
};

/// At each of the sizes, with kernels chosen for the last, the results match the interpreter's, and are the
/// same to the bit on one thread and on three.
void expect_agreement(const std::vector<Case>& cases, Knobs knobs = {});

}  // namespace kiln::test
