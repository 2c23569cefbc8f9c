// The Builder's reductions and named ops.
#include <algorithm>

#include "base/dispatch.h"
#include "ir/builder.h"

namespace kiln {
namespace {

Extents sorted_axes(Extents axes, int rank) {
  for (i64& axis : axes) axis = resolve_axis(axis, rank);
  std::ranges::sort(axes);
  axes.erase(std::ranges::unique(axes).begin(), axes.end());
  return axes;
}

Attrs::Entry combine_attr(ScalarOp combiner) { return {"combine", std::string(op_of(combiner).name)}; }

Value assume_dim(Builder& b, Value x, i64 axis, const Dim& size) {
  Shape shape = x.shape();
  shape[resolve_axis(axis, x.rank())] = size;
  return b.assume_shape(x, shape);
}

}  // namespace

Value Builder::reduce(ScalarOp combiner, Value x, Extents axes) {
  axes = sorted_axes(std::move(axes), x.rank());
  std::erase_if(axes, [&](i64 axis) { return x.dim(axis) == 1; });
  return axes.empty() ? x : emit(ops::kReduce, {x}, {{"axes", axes}, combine_attr(combiner)}).result();
}

Value Builder::mean(Value x, const Extents& axes) {
  Dim count = 1;
  for (const i64 axis : sorted_axes(axes, x.rank())) count *= x.dim(axis);
  if (count == 1) return x;
  const DType wide =
      is_float(x.dtype()) ? compute_type(x.dtype()) : DType::I64;  // the sum and the count need it
  return cast(div(sum(cast(x, wide), axes), count), x.dtype());
}

Value Builder::scan(ScalarOp combiner, Value x, i64 axis) {
  return emit(ops::kScan, {x}, {{"axis", resolve_axis(axis, x.rank())}, combine_attr(combiner)}).result();
}

Value Builder::argsort(Value x, i64 axis, bool descending) {
  return emit(ops::kArgsort, {x}, {{"axis", resolve_axis(axis, x.rank())}, {"descending", descending}})
      .result();
}

Value Builder::matmul(Value a, Value b, std::optional<DType> dtype) {
  require(a.rank() > 0 && b.rank() > 0, "a scalar cannot be multiplied as a matrix");
  if (b.rank() == 1) return squeeze(matmul(a, unsqueeze(b, 1), dtype), -1);
  if (a.rank() == 1) return squeeze(matmul(unsqueeze(a, 0), b, dtype), -2);
  require(is_equal(a.dim(-1), b.dim(-2)) != 0, "shapes {} and {} cannot be multiplied", a.shape(), b.shape());
  if (b.dim(-2).is_static()) a = assume_dim(*this, a, -1, b.dim(-2));
  b = assume_dim(*this, b, -2, a.dim(-1));

  const Attrs attrs{{"dtype", dtype.value_or(a.dtype())}};
  const Shape b_batch(b.shape().begin(), b.shape().end() - 2);
  const Shape batch = broadcast_shape({a.shape().begin(), a.shape().end() - 2}, b_batch);
  const auto batched = [&](const Dim& rows, const Dim& columns) {
    Shape shape = batch;
    shape.insert(shape.end(), {rows, columns});
    return shape;
  };
  if (product(b_batch) == 1) {  // one tall product is faster than many that share `b`
    const Value tall =
        emit(ops::kMatmul, {flatten(a, 0, a.rank() - 1), flatten(b, 0, b.rank() - 1)}, attrs).result();
    return reshape(tall, batched(a.dim(-2), b.dim(-1)));
  }
  const Value left = broadcast_to(a, batched(a.dim(-2), a.dim(-1)));
  return emit(ops::kMatmul, {left, broadcast_to(b, batched(b.dim(-2), b.dim(-1)))}, attrs).result();
}

Value Builder::checked_window_result(const Node& node) {
  for (int axis = 2; axis < node.result().rank(); ++axis) {
    check(is_less_equal(0, node.result().dim(axis)), "an input of size {} is too small for the filter",
          {node.inputs[0].dim(axis)});
  }
  return node.result();
}

Value Builder::convolve(const OpDef& op, Value x, Value w, const Window& window, i64 groups, DType dtype) {
  require(x.rank() >= 3 && x.rank() == w.rank(), "input {} and filter {} do not match", x.shape(), w.shape());
  const Dim channels = &op == &ops::kConv ? w.dim(1) * groups : w.dim(0);
  if (!x.dim(1).is_static() || !channels.is_static()) x = assume_dim(*this, x, 1, channels);
  if (groups > 1 && !w.dim(0).is_static()) w = assume_dim(*this, w, 0, w.dim(0) / groups * groups);
  if (&op == &ops::kConvTranspose) x = assume_dim(*this, x, 1, w.dim(0));
  return checked_window_result(
      emit(op, {x, w}, window.attrs().with({"groups", groups}).with({"dtype", dtype})));
}

Value Builder::conv(Value x, Value w, const Window& window, i64 groups, std::optional<DType> dtype) {
  return convolve(ops::kConv, x, w, window, groups, dtype.value_or(x.dtype()));
}

Value Builder::conv_transpose(Value x, Value w, const Window& window, i64 groups) {
  return convolve(ops::kConvTranspose, x, w, window, groups, x.dtype());
}

Value Builder::pool(Value x, std::string kind, const Shape& taps, const Window& window) {
  return checked_window_result(
      emit(ops::kPool, {x}, window.attrs().with({"kind", std::move(kind)}).with({"taps", taps})));
}

Value Builder::softmax(Value x, i64 axis) {
  return emit(ops::kSoftmax, {x}, {{"axis", resolve_axis(axis, x.rank())}}).result();
}

Value Builder::normalize(Value x, Extents axes, double epsilon, bool center) {
  const Attrs attrs{
      {"axes", sorted_axes(std::move(axes), x.rank())}, {"epsilon", epsilon}, {"center", center}};
  return emit(ops::kNormalize, {x}, attrs).result();
}

}  // namespace kiln
