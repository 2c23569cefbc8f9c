#include "draft.h"

namespace kiln::test {
namespace {

/// Some arithmetic on x and a partner of its type that keeps x's range.
Value blend(Draft& d, Builder& b, Value x, Value partner) {
  if (x.rank() > 0 && d.one_in(2)) x = b.flip(x, d.any_axis(x));
  if (!is_float(x.dtype())) return d.one_in(2) ? b.add(x, partner) : b.max(x, partner);
  if (x.rank() > 0 && x.dim(-1).is_static() && x.dim(-1).value() <= 136 && d.one_in(2)) {
    const i64 width = x.dim(-1).value();
    const Tensor w = random_tensor(x.dtype(), {width, width}, d.between(0, 99));
    x = b.mul(b.matmul(x, b.constant(w)), 1.0 / static_cast<double>(width + 1));
  }
  return b.tanh(b.add(x, partner));
}

Value random_if(Draft& d, Value x) {
  const Value partner = d.partner(x);
  const auto branch = [&] {
    const auto graph = std::make_shared<Graph>();
    Builder b(*graph, &d.b);
    const Value own = b.input("x", x.type());
    const Value other = b.input("partner", partner.type());
    b.output("y", d.one_in(4) ? own : blend(d, b, own, other));
    return GraphPtr(graph);
  };
  const Value condition = d.one_in(4) ? d.weight({}, DType::Bool) : d.input({}, DType::Bool);
  const Attrs attrs{{"then", branch()}, {"else", branch()}, {"shape0", x.shape()}, {"defines", Shape()}};
  return d.b.emit(ops::kIf, {condition, x, partner}, attrs).result();
}

Value random_loop(Draft& d, Value x) {
  const Value partner = d.partner(x);
  const auto body = std::make_shared<Graph>();
  Builder b(*body, &d.b);
  const Value trip = b.input("trip", {DType::I64, {}});
  const Value carried = b.input("x", x.type());
  const Value other = b.input("partner", partner.type());
  b.output("more", d.one_in(2) ? b.less(trip, d.between(0, 2)) : b.scalar(1, DType::Bool));
  b.output("y", blend(d, b, carried, other));
  const Value limit = d.one_in(2) ? d.b.abs(d.input({}, DType::I64)) : d.b.dim(d.between(0, 3));
  const Attrs attrs{{"body", GraphPtr(body)}, {"carried", 1}, {"shape0", x.shape()}, {"defines", Shape()}};
  return d.b.emit(ops::kLoop, {limit, d.b.scalar(1, DType::Bool), x, partner}, attrs).result();
}

/// Works on as many elements along an axis as an input says, and pads the result to its old size.
Value random_prefix(Draft& d, Value x) {
  const int axis = d.any_axis(x);
  const Dim wanted = d.b.bind(d.b.abs(d.input({1}, DType::I32)), {0, 4})[0];
  Value kept = d.b.slice_axis(x, axis, 0, min(wanted, x.dim(axis)));
  kept = d.one_in(2) ? d.b.scan(ScalarOp::Max, kept, axis) : d.b.add(kept, kept);
  return d.b.pad_axis(kept, axis, 0, x.dim(axis) - kept.dim(axis), d.b.scalar(1, x.dtype()));
}

}  // namespace

Value random_control(Draft& d, Value x) {
  if (x.rank() > 0 && d.one_in(3)) return random_prefix(d, x);
  return d.one_in(2) ? random_if(d, x) : random_loop(d, x);
}

}  // namespace kiln::test
