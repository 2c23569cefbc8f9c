// What ONNX's and ONNX Runtime's attention operators share.
#pragma once

#include "network/operators/common.h"

namespace kiln::network {

/// From [batch, length, heads * size] to [batch, heads, length, size].
Value split_heads(Builder& b, Value x, i64 heads);
Value merge_heads(Builder& b, Value x);

/// The operands of the attention op, gathered piece by piece. All are [batch, heads, length, size].
struct Attention {
  Value q, k, v;
  Value bias;  ///< null, or anything that broadcasts to the scores
  /// Whether a query that may see no key gives zeros, and not NaN.
  bool zero_masked_rows = false;

  /// Puts the cached keys and values, if there are any, in front.
  void prepend(Builder& b, Value past_k, Value past_v);
  void add_bias(Builder& b, Value more);
  /// Adds `penalty` to the scores for which `allowed` is false.
  void mask(Builder& b, Value allowed, double penalty = -kInfinity);
  /// Whether each key lies no later than each query, the first of which is at `offset`.
  Value is_causal(Builder& b, const Operand& offset) const;
  /// Whether each key comes before its batch entry's length.
  Value is_within(Builder& b, Value lengths) const;

  Value emit(Builder& b, const Call& call) const;
  /// The same step by step, with the layer's `softcap`: the scaled scores, those capped, those biased, the
  /// weights and the result.
  std::vector<Value> emit_steps(Builder& b, const Call& call) const;
};

/// Rotates pairs among the first 2 * r elements of x[batch, heads, length, size] by angles [batch, length,
/// r].
Value rotate(Builder& b, Value x, Value cosines, Value sines, bool interleaved);

}  // namespace kiln::network
