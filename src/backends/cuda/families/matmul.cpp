// Matrix products.
#include "backends/cuda/families/plain_product.h"
#include "backends/cuda/libraries/library_tactic.h"
#include "backends/cuda/products/product.h"
#include "backends/cuda/products/tactics.h"
#include "compiler/index_map.h"
#include "ir/builder.h"

namespace kiln::cuda {
namespace {

bool is_view_of_constant(Value value) {
  while (is_simple_view(*value.node)) value = value.node->inputs[0];
  return value.made_by(ops::kConstant) != nullptr;
}

/// Rows go along k. Those of a right operand of 16 bits may go along n, and weights are packed from any
/// layout.
OperandNeed need(const Node& node, int operand, const Target& target) {
  if (!runs_on_tensor_cores(node, target)) return {true, [](const Strided&) { return true; }};
  const Value value = node.inputs[operand];
  const int rank = value.rank();
  const bool weights =
      operand == 1 && is_view_of_constant(value) && is_static({value.dim(-2), value.dim(-1)});
  const auto accepts = [=, shape = value.shape(), dtype = value.dtype()](const Strided& array) {
    if (weights && merged_stride(array, shape, 0, rank - 2) == Dim(0) && is_static(array.strides) &&
        array.offset.is_static())
      return true;
    if (!merged_stride(array, shape, 0, std::max(rank - 3, 0))) return false;
    return (operand == 1 && has_aligned_lines(array, shape, rank - 2, dtype)) ||
           ((operand == 0 || dtype != DType::F32) && has_aligned_lines(array, shape, rank - 1, dtype));
  };
  Extents order = axis_range(0, rank);
  if (operand == 1 && value.dtype() == DType::F32) std::swap(order[rank - 2], order[rank - 1]);
  return {true, accepts, order, kPieceBytes / static_cast<i64>(bytes_of(value.dtype()))};
}

Extents row_major(const Node& node) { return axis_range(0, node.result().rank()); }

const FamilyRegistration kMatmul({.op = &ops::kMatmul,
                                  .need = need,
                                  .result_order = row_major,
                                  .tactics = {plain_matmul, wgmma_product, mma_product, few_rows_product,
                                              cublas_matmul}});

}  // namespace
}  // namespace kiln::cuda
