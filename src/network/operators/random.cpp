// Random operators. A draw is a hash of the layer, the run, the trips of any loops and the element's
// position, so it needs no state and is the same on every back end.
#include <cmath>
#include <numbers>

#include "base/hash.h"
#include "network/lower.h"
#include "network/operators/common.h"

namespace kiln::network {
namespace {

Value word(Builder& b, u64 bits) {
  return b.constant(Tensor::of_integers(DType::U64, {}, {static_cast<i64>(bits)}));
}

/// Output number `counter` of the SplitMix64 generator that starts from `state`.
Value split_mix(Builder& b, Value state, Value counter) {
  Value x = b.add(state, b.mul(b.add(b.cast(counter, DType::U64), 1), word(b, 0x9e3779b97f4a7c15)));
  x = b.mul(b.bit_xor(x, b.shift_right(x, 30)), word(b, 0xbf58476d1ce4e5b9));
  x = b.mul(b.bit_xor(x, b.shift_right(x, 27)), word(b, 0x94d049bb133111eb));
  return b.bit_xor(x, b.shift_right(x, 31));
}

/// Uniform in 0..1 without 1, with as many bits as a `dtype` holds, in the compute type of that.
Value draw(Builder& b, const Call& c, const Shape& shape, DType dtype) {
  // Dropout's seed is an integer, and the others' a float.
  const double seed =
      c.layer().op_type == "Dropout" ? static_cast<double>(c.integer("seed", 0)) : c.real("seed", 0);
  Value state = word(b, hash_combine(bit_cast<u64>(seed), c.scope().model().random_streams++));
  state = split_mix(b, state, b.dim(Dim::symbol(std::string(kRunCountSymbol))));
  for (const Value trip : c.frame().trips()) state = split_mix(b, state, trip);
  const Value bits = split_mix(b, state, b.reshape(b.iota({product(shape)}, 0), shape));
  const int kept = dtype == DType::F64 ? 53 : dtype == DType::F16 ? 11 : dtype == DType::BF16 ? 8 : 24;
  return b.mul(b.cast(b.shift_right(bits, 64 - kept), compute_type(dtype)), std::ldexp(1, -kept));
}

Type result_type(const Call& c) {
  const Type type = c.has(0) ? Type{c.dtype("dtype", c[0].dtype()), c[0].shape()}
                             : Type{c.dtype("dtype", DType::F32), to_shape(c.integers("shape"))};
  require(is_float(type.dtype), "the result must be floats, not {}", type.dtype);
  return type;
}

Results uniform(Builder& b, const Call& c) {
  const auto [dtype, shape] = result_type(c);
  const double low = c.real("low", 0);
  return b.cast(b.add(b.mul(draw(b, c, shape, dtype), c.real("high", 1) - low), low), dtype);
}

/// The Box-Muller transform.
Results normal(Builder& b, const Call& c) {
  const auto [dtype, shape] = result_type(c);
  const Value radius = b.sqrt(b.mul(b.log(b.sub(1, draw(b, c, shape, compute_type(dtype)))), -2));
  const Value angle = b.mul(draw(b, c, shape, compute_type(dtype)), 2 * std::numbers::pi);
  return b.cast(b.add(b.mul(b.mul(radius, b.cos(angle)), c.real("scale", 1)), c.real("mean", 0)), dtype);
}

Results bernoulli(Builder& b, const Call& c) {
  const Value p = widened(b, c[0]);
  return b.cast(b.less(draw(b, c, p.shape(), p.dtype()), p), c.dtype("dtype", c[0].dtype()));
}

/// The class whose share of the cumulative probability a draw falls in.
Results multinomial(Builder& b, const Call& c) {
  const Value cumulative = b.scan(ScalarOp::Add, b.softmax(widened(b, c.ranked(0, 2)), 1), 1);
  const Value total = b.slice_axis(cumulative, 1, cumulative.dim(1) - 1, 1);
  const Value draws = b.mul(draw(b, c, {c[0].dim(0), c.integer("sample_size", 1)}, total.dtype()), total);
  const Value passed = b.less_equal(b.unsqueeze(cumulative, 1), b.unsqueeze(draws, 2));
  const Value classes = b.min(b.squeeze(b.sum(b.cast(passed, DType::I32), {2}), 2), c[0].dim(1) - 1);
  return b.cast(classes, c.dtype("dtype", DType::I32));
}

Results dropout(Builder& b, const Call& c) {
  const Value x = c[0];
  const DType mask_type = c.opset() < 10 ? x.dtype() : DType::Bool;
  if (!c.has(2) || c.frame().contents().integers(c[2]) == Shape{0})
    return {x, b.full(x.shape(), 1, mask_type)};
  const Value given = c.has(1) ? b.cast(b.reshape(c[1], {}), DType::F32) : b.scalar(0.5, DType::F32);
  const Value ratio = b.select(b.reshape(c[2], {}), given, 0);
  const Value kept = b.less_equal(ratio, draw(b, c, x.shape(), DType::F32));
  return {b.select(kept, times_optional(b, x, b.div(1, b.sub(1, ratio))), 0), kept};
}

const Family kRandom("Random numbers", {
                                           {"Bernoulli", bernoulli, 1, "dtype seed"},
                                           {"Dropout", dropout, 3, "ratio seed"},
                                           {"Multinomial", multinomial, 1, "dtype sample_size seed"},
                                           {"RandomNormal", normal, 0, "dtype mean scale seed shape"},
                                           {"RandomNormalLike", normal, 1, "dtype mean scale seed"},
                                           {"RandomUniform", uniform, 0, "dtype high low seed shape"},
                                           {"RandomUniformLike", uniform, 1, "dtype high low seed"},
                                       });

}  // namespace
}  // namespace kiln::network
