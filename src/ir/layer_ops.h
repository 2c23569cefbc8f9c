// Named ops that stand for whole layers of a model. The comments read as those of ops.h do.
#pragma once

#include <optional>
#include <string_view>

#include "ir/builder.h"

namespace kiln::ops {

/// (x, optional region: f32[2, rank]) {shape, numerators, denominators, mode, coordinates}: ONNX's Resize. An
/// axis is scaled by its numerator over its denominator. `mode` is "nearest" with {rounding}, "linear", or
/// "cubic" with {cubic_a}; the flags are {antialias} and {exclude_outside}. With a region, {outside} is the
/// result beyond x. Coordinates are f32 whatever the type of x. With the flag {by_phase}, the definition
/// computes those of a simple ratio in integers.
extern const OpDef kResize;
/// (x[n, c, space...], grid[n, places..., axes] of any float type) {mode, padding, coordinates}: x at the
/// grid's points, which list the last axis first. `mode` is "nearest", "linear" or "cubic"; `padding` is
/// "zeros", "border" or "reflection". By `coordinates`, -1 and 1 are the outer "edges" of x or the "centers"
/// of its outer pixels, or the points count "pixels". The grid must not be narrowed. With the flag
/// {per_channel}, the definition works out positions anew for each channel.
extern const OpDef kGridSample;
/// (x) {axis, k, largest}: the k best values in order, and their i64 positions. Ties go to the lower
/// position.
extern const OpDef kTopK;
/// (boxes[b, n, 4], scores[b, c, n], eligible: bool[b, c, n], limit: i64[], overlap: f32[]): greedy
/// non-maximum suppression of boxes given as (low, low, high, high). A kept box drops those whose
/// intersection over union with it exceeds `overlap`. The result, i64[b, c, n], is each box's place among
/// those kept, or -1.
extern const OpDef kNms;
/// (x, scale, zero) {saturate}: x / scale + zero in the type of `zero`; all have one shape. Ties round to
/// even.
extern const OpDef kQuantize;
/// (x, scale, zero): (x - zero) * scale in the type of `scale`; all have one shape.
extern const OpDef kDequantize;
/// (projected[t, b, gates * h], r[gates * h, h], state[b, h], ...) {cell, reverse}: one direction of ONNX's
/// "rnn", "gru" or "lstm", on inputs that are already multiplied by their weights and biased. Further
/// operands are, in order: an LSTM's cell[b, h]; with {peepholes}, those [3, h]; with {linear_before_reset},
/// the bias[h] that a GRU's reset gate scales; with {lengths}, those i64[b]. {f}, {g} and {h} name
/// activations, with {f_alpha}, {f_beta} and so on if not the defaults; {clip} and {input_forget} are
/// optional, and {tf32} is as in products. The results are every state [t, b, h], the last state, and an
/// LSTM's last cell.
extern const OpDef kRecurrent;

}  // namespace kiln::ops

namespace kiln {

/// The activation that ONNX calls `name`, such as "LeakyRelu". Parameters left out take ONNX's defaults.
Value activate(Builder& b, std::string_view name, Value x, std::optional<double> alpha = {},
               std::optional<double> beta = {});

/// The position of the least or greatest element along `axis`, which stays with size 1. NaN wins.
Value position_of_best(Builder& b, ScalarOp combiner, Value x, i64 axis, bool prefer_last = false);

/// A cast that gives the nearest finite value of `dtype` for any number beyond its range.
Value saturating_cast(Builder& b, Value x, DType dtype);

}  // namespace kiln
