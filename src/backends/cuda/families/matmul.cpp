// Matrix products.
#include "backends/cuda/families/plain_product.h"
#include "backends/cuda/libraries/library_tactic.h"
#include "backends/cuda/products/fused_ops.h"
#include "backends/cuda/products/product.h"
#include "backends/cuda/products/tactics.h"
#include "ir/builder.h"

namespace kiln::cuda {
namespace {

const FamilyRegistration kMatmul({.op = &ops::kMatmul,
                                  .rules = {take_in_squeeze, take_in_norm},
                                  .need = matmul_need,
                                  .result_order = matmul_order,
                                  .tactics = {plain_matmul, wgmma_product, mma_product, few_rows_product,
                                              cublas_matmul}});

}  // namespace
}  // namespace kiln::cuda
