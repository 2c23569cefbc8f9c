#include <algorithm>

#include "backends/cuda/products/tactics.h"
#include "backends/cuda/products/tiling.h"

namespace kiln::cuda {
namespace {

constexpr i64 kMostRows = 32;

struct Form {
  int warps, blocks_per_sm, sum_blocks, ahead, split;
};

constexpr Form kForms[] = {
    {16, 1, 2, 2, 2}, {16, 1, 2, 2, 1}, {16, 1, 2, 4, 1}, {8, 2, 1, 8, 1}, {8, 2, 2, 2, 1}};

}  // namespace

std::vector<Proposal> streamed_product(const Problem& problem) {
  const std::optional<Product> product = Product::of(problem);
  if (!product || !product->coding || !product->a || product->depth.value() % 8 != 0) return {};
  const Coding& coding = *product->coding;
  const i64 m = problem.typical_value(product->m);
  // A lane's eight elements would straddle smaller blocks.
  if (m > kMostRows || blocks_in_step(coding) > 2) return {};

  const int rows = m <= 8 ? 8 : 16;
  const TileLayout layout{WeightForm::Streamed, 128, column_bytes_of(*product, WeightForm::Coded, 128), 2,
                          true};
  const ProgramCode epilogue = print_program(product->epilogue, problem.region, {.width = 2});
  const Dim guard = product->guard * epilogue.guard *
                    is_less(problem.region.buffers[product->a->address.index].size + rows * product->a->pitch,
                            kMaxNarrowIndex);
  const i64 steps = ceil_div(product->depth.value(), i64{64});
  const auto weight_bytes = static_cast<double>(steps * product->n.value() * layout.column_bytes);

  std::vector<Proposal> proposals;
  for (const auto [warps, blocks_per_sm, sum_blocks, ahead, split] : kForms) {
    if (split > 1 && (!problem.target.has_clusters() || steps < split)) continue;
    const int held_registers =
        sum_blocks * (ahead * (coding.bits + 2 * blocks_in_step(coding)) + rows / 2) + 2 * rows;
    if (held_registers + 14 > registers_per_thread(warps * blocks_per_sm)) continue;
    const i64 blocks = ceil_div(product->n.value(), i64{16} * sum_blocks * split) * split;
    const i64 turns = ceil_div(blocks * ceil_div(m, i64{rows}), i64{problem.target.sm_count});
    // Each step of a block unpacks its codes, and reads its rows from the L2 cache.
    const double cycles = static_cast<double>(turns * steps) *
                          (20.0 * sum_blocks + 1.2 * static_cast<double>(std::min<i64>(m, rows)) / split);
    const double seconds =
        1.2e-6 + std::max(cycles / kCyclesPerSecond, 0.8 * weight_bytes / problem.target.bytes_per_second);

    Proposal& proposal =
        proposals.emplace_back(fmt::format("streamed-{}x{}-w{}-b{}-a{}-k{}", rows, 16 * sum_blocks * split,
                                           warps, blocks_per_sm, ahead, split),
                               seconds, guard);
    proposal.packed.push_back([layout, matrices = WeightMatrices::of(*product)](const Region& region) {
      return pack_tiles(region, matrices, layout);
    });
    std::vector<Setting> config = coding_settings(coding);
    config.insert(config.end(), {{"Element", product->dtype},
                                 {"kWarpsDeep", warps / split},
                                 {"kSplit", split},
                                 {"kBlocksPerSm", blocks_per_sm},
                                 {"kRows", rows},
                                 {"kSumBlocks", sum_blocks},
                                 {"kAhead", ahead},
                                 {"kColumnBytes", layout.column_bytes}});
    const Argument shape =
        arg::structure({arg::int32(product->m), arg::int32(product->n), arg::int32(product->depth),
                        arg::int32(product->a->pitch), arg::upcoming_weights()});
    proposal.calls.emplace_back(
        KernelCall{.header = "product_streamed.cuh",
                   .function = "product_streamed",
                   .types = {settings(config), epilogue.text},
                   .arguments = {arg::pointer(product->a->address), arg::pointer(Address::packed(0)), shape,
                                 epilogue.arguments},
                   .grid = {blocks, ceil_div(product->m, Dim(rows)), 1},
                   .threads = 32 * warps,
                   .cluster = {split, 1, 1}});
  }
  return proposals;
}

}  // namespace kiln::cuda
