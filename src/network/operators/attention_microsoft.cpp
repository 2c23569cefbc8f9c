// The attention operators that ONNX Runtime's optimiser writes.
#include "network/operators/attention.h"
#include "network/operators/quantization.h"

namespace kiln::network {
namespace {

void refuse_flag(const Call& c, std::string_view name) {
  if (c.flag(name)) refuse("attribute '{}' is not supported", name);
}

/// A mask is flags for each key or each score, or a vector of ends that may be followed by one of starts.
Value allowed_by(Builder& b, const Call& c, const Attention& attention, Value mask) {
  const Dim batch = attention.q.dim(0);
  if (mask.rank() == 2) return b.less(0, b.reshape(mask, {mask.dim(0), 1, 1, mask.dim(1)}));
  if (mask.rank() == 3) return b.less(0, b.unsqueeze(mask, 1));
  if (mask.rank() != 1) refuse("a mask of shape {} is not supported", mask.shape());
  const i64 vectors = c.frame().static_size(mask.dim(0) / batch, "the form of the mask");
  if (vectors != 1 && vectors != 2) refuse("a mask of shape {} is not supported", mask.shape());
  const std::vector<Value> ends = split(b, mask, 0, Shape(vectors, batch));
  const Value within = attention.is_within(b, ends[0]);
  return vectors == 1 ? within : b.bit_and(within, b.bit_not(attention.is_within(b, ends[1])));
}

Value finish(Builder& b, const Call& c, Attention& attention, Value mask, Value bias) {
  if (mask) attention.mask(b, allowed_by(b, c, attention, mask), c.real("mask_filter_value", -10000));
  if (c.flag("unidirectional"))
    attention.mask(b, attention.is_causal(b, attention.k.dim(2) - attention.q.dim(2)));
  if (bias) attention.add_bias(b, bias);
  return merge_heads(b, attention.emit(b, c));
}

Results attend_to_projections(Builder& b, const Call& c, Value projected, Value mask, Value past,
                              Value bias) {
  refuse_flag(c, "do_rotary");
  refuse_flag(c, "past_present_share_buffer");
  const Shape sizes = c.has("qkv_hidden_sizes") ? to_shape(c.integers("qkv_hidden_sizes", 3, 0))
                                                : Shape(3, projected.dim(2) / 3);
  std::vector<Value> parts = split(b, projected, 2, sizes);
  for (Value& part : parts) part = split_heads(b, part, c.integer("num_heads"));
  Attention attention{parts[0], parts[1], parts[2]};
  if (past) attention.prepend(b, pick(b, past, 0, 0), pick(b, past, 0, 1));
  const Value y = finish(b, c, attention, mask, bias);
  if (!c.wants(1)) return y;
  return {y, b.concat({b.unsqueeze(attention.k, 0), b.unsqueeze(attention.v, 0)}, 0)};
}

Results projected_attention(Builder& b, const Call& c) {
  const Value projected = plus_optional(b, b.matmul(c.ranked(0, 3), c[1]), c.optional(2));
  return attend_to_projections(b, c, projected, c.optional(3), c.optional(4), c.optional(5));
}

Results quantized_attention(Builder& b, const Call& c) {
  const Value product = real_matmul(b, c.ranked(0, 3), c[3], c.optional(6), c[1], c[4], c.optional(7));
  return attend_to_projections(b, c, b.add(b.cast(product, c[2].dtype()), c[2]), c.optional(5), c.optional(8),
                               {});
}

Results multi_head_attention(Builder& b, const Call& c) {
  const auto unpack = [&](int input, int which) {
    return b.transpose(pick(b, c[input], 3, which), {0, 2, 1, 3});
  };
  const auto operand = [&](int which) {
    if (c[0].rank() == 5) return unpack(0, which);
    if (which > 0 && c[1].rank() == 5) return unpack(1, which - 1);
    return c[which].rank() == 4 ? c[which] : split_heads(b, c[which], c.integer("num_heads"));
  };
  std::vector<Value> parts{operand(0), operand(1), operand(2)};
  // Keys and values that come split into heads are a cache, to which the bias was added before.
  const int biased = !c.has(3) ? 0 : c.has(1) && c[1].rank() == 4 ? 1 : 3;
  Dim start = 0;
  for (Value& part : std::span(parts).first(biased)) {
    const Dim size = part.dim(1) * part.dim(3);
    part = b.add(part, b.reshape(b.slice_axis(c[3], 0, start, size), {part.dim(1), 1, part.dim(3)}));
    start += size;
  }
  Attention attention{parts[0], parts[1], parts[2]};
  attention.prepend(b, c.optional(6), c.optional(7));
  return {finish(b, c, attention, c.optional(4), c.optional(5)), attention.k, attention.v};
}

/// The cache with the new keys or values written at each batch entry's own positions[batch, length].
Value write_cache(Builder& b, Value past, Value fresh, Value positions, const Dim& total) {
  if (!past) return fresh;
  const Value cache = b.pad_axis(past, 2, 0, max(total - past.dim(2), 0), b.scalar(0, past.dtype()));
  const Shape& shape = fresh.shape();
  return b.scatter(
      cache, fresh,
      {b.iota(shape, 0), b.iota(shape, 1), b.unsqueeze(b.unsqueeze(positions, 1), 3), b.iota(shape, 3)});
}

Results grouped_query_attention(Builder& b, const Call& c) {
  for (const char* name : {"qk_output", "kv_cache_bit_width"}) refuse_flag(c, name);
  if (c.integer("smooth_softmax", 0) > 0) refuse("attribute 'smooth_softmax' is not supported");
  const i64 heads = c.integer("num_heads");
  const i64 shared = c.integer("kv_num_heads");
  const std::vector<Value> parts =
      c.has(1)
          ? std::vector{split_heads(b, c[0], heads), split_heads(b, c[1], shared),
                        split_heads(b, c[2], shared)}
          : split(b, split_heads(b, c[0], (Dim(shared) * 2 + heads).value()), 1, {heads, shared, shared});
  Attention attention{parts[0], parts[1], parts[2]};

  // Input 5 is each entry's last position. Prompts shorter than the longest are padded at their end.
  const Dim length = attention.q.dim(2);
  const Value last = b.reshape(b.cast(c[5], DType::I64), {attention.q.dim(0), 1});
  const Value positions = b.add(b.max(b.sub(last, length - 1), 0), b.iota({1, length}, 1));
  if (c.flag("do_rotary")) {
    const Value cosines = b.take(c[7], c.has(9) ? c[9] : positions, 0);
    const Value sines = b.take(c[8], c.has(9) ? c[9] : positions, 0);
    for (Value* x : {&attention.q, &attention.k})
      *x = rotate(b, *x, cosines, sines, c.flag("rotary_interleaved"));
  }
  attention.k = write_cache(b, c.optional(3), attention.k, positions, c.size(6));
  attention.v = write_cache(b, c.optional(4), attention.v, positions, c.size(6));

  const Value age = b.sub(b.unsqueeze(b.unsqueeze(positions, 1), 3), b.iota({attention.k.dim(2)}, 0));
  const i64 window = c.integer("local_window_size", -1);
  attention.mask(b, window > 0 ? b.bit_and(b.less_equal(0, age), b.less(age, window)) : b.less_equal(0, age));
  const Value y = c.real("softcap", 0) == 0 ? attention.emit(b, c) : attention.emit_steps(b, c).back();
  return {merge_heads(b, y), attention.k, attention.v};
}

Results rotary_embedding(Builder& b, const Call& c) {
  refuse_flag(c, "is_packed_batching");
  if (c.real("scale", 1) != 1) refuse("attribute 'scale' is not supported");
  const bool packed = c[0].rank() == 3;
  i64 heads = c.integer("num_heads", 0);
  if (packed && heads == 0)
    heads = c.frame().static_size(c[0].dim(2) / (c[2].dim(1) * 2), "the number of heads");
  const Value x = packed ? split_heads(b, c[0], heads) : c.ranked(0, 4);
  // A lone position is that of the first token.
  const Value positions =
      c[1].rank() == 2 && c[1].size() != 1 ? c[1] : b.add(b.iota({1, x.dim(2)}, 1), b.reshape(c[1], {}));
  const i64 rotated = c.integer("rotary_embedding_dim", 0);
  const auto angles = [&](int input) {
    return b.take(rotated == 0 ? c[input] : b.slice_axis(c[input], 1, 0, rotated / 2), positions, 0);
  };
  const Value cosines = angles(2);
  const Value y = rotate(b, x, cosines, angles(3), c.flag("interleaved"));
  return packed ? merge_heads(b, y) : y;
}

const Family kMicrosoftAttention(
    "Attention", {
                     {"com.microsoft.Attention", projected_attention, 6,
                      "do_rotary mask_filter_value num_heads past_present_share_buffer qkv_hidden_sizes "
                      "rotary_embedding_dim scale unidirectional",
                      "No rotary embedding, shared cache buffer, 4-D mask or mask of cumulative lengths."},
                     {"com.microsoft.GroupQueryAttention", grouped_query_attention, 10,
                      "do_rotary kv_cache_bit_width kv_num_heads local_window_size num_heads qk_output "
                      "rotary_interleaved scale smooth_softmax softcap",
                      "No bias, head sink, smooth softmax, quantised cache or `qk` output."},
                     {"com.microsoft.QAttention", quantized_attention, 9,
                      "do_rotary mask_filter_value num_heads past_present_share_buffer scale unidirectional",
                      "As com.microsoft.Attention."},
                     {"com.microsoft.MultiHeadAttention", multi_head_attention, 8,
                      "mask_filter_value num_heads scale unidirectional",
                      "No shared cache buffer, `qk` output or mask of cumulative lengths."},
                     {"com.microsoft.RotaryEmbedding", rotary_embedding, 4,
                      "interleaved is_packed_batching num_heads rotary_embedding_dim scale",
                      "No packed batching or scale."},
                 });

}  // namespace
}  // namespace kiln::network
