#include "backends/cpu/prepare.h"

#include <algorithm>

#include "backends/cpu/rewrites.h"
#include "backends/cpu/tactics/byte_products.h"
#include "backends/cpu/tactics/interpolate.h"
#include "backends/cpu/tactics/line_chain.h"
#include "backends/cpu/tactics/log_softmax.h"
#include "backends/cpu/tactics/onednn.h"
#include "backends/cpu/tactics/pairing.h"
#include "backends/cpu/widen.h"
#include "base/dispatch.h"
#include "ir/layer_ops.h"
#include "passes/match.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

namespace kiln::cpu {
namespace {

using passes::Replacement;
using passes::Rewriter;

bool is_narrow(Value value) { return value.dtype() != compute_type(value.dtype()); }

bool multiplies(const Node& node) { return node.is(ops::kMatmul) || node.is(ops::kConv); }
bool suits_onednn(const Node& node) { return multiplies(node) && is_faster_on_onednn(node); }

bool has_narrow_values(const Node& node) { return std::ranges::any_of(node.results(), is_narrow); }

bool has_codes(const Node& node) {
  return node.is(ops::kQuantize) || node.is(ops::kDequantize) ||
         (passes::is_product(node) && !is_float(node.types[0].dtype));
}

bool lacks_a_tactic(const Node& node) { return node.op->op_class == OpClass::Named && !tactic_for(node); }

/// A broadcast is never worth storing.
bool may_fold(const Node& node) {
  const auto is_fixed = [](Value input) {
    const Node& source = *passes::unbroadcast(input).node;
    return source.op->op_class == OpClass::Source && !source.is(ops::kInput);
  };
  return !node.inputs.empty() && !node.is(ops::kBroadcast) && std::ranges::all_of(node.inputs, is_fixed);
}

Replacement mark_for_onednn(Rewriter& rw, const Node& node) {
  if (!suits_onednn(node) || rw.is_constant(node.inputs[0]) || !rw.is_constant(node.inputs[1])) return {};
  return rw.emit(*node.op, node.inputs, node.attrs.with({kOnOnednn, true})).result();
}

/// Pairs round differently from a plain sum, though far less than TF32 does.
Replacement allow_pairs(Rewriter& rw, const Node& node) {
  if (!multiplies(node) || !node.attrs.flag("tf32")) return {};
  return rw.emit(*node.op, node.inputs, node.attrs.with({kInPairs, true})).result();
}

/// For the kernels that read or write memory themselves, and only in compute types.
Replacement widen_narrow_operands(Rewriter& rw, const Node& node) {
  const Tactic* tactic = tactic_for(node);
  if (!tactic || !(tactic->needs_f32 || node.is(ops::kScatter))) return {};
  std::vector<Value> operands = node.inputs;
  for (int i = 0; i < operands.size(); ++i) {
    if (!is_narrow(operands[i])) continue;
    const bool stored = tactic->need && tactic->need(node, i).in_memory && !rw.is_constant(operands[i]);
    operands[i] = stored ? rw.emit(kWiden, {operands[i]}).result()
                         : rw.cast(operands[i], compute_type(operands[i].dtype()));
  }
  if (operands == node.inputs) return {};
  Attrs attrs = node.attrs;
  if (attrs.has("dtype")) attrs.set({"dtype", DType::F32});
  std::vector<Value> results = rw.emit(*node.op, std::move(operands), attrs).results();
  for (Value& result : results) result = rw.cast(result, node.types[result.index].dtype);
  return results;
}

}  // namespace

Graph prepare(const Graph& graph, const PrepareOptions& options) {
  // Every pass copies the graph, which would take most of the time that a small engine needs to load.
  Graph result;
  const Graph* current = &graph;
  const auto run_if_any = [&](bool (*is_affected)(const Node&),
                              const std::function<Graph(const Graph&)>& pass) {
    bool any = false;
    passes::for_each_graph(*current, [&](const Graph& each) {
      any = any || std::ranges::any_of(each.nodes(), [&](const auto& node) { return is_affected(*node); });
    });
    if (!any) return;
    result = pass(*current);
    current = &result;
  };
  const auto once = [](const passes::Rule& rule) {
    return [rule](const Graph& each) { return passes::rewrite_once(each, {rule}); };
  };

  run_if_any(has_codes, prepare_byte_products);
  run_if_any(suits_onednn, once(mark_for_onednn));
  run_if_any(normalizes_groups, once(sum_groups_by_channel));
  run_if_any(pools_overlapping_squares, once(pool_each_axis));
  run_if_any(interpolates_image, use_interpolation_kernels);
  run_if_any(lacks_a_tactic, [](const Graph& each) { return passes::expand(each, lacks_a_tactic); });
  run_if_any(multiplies_channels, once(filter_copied_channels));
  if (!options.emulate_narrow) run_if_any(has_narrow_values, widen_halves);
  run_if_any(has_narrow_values, once(widen_narrow_operands));
  run_if_any(may_fold, passes::fold_weights);
  run_if_any(ends_log_softmax, once(join_log_softmax));
  run_if_any(joins_gathered_parts, once(separate_gathered_parts));
  std::vector<passes::Rule> last{fuse_chains_of(*current)};
  if (options.in_pairs) last.emplace_back(allow_pairs);
  return passes::rewrite_once(*current, last);
}

}  // namespace kiln::cpu
