// Products that take in the work before them, which saves a launch and a pass over memory. Only this back end
// knows them. The first two operands, {dtype} and {tf32} are those of a matmul, and the second is constant.
#pragma once

#include "backends/cuda/family.h"

namespace kiln::cuda {

/// (a[batch, m, k], b[batch, k, n], gate[batch, 1, k]) {checked}: (a * gate) b. If `checked`, a * gate may
/// overflow f16, and any infinity in it is reported as that.
extern const OpDef kGatedMatmul;
/// (a[m, k], b[k, n]) {epsilon, center}: a b, with each row divided by the root of epsilon plus the mean
/// square of that row of a; or, if `center`, plus its variance.
extern const OpDef kNormalizedMatmul;
/// (x[batch, pixels, c], w1[h, c], bias[h], w2[c, h]) {activation, factor, dtype}: w2 f(w1 m + bias) as
/// [batch, c], where m is `factor` times the mean of the pixels, and f is "relu", "silu" or "gelu".
extern const OpDef kSqueezeExcite;
/// (a[m, k], codes[k, n], scales[blocks, n], zeros[blocks, n]) {block}: a ((codes - zeros) * scales), where
/// each row of the last two serves `block` rows of the codes. The codes are i4 or i8, the others have the
/// type of a, and the zeros are whole numbers in the codes' range. With one block, the scales are 1.
extern const OpDef kCodedMatmul;

// The rules that make them.

/// For a pointwise convolution of channels that were each multiplied by a factor for their image.
std::optional<Value> take_in_gate(passes::Rewriter& rw, const Node& conv, const Target& target);
/// For a matmul of a layer norm or an RMS norm, whose scale and shift move into the weights and a bias.
std::optional<Value> take_in_norm(passes::Rewriter& rw, const Node& matmul, const Target& target);
/// For a matmul of weights that are dequantised while running.
std::optional<Value> take_in_codes(passes::Rewriter& rw, const Node& matmul, const Target& target);
/// Gives the flag {sparse} to a matmul or convolution whose folded weights fit the 2:4 pattern.
std::optional<Value> mark_sparse(passes::Rewriter& rw, const Node& node, const Target& target);

/// For the second of two small layers, convolutions or matmuls, on the mean of an image.
std::optional<Value> take_in_squeeze(passes::Rewriter& rw, const Node& layer, const Target& target);

// Rules for the adds after products, which belong to no family.

/// Joins the bias of take_in_norm and the layer's own.
std::optional<Value> merge_shifts(passes::Rewriter& rw, const Node& node);
/// Makes the sum of two large convolutions of one tap a single one, so that neither result is stored.
std::optional<Value> merge_summed_convs(passes::Rewriter& rw, const Node& node);

/// In a folded graph with 8-bit products, has kernels read scalar factors from memory.
Graph with_loaded_scales(Graph graph);

/// Casts the f32 `bias` after its broadcast, where the cast is not folded, so that it keeps all its digits.
Value add_bias(Builder& b, Value x, Value bias);

}  // namespace kiln::cuda
