// Products whose results go to planes, or to rows that are not aligned.
#include <algorithm>

#include "backends/cuda/families/workspace_arrays.h"
#include "backends/cuda/products/cost.h"
#include "backends/cuda/products/tactics.h"
#include "ir/ops.h"

namespace kiln::cuda {

std::vector<Proposal> product_then_map(const Problem& problem) {
  constexpr i64 kLeastColumns = 16;
  // Fewer take less time to scatter than a second kernel takes to start.
  constexpr i64 kLeastResults = 1 << 18;
  constexpr std::size_t kMostProposals = 4;
  const Node& anchor = problem.anchor();
  if (!runs_on_tensor_cores(anchor, problem.target)) return {};
  const std::optional<Product> product = Product::of(problem);
  if (!product || !product->weights || problem.typical_value(product->n) < kLeastColumns ||
      problem.typical_value(anchor.result().size()) < kLeastResults || scattered_run(*product) == 0) {
    return {};
  }
  const Layout rows{anchor.is(ops::kConv) ? channels_last(anchor) : matmul_order(anchor),
                    kPieceBytes / static_cast<i64>(bytes_of(anchor.types[0].dtype))};
  std::vector<Proposal> proposals = with_stored_result(problem, rows, {wgmma_product, mma_product});
  std::ranges::stable_sort(proposals, {}, &Proposal::estimated_seconds);
  proposals.resize(std::min(proposals.size(), kMostProposals));
  return proposals;
}

}  // namespace kiln::cuda
