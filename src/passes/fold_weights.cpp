#include <algorithm>
#include <map>

#include "base/cancellation.h"
#include "base/parallel.h"
#include "ir/layer_ops.h"
#include "passes/constants.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

namespace kiln::passes {
namespace {

/// Evaluating a node may expand broadcasts and iotas for a while: to this many elements, or to a multiple of
/// its data.
constexpr i64 kScratchElements = i64{1} << 22;
constexpr i64 kScratchFactor = 256;
/// What all the results together may take: this much, and a multiple of the graph's own weights.
constexpr double kSpareBytes = 512 << 20;
constexpr double kGrowthFactor = 32;

struct Facts {
  bool constant = false;
  bool storable = false;
  i64 stored = 0;   ///< the elements of data that the result is made from
  i64 scratch = 0;  ///< the largest value on the way that is not storable
  int readers = 0;
  bool runs = false;    ///< stays in the graph
  bool wanted = false;  ///< is evaluated, for its own sake or on the way
  bool task = false;    ///< is evaluated on its own
  int wave = 0;         ///< the longest chain of tasks that it waits for
};

std::vector<Facts> find_storable(const Graph& graph) {
  std::vector<Facts> all;
  for (const auto& node : graph.nodes()) {
    Facts facts{.constant = is_pure(*node) && !node->is(ops::kDequantize)};
    for (const Value input : node->inputs) {
      Facts& operand = all[input.node->id];
      ++operand.readers;
      facts.constant = facts.constant && operand.constant;
      facts.stored += operand.stored;
      facts.scratch = std::max(facts.scratch, operand.scratch);
    }
    if (facts.constant) {
      const i64 size = node->result().size().value();
      const bool affordable =
          facts.scratch <= kScratchElements || facts.scratch / kScratchFactor <= facts.stored;
      facts.storable = node->is(ops::kConstant) || (affordable && worth_storing(*node, facts.stored));
      facts.stored = facts.storable ? size : std::min(facts.stored, size);
      facts.scratch = facts.storable ? 0 : std::max(facts.scratch, size);
    } else {
      facts.stored = 0;
    }
    all.push_back(facts);
  }
  return all;
}

/// A short chain of concatenations can describe a constant of any size.
void require_room(const Graph& graph, const std::vector<Facts>& all) {
  double weights = 0, results = 0;
  for (const auto& node : graph.nodes()) {
    if (!all[node->id].storable) continue;
    const Value value = node->result();
    (node->is(ops::kConstant) ? weights : results) +=
        static_cast<double>(value.size().value()) * static_cast<double>(bytes_of(value.dtype()));
  }
  const double limit = kSpareBytes + kGrowthFactor * weights;
  require(results <= limit, "folding the model's constants would take {:.0f} MiB, and kiln's limit is {:.0f}",
          results / (1 << 20), limit / (1 << 20));
}

using Waves = std::map<int, std::vector<const Node*>>;

/// A task is a storable value that the running graph reads, or that several tasks share. It computes the rest
/// of its recipe itself, so few intermediate values are in memory at once.
void add_tasks(const Graph& graph, Waves& waves) {
  std::vector<Facts> all = find_storable(graph);
  require_room(graph, all);
  const auto read_when_running = [&](Value value) {
    Facts& facts = all[value.node->id];
    (facts.storable ? facts.task : facts.runs) = true;
  };
  for (const Port& output : graph.outputs()) read_when_running(output.value);
  for (std::size_t id = all.size(); id-- > 0;) {
    Facts& facts = all[id];
    const Node& node = *graph.nodes()[id];
    facts.task =
        !node.is(ops::kConstant) && (facts.task || (facts.wanted && facts.storable && facts.readers > 1));
    for (const Value input : node.inputs) {
      if (facts.runs || !facts.constant) read_when_running(input);
      if (facts.task || facts.wanted) all[input.node->id].wanted = true;
    }
  }
  for (const auto& node : graph.nodes()) {
    Facts& facts = all[node->id];
    for (const Value input : node->inputs) {
      const Facts& operand = all[input.node->id];
      facts.wave = std::max(facts.wave, operand.wave + (operand.task ? 1 : 0));
    }
    if (facts.task) waves[facts.wave].push_back(node.get());
  }
}

}  // namespace

Graph fold_weights(const Graph& graph) {
  Waves waves;
  for_each_graph(graph, [&](const Graph& each) { add_tasks(each, waves); });

  KnownResults known;
  for (auto& [wave, tasks] : waves) {
    std::ranges::stable_sort(tasks, std::greater(),
                             [](const Node* node) { return node->result().size().value(); });
    std::vector<std::vector<Tensor>> results(tasks.size());
    parallel_jobs(std::ssize(tasks), [&](i64 i) {
      stop_if_cancelled();
      results[i] = evaluate_constant(*tasks[i], known);
    });
    for (std::size_t i = 0; i < tasks.size(); ++i) {
      if (!results[i].empty()) known[tasks[i]] = std::move(results[i]);
    }
  }

  const Rule use_result = [&](Rewriter& rw, const Node& /*node*/) -> Replacement {
    const auto found = known.find(&rw.original());
    if (found == known.end()) return {};
    std::vector<Value> constants;
    for (const Tensor& tensor : found->second) constants.push_back(rw.constant(tensor));
    return constants;
  };
  return rewrite_once(graph, {use_result});
}

}  // namespace kiln::passes
