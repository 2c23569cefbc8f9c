// The graph's vocabulary. Each comment gives the operands, the {attributes} and the meaning; axes are never
// negative. Arithmetic on a narrow float type may be carried out in f32, and sums always are.
#pragma once

#include "ir/graph.h"

namespace kiln::ops {

// Sources.

/// {name, dtype, shape}
extern const OpDef kInput;
/// {value}, and {name} for a weight of the model.
extern const OpDef kConstant;
/// {values, shape}: a small i64 tensor of static shape whose elements are Dims.
extern const OpDef kDims;
/// {shape, axis}: each element's own index along `axis`, as i64.
extern const OpDef kIota;

// Elementwise: those listed in scalar_op.h, and these three.

#define KILN_DECLARE(name, Name, domain) extern const OpDef k##Name;
KILN_UNARY_OPS(KILN_DECLARE)
KILN_BINARY_OPS(KILN_DECLARE)
#undef KILN_DECLARE
/// (condition, yes, no)
extern const OpDef kSelect;
/// (x) {dtype}: see convert() in base/elements.h.
extern const OpDef kCast;
/// (x) {dtype}: the same bits as another type of the same width.
extern const OpDef kBitcast;

// Views.

/// (x) {shape}
extern const OpDef kReshape;
/// (x) {perm}: result axis i is axis perm[i] of x.
extern const OpDef kTranspose;
/// (x) {starts, steps, shape}: result[i] = x[starts + i * steps], all of which lie inside x.
extern const OpDef kSlice;
/// (x) {shape}: of the same rank. Each size of x is the result's or 1, which may be known only at run time.
extern const OpDef kBroadcast;
/// (x, scalar fill) {before, after}: neither is negative.
extern const OpDef kPad;
/// (x...) {axis}
extern const OpDef kConcat;

// Indexing. There is one i64 index operand for each axis of `data`, and all have one shape. Axes that are not
// really indexed get an iota, which costs nothing. An index out of range is clamped and reported as a fault.

/// (data, index...): result[p] = data[index0[p], index1[p], ...]
extern const OpDef kGather;
/// (data, updates, index...) {combine}: a copy of data in which element [index0[p], ...] is combined with
/// updates[p], for each p in row-major order. `combine` is "replace" or a combiner.
extern const OpDef kScatter;

// Along axes. A combiner is "add", "mul", "min" or "max".

/// (x) {axes, combine}: the reduced axes, listed in rising order, stay with size 1.
extern const OpDef kReduce;
/// (x) {axis, combine}: the running result, each element included in its own.
extern const OpDef kScan;
/// (x) {axis, descending}: the i64 positions that sort x. Ties keep their order; NaN is the greatest value.
extern const OpDef kArgsort;

// Control. `defines` lists the symbols to which a node gives values.

/// {condition, message, values}: an error unless the Dim `condition` is nonzero. Each {} in the message
/// stands for the next of `values`. No results.
extern const OpDef kCheck;
/// (x: i64 of static shape) {defines}: each symbol takes the value of one element. No results.
extern const OpDef kBind;
/// (condition: bool[], argument...) {then, else, shape0, shape1, ..., defines}: runs one of two graphs on the
/// arguments. Where their result sizes differ, shapeN holds a symbol of `defines`.
extern const OpDef kIf;
/// (limit: i64[], condition: bool[], carried..., argument...) {body, carried, shape0, ..., defines}: runs
/// `body` while the condition holds, at most `limit` times. The body maps (trip: i64[], carried...,
/// argument...) to (condition, carried..., row...); {carried} is their number. The results are the last
/// carried values, then each row stacked along a new first axis. A size that changes between trips is a
/// symbol of its own in the body's input.
extern const OpDef kLoop;

// Named ops. In products, {dtype} is the result's type, and the flag {tf32} lets f32 operands be rounded to
// TF32.

/// (a[batch..., m, k], b[batch..., k, n]) {dtype}
extern const OpDef kMatmul;
/// (x[n, c, space...], w[k, c / groups, taps...]) {groups, dtype} and a Window's attributes. A bias is an
/// add.
extern const OpDef kConv;
/// (x[n, c, space...], w[c, k / groups, taps...]) with conv's attributes. Padding is cut from the full
/// result; a negative amount adds zeros.
extern const OpDef kConvTranspose;
/// (x[n, c, space...]) {kind, taps} and a Window's attributes. "max" ignores padding; "mean" counts it as
/// zeros.
extern const OpDef kPool;
/// (x) {axis}
extern const OpDef kSoftmax;
/// (x) {axes, epsilon, center}: y / sqrt(mean(y * y) + epsilon), where y is x, less its mean if `center`.
/// Scale and shift are a mul and an add.
extern const OpDef kNormalize;
/// (q[b, h, m, d], k[b, g, n, d], v[b, g, n, e], optional bias[b, h, m, n] of any float type) {scale}:
/// softmax(scale * q k' + bias) v, with scores in f32. g divides h, and query head i uses key head i / (h /
/// g). With the flag {zero_masked_rows}, a row whose scores are all -infinity gives zeros, not NaN.
extern const OpDef kAttention;

}  // namespace kiln::ops

namespace kiln {

/// How a filter slides over the spatial axes; each member has one entry for each of them.
struct Window {
  Extents strides, dilations;
  Shape before, after;  ///< padding

  static Window of(const Node& node);
  Attrs attrs(Attrs others = {}) const;  ///< added to `others`
  /// The distance from the first tap to just past the last.
  Dim reach(int axis, const Dim& taps) const { return (taps - 1) * dilations[axis] + 1; }
  /// The number of places that the filter takes on an input of that size.
  Dim positions(int axis, const Dim& size, const Dim& taps) const {
    return (size + before[axis] + after[axis] - reach(axis, taps)) / strides[axis] + 1;
  }
};

/// The scalar op that a node's {combine} names; None for "replace".
ScalarOp combiner_of(const Node& node);
/// The scalar that `combiner` leaves any value unchanged with, and so the result of reducing nothing.
Tensor identity_of(ScalarOp combiner, DType dtype);

/// The error of a check node whose condition is 0 under `bindings`.
Error failed_check(const Node& check, const Bindings& bindings);

}  // namespace kiln
