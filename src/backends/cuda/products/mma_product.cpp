#include <algorithm>

#include "backends/cuda/products/cost.h"
#include "backends/cuda/products/tactics.h"

namespace kiln::cuda {
namespace {

constexpr int kMostStages = 12;
/// For operands on their way to the tensor cores, and for the addresses that they come from.
constexpr int kLeastSpareRegisters = 72;

/// As {warps down, warps across, row blocks, columns}.
constexpr Tiling kShapes[] = {{1, 2, 1, 32},  {1, 4, 1, 64},  {2, 1, 1, 16},  {2, 2, 1, 32}, {2, 2, 1, 64},
                              {4, 1, 1, 16},  {4, 1, 1, 32},  {4, 1, 1, 48},  {2, 2, 2, 64}, {4, 1, 1, 96},
                              {4, 1, 2, 16},  {4, 1, 2, 32},  {4, 1, 2, 48},  {4, 1, 2, 64}, {4, 1, 2, 96},
                              {2, 2, 2, 128}, {2, 2, 4, 128}, {4, 2, 2, 128}, {4, 2, 4, 128}};
constexpr Tiling kSwappedShapes[] = {{1, 4, 1, 64},  {1, 4, 1, 128}, {1, 8, 1, 256},
                                     {1, 4, 2, 64},  {1, 4, 2, 128}, {1, 4, 4, 64},
                                     {1, 4, 4, 128}, {1, 8, 4, 256}, {1, 4, 8, 128}};

/// The form with the most blocks on a multiprocessor that leaves each enough registers and stages.
std::optional<Tiling> fitted(const TiledProduct& tiled, Tiling t) {
  const Target& target = tiled.problem().target;
  // Without cp.async, only one step can be on its way.
  const i64 wanted =
      target.has_async_copy() ? std::clamp<i64>(tiled.typical_steps_per_block(t) + 1, 2, kMostStages) : 2;
  const i64 useful_blocks = ceil_div(tiled.typical_blocks(t), i64{target.sm_count});
  for (t.blocks_per_sm = static_cast<int>(std::clamp<i64>(useful_blocks, 2, 6)); t.blocks_per_sm >= 1;
       --t.blocks_per_sm) {
    t.registers = registers_per_thread(t.warps() * t.blocks_per_sm);
    const i64 room = shared_bytes_for(t.blocks_per_sm, target) - tiled.split_bytes(t) - tiled.gate_bytes(t);
    t.stages = static_cast<int>(std::min(room / t.stage_bytes(), wanted));
    if (t.stages >= std::min<i64>(wanted, 3) && t.sums_per_thread() + kLeastSpareRegisters <= t.registers)
      return t;
  }
  return {};
}

std::vector<Tiling> tilings_for(const TiledProduct& tiled) {
  std::vector<Tiling> tilings;
  for (const WeightForm form : tiled.forms()) {
    for (const Tiling& shape :
         form == WeightForm::Dense ? std::span<const Tiling>(kShapes) : kSwappedShapes) {
      if (tiled.product().transposed && shape.columns % 64 != 0) continue;
      Tiling t = tiled.with_steps(shape, form, shape.rows() + shape.columns >= 192 ? 64 : 128);
      for (const int split : tiled.splits(t)) {
        t.split = split;
        if (const std::optional<Tiling> fit = fitted(tiled, t)) tilings.push_back(*fit);
      }
    }
  }
  return tilings;
}

}  // namespace

std::vector<Proposal> mma_product(const Problem& problem) {
  if (!runs_on_tensor_cores(problem.anchor(), problem.target)) return {};
  std::optional<Product> found = Product::of(problem);
  if (!found || !found->a || (found->transposed && found->element_bytes() != 2)) return {};
  TiledProduct tiled(problem, std::move(*found));
  const Product& product = tiled.product();

  Dim reaches_operands = 1;  // with 32-bit offsets
  for (const std::optional<Matrices>& operand : {product.a, product.b}) {
    if (operand)
      reaches_operands *= is_less(problem.region.buffers[operand->address.index].size, kMaxNarrowIndex);
  }
  // Before a norm has scaled them, sums may be far beyond the range of the result.
  const bool half_sums = problem.target.half_sums && product.dtype == DType::F16 && !product.normalized;
  std::vector<Proposal> proposals;
  for (const auto& [t, seconds] : best_tilings(tiled, tilings_for(tiled), MainLoop::Mma)) {
    proposals.push_back(tiled.propose(
        "mma-" + t.name(), seconds, t, {{"kHalfSums", half_sums && !t.is_swapped()}},
        {.header = "product_mma.cuh",
         .function = "product_mma",
         .arguments = {matrices_argument(*product.a),
                       matrices_argument(product.b.value_or(Matrices{Address::packed(0)}))},
         .threads = 32 * t.warps(),
         .shared_bytes = t.stages * t.stage_bytes() + tiled.split_bytes(t) + tiled.gate_bytes(t)}));
    proposals.back().guard *= reaches_operands;
  }
  return proposals;
}

}  // namespace kiln::cuda
