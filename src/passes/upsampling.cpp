#include "passes/upsampling.h"

#include "passes/match.h"

namespace kiln::passes {

Value without_upsampling(Builder& b, const Node& conv) {
  if (!conv.is(ops::kConv) || conv.attrs.integer("groups") != 1) return {};
  const Value x = conv.inputs[0];
  const Value repeated = operand_of(x, ops::kReshape);
  const Node* repeat = repeated ? repeated.made_by(ops::kBroadcast) : nullptr;
  Window window = Window::of(conv);
  const Extents ones{1, 1};
  if (!repeat || repeated.rank() != 6 || window.strides != ones || window.dilations != ones) return {};
  const Shape& large = repeat->types[0].shape;
  if (repeat->inputs[0].shape() != Shape{large[0], large[1], large[2], 1, large[4], 1} ||
      !is_static({large[3], large[5]}) ||
      x.shape() != Shape{large[0], large[1], large[2] * large[3], large[4] * large[5]}) {
    return {};
  }

  window.strides = evaluate({large[3], large[5]});
  Value w = b.cast(b.transpose(conv.inputs[1], {1, 0, 2, 3}), DType::F32);
  for (int axis = 0; axis < 2; ++axis) {
    const Dim reach = w.dim(axis + 2) - 1;
    window.before[axis] = reach - window.before[axis];
    window.after[axis] = reach - window.after[axis];
    const Value flipped = b.flip(w, axis + 2);
    for (i64 shift = 0; shift < window.strides[axis]; ++shift) {
      const Value shifted =
          b.pad_axis(flipped, axis + 2, shift, window.strides[axis] - 1 - shift, b.scalar(0, DType::F32));
      w = shift == 0 ? shifted : b.add(w, shifted);
    }
  }
  const Value small = b.reshape(repeat->inputs[0], {large[0], large[1], large[2], large[4]});
  const Attrs attrs = conv.attrs.with({"strides", window.strides})
                          .with({"before", window.before})
                          .with({"after", window.after});
  return b.emit(ops::kConvTranspose, {small, b.cast(w, x.dtype())}, attrs).result();
}

}  // namespace kiln::passes
