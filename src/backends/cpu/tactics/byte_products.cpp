#include "backends/cpu/tactics/byte_products.h"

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

Replacement mark_for_onednn(Rewriter& rw, const Node& node) {
  if (!suits_onednn(node) || rw.is_constant(node.inputs[0])) return {};
  if (node.is(ops::kMatmul) && !rw.is_constant(node.inputs[1])) return {};
  const Attrs attrs = node.attrs.with({kOnOnednn, true});
  const Value x = node.inputs[0], weights = node.inputs[1];
  if (node.is(ops::kConv) || x.dtype() == DType::U8) return rw.emit(*node.op, node.inputs, attrs).result();
  // oneDNN rounds large sums of signed bytes to f32, and a model may want these to the last digit.
  const Value sums = rw.emit(*node.op, {rw.bitcast(rw.bit_xor(x, -128), DType::U8), weights}, attrs).result();
  return rw.sub(sums, rw.mul(rw.sum(rw.cast(weights, DType::I32), {0}), 128));
}

/// Sums in f32, in pieces that are short enough to be exact.
Replacement multiply_as_floats(Rewriter& rw, const Node& node) {
  constexpr i64 kExactSums = 1 << 24;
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
  const Graph expanded = passes::expand(passes::lower_quantized(graph, suits_onednn), [](const Node& node) {
    return node.is(ops::kConvTranspose) && multiplies_bytes(node);
  });
  return passes::rewrite_once(expanded, {mark_for_onednn, multiply_as_floats});
}

}  // namespace kiln::cpu
