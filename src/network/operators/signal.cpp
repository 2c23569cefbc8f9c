// Fourier transforms and their helpers. They work in f64, since a spectrum spans many orders of magnitude.
#include <numbers>

#include "network/limits.h"
#include "network/operators/common.h"

namespace kiln::network {
namespace {

/// Longer transforms are split into shorter ones, where their length has a factor.
constexpr i64 kLongestDirectTransform = 16;

struct Complex {
  Value real, imaginary;

  template <class Function>
  Complex map(Function function) const {
    return {function(real), function(imaginary)};
  }
};

Value as_f64(Builder& b, Value x) { return b.cast(x, DType::F64); }

/// exp(sign * 2 pi i * row * column / period)
Complex roots_of_unity(Builder& b, const Shape& shape, const Dim& period, double sign) {
  const Value steps = b.rem(b.mul(b.iota(shape, 0), b.iota(shape, 1)), period);
  const Value angle = b.mul(b.div(as_f64(b, steps), period), sign * 2 * std::numbers::pi);
  return {b.cos(angle), b.sin(angle)};
}

template <class Product>
Complex multiply(Builder& b, const Complex& x, const Complex& y, Product times) {
  const Value reals = times(x.real, y.real);
  const Value real = b.sub(reals, times(x.imaginary, y.imaginary));
  const Value crossed = times(x.real, y.imaginary);
  return {real, b.add(crossed, times(x.imaginary, y.real))};
}

/// The greatest factor that is no more than the square root.
i64 middle_factor(i64 length) {
  at_most(kMaxExtent, length, "the length of the transform");
  i64 factor = 1;
  for (i64 candidate = 2; candidate * candidate <= length; ++candidate) {
    if (length % candidate == 0) factor = candidate;
  }
  return factor;
}

/// Along the last axis, by Cooley and Tukey's factoring.
Complex transform(Builder& b, const Complex& x, double sign) {
  const Dim length = x.real.dim(-1);
  const i64 inner =
      length.is_static() && length.value() > kLongestDirectTransform ? middle_factor(length.value()) : 1;
  if (inner == 1) {
    return multiply(b, x, roots_of_unity(b, {length, length}, length, sign),
                    [&](Value p, Value q) { return b.matmul(p, q); });
  }
  const Dim outer = length / inner;
  const auto swap_last = [&](Value v) { return move_axis(b, v, -2, -1); };
  const Complex columns =
      transform(b, x.map([&](Value v) { return swap_last(b.unflatten(v, -1, {outer, inner})); }), sign);
  const Complex turned = multiply(b, columns, roots_of_unity(b, {inner, outer}, length, sign),
                                  [&](Value p, Value q) { return b.mul(p, q); });
  return transform(b, turned.map(swap_last), sign).map([&](Value v) {
    return b.reshape(swap_last(v), x.real.shape());
  });
}

/// From a last axis of one or two parts.
Complex unpack(Builder& b, const Call& c, Value x) {
  const i64 parts = c.frame().static_size(x.dim(-1), "whether the signal is complex");
  require(parts == 1 || parts == 2, "the last axis must have size 1 or 2, not {}", parts);
  const Value real = as_f64(b, pick(b, x, -1, 0));
  return {real, parts == 2 ? as_f64(b, pick(b, x, -1, 1)) : b.full(real.shape(), 0, DType::F64)};
}

Value pack(Builder& b, const Complex& x, DType dtype) {
  const Complex parts = x.map([&](Value v) { return b.unsqueeze(b.cast(v, dtype), -1); });
  return b.concat({parts.real, parts.imaginary}, -1);
}

Complex with_length(Builder& b, const Complex& x, const Dim& length) {
  return x.map([&](Value v) { return b.pad_axis(v, -1, 0, length - v.dim(-1), b.scalar(0, DType::F64)); });
}

Results fourier_transform(Builder& b, const Call& c) {
  const i64 given_axis = c.has(2) ? c.static_integer(2, "axis") : c.integer("axis", c.opset() < 20 ? 1 : -2);
  const int axis = resolve_axis(given_axis, c[0].rank());
  const bool inverse = c.flag("inverse");
  const bool to_real = inverse && c.flag("onesided");
  Complex x = unpack(b, c, c[0]).map([&](Value v) { return move_axis(b, v, axis, -1); });
  const Dim length = c.has(1)  ? c.static_integer(1, "dft_length")
                     : to_real ? x.real.dim(-1) * 2 - 2
                               : x.real.dim(-1);
  if (to_real) {
    // Each frequency but 0 and the highest also stands for its mirror image.
    const Value frequency = b.iota({length / 2 + 1}, 0);
    const Value weight = b.select(b.equal(b.rem(b.mul(frequency, 2), length), 0), b.scalar(1, DType::F64), 2);
    x = with_length(b, x, length / 2 + 1).map([&](Value v) { return b.mul(v, weight); });
  }
  x = transform(b, with_length(b, x, length), inverse ? 1 : -1);
  if (inverse) x = x.map([&](Value v) { return b.div(v, length); });
  if (!inverse && c.flag("onesided")) x = with_length(b, x, length / 2 + 1);
  x = x.map([&](Value v) { return move_axis(b, v, -1, axis); });
  return to_real ? b.unsqueeze(b.cast(x.real, c[0].dtype()), -1) : pack(b, x, c[0].dtype());
}

Results short_time_transform(Builder& b, const Call& c) {
  const Value signal = c[0].rank() == 2 ? b.unsqueeze(c[0], 2) : c.ranked(0, 3);
  const Dim step = c.size(1);
  const Dim length = c.has(3) ? c.static_integer(3, "frame_length") : c.has(2) ? c[2].dim(0) : signal.dim(1);
  b.check(is_less(0, step) * is_less_equal(length, signal.dim(1)),
          "frames of {} samples, {} apart, do not fit a signal of {}", {length, step, signal.dim(1)});
  const Shape frames{(signal.dim(1) - length) / step + 1, length};
  const Value samples = b.add(b.mul(b.iota(frames, 0), step), b.iota(frames, 1));
  Complex x = unpack(b, c, signal).map([&](Value v) {
    return times_optional(b, b.take(v, samples, 1), c.optional(2));
  });
  x = transform(b, x, -1);
  return pack(b, c.flag("onesided", true) ? with_length(b, x, length / 2 + 1) : x, signal.dtype());
}

/// a0 - a1 cos(angle) + a2 cos(2 angle)
Value cosine_window(Builder& b, const Call& c, double a0, double a1, double a2) {
  const Dim size = c.size(0);
  const Value turns = b.div(as_f64(b, b.iota({size}, 0)), c.flag("periodic", true) ? size : size - 1);
  const Value angle = b.mul(turns, 2 * std::numbers::pi);
  const Value window = b.add(b.sub(a0, b.mul(b.cos(angle), a1)), b.mul(b.cos(b.mul(angle, 2)), a2));
  return b.cast(window, c.dtype("output_datatype", DType::F32));
}

Results blackman(Builder& b, const Call& c) { return cosine_window(b, c, 0.42, 0.5, 0.08); }
Results hamming(Builder& b, const Call& c) { return cosine_window(b, c, 25.0 / 46, 21.0 / 46, 0); }
Results hann(Builder& b, const Call& c) { return cosine_window(b, c, 0.5, 0.5, 0); }

/// Triangles whose corners are evenly spaced on the mel scale, which is a logarithm of 1 + hertz / 700.
Results mel_weights(Builder& b, const Call& c) {
  const Dim bands = c.size(0);
  const Dim length = c.size(1);
  const auto number = [&](int input) { return as_f64(b, b.reshape(c[input], {})); };
  const auto pitch = [&](int input) { return b.log(b.add(b.div(number(input), 700), 1)); };
  const Value low = pitch(3);
  const Value step = b.div(b.sub(pitch(4), low), bands + 2);
  const auto corner = [&](int which) {
    const Value hertz =
        b.mul(b.sub(b.exp(b.add(low, b.mul(as_f64(b, b.add(b.iota({bands}, 0), which)), step))), 1), 700);
    return b.floor(b.div(b.mul(hertz, length + 1), number(2)));
  };
  const Value bin = as_f64(b, b.iota({length / 2 + 1, 1}, 0));
  const Value peak = corner(1);
  const Value foot = b.select(b.less(bin, peak), corner(0), corner(2));
  const Value slope = b.select(b.equal(foot, peak), 0, b.max(b.div(b.sub(bin, foot), b.sub(peak, foot)), 0));
  return b.cast(b.select(b.equal(bin, peak), 1, slope), c.dtype("output_datatype", DType::F32));
}

const Family kSignal(
    "Signal processing",
    {
        {"BlackmanWindow", blackman, 1, "output_datatype periodic"},
        {"DFT", fourier_transform, 3, "axis inverse onesided",
         "Static axis and `dft_length`. Quadratic in time and memory for a prime or dynamic length."},
        {"HammingWindow", hamming, 1, "output_datatype periodic"},
        {"HannWindow", hann, 1, "output_datatype periodic"},
        {"MelWeightMatrix", mel_weights, 5, "output_datatype"},
        {"STFT", short_time_transform, 4, "onesided", "Static frame length."},
    });

}  // namespace
}  // namespace kiln::network
