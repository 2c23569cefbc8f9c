// A gated layer, such as GLU or GEGLU, multiplies the two halves of one product's result. As two products,
// the second takes that in its epilogue, and the whole result is never stored.
#include <algorithm>

#include "ir/layer_ops.h"
#include "passes/rules/readers.h"
#include "passes/rules/rules.h"

namespace kiln::passes {
namespace {

/// Each half of a depthwise convolution's input then starts aligned.
constexpr i64 kWidthMultiple = 8;

/// A product with what follows it up to the two slices, in the old graph.
struct Layer {
  const Node* product;
  std::vector<const Node*> followers;  ///< additions of a bias, and reshapes that keep the last axis
  int axis;                            ///< of the channels, in the result of each of these; -1 for the last
};

bool is_weight(Value value) { return viewed(value).made_by(ops::kConstant) != nullptr; }

bool is_half_of(const Node& slice, int axis) {
  const Value whole = slice.inputs[0];
  axis = axis < 0 ? whole.rank() - 1 : axis;
  Shape half = whole.shape();
  half[axis] = half[axis] / 2;
  const Dim& start = slice.attrs.dims("starts")[axis];
  return slice.result().shape() == half && slice.attrs.dims("steps") == Shape(half.size(), 1) &&
         (start == 0 || start == half[axis]);
}

std::optional<Layer> splittable_layer(const Node& product, const Readers& readers) {
  const bool is_conv = product.is(ops::kConv);
  if (!is_conv && !product.is(ops::kMatmul)) return std::nullopt;
  Layer layer{&product, {}, is_conv ? 1 : -1};
  const Dim& width = product.result().dim(layer.axis);
  const i64 groups = is_conv ? product.attrs.integer("groups") : 1;
  if (!is_weight(product.inputs[1]) || !width.is_static() || width.value() % (2 * kWidthMultiple) != 0 ||
      (groups > 1 && groups % 2 != 0))
    return std::nullopt;
  for (const Node* last = &product; const Node* next = readers.only(*last); last = next) {
    const bool adds_bias = next->is(ops::kAdd) && is_weight(next->inputs[1]);
    const bool keeps_rows =
        !is_conv && next->is(ops::kReshape) && next->result().rank() > 0 && next->result().dim(-1) == width;
    if (!adds_bias && !keeps_rows) return std::nullopt;
    layer.followers.push_back(next);
  }
  return layer;
}

bool feeds_arithmetic(const Node& slice, const Readers& readers) {
  return std::ranges::all_of(readers.of(slice), [](const Node* reader) {
    return reader && (reader->op->op_class == OpClass::Elementwise);
  });
}

/// The first or the second half of the layer's channels.
Value half_layer(Rewriter& rw, const Layer& layer, i64 which) {
  const auto half = [&](Value old, int axis) {
    const Dim size = old.dim(axis) / 2;
    return rw.slice_axis(rw.rewritten(old), axis, which * size, size);
  };
  const Node& product = *layer.product;
  const bool is_conv = product.is(ops::kConv);
  const i64 groups = is_conv ? product.attrs.integer("groups") : 1;
  const Builder::Scope scope(rw, product);
  Value result = rw.emit(*product.op,
                         {groups > 1 ? half(product.inputs[0], 1) : rw.rewritten(product.inputs[0]),
                          half(product.inputs[1], is_conv ? 0 : -1)},
                         groups > 1 ? product.attrs.with({"groups", groups / 2}) : product.attrs)
                     .result();
  for (const Node* follower : layer.followers) {
    const Builder::Scope inner(rw, *follower);
    if (follower->is(ops::kAdd)) {
      result = rw.add(result, half(follower->inputs[1], layer.axis));
    } else {
      Shape shape = follower->result().shape();
      shape.back() = result.dim(-1);
      result = rw.reshape(result, shape);
    }
  }
  return result;
}

}  // namespace

Graph split_gated_products(Graph graph, const Rules& canonical) {
  std::unordered_map<const Node*, Layer> layer_of_slice;
  for_each_graph(graph, [&](const Graph& each) {
    const Readers readers(each);
    for (const auto& node : each.nodes()) {
      const std::optional<Layer> layer = splittable_layer(*node, readers);
      if (!layer) continue;
      const auto& slices = readers.of(layer->followers.empty() ? *node : *layer->followers.back());
      const auto is_gate_or_value = [&](const Node* reader) {
        return reader && reader->is(ops::kSlice) && is_half_of(*reader, layer->axis) &&
               feeds_arithmetic(*reader, readers);
      };
      if (slices.size() != 2 || !std::ranges::all_of(slices, is_gate_or_value)) continue;
      for (const Node* slice : slices) layer_of_slice.emplace(slice, *layer);
    }
  });
  if (layer_of_slice.empty()) return graph;
  const Rule split = [&](Rewriter& rw, const Node& slice) -> Replacement {
    const auto found = layer_of_slice.find(&rw.original());
    if (found == layer_of_slice.end()) return {};
    const Shape& starts = slice.attrs.dims("starts");
    return half_layer(rw, found->second, starts == Shape(starts.size(), 0) ? 0 : 1);
  };
  return rewrite(rewrite_once(graph, {split}), canonical);
}

}  // namespace kiln::passes
