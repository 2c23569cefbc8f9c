// Tables of graphs for the CUDA back end alone, with no runtime around it.
#pragma once

#include <map>

#include "compiler/backend.h"
#include "support/graphs.h"

namespace kiln::test {

using Knobs = std::map<std::string, std::string>;

/// Null if the machine has no GPU.
std::shared_ptr<Backend> open_gpu(const Knobs& knobs = {});
std::shared_ptr<Backend> open_offline(const std::string& architecture, const Knobs& knobs = {});

#define KILN_REQUIRE_GPU() \
  if (!::kiln::test::open_gpu()) GTEST_SKIP() << "no GPU"

/// Compiles on all cores whatever the process has not compiled yet. KILN_TEST_CACHE names a folder in which
/// the code is kept for other processes.
const Binaries& compiled(const std::vector<CodeSource>& sources);

struct GpuRun {
  std::vector<Tensor> outputs;
  Fault fault = Fault::None;
  std::string kernels;  ///< their names
};

// KILN_TEST_KERNELS, a shell pattern, leaves out the candidates that do not match it, but for the plain one
// where none does. KILN_TEST_BRIEF, for slow tools, runs one candidate of each form, once, at the last of the
// sizes.

/// Runs the graph until each candidate of each region has had a turn. Buffers start as NaNs, and a write
/// beyond one fails the test. The graph has no control flow.
std::vector<GpuRun> run_every_candidate(const Backend& backend, const Graph& graph,
                                        const std::vector<Tensor>& inputs);

struct Case {
  std::string text;  ///< a graph, whose inputs named w... are weights
  /// On sm_90, the start of the name of a candidate that must be on offer.
  std::string kernel;
  std::vector<Sizes> sizes{{}};  ///< candidates are proposed for the last
  Tolerance tolerance;
  /// How often each candidate of that name runs again. Many runs bring out a race.
  int reruns = 1;
};

/// At each of the sizes, every candidate matches the interpreter, and gives the same bits when it runs again.
void expect_agreement(const std::vector<Case>& cases, const Knobs& knobs = {});

/// With no GPU. For sm_75, sm_89, sm_90a and sm_120, each kind of candidate compiles; so does each case's
/// best, for one of those. With KILN_TEST_EVERY_KERNEL set, every candidate does for each.
void expect_compiles(const std::vector<Case>& cases, const Knobs& knobs = {});

/// The tests of a table: without a GPU, on one, and on one that imitates older cards.
#define KILN_CUDA_TABLE(Suite, cases)                                                             \
  TEST(Suite, Compiles) { ::kiln::test::expect_compiles(cases); }                                 \
  TEST(Suite, Runs) { ::kiln::test::expect_agreement(cases); }                                    \
  TEST(Suite, RunsAsSm89) { ::kiln::test::expect_agreement(cases, {{"architecture", "sm_89"}}); } \
  TEST(Suite, RunsAsSm75) { ::kiln::test::expect_agreement(cases, {{"architecture", "sm_75"}}); }

}  // namespace kiln::test
