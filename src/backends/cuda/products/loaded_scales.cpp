// A constant of one element is written into its kernel. Each layer of a quantised network has scales of its
// own, so each would be compiled and tuned on its own.
#include <algorithm>

#include "backends/cuda/products/fused_ops.h"
#include "passes/match.h"

namespace kiln::cuda {
namespace {

bool multiplies_codes(const Graph& graph) {
  bool found = false;
  passes::for_each_graph(graph, [&](const Graph& each) {
    found = found || std::ranges::any_of(each.nodes(), [](const auto& node) {
              return passes::is_product(*node) && bits_of(node->inputs[0].dtype()) == 8;
            });
  });
  return found;
}

passes::Replacement load_factor(passes::Rewriter& rw, const Node& node) {
  if (!node.is(ops::kMul) || node.types[0].dtype != DType::F32) return {};
  const std::optional<double> factor = passes::splat(node.inputs[1]);
  // Round numbers belong to the architecture, and the compiler may make something of them.
  if (!factor || bf16::from(static_cast<float>(*factor)).get() == *factor) return {};
  const Value twice = rw.constant(Tensor::of(DType::F32, {2}, {*factor, *factor}));
  return rw.mul(node.inputs[0], rw.reshape(rw.slice_axis(twice, 0, 0, 1), {}));
}

}  // namespace

Graph with_loaded_scales(Graph graph) {
  return multiplies_codes(graph) ? passes::rewrite_once(graph, {load_factor}) : std::move(graph);
}

}  // namespace kiln::cuda
