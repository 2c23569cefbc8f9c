#include "passes/rewriter.h"

#include <algorithm>
#include <numeric>

#include "base/log.h"
#include "passes/constants.h"

#include "base/cancellation.h"

namespace kiln::passes {
namespace {

/// The graph is right after every step, so these limits cost at most some speed.
constexpr int kMostSweeps = 24;
constexpr int kMostStepsPerNode = 16;
/// Keeps a long chain that collapses into one node from taking quadratic time.
constexpr std::size_t kMostOrigins = 64;

ValueTable<int> count_readers(const Graph& graph) {
  ValueTable<int> readers;
  for (const auto& node : graph.nodes()) {
    for (const Value input : node->inputs) ++readers.of(graph, *input.node)[input.index];
  }
  for (const auto& [name, value] : graph.outputs()) ++readers.of(graph, *value.node)[value.index];
  return readers;
}

}  // namespace

/// One pass over a graph.
class Sweep {
 public:
  Sweep(const Graph& old, const std::vector<Rule>& rules, bool repeat) {
    Rewriter rw(graph, nullptr, rules, repeat);
    rw.reserve_symbols(old);
    changed = rw.run(old);
    graph.remove_dead_nodes();
  }

  Graph graph;
  bool changed;
};

Graph rewrite(const Graph& graph, const std::vector<Rule>& rules) {
  Sweep sweep(graph, rules, true);
  for (int count = 1; sweep.changed && count < kMostSweeps; ++count) sweep = Sweep(sweep.graph, rules, true);
  if (sweep.changed) log(LogLevel::Debug, "rewriting has not settled after {} sweeps", kMostSweeps);
  return std::move(sweep.graph);
}

Graph rewrite_once(const Graph& graph, const std::vector<Rule>& rules) {
  return Sweep(graph, rules, false).graph;
}

void for_each_graph(const Graph& graph, const std::function<void(const Graph&)>& visit) {
  visit(graph);
  for (const auto& node : graph.nodes()) {
    for (const auto& [name, value] : node->attrs.entries()) {
      if (const auto* nested = std::get_if<GraphPtr>(&value)) for_each_graph(**nested, visit);
    }
  }
}

Rewriter::Rewriter(Graph& graph, Rewriter* outer, const std::vector<Rule>& rules, bool repeat)
    : Builder(graph, outer), rules_(rules), repeat_(repeat) {
  if (outer) symbols_ = outer->symbols_;
}

bool Rewriter::run(const Graph& old) {
  ValueTable<int> readers = count_readers(old);
  for (const auto& node : old.nodes()) {
    stop_if_cancelled();
    original_ = node.get();
    const Node* copied = translate(*node, results_);
    if (!copied) continue;
    const std::vector<Value> values = apply_rules(*copied, readers.of(old, *node));
    std::ranges::copy(values, results_.of(old, *node).begin());
  }
  for (const auto& [name, value] : old.outputs()) output(name, rewritten(value));
  return changed_;
}

// Copying nodes.

void Rewriter::define_symbol(const Dim& symbol, const Dim& value) {
  if (symbol != value) symbols_[symbol.as_symbol()->hash] = value;
}

Dim Rewriter::substituted(const Dim& dim) const {
  if (dim.is_static() || symbols_.empty()) return dim;
  return dim.substitute([&](const Atom& symbol) {
    const auto found = symbols_.find(symbol.hash);
    return found == symbols_.end() ? std::nullopt : std::optional(found->second);
  });
}

Shape Rewriter::substituted(Shape shape) const {
  for (Dim& dim : shape) dim = substituted(dim);
  return shape;
}

GraphPtr Rewriter::rewrite_nested(const Graph& nested) {
  const auto result = std::make_shared<Graph>();
  changed_ |= Rewriter(*result, this, rules_, repeat_).run(nested);
  result->remove_dead_nodes();
  return result;
}

const Node* Rewriter::translate(const Node& old, const Results& known) {
  Attrs attrs = old.attrs;
  if (!symbols_.empty() || old.op->op_class == OpClass::Control) {
    for (const auto& [name, value] : old.attrs.entries()) {
      if (const auto* dim = std::get_if<Dim>(&value)) attrs.set({name, substituted(*dim)});
      if (const auto* dims = std::get_if<Shape>(&value)) attrs.set({name, substituted(*dims)});
      if (const auto* nested = std::get_if<GraphPtr>(&value)) attrs.set({name, rewrite_nested(**nested)});
    }
  }
  if (old.is(ops::kCheck) && proves_less_equal(1, attrs.dim("condition"))) return nullptr;
  std::vector<Value> inputs;
  inputs.reserve(old.inputs.size());
  for (const Value input : old.inputs) inputs.push_back(known[input]);
  const Scope scope(*this, old);
  const std::size_t count = graph().nodes().size();
  const Node& node = emit(*old.op, std::move(inputs), std::move(attrs));
  if (node.id < count && !node.types.empty()) pass_on_origins({&old}, {&node});
  return &node;
}

Value Rewriter::restate_shape(Value x, const Shape& shape) {
  return x.shape() == shape ? x : slice(x, Shape(x.rank(), 0), Shape(x.rank(), 1), shape);
}

// Inferring a size after a substitution need not give the form that substituting into the old size gives.
std::vector<Value> Rewriter::restated(const Node& old, std::vector<Value> values) {
  for (std::size_t i = 0; i < values.size() && !symbols_.empty(); ++i) {
    values[i] = restate_shape(values[i], substituted(old.types[i].shape));
  }
  return values;
}

std::vector<Value> Rewriter::inline_graph(const Graph& graph, const std::vector<Value>& arguments) {
  const std::unordered_map<u64, Dim> outer_symbols = symbols_;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    for (int axis = 0; const Dim& dim : graph.inputs()[i].value.shape()) {
      if (dim.as_symbol()) define_symbol(dim, arguments[i].dim(axis));
      ++axis;
    }
  }
  Results known;
  auto argument = arguments.begin();
  for (const auto& node : graph.nodes()) {
    if (node->is(ops::kInput)) {
      known.of(graph, *node)[0] = restate_shape(*argument++, substituted(node->types[0].shape));
    } else if (const Node* copied = translate(*node, known)) {
      std::ranges::copy(restated(*node, copied->results()), known.of(graph, *node).begin());
    }
  }
  symbols_ = outer_symbols;
  std::vector<Value> outputs;
  for (const auto& [name, value] : graph.outputs()) outputs.push_back(known[value]);
  return outputs;
}

