#include "network/operators/attention.h"

#include <cmath>

#include "ir/loops.h"

namespace kiln::network {
namespace {

/// Gives each of `heads` query heads its own view of the key or value head that it shares.
Value repeat_heads(Builder& b, Value x, const Dim& heads) {
  const Shape shared{x.dim(0), x.dim(1), heads / x.dim(1), x.dim(2), x.dim(3)};
  return b.reshape(b.broadcast_to(b.unsqueeze(x, 2), shared), {x.dim(0), heads, x.dim(2), x.dim(3)});
}

/// The layer's `scale`, or else one over the root of the head size.
double scale_of(const Call& c, Value q) {
  const double given = c.real("scale", 0);
  return given != 0 ? given : 1 / std::sqrt(c.frame().static_size(q.dim(3), "the size of a head"));
}

/// A mask may be shorter than the keys, and then hides the rest. Dynamic lengths are taken to be equal unless
/// the keys are a padded cache, since padding by an unknown amount would slow every other model down.
void apply_mask(Builder& b, Attention& attention, Value mask, bool is_padded_cache) {
  const bool is_flags = mask.dtype() == DType::Bool;
  const Dim keys = attention.k.dim(2);
  if (mask.dim(-1) != 1 && (is_padded_cache || (mask.dim(-1).is_static() && keys.is_static()))) {
    mask = b.pad_axis(mask, -1, 0, keys - mask.dim(-1), b.scalar(is_flags ? 0 : -kInfinity, mask.dtype()));
  }
  if (is_flags) return attention.mask(b, mask);
  attention.add_bias(b, mask);
}

/// In a padded cache, the queries belong to the last of each batch entry's keys.
Operand keys_before_queries(Builder& b, const Call& c, Value q) {
  if (c.has(4)) return c[4].dim(2);
  if (c.has(6)) return b.sub(along_axis(b, b.cast(c[6], DType::I64), 0, 4), q.dim(2));
  return Dim(0);
}

Results attend(Builder& b, const Call& c) {
  const bool packed = c[0].rank() == 3;
  const auto heads_of = [&](int input, std::string_view count) {
    return packed ? split_heads(b, c[input], c.integer(count)) : c.ranked(input, 4);
  };
  Attention attention{heads_of(0, "q_num_heads"), heads_of(1, "kv_num_heads"), heads_of(2, "kv_num_heads")};
  attention.prepend(b, c.optional(4), c.optional(5));
  if (c.has(3)) apply_mask(b, attention, c[3], c.has(6));
  if (c.flag("is_causal")) attention.mask(b, attention.is_causal(b, keys_before_queries(b, c, attention.q)));
  if (c.has(6)) attention.mask(b, attention.is_within(b, c[6]));
  attention.zero_masked_rows = c.has(3) || c.has(6);

  const auto unpacked = [&](Value y) { return packed ? merge_heads(b, y) : y; };
  if (c.real("softcap", 0) == 0 && !c.wants(3))
    return {unpacked(attention.emit(b, c)), attention.k, attention.v};
  const std::vector<Value> steps = attention.emit_steps(b, c);
  const i64 shown = c.integer("qk_matmul_output_mode", 0);
  require(shown >= 0 && shown <= 3, "qk_matmul_output_mode is {}", shown);
  return {unpacked(steps.back()), attention.k, attention.v, b.cast(steps[shown], c[0].dtype())};
}

Results rotary_embedding(Builder& b, const Call& c) {
  const bool packed = c[0].rank() == 3;
  const Value x = packed ? split_heads(b, c[0], c.integer("num_heads")) : c.ranked(0, 4);
  const i64 rotated = c.integer("rotary_embedding_dim", 0);
  const auto angles = [&](int input) {
    const Value table = b.slice_axis(c[input], -1, 0, (rotated == 0 ? x.dim(3) : rotated) / 2);
    return c.has(3) ? b.take(table, c[3], 0) : table;
  };
  const Value cosines = angles(1);
  const Value y = rotate(b, x, cosines, angles(2), c.flag("interleaved"));
  return packed ? merge_heads(b, y) : y;
}

Results linear_attention(Builder& outer, const Call& c) {
  const std::string rule = c.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  const bool gated = rule.starts_with("gated");
  const bool delta = rule.ends_with("delta");
  const i64 heads = c.integer("kv_num_heads");
  const auto heads_of = [&](int input, i64 count) {
    return split_heads(outer, widened(outer, c[input]), count);
  };
  std::vector<Value> inputs{heads_of(0, c.integer("q_num_heads")), heads_of(1, heads), heads_of(2, heads)};
  if (gated) inputs.push_back(heads_of(4, heads));
  if (delta) inputs.push_back(heads_of(5, c.frame().static_size(c[5].dim(-1), "the number of update rates")));
  const Value q = inputs[0];
  const Shape shape{q.dim(0), heads, q.dim(3), inputs[2].dim(3)};
  const Value initial =
      c.has(3) ? outer.assume_shape(widened(outer, c[3]), shape) : outer.full(shape, 0, q.dtype());

  const auto step = [&](Builder& b, const Trip& trip) {
    const auto now = [&](i64 input, int new_axis) {
      return b.unsqueeze(b.take(trip.arguments[input], trip.number, 2), new_axis);
    };
    Value state = gated ? b.mul(trip.carried[0], b.exp(now(3, 3))) : trip.carried[0];
    Value written = now(2, 2);
    if (delta)
      written = b.mul(b.sub(written, b.sum(b.mul(state, now(1, 3)), {2})), now(std::ssize(inputs) - 1, 3));
    state = b.add(state, b.mul(now(1, 3), written));
    return std::vector{state, b.squeeze(b.sum(b.mul(repeat_heads(b, state, q.dim(1)), now(0, 3)), {2}), 2)};
  };
  const std::vector<Value> results = counted_loop(outer, q.dim(2), {initial}, inputs, step);
  const Value y = outer.mul(merge_heads(outer, move_axis(outer, results[1], 0, 2)), scale_of(c, q));
  return {outer.cast(y, c[0].dtype()), outer.cast(results[0], c[c.has(3) ? 3 : 0].dtype())};
}

const Family kAttention(
    "Attention",
    {
        {"Attention", attend, 7,
         "is_causal kv_num_heads q_num_heads qk_matmul_output_mode scale softcap softmax_precision",
         "A mask shorter than the keys needs `nonpad_kv_seqlen` or static lengths. A query that may see no "
         "key "
         "gives zeros. With `nonpad_kv_seqlen`, `is_causal` puts the queries at the end of the keys."},
        {"LinearAttention", linear_attention, 6, "chunk_size kv_num_heads q_num_heads scale update_rule",
         "Runs token by token."},
        {"RotaryEmbedding", rotary_embedding, 4, "interleaved num_heads rotary_embedding_dim"},
    });

}  // namespace

Value split_heads(Builder& b, Value x, i64 heads) {
  require(x.rank() == 3 && heads > 0, "shape {} cannot be split into {} heads", x.shape(), heads);
  return b.transpose(b.unflatten(x, 2, {heads, x.dim(2) / heads}), {0, 2, 1, 3});
}

Value merge_heads(Builder& b, Value x) { return b.flatten(b.transpose(x, {0, 2, 1, 3}), 2, 4); }

void Attention::prepend(Builder& b, Value past_k, Value past_v) {
  if (past_k) k = b.concat({past_k, k}, 2);
  if (past_v) v = b.concat({past_v, v}, 2);
}

void Attention::add_bias(Builder& b, Value more) {
  if (!is_float(more.dtype())) more = b.cast(more, q.dtype());
  bias = bias ? b.add(widened(b, bias), b.cast(more, compute_type(bias.dtype()))) : more;
}

void Attention::mask(Builder& b, Value allowed, double penalty) {
  add_bias(b, b.select(allowed, b.scalar(0, compute_type(q.dtype())), penalty));
}

Value Attention::is_causal(Builder& b, const Operand& offset) const {
  const Shape shape{q.dim(2), k.dim(2)};
  return b.less_equal(b.iota(shape, 1), b.add(b.iota(shape, 0), offset));
}

Value Attention::is_within(Builder& b, Value lengths) const {
  return b.less(b.iota({k.dim(2)}, 0), along_axis(b, b.cast(lengths, DType::I64), 0, 4));
}

Value Attention::emit(Builder& b, const Call& call) const {
  Shape queries = q.shape();
  if (!proves_multiple(q.dim(1), k.dim(1))) {
    queries[1] = round_up(q.dim(1), call.frame().static_size(k.dim(1), "the number of key heads"));
  }
  std::vector<Value> operands{b.assume_shape(q, queries),
                              b.assume_shape(k, {q.dim(0), k.dim(1), k.dim(2), q.dim(3)}),
                              b.assume_shape(b.cast(v, q.dtype()), {q.dim(0), k.dim(1), k.dim(2), v.dim(3)})};
  if (bias) operands.push_back(b.broadcast_to(bias, {q.dim(0), queries[1], q.dim(2), k.dim(2)}));
  Attrs attrs{{"scale", scale_of(call, q)}};
  if (zero_masked_rows) attrs.set({"zero_masked_rows", true});
  return b.emit(ops::kAttention, operands, attrs).result();
}

std::vector<Value> Attention::emit_steps(Builder& b, const Call& call) const {
  const double cap = call.real("softcap", 0);
  const Value keys = b.transpose(repeat_heads(b, k, q.dim(1)), {0, 1, 3, 2});
  const Value scores = b.mul(b.matmul(q, keys, compute_type(q.dtype())), scale_of(call, q));
  const Value capped = cap > 0 ? b.mul(b.tanh(b.div(scores, cap)), cap) : scores;
  const Value biased = plus_optional(b, capped, bias);
  Value weights = b.softmax(biased, 3);
  if (zero_masked_rows)
    weights = b.select(b.equal(b.reduce(ScalarOp::Max, biased, {3}), -kInfinity), 0, weights);
  return {scores, capped, biased, weights,
          b.matmul(b.cast(weights, v.dtype()), repeat_heads(b, v, q.dim(1)), q.dtype())};
}

Value rotate(Builder& b, Value x, Value cosines, Value sines, bool interleaved) {
  const Dim half = cosines.dim(-1);
  require(cosines.rank() == 3, "angles {} do not fit heads {}", cosines.shape(), x.shape());
  b.check(is_less_equal(half * 2, x.dim(3)), "{} pairs do not fit a head of size {}", {half, x.dim(3)});
  const Value first = b.slice_axis(x, 3, 0, half, interleaved ? 2 : 1);
  const Value second = b.slice_axis(x, 3, interleaved ? 1 : half, half, interleaved ? 2 : 1);
  cosines = b.unsqueeze(cosines, 1);
  sines = b.unsqueeze(sines, 1);
  const Value real = b.sub(b.mul(first, cosines), b.mul(second, sines));
  const Value imaginary = b.add(b.mul(first, sines), b.mul(second, cosines));
  const Value rotated = interleaved
                            ? b.flatten(b.concat({b.unsqueeze(real, 4), b.unsqueeze(imaginary, 4)}, 4), 3, 5)
                            : b.concat({real, imaginary}, 3);
  return b.concat({rotated, b.slice_axis(x, 3, half * 2, x.dim(3) - half * 2)}, 3);
}

}  // namespace kiln::network
