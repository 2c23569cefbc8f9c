// Compares the passes and each back end with the interpreter, on random graphs. These variables choose them:
//
//   KILN_RANDOM_SEED     the first seed (0)
//   KILN_RANDOM_COUNT    how many graphs (300)
//   KILN_RANDOM_LEVEL    the tuning level (0); KILN_TACTICS narrows the candidates as it does anywhere
//   KILN_RANDOM_SHRINK   how many failures to shrink and print (3)
//
// --gtest_filter='*cuda' chooses a back end. The graphs run on all cores.
#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <mutex>

#include "base/parallel.h"
#include "generator.h"
#include "passes/constants.h"
#include "passes/rewriter.h"
#include "reference/interpreter.h"
#include "shrink.h"
#include "support/engines.h"

namespace kiln::test {
namespace {

i64 setting(const char* name, i64 usual) {
  const char* text = std::getenv(name);
  return text ? std::stol(text) : usual;
}

/// Errors are relative to the largest value on the way, since a later step may cancel its digits.
Tolerance tolerance_for(const Trial& trial, const std::vector<Tensor>& values, const Graph& compiled) {
  double largest = 1;
  for (const auto& node : trial.graph.nodes()) {
    const Tensor& value = values[node->id];
    const double magnitude = is_float(value.dtype()) ? passes::largest_magnitude(value) : 0;
    if (magnitude < 1e4) largest = std::max(largest, magnitude);  // anything above is a mask
  }
  double unit = 2e-5;
  passes::for_each_graph(compiled, [&](const Graph& graph) {
    for (const auto& node : graph.nodes()) {
      for (const Type& type : node->types) {
        if (type.dtype == DType::F16 || node->attrs.flag("tf32")) unit = std::max(unit, 4e-3);
        if (type.dtype == DType::BF16) unit = 3.2e-2;
      }
    }
  });
  return {.absolute = unit * largest, .relative = 0};
}

/// Empty if the trial passes. Without a back end, the interpreter runs what the passes made.
std::string failure_of(const Trial& trial, const passes::PrecisionOptions& precision,
                       const compiler::BackendPtr& backend) {
  try {
    Graph compiled = passes::fold_weights(passes::assign_precision(passes::simplify(trial.graph), precision));
    std::vector<Tensor> weights;
    const std::string text = print_graph(compiled, &weights);
    std::optional<runtime::Context> context;
    if (backend) {
      const int level = static_cast<int>(setting("KILN_RANDOM_LEVEL", 0));
      context.emplace(
          engine_of(parse_graph(text, weights), backend, {.level = level, .use_disk_cache = false}));
    } else {
      compiled = parse_graph(text, weights);
    }
    for (std::size_t i = 0; i < trial.runs.size(); ++i) {
      const std::vector<Tensor> values = all_values(trial, i);
      std::vector<Tensor> wanted;
      for (const Port& output : trial.graph.outputs()) wanted.push_back(values[output.value.node->id]);
      const std::vector<Tensor> got =
          context ? run(*context, trial.runs[i]) : reference::interpret(compiled, trial.runs[i]);
      const testing::AssertionResult result =
          tensors_match(got, wanted, tolerance_for(trial, values, compiled));
      if (!result) return fmt::format("run {}: {}", i, result.message());
    }
    return {};
  } catch (const Error& error) {
    return error.what();
  }
}

Trial trial_of(RandomCase& random, u64 seed) {
  Trial trial{std::move(random.graph)};
  for (const Sizes& sizes : random.sizes) trial.runs.push_back(random_inputs(trial.graph, sizes, seed));
  return trial;
}

compiler::BackendPtr backend_named(std::string_view name) {
  if (name == "passes") return nullptr;
  if (name == "cuda") return gpu();
  return compiler::open_backend("cpu", {{"emulate-narrow", name == "cpu" ? "0" : "1"}});
}

class RandomGraphs : public testing::TestWithParam<std::string> {};

TEST_P(RandomGraphs, MatchTheInterpreter) {
  const compiler::BackendPtr backend = backend_named(GetParam());
  if (GetParam() == "cuda" && !backend) GTEST_SKIP() << "no GPU";

  std::mutex mutex;
  std::map<u64, std::string> failures;
  const i64 first = setting("KILN_RANDOM_SEED", 0);
  parallel_jobs(setting("KILN_RANDOM_COUNT", 300), [&](i64 i) {
    RandomCase random = random_case(first + i);
    const std::string failure = failure_of(trial_of(random, first + i), random.precision, backend);
    const std::scoped_lock lock(mutex);
    if (!failure.empty()) failures[first + i] = failure;
  });

  for (i64 left = setting("KILN_RANDOM_SHRINK", 3); const auto& [seed, failure] : failures) {
    std::string report = fmt::format("seed {}: {}", seed, failure);
    if (left-- > 0) {
      RandomCase random = random_case(seed);
      const auto failure_in = [&](const Trial& trial) {
        return failure_of(trial, random.precision, backend);
      };
      const Trial small =
          shrink(trial_of(random, seed), [&](const Trial& trial) { return !failure_in(trial).empty(); });
      report +=
          fmt::format("\nshrunk: {}\nprecision {}, tf32 {}, sizes {}\n{}", failure_in(small),
                      random.precision.dtype, random.precision.tf32, random.sizes, print_graph(small.graph));
    }
    ADD_FAILURE() << report;
  }
}

INSTANTIATE_TEST_SUITE_P(, RandomGraphs, testing::Values("passes", "cpu", "cpu_rounding", "cuda"),
                         [](const auto& info) { return info.param; });

TEST(Shrink, KeepsOnlyTheNodeAtFault) {
  Graph graph = parse_graph("input %x: f32[n, 2] output neg(tanh(exp(abs(%x))))");
  std::vector<Tensor> inputs = random_inputs(graph);
  const Trial small = shrink({std::move(graph), {inputs}},
                             [](const Trial& trial) { return count_ops(trial.graph, "tanh") > 0; });
  EXPECT_EQ(expressions_of(small.graph), "tanh(%x1)");
}

}  // namespace
}  // namespace kiln::test
