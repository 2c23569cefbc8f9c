// a w + b v is [a, b] [w; v], as where a residual block's last layer meets the projection of its input.
#include <algorithm>

#include "backends/cuda/products/fused_ops.h"
#include "backends/cuda/products/product.h"
#include "passes/match.h"

namespace kiln::cuda {
namespace {

/// Below this the addend stays in the cache, and its layer can run beside the others.
constexpr i64 kLeastResultBytes = i64{16} << 20;

/// A convolution of one tap that nothing else reads, perhaps with a bias.
struct Addend {
  const Node* conv = nullptr;
  Value bias;
};

Addend as_addend(passes::Rewriter& rw, Value value) {
  Value bias;
  if (value.made_by(ops::kAdd) && rw.uses(value) == 1 &&
      rw.is_constant(passes::unbroadcast(passes::uncast(value.node->inputs[1])))) {
    bias = passes::unbroadcast(passes::uncast(value.node->inputs[1]));
    value = value.node->inputs[0];
  }
  const Node* conv = value.made_by(ops::kConv);
  if (!conv || bits_of(conv->inputs[0].dtype()) < 16 || !is_float(value.dtype()) || rw.uses(value) != 1 ||
      conv->attrs.integer("groups") != 1)
    return {};
  const Value w = conv->inputs[1];
  const Window window = Window::of(*conv);
  const Shape zeros(w.rank() - 2);
  const bool fits = rw.is_constant(w) && is_plain_weights(w) && w.size() == w.dim(0) * w.dim(1) &&
                    window.before == zeros && window.after == zeros;
  return fits ? Addend{conv, bias} : Addend();
}

/// The pixels that the convolution reads.
Value pixels_of(Builder& b, const Node& conv) {
  Shape steps = conv.attrs.dims("strides");
  steps.insert(steps.begin(), {1, 1});
  Shape shape = conv.types[0].shape;
  shape[1] = conv.inputs[0].dim(1);
  return is_pointwise(conv) ? conv.inputs[0] : b.slice(conv.inputs[0], Shape(shape.size()), steps, shape);
}

}  // namespace

Value add_bias(Builder& b, Value x, Value bias) {
  return b.add(x, b.cast(passes::stretch(b, bias, x.shape()), x.dtype()));
}

std::optional<Value> merge_summed_convs(passes::Rewriter& rw, const Node& node) {
  if (!node.is(ops::kAdd)) return std::nullopt;
  Addend first = as_addend(rw, node.inputs[0]);
  Addend second = as_addend(rw, node.inputs[1]);
  if (!first.conv || !second.conv) return std::nullopt;
  if (!is_pointwise(*first.conv)) std::swap(first, second);
  const Node& kept = *first.conv;
  const Node& other = *second.conv;
  const Value result = node.result();
  // Either input may have to be copied to its place, which must move less than the addend did.
  const bool saves = (kept.inputs[1].dim(1) + other.inputs[1].dim(1)).value() < result.dim(1).value();
  if (!is_pointwise(kept) || kept.inputs[0].dtype() != other.inputs[0].dtype() ||
      kept.attrs.flag("tf32") != other.attrs.flag("tf32") || !saves ||
      result.size().bounds().high < kLeastResultBytes / static_cast<i64>(bytes_of(result.dtype()))) {
    return std::nullopt;
  }

  const Value sum = rw.emit(ops::kConv,
                            {rw.concat({kept.inputs[0], pixels_of(rw, other)}, 1),
                             rw.concat({kept.inputs[1], other.inputs[1]}, 1)},
                            kept.attrs)
                        .result();
  if (!first.bias && !second.bias) return sum;
  const auto wide = [&](Value bias) { return bias ? rw.cast(bias, DType::F32) : rw.scalar(0, DType::F32); };
  return add_bias(rw, sum, rw.add(wide(first.bias), wide(second.bias)));
}

}  // namespace kiln::cuda
