#include "backends/cuda/prepare.h"

#include "backends/cuda/families/conv_pair.h"
#include "backends/cuda/families/merged_convs.h"
#include "backends/cuda/family.h"
#include "backends/cuda/products/fused_ops.h"
#include "backends/cuda/products/product.h"
#include "backends/cuda/unroll.h"
#include "passes/passes.h"
#include "passes/quantized/lower.h"

namespace kiln::cuda {
namespace {

using passes::Replacement;
using passes::Rewriter;

passes::Rule on_device(DeviceRule rule, const Target& target) {
  return [rule = std::move(rule), &target](Rewriter& rw, const Node& node) {
    return rule(rw, node, target).value_or(Value());
  };
}

Graph expand_untaken(const Graph& graph, const Target& target) {
  return passes::expand(graph, [&](const Node& node) { return family_of(&node, target) == nullptr; });
}

Graph apply_family_rules(const Graph& graph, const Target& target) {
  const auto first_answer = [&](Rewriter& rw, const Node& node) -> Replacement {
    const Family* family = family_of(&node, target);
    if (!family) return {};
    for (const DeviceRule& rule : family->rules) {
      if (const std::optional<Value> answer = rule(rw, node, target)) return *answer;
    }
    return {};
  };
  const auto sums = [](Rewriter& rw, const Node& node) {
    const std::optional<Value> answer = merge_shifts(rw, node);
    return (answer ? answer : merge_summed_convs(rw, node)).value_or(Value());
  };
  return passes::rewrite(graph, {first_answer, sums});
}

}  // namespace

Graph prepare(const Graph& graph, const Target& target) {
  const Graph lowered =
      passes::lower_quantized(graph, [&](const Node& node) { return gains_from_codes(node, target); });
  const Graph merged = passes::rewrite_once(
      lowered, {merge_pointwise_conv(target), on_device(take_in_codes, target), unroll_loop});
  const Graph rewritten = apply_family_rules(expand_untaken(merged, target), target);
  const Graph folded = with_loaded_scales(passes::fold_weights(expand_untaken(rewritten, target)));
  return passes::rewrite_once(folded, {pair_convs(target), on_device(mark_sparse, target)});
}

}  // namespace kiln::cuda
