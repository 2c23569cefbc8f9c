// Matrix products.
#include <bit>

#include "backends/cuda/families/plain_product.h"
#include "backends/cuda/libraries/library_tactic.h"
#include "backends/cuda/products/fused_ops.h"
#include "backends/cuda/products/product.h"
#include "backends/cuda/products/tactics.h"
#include "base/dispatch.h"
#include "ir/builder.h"

namespace kiln::cuda {
namespace {

/// Rows that are only put in another order, as PyTorch's MultiheadAttention does, would have to be copied if
/// anything else reads them as they are. The product's epilogue can reorder its results for nothing.
std::optional<Value> reorder_rows_afterwards(passes::Rewriter& rw, const Node& matmul,
                                             const Target& /*target*/) {
  const Value a = matmul.inputs[0];
  const Node* reordered = a.made_by(ops::kReshape) ? a.node->inputs[0].made_by(ops::kTranspose) : nullptr;
  if (!reordered || a.rank() != 2) return std::nullopt;
  const Value x = reordered->inputs[0];
  const Extents perm = reordered->attrs.integers("perm");
  if (perm.back() != x.rank() - 1 || x.dim(-1) != a.dim(1) || rw.uses(x) == 1) return std::nullopt;
  Shape shape = x.shape();
  shape.back() = matmul.result().dim(1);
  const Value y = rw.emit(ops::kMatmul, {rw.reshape(x, a.shape()), matmul.inputs[1]}, matmul.attrs).result();
  return rw.reshape(rw.transpose(rw.reshape(y, shape), perm), matmul.types[0].shape);
}

/// A Gram matrix, as in attention between channels, has a few tiles with very long sums. Cut into a batch of
/// shorter products, it gives every SM work.
std::optional<Value> split_long_sums(passes::Rewriter& rw, const Node& matmul, const Target& target) {
  constexpr i64 kTileSide = 64;
  constexpr i64 kShortestPart = 1024;
  constexpr i64 kLeastParts = 16;  // the kernels split a sum in up to eight themselves
  const Type& type = matmul.types[0];
  const int rank = matmul.result().rank();
  const Dim& depth = matmul.inputs[0].dim(-1);
  const Shape sides{type.shape[rank - 2], type.shape[rank - 1]};
  if (matmul.attrs.flag("is_part") || !is_static(sides) || rw.is_constant(matmul.inputs[1]))
    return std::nullopt;
  // A sequence of unknown length is seldom so long, but a picture's pixels are so many.
  if (depth.symbols().size() == 1) return std::nullopt;
  const Dim tiles = product(std::span(type.shape).first(rank - 2)) * ceil_div(sides[0], kTileSide) *
                    ceil_div(sides[1], kTileSide);
  const auto parts = static_cast<i64>(std::bit_floor(static_cast<u64>(std::min(
      2 * target.sm_count / std::max<i64>(tiles.bounds().low, 1), depth.bounds().high / kShortestPart))));
  if (parts < kLeastParts) return std::nullopt;

  const Dim length = round_up(ceil_div(depth, parts), Dim(kPieceBytes));
  const auto cut = [&](Value x, int axis) {
    return rw.unflatten(rw.pad_axis(x, axis, 0, parts * length - depth, rw.scalar(0, x.dtype())), axis,
                        {parts, length});
  };
  Extents parts_first = axis_range(0, rank + 1);
  std::swap(parts_first[rank - 2], parts_first[rank - 1]);
  const Value partial =
      rw.emit(ops::kMatmul,
              {rw.transpose(cut(matmul.inputs[0], rank - 1), parts_first), cut(matmul.inputs[1], rank - 2)},
              matmul.attrs.with({"dtype", compute_type(type.dtype)}).with({"is_part", true}))
          .result();
  return rw.cast(rw.squeeze(rw.sum(partial, {rank - 2}), rank - 2), type.dtype);
}

const FamilyRegistration kMatmul({.op = &ops::kMatmul,
                                  .rules = {take_in_squeeze, take_in_norm, reorder_rows_afterwards,
                                            split_long_sums},
                                  .need = matmul_need,
                                  .result_order = matmul_order,
                                  .tactics = {plain_matmul, wgmma_product, mma_product, few_rows_product,
                                              cublas_matmul, product_then_map}});

}  // namespace
}  // namespace kiln::cuda
