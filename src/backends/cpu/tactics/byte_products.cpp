#include "backends/cpu/tactics/byte_products.h"

#include <utility>

#include "backends/cpu/processor.h"
#include "backends/cpu/tactics/onednn.h"
#include "backends/cpu/threads.h"
#include "passes/match.h"
#include "passes/passes.h"
#include "passes/quantized/lower.h"
#include "passes/rewriter.h"

namespace kiln::cpu {
namespace {

using passes::Replacement;
using passes::Rewriter;

/// f32 holds every integer up to this.
constexpr i64 kExactSums = 1 << 24;

bool multiplies_bytes(const Node& node) {
  return passes::is_product(node) && node.types[0].dtype == DType::I32 &&
         bits_of(node.inputs[0].dtype()) == 8;
}

bool suits_onednn(const Node& product) {
  constexpr int kMostRank = 5;
  if (!processor().byte_products || !multiplies_bytes(product)) return false;
  const Value weights = product.inputs[1];
  return weights.dtype() == DType::I8 && is_static(weights.shape()) && weights.size() != 0 &&
         (product.is(ops::kMatmul) ? weights.rank() == 2 : weights.rank() <= kMostRank);
}

/// Adds 128. oneDNN rounds large sums of signed bytes to f32, and a model may want these to the last digit.
Value as_unsigned(Rewriter& rw, Value x) { return rw.bitcast(rw.bit_xor(x, -128), DType::U8); }

/// Only for the model's own convolutions of integers: the sums of a quantised layer become f32 anyway.
Replacement convolve_unsigned(Rewriter& rw, const Node& node) {
  if (!node.is(ops::kConv) || !suits_onednn(node) || node.inputs[0].dtype() != DType::I8) return {};
  const Value weights = node.inputs[1];
  if (weights.size().value() / weights.dim(0).value() * 128 * 128 <= kExactSums) return {};
  Window window = Window::of(node);
  Value x = node.inputs[0];
  for (int axis = 2; axis < x.rank(); ++axis) {
    x = rw.pad_axis(x, axis, std::exchange(window.before[axis - 2], 0),
                    std::exchange(window.after[axis - 2], 0), rw.constant(Tensor::zeros(DType::I8, {})));
  }
  const Value totals = rw.sum(rw.cast(weights, DType::I32), axis_range(1, weights.rank()));
  Shape by_channel(x.rank(), 1);
  by_channel[1] = weights.dim(0);
  return rw.sub(rw.conv(as_unsigned(rw, x), weights, window, node.attrs.integer("groups"), DType::I32),
                rw.mul(rw.reshape(totals, by_channel), 128));
}

Replacement mark_for_onednn(Rewriter& rw, const Node& node) {
  if (!suits_onednn(node) || rw.is_constant(node.inputs[0])) return {};
  if (node.is(ops::kMatmul) && !rw.is_constant(node.inputs[1])) return {};
  const Attrs attrs = node.attrs.with({kOnOnednn, true});
  const Value x = node.inputs[0], weights = node.inputs[1];
  if (node.is(ops::kConv) || x.dtype() == DType::U8) return rw.emit(*node.op, node.inputs, attrs).result();
  const Value sums = rw.emit(*node.op, {as_unsigned(rw, x), weights}, attrs).result();
  return rw.sub(sums, rw.mul(rw.sum(rw.cast(weights, DType::I32), {0}), 128));
}

/// Sums in f32, in pieces that are short enough to be exact.
Replacement multiply_as_floats(Rewriter& rw, const Node& node) {
  if (!multiplies_bytes(node)) return {};
  const Value x = node.inputs[0], w = node.inputs[1];
  const bool is_matmul = node.is(ops::kMatmul);
  const auto largest = [](Value codes) { return codes.dtype() == DType::U8 ? 256 : 128; };
  const Dim depth = x.dim(-1);
  // Winograd's convolution is not exact.
  if (!is_matmul || !depth.is_static() || depth == 0)
    return rw.emit(*node.op, {rw.cast(x, DType::I32), rw.cast(w, DType::I32)}, node.attrs).result();
  Value total;
  for_each_piece({0, depth.value()}, kExactSums / largest(x) / largest(w), [&](Range piece) {
    const auto part = [&](Value operand, int axis) {
      return rw.cast(rw.slice_axis(operand, axis, piece.begin, piece.size()), DType::F32);
    };
    const Value sum = rw.cast(
        rw.emit(ops::kMatmul, {part(x, -1), part(w, -2)}, {{"dtype", DType::F32}}).result(), DType::I32);
    total = total ? rw.add(total, sum) : sum;
  });
  return total;
}

}  // namespace

Graph prepare_byte_products(const Graph& graph) {
  const Graph lowered =
      passes::lower_quantized(passes::rewrite_once(graph, {convolve_unsigned}), suits_onednn);
  const Graph expanded = passes::expand(
      lowered, [](const Node& node) { return node.is(ops::kConvTranspose) && multiplies_bytes(node); });
  return passes::rewrite_once(expanded, {mark_for_onednn, multiply_as_floats});
}

}  // namespace kiln::cpu
