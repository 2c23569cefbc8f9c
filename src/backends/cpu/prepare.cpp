#include "backends/cpu/prepare.h"

#include <algorithm>

#include "backends/cpu/tactics/byte_products.h"
#include "backends/cpu/tactics/line_chain.h"
#include "backends/cpu/tactics/onednn.h"
#include "backends/cpu/tactics/pairing.h"
#include "backends/cpu/widen.h"
#include "base/dispatch.h"
#include "ir/layer_ops.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

namespace kiln::cpu {
namespace {

using passes::Replacement;
using passes::Rewriter;

bool is_narrow(Value value) { return value.dtype() != compute_type(value.dtype()); }

Replacement mark_for_onednn(Rewriter& rw, const Node& node) {
  const bool is_product = node.is(ops::kMatmul) || node.is(ops::kConv);
  if (!is_product || rw.is_constant(node.inputs[0]) || !rw.is_constant(node.inputs[1]) ||
      !is_faster_on_onednn(node))
    return {};
  return rw.emit(*node.op, node.inputs, node.attrs.with({kOnOnednn, true})).result();
}

/// Pairs round differently from a plain sum, though far less than TF32 or a 16-bit type does.
Replacement allow_pairs(Rewriter& rw, const Node& node) {
  if (!node.is(ops::kMatmul) && !node.is(ops::kConv)) return {};
  const bool may_round =
      node.attrs.flag("tf32") || (is_float(node.inputs[0].dtype()) && is_narrow(node.inputs[0]));
  return may_round ? rw.emit(*node.op, node.inputs, node.attrs.with({kInPairs, true})).result() : Value();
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
  Graph result = passes::rewrite_once(prepare_byte_products(graph), {mark_for_onednn});
  result = passes::expand(result, [](const Node& node) { return !tactic_for(node); });
  if (options.in_pairs) result = passes::rewrite_once(result, {allow_pairs});
  if (!options.emulate_narrow) result = widen_halves(result);
  result = passes::fold_weights(passes::rewrite_once(result, {widen_narrow_operands}));
  return fuse_chains(result);
}

}  // namespace kiln::cpu
