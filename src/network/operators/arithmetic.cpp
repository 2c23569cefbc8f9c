#include "network/operators/common.h"

namespace kiln::network {
namespace {

template <const OpDef& kOp>
Results unary(Builder& b, const Call& c) {
  return b.elementwise(kOp, {c[0]});
}

/// Integers are whole already.
template <const OpDef& kOp>
Results rounding(Builder& b, const Call& c) {
  return is_float(c[0].dtype()) ? b.elementwise(kOp, {c[0]}) : c[0];
}

template <const OpDef& kOp>
Results binary(Builder& b, const Call& c) {
  return b.elementwise(kOp, {c[0], c[1]});
}

template <const OpDef& kOp>
Results swapped(Builder& b, const Call& c) {
  return b.elementwise(kOp, {c[1], c[0]});
}

template <const OpDef& kOp>
Results variadic(Builder& b, const Call& c) {
  Value total;
  for (const Value x : c.values()) total = total ? b.elementwise(kOp, {total, x}) : x;
  return total;
}

Results mean(Builder& b, const Call& c) {
  Value total;
  for (const Value x : c.values()) total = total ? b.add(total, widened(b, x)) : widened(b, x);
  return b.cast(b.div(total, c.items().size()), c[0].dtype());
}

Results reciprocal(Builder& b, const Call& c) { return b.div(1, c[0]); }

Results error_function(Builder& b, const Call& c) {
  return is_float(c[0].dtype()) ? b.erf(c[0]) : b.cast(b.erf(b.cast(c[0], DType::F32)), c[0].dtype());
}

Results power(Builder& b, const Call& c) {
  const DType base = c[0].dtype();
  const DType exponent = c[1].dtype();
  DType common = base;
  if (is_float(exponent) && !is_float(base)) common = DType::F64;
  if (is_float(exponent) && is_float(base) && bits_of(exponent) > bits_of(base)) common = compute_type(base);
  return b.cast(b.pow(b.cast(c[0], common), b.cast(c[1], common)), base);
}

/// Each block of a window transformer pads to a multiple of its window what has been padded so before.
Dim remainder_of(const Dim& size, const Dim& divisor) {
  try {
    if (divisor.is_static() && proves_multiple(expand_remainders(size), divisor)) return 0;
  } catch (const Error&) {
    return size % divisor;  // products of remainders expand past 64 bits
  }
  return size % divisor;
}

Results modulo(Builder& b, const Call& c) {
  const std::vector<Value> both = b.broadcast_together({c[0], c[1]});
  const DType dtype = both[0].dtype();
  if (c.flag("fmod") || (is_integer(dtype) && !is_signed_integer(dtype))) return b.rem(both[0], both[1]);
  std::optional<Shape> dividends = c.frame().contents().integers(both[0]);
  const std::optional<Shape> divisors = c.frame().contents().integers(both[1]);
  if (dividends && divisors) {
    for (std::size_t i = 0; i < dividends->size(); ++i)
      (*dividends)[i] = remainder_of((*dividends)[i], (*divisors)[i]);
    return b.cast(b.dims(*dividends, both[0].shape()), dtype);
  }
  const Value rest = b.rem(both[0], both[1]);
  const Value signs_differ = b.select(b.less(both[1], 0), b.less(0, rest), b.less(rest, 0));
  return b.select(signs_differ, b.add(rest, both[1]), rest);
}

Results shift(Builder& b, const Call& c) {
  return c.choice("direction", {"LEFT", "RIGHT"}) == "LEFT" ? b.shift_left(c[0], c[1])
                                                            : b.shift_right(c[0], c[1]);
}

Results is_infinite(Builder& b, const Call& c) {
  const Value x = widened(b, c[0]);
  const bool negative = c.flag("detect_negative", true);
  const bool positive = c.flag("detect_positive", true);
  if (!negative && !positive) return b.full(x.shape(), 0, DType::Bool);
  return b.equal(negative && positive ? b.abs(x) : x, positive ? kInfinity : -kInfinity);
}

Results where(Builder& b, const Call& c) { return b.select(c[0], c[1], c[2]); }

Results clip(Builder& b, const Call& c) {
  Value x = c[0];
  if (c.has("min")) x = b.max(x, c.real("min"));
  if (c.has(1)) x = b.max(x, b.reshape(c[1], {}));
  if (c.has("max")) x = b.min(x, c.real("max"));
  if (c.has(2)) x = b.min(x, b.reshape(c[2], {}));
  return x;
}

const Family kArithmetic("Arithmetic and logic",
                         {
                             {"Abs", unary<ops::kAbs>, 1},
                             {"Acos", unary<ops::kAcos>, 1},
                             {"Acosh", unary<ops::kAcosh>, 1},
                             {"Add", binary<ops::kAdd>, 2},
                             {"And", binary<ops::kBitAnd>, 2},
                             {"Asin", unary<ops::kAsin>, 1},
                             {"Asinh", unary<ops::kAsinh>, 1},
                             {"Atan", unary<ops::kAtan>, 1},
                             {"Atanh", unary<ops::kAtanh>, 1},
                             {"BitShift", shift, 2, "direction"},
                             {"BitwiseAnd", binary<ops::kBitAnd>, 2},
                             {"BitwiseNot", unary<ops::kBitNot>, 1},
                             {"BitwiseOr", binary<ops::kBitOr>, 2},
                             {"BitwiseXor", binary<ops::kBitXor>, 2},
                             {"Ceil", rounding<ops::kCeil>, 1},
                             {"Clip", clip, 3, "max min"},
                             {"Cos", unary<ops::kCos>, 1},
                             {"Cosh", unary<ops::kCosh>, 1},
                             {"Div", binary<ops::kDiv>, 2, "", "An integer divided by 0 gives 0."},
                             {"Equal", binary<ops::kEqual>, 2},
                             {"Erf", error_function, 1},
                             {"Exp", unary<ops::kExp>, 1},
                             {"Floor", rounding<ops::kFloor>, 1},
                             {"Greater", swapped<ops::kLess>, 2},
                             {"GreaterOrEqual", swapped<ops::kLessEqual>, 2},
                             {"IsInf", is_infinite, 1, "detect_negative detect_positive"},
                             {"IsNaN", unary<ops::kIsNan>, 1},
                             {"Less", binary<ops::kLess>, 2},
                             {"LessOrEqual", binary<ops::kLessEqual>, 2},
                             {"Log", unary<ops::kLog>, 1},
                             {"Max", variadic<ops::kMax>, kVariadic},
                             {"Mean", mean, kVariadic},
                             {"Min", variadic<ops::kMin>, kVariadic},
                             {"Mod", modulo, 2, "fmod"},
                             {"Mul", binary<ops::kMul>, 2},
                             {"Neg", unary<ops::kNeg>, 1},
                             {"Not", unary<ops::kBitNot>, 1},
                             {"Or", binary<ops::kBitOr>, 2},
                             {"Pow", power, 2},
                             {"Reciprocal", reciprocal, 1},
                             {"Round", rounding<ops::kRound>, 1},
                             {"Sign", unary<ops::kSign>, 1},
                             {"Sin", unary<ops::kSin>, 1},
                             {"Sinh", unary<ops::kSinh>, 1},
                             {"Sqrt", unary<ops::kSqrt>, 1},
                             {"Sub", binary<ops::kSub>, 2},
                             {"Sum", variadic<ops::kAdd>, kVariadic},
                             {"Tan", unary<ops::kTan>, 1},
                             {"Where", where, 3},
                             {"Xor", binary<ops::kBitXor>, 2},
                         });

}  // namespace
}  // namespace kiln::network
