// Matrix products.
#include "backends/cuda/families/plain_product.h"
#include "backends/cuda/libraries/library_tactic.h"
#include "backends/cuda/products/fused_ops.h"
#include "backends/cuda/products/product.h"
#include "backends/cuda/products/tactics.h"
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

const FamilyRegistration kMatmul({.op = &ops::kMatmul,
                                  .rules = {take_in_squeeze, take_in_norm, reorder_rows_afterwards},
                                  .need = matmul_need,
                                  .result_order = matmul_order,
                                  .tactics = {plain_matmul, wgmma_product, mma_product, few_rows_product,
                                              cublas_matmul}});

}  // namespace
}  // namespace kiln::cuda
