#include "passes/constants.h"

#include <algorithm>
#include <cmath>

#include "ir/layer_ops.h"
#include "reference/interpreter.h"

namespace kiln::passes {
namespace {

/// Arithmetic on shapes works on tensors no larger than this.
constexpr i64 kTiny = 64;

struct Recipe {
  std::vector<const Node*> nodes;  ///< in the graph's order
  std::unordered_map<const Node*, int> readers;
};

Recipe recipe_of(const Node& node, const KnownResults& known) {
  Recipe recipe{{&node}};
  for (std::size_t next = 0; next < recipe.nodes.size(); ++next) {
    for (const Value input : recipe.nodes[next]->inputs) {
      if (!known.contains(input.node) && recipe.readers[input.node]++ == 0)
        recipe.nodes.push_back(input.node);
    }
  }
  std::ranges::sort(recipe.nodes, {}, &Node::id);
  return recipe;
}

}  // namespace

bool is_pure(const Node& node) {
  if (node.is(ops::kInput) || node.op->op_class == OpClass::Control) return false;
  bool pure = true;
  for_each_dim(node, [&](const Dim& dim) { pure = pure && dim.is_static(); });
  return pure;
}

std::vector<bool> constant_nodes(const Graph& graph) {
  std::vector<bool> constant;
  for (const auto& node : graph.nodes()) {
    constant.push_back(std::ranges::all_of(node->inputs, [&](Value x) { return constant[x.node->id]; }) &&
                       is_pure(*node));
  }
  return constant;
}

bool worth_storing(const Node& node, i64 stored) {
  if (node.is(ops::kBroadcast) || node.is(ops::kIota) || node.is(ops::kDequantize)) return false;
  const i64 size = node.result().size().value();
  if (node.op->op_class == OpClass::Elementwise) {
    // Real coordinates along one axis, as resizing computes them, are cheaper to look up.
    constexpr i64 kLongestTable = 1 << 14;
    const bool table = size <= kLongestTable && std::ranges::count(node.types[0].shape, Dim(size)) == 1 &&
                       is_float(node.inputs.back().dtype());
    return table || size <= stored || (size <= kTiny && !is_float(node.types[0].dtype));
  }
  // Tactics pad weights to whole tiles and multiply filters together, which can make a small one much larger.
  const i64 most_growth = node.is(ops::kPad) || node.is(ops::kConcat) ? 256 : node.is(ops::kMatmul) ? 64 : 4;
  return size <= kTiny || size / most_growth < stored;
}

std::vector<Tensor> evaluate_constant(const Node& node, const KnownResults& known) {
  auto [needed, readers] = recipe_of(node, known);
  KnownResults results;
  Bindings none;
  for (const Node* step : needed) {
    std::vector<Tensor> operands;
    for (const Value input : step->inputs) {
      const bool given = known.contains(input.node);
      operands.push_back((given ? known : results).at(input.node).at(input.index));
      if (!given && --readers[input.node] == 0) results.erase(input.node);
    }
    try {
      results[step] = reference::evaluate_node(*step, operands, none);
    } catch (const InternalError&) {
      throw;
    } catch (const Error&) {
      return {};  // the node may lie in a branch that never runs
    }
  }
  return results.at(&node);
}

Value copy_constant(Builder& b, Value constant) {
  std::unordered_map<const Node*, const Node*> copies;
  for (const Node* node : recipe_of(*constant.node, {}).nodes) {
    std::vector<Value> inputs;
    for (const Value input : node->inputs) inputs.push_back(copies.at(input.node)->result(input.index));
    copies[node] = &b.copy(*node, std::move(inputs));
  }
  return copies.at(constant.node)->result(constant.index);
}

double largest_magnitude(const Tensor& tensor) {
  if (tensor.dtype() != DType::F32) {
    double largest = 0;
    for (const double x : tensor.to_doubles())
      largest = std::isfinite(x) ? std::max(largest, std::abs(x)) : largest;
    return largest;
  }
  i32 largest = 0;  // magnitudes are ordered as their bits are, and integers compare faster
  for (const float x : tensor.elements<const float>()) {
    const i32 bits = bit_cast<i32>(x) & 0x7fffffff;
    largest = std::max(largest, bits < 0x7f800000 ? bits : 0);
  }
  return bit_cast<float>(largest);
}

}  // namespace kiln::passes
