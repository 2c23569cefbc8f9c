// Views along a layer's channels that cost less when they are applied to its weights.
#include <algorithm>

#include "passes/rules/layer_with_bias.h"
#include "passes/rules/rules.h"

namespace kiln::passes {
namespace {

/// So many channels make a vector.
constexpr i64 kWidthMultiple = 8;

/// What replaces a view, by its node in the old graph.
using Replacements = std::unordered_map<const Node*, std::function<Value(Rewriter&)>>;

/// A gated layer, such as GLU or GEGLU, multiplies the two halves of one product's result. As two products,
/// the second takes that in its epilogue, and the whole result is never stored.
void split_gated(const LayerWithBias& layer, const Readers& readers, Replacements& replacements) {
  const Value whole = layer.last().result();
  const int axis = layer.channel_axis(whole);
  Shape half = whole.shape();
  half[axis] = layer.channels() / 2;
  const auto is_gate_or_value = [&](const Node* slice) {
    const auto is_arithmetic = [](const Node* node) {
      return node && node->op->op_class == OpClass::Elementwise;
    };
    return slice && slice->is(ops::kSlice) && slice->result().shape() == half &&
           slice->attrs.dims("steps") == Shape(half.size(), 1) &&
           (slice->attrs.dims("starts")[axis] == 0 || slice->attrs.dims("starts")[axis] == half[axis]) &&
           std::ranges::all_of(readers.of(*slice), is_arithmetic);
  };
  const std::vector<const Node*>& slices = readers.of(layer.last());
  if (layer.channels() % (2 * kWidthMultiple) != 0 || (layer.groups() > 1 && layer.groups() % 2 != 0) ||
      slices.size() != 2 || !std::ranges::all_of(slices, is_gate_or_value)) {
    return;
  }
  for (const Node* slice : slices) {
    replacements[slice] = [layer, is_first = slice->attrs.dims("starts")[axis] == 0](Rewriter& rw) {
      return layer.select(rw, [&](Value value, int along) {
        const Dim size = value.dim(along) / 2;
        return rw.slice_axis(value, along, is_first ? 0 : size, size);
      });
    };
  }
}

/// PyTorch's pixel shuffle takes neighbouring channels to different pixels. With the filters in the order
/// [row, column, channel], each new pixel's channels are side by side already.
void order_for_shuffle(const LayerWithBias& layer, const Readers& readers, Replacements& replacements) {
  const Node* split = readers.only(layer.last());
  if (!layer.is_conv() || layer.groups() > 1 || !split || !split->is(ops::kReshape)) return;
  const Node* shuffle = readers.only(*split);
  const Shape& whole = layer.last().result().shape();
  const Shape& shape = split->result().shape();
  if (!shuffle || !shuffle->is(ops::kTranspose) ||
      shuffle->attrs.integers("perm") != Extents{0, 1, 4, 2, 5, 3} ||
      whole != Shape{shape[0], shape[1] * shape[2] * shape[3], shape[4], shape[5]} ||
      !proves_multiple(shape[1], kWidthMultiple)) {
    return;
  }
  replacements[split] = [layer, shape](Rewriter& rw) {
    const Value result = layer.select(rw, [&](Value value, int axis) {
      Extents swapped = axis_range(0, value.rank() + 1);
      std::swap(swapped[axis], swapped[axis + 1]);
      return rw.reshape(rw.transpose(rw.unflatten(value, axis, {shape[1], shape[2] * shape[3]}), swapped),
                        value.shape());
    });
    return rw.transpose(rw.reshape(result, {shape[0], shape[2], shape[3], shape[1], shape[4], shape[5]}),
                        {0, 3, 1, 2, 4, 5});
  };
}

}  // namespace

Graph move_views_into_weights(Graph graph, const Rules& canonical) {
  Replacements replacements;
  for_each_graph(graph, [&](const Graph& each) {
    const Readers readers(each);
    for (const auto& node : each.nodes()) {
      if (const std::optional<LayerWithBias> layer = LayerWithBias::starting_at(*node, readers)) {
        split_gated(*layer, readers, replacements);
        order_for_shuffle(*layer, readers, replacements);
      }
    }
  });
  if (replacements.empty()) return graph;
  const Rule replace = [&](Rewriter& rw, const Node& /*view*/) {
    const auto found = replacements.find(&rw.original());
    return found == replacements.end() ? Value() : found->second(rw);
  };
  return rewrite(rewrite_once(graph, {replace}), canonical);
}

}  // namespace kiln::passes
