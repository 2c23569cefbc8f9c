#include "network/limits.h"
#include "network/operators/common.h"

namespace kiln::network {
namespace {

Value affine(Builder& b, Value x, Value scale, Value shift) {
  return plus_optional(b, times_optional(b, x, scale), shift);
}

Value channel_affine(Builder& b, Value x, Value scale, Value shift) {
  return affine(b, x, along_axis(b, scale, 1, x.rank()), along_axis(b, shift, 1, x.rank()));
}

struct Moments {
  Value mean, variance;
};

/// In a wide type. Without `center`, the variance is the mean square.
Moments moments_of(Builder& b, Value x, const Extents& axes, bool center = true) {
  x = widened(b, x);
  const Value mean = b.mean(x, axes);
  const Value deviation = center ? b.sub(x, mean) : x;
  return {mean, b.mean(b.mul(deviation, deviation), axes)};
}

/// The normalised value, the mean and the inverse standard deviation.
Results normalize_from(Builder& b, const Call& c, Value x, int axis, double epsilon, bool center, Value scale,
                       Value shift) {
  const Extents axes = axis_range(axis, x.rank());
  const Value y = affine(b, b.cast(b.normalize(x, axes, epsilon, center), scale.dtype()), scale, shift);
  if (!c.wants(1) && !c.wants(2)) return {y, Absent(), Absent()};
  const Moments moments = moments_of(b, x, axes, center);
  const DType dtype = c.dtype("stash_type", DType::F32);
  return {y, b.cast(moments.mean, dtype), b.cast(b.rsqrt(b.add(moments.variance, epsilon)), dtype)};
}

Results layer_norm(Builder& b, const Call& c) {
  return normalize_from(b, c, c[0], c.axis(c[0].rank(), -1), c.real("epsilon", 1e-5), true, c[1],
                        c.optional(2));
}

Results rms_norm(Builder& b, const Call& c) {
  const Results results =
      normalize_from(b, c, c[0], c.axis(c[0].rank(), -1), c.real("epsilon", 1e-5), false, c[1], {});
  return {results[0], results[2]};
}

template <bool kCenter>
Results skip_norm(Builder& b, const Call& c) {
  const Value sum = b.add(plus_optional(b, c[0], c.optional(kCenter ? 4 : 3)), c[1]);
  Results results = normalize_from(b, c, sum, resolve_axis(-1, sum.rank()), c.real("epsilon", 1e-12), kCenter,
                                   b.cast(c[2], sum.dtype()), kCenter ? c.optional(3) : Value());
  results.emplace_back(sum);
  return results;
}

Results embed_and_norm(Builder& b, const Call& c) {
  const Value words = c.ranked(0, 2);
  const Value positions = c.has(8) ? c[8] : b.iota({1, words.dim(1)}, 1);
  Value sum = b.add(b.take(c[2], words, 0), b.take(c[3], positions, 0));
  if (c.has(1)) sum = b.add(sum, b.take(c[4], c[1], 0));
  const Value y = affine(b, b.normalize(sum, {-1}, c.real("epsilon", 1e-12), true), c[5], c[6]);
  if (!c.has(7)) return {y, b.full({words.dim(0)}, 0, DType::I32), sum};
  return {y, b.squeeze(b.sum(b.cast(b.equal(c[7], 1), DType::I32), {1}), 1), sum};
}

Results instance_norm(Builder& b, const Call& c) {
  return channel_affine(b, b.normalize(c[0], axis_range(2, c[0].rank()), c.real("epsilon", 1e-5), true), c[1],
                        c[2]);
}

Results group_norm(Builder& b, const Call& c) {
  const Value x = c[0];
  const i64 groups = c.integer("num_groups");
  const Value grouped = b.unflatten(x, 1, {groups, x.dim(1) / groups});
  const Value y = b.normalize(grouped, axis_range(2, grouped.rank()), c.real("epsilon", 1e-5), true);
  // Before opset 21 there was one scale for each group.
  if (c[1].size() == groups) return b.reshape(channel_affine(b, y, c[1], c[2]), x.shape());
  return channel_affine(b, b.reshape(y, x.shape()), c[1], c[2]);
}

/// One multiplication and one addition, whose operands depend only on the weights.
Value normalize_batch(Builder& b, const Call& c, Value mean, Value variance) {
  const Value x = c[0];
  const auto wide = [&](Value weight) { return b.cast(weight, compute_type(x.dtype())); };
  const auto lined_up = [&](Value weight) {
    return weight.rank() > 1 ? weight : along_axis(b, weight, std::min(1, x.rank() - 1), x.rank());
  };
  const Value scale = b.div(wide(c[1]), b.sqrt(b.add(wide(variance), c.real("epsilon", 1e-5))));
  return affine(b, x, lined_up(scale), lined_up(b.sub(wide(c[2]), b.mul(wide(mean), scale))));
}

Results batch_norm(Builder& b, const Call& c) {
  if (!c.flag("training_mode")) return normalize_batch(b, c, c[3], c[4]);
  Extents axes = axis_range(2, c[0].rank());
  axes.push_back(0);
  const Moments moments = moments_of(b, c[0], axes);
  const Value mean = b.reshape(moments.mean, c[3].shape());
  const Value variance = b.reshape(moments.variance, c[4].shape());
  const double momentum = c.real("momentum", 0.9);
  const auto running = [&](Value old, Value current) {
    return plus_optional(b, b.mul(old, momentum), b.mul(current, 1 - momentum));
  };
  return {normalize_batch(b, c, mean, variance), running(c[3], mean), running(c[4], variance)};
}

Results mean_variance_norm(Builder& b, const Call& c) {
  const Moments moments = moments_of(b, c[0], c.has("axes") ? c.integers("axes") : Extents{0, 2, 3});
  return b.cast(b.div(b.sub(widened(b, c[0]), moments.mean), b.add(b.sqrt(moments.variance), 1e-9)),
                c[0].dtype());
}

Results lp_norm(Builder& b, const Call& c) {
  const Value x = widened(b, c[0]);
  const Extents axes{c.axis(x.rank(), -1)};
  const i64 p = c.integer("p", 2);
  require(p == 1 || p == 2, "p must be 1 or 2, not {}", p);
  const Value norm = p == 1 ? b.sum(b.abs(x), axes) : b.sqrt(b.sum(b.mul(x, x), axes));
  return b.cast(b.select(b.equal(norm, 0), 0, b.div(x, norm)), c[0].dtype());
}

Results local_response_norm(Builder& b, const Call& c) {
  const Value x = widened(b, c[0]);
  const i64 size = at_most(kMostParts, c.integer("size"), "size");
  require(size > 0 && x.rank() >= 2, "a window of {} channels does not fit shape {}", size, x.shape());
  const Value squares = b.pad_axis(b.mul(x, x), 1, (size - 1) / 2, size / 2, b.scalar(0, x.dtype()));
  Value total;
  for (i64 i = 0; i < size; ++i) total = plus_optional(b, b.slice_axis(squares, 1, i, x.dim(1)), total);
  const Value base =
      b.add(b.mul(total, c.real("alpha", 1e-4) / static_cast<double>(size)), c.real("bias", 1));
  return b.cast(b.div(x, b.pow(base, c.real("beta", 0.75))), c[0].dtype());
}

const Family kNorms("Normalisation",
                    {
                        {"BatchNormalization", batch_norm, 5, "epsilon momentum spatial training_mode"},
                        {"GroupNormalization", group_norm, 3, "epsilon num_groups stash_type"},
                        {"InstanceNormalization", instance_norm, 3, "epsilon"},
                        {"LRN", local_response_norm, 1, "alpha beta bias size"},
                        {"LayerNormalization", layer_norm, 3, "axis epsilon stash_type"},
                        {"LpNormalization", lp_norm, 1, "axis p"},
                        {"MeanVarianceNormalization", mean_variance_norm, 1, "axes"},
                        {"RMSNormalization", rms_norm, 2, "axis epsilon stash_type"},
                        {"SimplifiedLayerNormalization", rms_norm, 2, "axis epsilon stash_type",
                         "ONNX Runtime's RMSNormalization."},
                        {"com.microsoft.EmbedLayerNormalization", embed_and_norm, 9,
                         "epsilon mask_index_type"},
                        {"com.microsoft.SkipLayerNormalization", skip_norm<true>, 5, "epsilon"},
                        {"com.microsoft.SkipSimplifiedLayerNormalization", skip_norm<false>, 4, "epsilon"},
                    });

}  // namespace
}  // namespace kiln::network