// Applying rules.

std::optional<std::vector<Value>> Rewriter::first_answer(const Node& node) {
  const Scope scope(*this, node);
  for (const Rule& rule : rules_) {
    std::optional<std::vector<Value>> answer = rule(*this, node).values;
    if (!answer || (!answer->empty() && *answer == node.results())) continue;
    ensure(answer->size() == node.types.size(), "a rule gave {} {} results", describe(node), answer->size());
    for (const Value result : node.results()) {
      const Type& given = (*answer)[result.index].type();
      if (given != result.type() && given != Type{result.dtype(), substituted(result.shape())}) {
        internal_error("a rule changed {} of {} from {} to {}", node.op->name, describe(node), result.type(),
                       given);
      }
    }
    return answer;
  }
  return std::nullopt;
}

std::vector<Value> Rewriter::apply_rules(const Node& node, std::span<const int> readers) {
  const auto hold = [&](const std::vector<Value>& values, int sign) {
    std::vector<const Node*> affected;
    for (std::size_t i = 0; i < values.size(); ++i) {
      std::ranges::copy(add_uses(values[i], sign * readers[i]), std::back_inserter(affected));
    }
    return affected;
  };
  std::vector<Value> values = restated(*original_, node.results());
  hold(values, 1);
  // The operands were held for the old node. Without results, the new one has no readers to keep them.
  if (!values.empty()) {
    for (const Value input : original_->inputs) add_uses(rewritten(input), -1);
  }

  const Node* current = &node;
  for (int step = 0; current && step < (repeat_ ? kMostStepsPerNode : 1); ++step) {
    const std::size_t count = graph().nodes().size();
    std::optional<std::vector<Value>> answer = first_answer(*current);
    if (!answer) break;
    changed_ = true;
    const bool added = answer->size() == 1 && (*answer)[0].node->id >= count;
    current = added && (*answer)[0].node->types.size() == 1 ? (*answer)[0].node : nullptr;
    std::vector<Value> next = restated(*original_, std::move(*answer));
    std::vector<const Node*> heirs = hold(next, 1);
    if (heirs.empty() && !next.empty()) heirs.push_back(next[0].node);
    pass_on_origins(hold(values, -1), heirs);
    values = std::move(next);
  }
  return values;
}

// Bookkeeping.

std::vector<const Node*> Rewriter::add_uses(Value value, int count) {
  std::vector<const Node*> affected;
  const auto add = [&](Value used, int amount) {
    const std::span<int> counts = uses_.of(graph(), *used.node);
    const int before = std::reduce(counts.begin(), counts.end());
    counts[used.index] += amount;
    if ((before == 0) != (before + amount == 0)) affected.push_back(used.node);
  };
  add(value, count);
  for (std::size_t next = 0; next < affected.size(); ++next) {
    for (const Value input : affected[next]->inputs) add(input, count > 0 ? 1 : -1);
  }
  return affected;
}

bool Rewriter::is_constant(Value value) {
  while (constant_.size() <= value.node->id) {
    const Node& node = *graph().nodes()[constant_.size()];
    constant_.push_back(std::ranges::all_of(node.inputs, [&](Value x) { return constant_[x.node->id]; }) &&
                        is_pure(node));
  }
  return constant_[value.node->id];
}

void Rewriter::pass_on_origins(const std::vector<const Node*>& dead, const std::vector<const Node*>& heirs) {
  // Unrelated layers share sources and their broadcasts, so those say nothing of where a result came from.
  const auto is_shared = [](const Node* node) {
    while (node->is(ops::kBroadcast) || node->is(ops::kReshape)) node = node->inputs[0].node;
    return node->op->op_class == OpClass::Source;
  };
  Origin origin;
  for (const Node* node : dead) {
    if (origin.size() < kMostOrigins && !is_shared(node)) merge_origin(origin, node->origin);
  }
  for (const Node* heir : heirs) {
    if (origin.empty() || heir->types.empty() || heir->origin.size() >= kMostOrigins) continue;
    if (!is_shared(heir) && !is_constant(heir->result())) add_origin(heir->result(), origin);
  }
}

}  // namespace kiln::passes
