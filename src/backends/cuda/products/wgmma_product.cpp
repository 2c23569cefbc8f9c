#include <algorithm>
#include <ranges>

#include "backends/cuda/products/cost.h"
#include "backends/cuda/products/tactics.h"

namespace kiln::cuda {
namespace {

constexpr int kBarrierBytes = 256;
constexpr int kMostStages = 16;
constexpr int kLeastSpareRegisters = 40;

int team_warps(const Tiling& t) { return t.warps() * std::max(t.teams, 1); }

/// In a block that stays, the producer takes a whole warpgroup and gives its registers away.
bool moves_registers(const Tiling& t) { return t.teams > 0; }

bool tma_can_read(const Product& product, int row_bytes) {
  if (!product.a) return false;
  if (product.transposed && product.element_bytes() != 2) return false;
  const auto repeats_rows = [](const Matrices& matrices, const Dim& rows) {
    return matrices.pitch == 0 && rows != 1;
  };
  if (product.b && repeats_rows(*product.b, product.transposed ? product.depth : product.n)) return false;
  if (!product.sliding) return !repeats_rows(*product.a, product.m);

  const Sliding& s = *product.sliding;
  // A step that ran past the end of a group would read the next one.
  if (repeats_rows(*product.a, s.images) ||
      (product.inner_batch != 1 && product.depth.value() * product.element_bytes() % row_bytes != 0)) {
    return false;
  }
  const i64 farthest_corner = s.rank() == 2 ? 127 : 15;
  const auto is_near = [&](const Dim& distance) {
    return distance.bounds().low >= 0 && distance.bounds().high <= farthest_corner;
  };
  return std::ranges::all_of(std::views::iota(0, s.rank()), [&](int axis) {
    return is_near(s.window.before[axis]) && is_near(s.window.after[axis]) &&
           is_near(s.window.reach(axis, s.taps[axis])) && s.window.strides[axis] <= 8 &&
           (s.pitches[axis] != 0 || s.sizes[axis] == 1);
  });
}

TensorMap pixel_map(const Product& product, const Tiling& t) {
  const Sliding& s = *product.sliding;
  Shape sizes{product.depth * product.inner_batch};
  sizes.insert(sizes.end(), s.sizes.rbegin(), s.sizes.rend());
  sizes.push_back(s.images);
  Shape pitches(s.pitches.rbegin(), s.pitches.rend());
  pitches.push_back(product.a->pitch);
  TensorMap map = swizzled_map(product.dtype, product.a->address, sizes, pitches, t.row_bytes);
  map.steps = {1};
  map.im2col = {.channels = static_cast<int>(t.row_bytes / product.element_bytes()), .pixels = t.rows()};
  for (int axis = s.rank() - 1; axis >= 0; --axis) {
    map.steps.push_back(s.window.strides[axis]);
    map.im2col->lower_corner.push_back(-s.window.before[axis]);
    map.im2col->upper_corner.push_back(s.window.after[axis] + 1 - s.window.reach(axis, s.taps[axis]));
  }
  return map;
}

Argument right_operand(const Product& product, const Tiling& t) {
  if (product.weights) return arg::pointer(Address::packed(0));
  return arg::tensor_map(
      product.transposed ? matrix_map(product, *product.b, product.n, product.depth, 128,
                                      t.row_bytes / product.element_bytes())
                         : matrix_map(product, *product.b, product.depth, product.n, t.row_bytes, t.columns));
}

int batch_axes(const std::optional<Matrices>& matrices) {
  return !matrices ? 0 : (matrices->inner_stride != 0 ? 1 : 0) + (matrices->outer_stride != 0 ? 2 : 0);
}

int block_warps(const Product& product, const Tiling& t) {
  return team_warps(t) + (product.normalized ? 8 : 0) + (moves_registers(t) ? 4 : 1);
}

/// All the shared memory but the ring.
i64 scratch_bytes(const TiledProduct& tiled, const Tiling& t) {
  return kBarrierBytes + tiled.split_bytes(t) + tiled.gate_bytes(t) +
         (tiled.product().normalized ? 4 * t.rows() : 0);
}

/// Gives a tiling its registers and as many stages as fit, and adds it if those are enough.
bool add_if_it_fits(const TiledProduct& tiled, Tiling t, std::vector<Tiling>& tilings) {
  const Target& target = tiled.problem().target;
  t.registers = registers_per_thread(block_warps(tiled.product(), t) * t.blocks_per_sm);
  if (moves_registers(t)) t.registers = team_warps(t) == 8 ? 240 : 160;
  const bool many_tiles = t.teams > 0 && tiled.typical_blocks(t) > target.sm_count;
  const i64 wanted = many_tiles ? 8 : std::clamp<i64>(tiled.typical_steps_per_block(t), 2, kMostStages);
  t.stages = static_cast<int>(std::min(
      (shared_bytes_for(t.blocks_per_sm, target) - scratch_bytes(tiled, t)) / t.stage_bytes(), wanted));
  const int operand_registers = tiled.product().gate          ? 16 * t.row_blocks
                                : t.form == WeightForm::Coded ? 2 * t.warp_columns()
                                                              : 0;
  const bool fits = t.stages >= std::min<i64>(wanted, 3) &&
                    t.sums_per_thread() + operand_registers + kLeastSpareRegisters <= t.registers;
  if (fits) tilings.push_back(t);
  return fits;
}

/// A larger tile needs the registers that the producer gives away.
bool suits_single_tiles(const Tiling& t) { return t.warps() <= 8 && t.rows() <= 128; }

bool may_pair(const TiledProduct& tiled, const Tiling& t) {
  return tiled.product().weights && tiled.typical_steps_per_block(t) >= 4 && t.columns >= 96 &&
         tiled.problem().typical_value(tiled.product().m) > t.rows();
}

/// Blocks that take one tile, or a part of one.
void add_single_tiles(const TiledProduct& tiled, Tiling t, std::vector<Tiling>& tilings) {
  const i64 sm_count = tiled.problem().target.sm_count;
  const i64 blocks = tiled.typical_blocks(t);
  t.blocks_per_sm = blocks > 2 * sm_count ? 4 : 2;
  while (t.blocks_per_sm > 1 && !add_if_it_fits(tiled, t, tilings)) --t.blocks_per_sm;
  const bool is_starved =
      t.blocks_per_sm == 1 ||
      tilings.back().stages < std::min<i64>(tiled.typical_steps_per_block(t), kMostStages);
  // A longer ring hides more latency, if the block can have a multiprocessor to itself.
  t.blocks_per_sm = 1;
  if (blocks <= sm_count && is_starved) add_if_it_fits(tiled, t, tilings);
}

void add_persistent(const TiledProduct& tiled, Tiling t, std::vector<Tiling>& tilings) {
  const i64 sm_count = tiled.problem().target.sm_count;
  const i64 blocks = tiled.typical_blocks(t);
  for (t.teams = 1; team_warps(t) <= 12 && blocks > (t.teams - 1) * sm_count; ++t.teams) {
    // Even for one tile, the producer's registers let the epilogue load a residual beforehand.
    const bool is_single_tile =
        !tiled.loads_by_row() && blocks <= sm_count && suits_single_tiles(t) && t.sums_per_thread() <= 128;
    if (team_warps(t) > 4 && !is_single_tile) add_if_it_fits(tiled, t, tilings);
  }
}

void add_forms(const TiledProduct& tiled, Tiling t, std::vector<Tiling>& tilings) {
  for (const int split : tiled.splits(t)) {
    for (const bool paired : {false, true}) {
      t.split = split;
      t.paired = paired;
      if (paired && (split > 1 || !may_pair(tiled, t))) continue;
      if (suits_single_tiles(t)) add_single_tiles(tiled, t, tilings);
      if (split == 1 && !tiled.product().gate && !tiled.product().normalized)
        add_persistent(tiled, t, tilings);
    }
  }
}

std::vector<Tiling> dense_shapes(const Product& product, i64 m, i64 n) {
  std::vector<Tiling> shapes;
  i64 narrower = 0;
  for (const int columns : {16, 32, 48, 64, 96, 128, 160, 192, 256}) {
    if (narrower >= n || (!product.weights && columns % 64 != 0)) continue;
    narrower = columns;
    for (const auto& [warpgroups, row_blocks] : {std::pair{1, 1}, {1, 2}, {2, 1}, {2, 2}, {3, 1}}) {
      const Tiling t{.warps_down = 4 * warpgroups, .row_blocks = row_blocks, .columns = columns};
      if (t.rows() - 64 < std::max<i64>(m, 1)) shapes.push_back(t);
    }
  }
  return shapes;
}

std::vector<Tiling> swapped_shapes(i64 m, i64 n) {
  std::vector<Tiling> shapes;
  i64 fewer = 0;
  for (const int rows : {16, 32, 64, 96, 128, 160, 192, 256}) {
    if (fewer >= std::max<i64>(m, 1)) break;
    fewer = rows;
    for (const auto& [warpgroups, panels] : {std::pair{1, 1}, {1, 2}, {2, 1}, {2, 2}}) {
      const Tiling t{.warps_down = 1,
                     .warps_across = 4 * warpgroups,
                     .row_blocks = rows / 16,
                     .columns = 64 * warpgroups * panels};
      if (t.columns == 64 || t.columns / 2 < n) shapes.push_back(t);
    }
  }
  return shapes;
}

std::vector<Tiling> tilings_for(const TiledProduct& tiled) {
  const Product& product = tiled.product();
  const i64 m = tiled.problem().typical_value(product.m);
  const i64 n = tiled.problem().typical_value(product.n);
  std::vector<Tiling> tilings;
  for (const WeightForm form : tiled.forms()) {
    for (const Tiling& shape :
         form == WeightForm::Dense ? dense_shapes(product, m, n) : swapped_shapes(m, n)) {
      add_forms(tiled, tiled.with_steps(shape, form), tilings);
    }
  }
  return tilings;
}

}  // namespace

std::vector<Proposal> wgmma_product(const Problem& problem) {
  if (!problem.target.has_wgmma() || !runs_on_tensor_cores(problem.anchor(), problem.target)) return {};
  std::optional<Product> found = Product::of(problem);
  if (!found) return {};
  TiledProduct tiled(problem, std::move(*found));
  const Product& product = tiled.product();
  if (!tma_can_read(product, tiled.row_bytes()) || (product.normalized && tiled.row_bytes() != 128))
    return {};

  std::vector<Proposal> proposals;
  for (const auto& [t, seconds] : best_tilings(tiled, tilings_for(tiled), MainLoop::Wgmma)) {
    const TensorMap left =
        product.sliding ? pixel_map(product, t)
                        : matrix_map(product, *product.a, product.depth, product.m, t.row_bytes, t.rows());
    proposals.push_back(
        tiled.propose("wgmma-" + t.name(), seconds, t,
                      {{"kTeams", std::max(t.teams, 1)},
                       {"kPersistent", t.teams > 0},
                       {"kPaired", t.paired},
                       {"kTeamRegisters", moves_registers(t) ? t.registers : 0},
                       {"kLeftBatchAxes", product.sliding ? 0 : batch_axes(product.a)},
                       {"kRightBatchAxes", batch_axes(product.b)}},
                      {.header = "product_wgmma.cuh",
                       .function = "product_wgmma",
                       .arguments = {arg::tensor_map(left), right_operand(product, t)},
                       .threads = 32 * block_warps(product, t),
                       .shared_bytes = t.stages * t.stage_bytes() + scratch_bytes(tiled, t)}));
  }
  return proposals;
}

}  // namespace kiln::cuda
