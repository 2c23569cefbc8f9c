#include <algorithm>

#include "backends/cuda/products/cost.h"
#include "backends/cuda/products/tactics.h"

namespace kiln::cuda {
namespace {

constexpr int kBarrierBytes = 256;
constexpr int kMostStages = 16;
constexpr int kLeastSpareRegisters = 40;

int team_warps(const Tiling& t) { return t.warps() * std::max(t.teams, 1); }

/// With one block on a multiprocessor, the producer takes a whole warpgroup and gives its registers away.
bool moves_registers(const Tiling& t) { return t.blocks_per_sm == 1 && team_warps(t) > 4; }

bool tma_can_read(const Product& product, int row_bytes) {
  if (!product.a) return false;
  if (product.transposed && product.dtype == DType::F32) return false;
  const auto repeats_rows = [](const Matrices& matrices, const Dim& rows) {
    return matrices.pitch == 0 && rows != 1;
  };
  if (product.b && repeats_rows(*product.b, product.transposed ? product.depth : product.n)) return false;
  if (!product.sliding) return !repeats_rows(*product.a, product.m);

  const Sliding& s = *product.sliding;
  // A step that ran past the end of a group would read the next one.
  if (s.rank() != 2 || repeats_rows(*product.a, s.images) ||
      (product.inner_batch != 1 && product.depth.value() * product.element_bytes() % row_bytes != 0)) {
    return false;
  }
  constexpr i64 kFarthestCorner = 127;
  const auto is_near = [](const Dim& distance) {
    return distance.bounds().low >= 0 && distance.bounds().high <= kFarthestCorner;
  };
  return std::ranges::all_of(std::array{0, 1}, [&](int axis) {
    return is_near(s.window.before[axis]) && is_near(s.window.after[axis]) &&
           is_near(s.window.reach(axis, s.taps[axis])) && s.window.strides[axis] <= 8 &&
           (s.pitches[axis] != 0 || s.sizes[axis] == 1);
  });
}

/// An axis of stride 0 becomes one of size 1, which the kernel reads at 0.
TensorMap tensor_map(const Product& product, const Address& address, const Shape& sizes, const Shape& strides,
                     int row_bytes) {
  TensorMap map{.dtype = product.dtype,
                .address = address,
                .sizes = sizes,
                .swizzle_bytes = row_bytes,
                .round_to_tf32 = product.dtype == DType::F32};
  Dim span = round_up(sizes[0] * product.element_bytes(), Dim(kPieceBytes));
  for (std::size_t axis = 1; axis < sizes.size(); ++axis) {
    const Dim& stride = strides[axis - 1];
    if (stride == 0) map.sizes[axis] = 1;
    map.byte_strides.push_back(stride == 0 ? span : stride * product.element_bytes());
    span = map.byte_strides.back() * map.sizes[axis];
  }
  return map;
}

TensorMap matrix_map(const Product& product, const Matrices& matrices, const Dim& length, const Dim& rows,
                     int row_bytes, i64 box_rows) {
  TensorMap map =
      tensor_map(product, matrices.address, {length, rows, product.inner_batch, product.outer_batch},
                 {matrices.pitch, matrices.inner_stride, matrices.outer_stride}, row_bytes);
  map.box = {row_bytes / product.element_bytes(), box_rows, 1, 1};
  return map;
}

TensorMap pixel_map(const Product& product, const Tiling& t) {
  const Sliding& s = *product.sliding;
  TensorMap map = tensor_map(product, product.a->address,
                             {product.depth * product.inner_batch, s.sizes[1], s.sizes[0], s.images},
                             {s.pitches[1], s.pitches[0], product.a->pitch}, t.row_bytes);
  map.steps = {1, s.window.strides[1], s.window.strides[0], 1};
  map.im2col = {.channels = static_cast<int>(t.row_bytes / product.element_bytes()), .pixels = t.rows()};
  for (const int axis : {1, 0}) {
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

/// Gives a tiling its registers and as many stages as fit, and adds it if those are enough.
void add_if_it_fits(const TiledProduct& tiled, Tiling t, std::vector<Tiling>& tilings) {
  t.registers = !moves_registers(t)  ? registers_per_thread((team_warps(t) + 1) * t.blocks_per_sm)
                : team_warps(t) == 8 ? 240
                                     : 160;
  const i64 room =
      shared_bytes_for(t.blocks_per_sm, tiled.problem().target) - kBarrierBytes - tiled.split_bytes(t);
  const i64 wanted = t.teams > 0 ? 8 : std::clamp<i64>(tiled.typical_steps_per_block(t), 2, kMostStages);
  t.stages = static_cast<int>(std::min(room / t.stage_bytes(), wanted));
  if (t.stages >= std::min<i64>(wanted, 3) && t.sums_per_thread() + kLeastSpareRegisters <= t.registers)
    tilings.push_back(t);
}

/// Blocks that take one tile, or a part of one, and leave room for others.
void add_single_tiles(const TiledProduct& tiled, Tiling t, std::vector<Tiling>& tilings) {
  const i64 sm_count = tiled.problem().target.sm_count;
  for (const int split : tiled.splits(t)) {
    t.split = split;
    const i64 blocks = tiled.typical_blocks(t);
    const std::size_t before = tilings.size();
    for (t.blocks_per_sm = blocks > 2 * sm_count ? 4 : 2; t.blocks_per_sm >= 2 && tilings.size() == before;
         --t.blocks_per_sm) {
      add_if_it_fits(tiled, t, tilings);
    }
  }
}

void add_persistent(const TiledProduct& tiled, Tiling t, std::vector<Tiling>& tilings) {
  const i64 sm_count = tiled.problem().target.sm_count;
  const i64 blocks = tiled.typical_blocks(t);
  for (t.teams = 1; team_warps(t) <= 12 && blocks > (t.teams - 1) * sm_count; ++t.teams) {
    if (team_warps(t) == 4 && blocks > sm_count) continue;
    for (const bool paired : {false, true}) {
      t.paired = paired;
      if (paired && (!tiled.product().weights || tiled.typical_steps_per_block(t) < 4 || t.columns < 96))
        continue;
      add_if_it_fits(tiled, t, tilings);
    }
  }
}

std::vector<Tiling> tilings_for(const TiledProduct& tiled) {
  const Product& product = tiled.product();
  const i64 m = tiled.problem().typical_value(product.m);
  const i64 n = tiled.problem().typical_value(product.n);
  std::vector<Tiling> tilings;
  i64 narrower = 0;
  for (const int columns : {16, 32, 48, 64, 96, 128, 160, 192, 256}) {
    if (narrower >= n || (!product.weights && columns % 64 != 0)) continue;
    narrower = columns;
    for (const auto& [warpgroups, row_blocks] : {std::pair{1, 1}, {1, 2}, {2, 1}, {2, 2}, {3, 1}}) {
      const Tiling t{.warps_down = 4 * warpgroups,
                     .row_blocks = row_blocks,
                     .columns = columns,
                     .row_bytes = tiled.row_bytes()};
      if (t.rows() - 64 >= std::max<i64>(m, 1)) continue;
      if (warpgroups * row_blocks <= 2) add_single_tiles(tiled, t, tilings);
      add_persistent(tiled, t, tilings);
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
  if (!tma_can_read(product, tiled.row_bytes())) return {};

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
                       .threads = 32 * (team_warps(t) + (moves_registers(t) ? 4 : 1)),
                       .shared_bytes = t.stages * t.stage_bytes() + kBarrierBytes + tiled.split_bytes(t)}));
  }
  return proposals;
}

}  // namespace kiln::cuda
