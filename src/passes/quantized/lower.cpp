#include <algorithm>

#include "ir/layer_ops.h"
#include "passes/quantized/steps.h"
#include "passes/rewriter.h"

namespace kiln::passes {

Graph lower_quantized(const Graph& graph, const TakesCodes& takes) {
  bool quantized = false;
  for_each_graph(graph, [&](const Graph& each) {
    quantized = quantized || std::ranges::any_of(each.nodes(), [](const auto& node) {
                  return node->is(ops::kQuantize) || node->is(ops::kDequantize);
                });
  });
  if (!quantized) return rewrite_once(graph, {});
  return expand_scaling(multiply_codes(quantize_early(graph), takes));
}

}  // namespace kiln::passes
