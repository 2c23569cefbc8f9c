#include "passes/rules/layer_with_bias.h"

#include "passes/match.h"

namespace kiln::passes {

std::optional<LayerWithBias> LayerWithBias::starting_at(const Node& product, const Readers& readers) {
  const auto is_weight = [](Value value) { return viewed(value).made_by(ops::kConstant) != nullptr; };
  if ((!product.is(ops::kConv) && !product.is(ops::kMatmul)) || !is_weight(product.inputs[1]) ||
      !is_static(product.inputs[1].shape()) || product.inputs[1].size() == 0) {
    return std::nullopt;
  }
  LayerWithBias layer{&product};
  while (const Node* next = readers.only(layer.last())) {
    const bool adds_bias = next->is(ops::kAdd) && is_weight(next->inputs[1]);
    const bool keeps_rows = !layer.is_conv() && next->is(ops::kReshape) && next->result().rank() > 0 &&
                            next->result().dim(-1) == layer.channels();
    if (!adds_bias && !keeps_rows) break;
    layer.followers.push_back(next);
  }
  return layer;
}

Value LayerWithBias::select(Rewriter& rw, const Selection& selection) const {
  const Builder::Scope scope(rw, *product);
  Value x = rw.rewritten(product->inputs[0]);
  const Value all_weights = rw.rewritten(product->inputs[1]);
  const Value weights = selection(all_weights, is_conv() ? 0 : all_weights.rank() - 1);
  Attrs attrs = product->attrs;
  if (groups() > 1) {
    x = selection(x, 1);
    attrs = attrs.with({"groups", x.dim(1) / weights.dim(1)});
  }
  Value result = rw.emit(*product->op, {x, weights}, attrs).result();
  const Dim width = result.dim(channel_axis(result));
  for (const Node* follower : followers) {
    const Builder::Scope inner(rw, *follower);
    Shape shape = follower->result().shape();
    shape[channel_axis(follower->result())] = width;
    if (follower->is(ops::kReshape)) {
      result = rw.reshape(result, shape);
      continue;
    }
    const Value bias = unbroadcast(rw.rewritten(follower->inputs[1]));
    const bool is_uniform = bias.dim(channel_axis(bias)) == 1;
    result = rw.add(result, stretch(rw, is_uniform ? bias : selection(bias, channel_axis(bias)), shape));
  }
  return result;
}

}  // namespace kiln::passes
