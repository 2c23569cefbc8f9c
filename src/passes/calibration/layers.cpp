#include "passes/calibration/layers.h"

#include <algorithm>
#include <map>

#include "ir/layer_ops.h"
#include "passes/constants.h"
#include "passes/match.h"
#include "passes/precision/needs.h"

namespace kiln::passes {
namespace {

/// Fewer fill no tensor core, and are mostly the colours of a picture, which deserve all their digits.
constexpr i64 kLeastChannels = 16;
constexpr int kLongestWay = 16;

/// A classifier's head and a channel gate work on a few means. They take no time, and every result depends on
/// them.
bool works_on_means(const Node& product) {
  Value x = product.inputs[0];
  for (int step = 0; step < kLongestWay && !x.node->inputs.empty(); ++step) {
    if (x.made_by(ops::kReduce)) return true;
    // Of a gated tensor, follow the tensor and not the gate.
    const auto next = std::ranges::find_if(x.node->inputs, [](Value operand) {
      return !operand.made_by(ops::kBroadcast) && !operand.made_by(ops::kConstant);
    });
    if (next == x.node->inputs.end() || (x.node->op->op_class == OpClass::Named && !is_product(*x.node)))
      break;
    x = *next;
  }
  return false;
}

bool is_weighted_layer(const Node& node, const std::vector<bool>& constant, const Needs& needs) {
  if (!is_product(node) || node.is(ops::kAttention)) return false;
  const Value x = node.inputs[0], w = node.inputs[1];
  if (constant[x.node->id] || !constant[w.node->id] || w.size() == 0) return false;
  if (x.dtype() < DType::F16 || x.dtype() > DType::F32 || has_quantized_weights(node)) return false;
  if (node.is(ops::kMatmul) ? w.rank() != 2 : node.attrs.integer("groups") != 1) return false;
  return x.dim(1).value() >= kLeastChannels && !needs.is_delicate(node) && !needs.is_exact(node.result()) &&
         !works_on_means(node);
}

/// Where two convolutions are added, the later one's kernel reads the earlier one's result.
void find_shortcuts(const Graph& graph, const std::vector<bool>& constant,
                    std::vector<WeightedLayer>& layers) {
  std::unordered_map<Value, int> uses;
  for (const auto& node : graph.nodes()) {
    for (const Value input : node->inputs) ++uses[input];
  }
  for (const Port& output : graph.outputs()) ++uses[output.value];
  const auto layer_of = [&](Value x) {
    if (uses[x] == 1 && x.made_by(ops::kAdd) && constant[unbroadcast(x.node->inputs[1]).node->id])
      x = x.node->inputs[0];
    const bool alone = uses[x] == 1 && x.made_by(ops::kConv);
    return alone ? std::ranges::find(layers, x.node, &WeightedLayer::product) : layers.end();
  };
  for (const auto& node : graph.nodes()) {
    if (!node->is(ops::kAdd)) continue;
    const auto left = layer_of(node->inputs[0]), right = layer_of(node->inputs[1]);
    if (left == layers.end() || right == layers.end()) continue;
    std::min(left, right)->shortcut = node->inputs[left < right ? 0 : 1];
  }
}

}  // namespace

std::vector<WeightedLayer> weighted_layers(const Graph& graph) {
  const std::vector<bool> constant = constant_nodes(graph);
  const Needs needs(graph, true);
  std::vector<WeightedLayer> layers;
  std::map<std::string, int> seen;
  for (const auto& node : graph.nodes()) {
    if (!is_weighted_layer(*node, constant, needs)) continue;
    const std::string label = node->origin.empty() ? std::string(node->op->name) : node->origin.front();
    const int count = ++seen[label];
    layers.push_back({node.get(), count == 1 ? label : fmt::format("{} #{}", label, count)});
  }
  find_shortcuts(graph, constant, layers);
  return layers;
}

bool has_quantized_weights(const Node& product) {
  Value w = product.inputs[1];
  while (w.node->op->op_class == OpClass::View || w.made_by(ops::kCast)) w = w.node->inputs[0];
  return w.made_by(ops::kDequantize) || bits_of(w.dtype()) <= 8;
}

}  // namespace kiln::passes
