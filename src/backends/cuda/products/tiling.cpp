#include "backends/cuda/products/tiling.h"

#include <algorithm>
#include <ranges>

namespace kiln::cuda {
namespace {

/// For addresses, counters and the arithmetic of one run.
constexpr int kWorkingRegisters = 40;
constexpr i64 kWidestBand = 16;

Dim band_width(const Dim& column_tiles) {
  if (!column_tiles.is_static()) return column_tiles;
  i64 width = std::min(column_tiles.value(), kWidestBand);
  while (width > 1 && column_tiles.value() % width != 0) --width;
  return width;
}

i64 widest_store(const Program& program) {
  std::size_t bytes = 1;
  for (const Instruction& instruction : program.code) {
    if (instruction.kind == Instruction::Kind::Store) bytes = std::max(bytes, bytes_of(instruction.dtype));
  }
  return static_cast<i64>(bytes);
}

/// How many of a lane's runs have the same columns.
int runs_per_column(const Tiling& tiling) {
  return tiling.is_swapped() ? tiling.rows() / 4 : 2 * tiling.row_blocks;
}

/// What an epilogue loads for one run. Runs that share their columns share the loads that are alike in all
/// rows.
struct LoadedRegisters {
  int by_run = 0, by_column = 0;
  /// Whether the two kinds can be fetched at different times.
  bool may_part = false;

  LoadedRegisters(const Program& epilogue, int width) {
    const std::vector<bool> by_row = epilogue.varies_along(1);
    const std::vector<bool> along_run = epilogue.varies_along(2);
    for (std::size_t i = 0; i < epilogue.code.size(); ++i) {
      if (epilogue.code[i].kind != Instruction::Kind::Load) continue;
      const int bytes = (along_run[i] ? width : 1) * static_cast<int>(bytes_of(epilogue.code[i].dtype));
      (by_row[i] ? by_run : by_column) += ceil_div(bytes, 4);
    }
    may_part = std::ranges::count(epilogue.code, Instruction::Kind::Lookup, &Instruction::kind) == 0;
  }
};

}  // namespace

std::string Tiling::name() const {
  const std::string_view kind = form == WeightForm::Sparse  ? "sparse-"
                                : form == WeightForm::Coded ? "coded-"
                                                            : "";
  return fmt::format("{}{}x{}x{}-w{}-s{}{}{}{}", kind, rows(), columns, row_bytes, warps(), stages,
                     split > 1 ? fmt::format("-k{}", split) : "", teams > 0 ? fmt::format("-t{}", teams) : "",
                     paired ? "-pair" : "");
}

TensorMap matrix_map(const Product& product, const Matrices& matrices, const Dim& length, const Dim& rows,
                     int row_bytes, i64 box_rows) {
  TensorMap map =
      swizzled_map(product.dtype, matrices.address, {length, rows, product.inner_batch, product.outer_batch},
                   {matrices.pitch, matrices.inner_stride, matrices.outer_stride}, row_bytes);
  map.box = {row_bytes / product.element_bytes(), box_rows, 1, 1};
  return map;
}

ProgramCode print_epilogue(const Program& epilogue, const Problem& problem, int width) {
  CodeOptions options{.width = width};
  if (LoadedRegisters(epilogue, width).may_part) options.parting_axis = 1;
  ProgramCode code = print_program(epilogue, problem.region, options);
  options.wide = problem.typical_value(code.guard) == 0;
  return options.wide ? print_program(epilogue, problem.region, options) : code;
}

Argument matrices_argument(const Matrices& matrices) {
  return arg::structure({arg::pointer(matrices.address), arg::int32(matrices.pitch),
                         arg::int32(matrices.inner_stride), arg::int32(matrices.outer_stride)});
}

std::vector<Setting> coding_settings(const Coding& coding) {
  return {
      {"kCodeBits", coding.bits}, {"kCodeBlocks", blocks_in_step(coding)}, {"kScaledCodes", coding.scaled}};
}

TiledProduct::TiledProduct(const Problem& problem, Product product)
    : problem_(problem), product_(std::move(product)) {}

int TiledProduct::row_bytes(int most) const {
  constexpr i64 kStepOverheadBytes = 32;
  const i64 bytes = problem_.typical_value(product_.depth) * product_.element_bytes();
  return std::ranges::min({most, std::min(most, 64), 32}, {},
                          [&](i64 width) { return ceil_div(bytes, width) * (width + kStepOverheadBytes); });
}

std::vector<WeightForm> TiledProduct::forms() const {
  if (product_.coding) return {WeightForm::Coded};
  if (product_.sparse && row_bytes() == 128) return {WeightForm::Dense, WeightForm::Sparse};
  return {WeightForm::Dense};
}

Tiling TiledProduct::with_steps(Tiling shape, WeightForm form, int most_bytes) const {
  shape.form = form;
  shape.row_bytes = shape.is_swapped() ? 128 : row_bytes(most_bytes);
  shape.column_bytes = column_bytes_of(product_, form, shape.row_bytes);
  return shape;
}

std::vector<int> TiledProduct::splits(const Tiling& tiling) const {
  std::vector<int> counts{1};
  if (!problem_.target.has_clusters() || run_width(tiling) < 4 || product_.normalized) return counts;
  for (const int count : {2, 3, 4, 6, 8}) {
    const bool fills = problem_.typical_value(tiles(tiling)) * count <= 2 * problem_.target.sm_count;
    if (fills && 2 * count <= problem_.typical_value(steps(tiling))) counts.push_back(count);
  }
  return counts;
}

Dim TiledProduct::steps_per_tap(const Tiling& tiling) const {
  return ceil_div(product_.depth, Dim(tiling.row_bytes / product_.element_bytes()));
}

Dim TiledProduct::steps(const Tiling& tiling) const { return steps_per_tap(tiling) * product_.taps(); }

Dim TiledProduct::row_tiles(const Tiling& tiling) const {
  return ceil_div(product_.m, Dim(tiling.rows() * (tiling.paired ? 2 : 1)));
}

Dim TiledProduct::tiles(const Tiling& tiling) const {
  return product_.batch() * row_tiles(tiling) * ceil_div(product_.n, Dim(tiling.columns));
}

i64 TiledProduct::typical_steps_per_block(const Tiling& tiling) const {
  return ceil_div(problem_.typical_value(steps(tiling)), i64{tiling.split});
}

i64 TiledProduct::typical_blocks(const Tiling& tiling) const {
  return problem_.typical_value(tiles(tiling)) * tiling.split * (tiling.paired ? 2 : 1);
}

int TiledProduct::run_width(const Tiling& tiling) const {
  if (!product_.weights) return 2;
  if (tiling.is_swapped()) return tiling.warp_columns() / 8;
  int width = std::max(static_cast<int>(kPieceBytes / widest_store(product_.epilogue)), 4);
  while (tiling.warp_columns() % (4 * width) != 0) width /= 2;
  return width;
}

int TiledProduct::split_bytes(const Tiling& tiling) const {
  if (tiling.split == 1) return 0;
  const i64 parcel = i64{32} * run_width(tiling);
  const i64 parcels = round_up(i64{tiling.rows()} * tiling.columns / parcel, i64{tiling.split});
  return static_cast<int>(128 + parcels * parcel * 4);
}

bool TiledProduct::loads_by_row() const { return LoadedRegisters(product_.epilogue, 8).by_run >= 2; }

i64 TiledProduct::gate_bytes(const Tiling& tiling) const {
  return product_.gate ? typical_steps_per_block(tiling) * tiling.row_bytes : 0;
}

Argument TiledProduct::shape_argument(const Tiling& tiling) const {
  const Dim column_tiles = ceil_div(product_.n, Dim(tiling.columns));
  const Dim band = band_width(column_tiles);
  // Layers that widen and layers that narrow take turns, and each begins where the other ended.
  const bool narrows = problem_.typical_value(product_.n) < problem_.typical_value(product_.depth);
  return arg::structure({arg::int32(product_.m), arg::int32(product_.n), arg::int32(product_.depth),
                         arg::int32(steps(tiling)), arg::int32(tiles(tiling)), arg::divisor(band),
                         arg::divisor(row_tiles(tiling)), arg::divisor(column_tiles / band),
                         arg::divisor(product_.inner_batch), arg::int32(narrows ? -1 : 1),
                         arg::float32(product_.epsilon), arg::upcoming_weights()});
}

Argument TiledProduct::filter_argument(const Tiling& tiling) const {
  const Argument zero = arg::int32(0);
  std::vector members(3, arg::structure({arg::divisor(1), arg::divisor(1), zero, zero, zero, zero, zero}));
  for (int axis = 0; product_.sliding && axis < product_.sliding->rank(); ++axis) {
    const Sliding& s = *product_.sliding;
    members[3 - s.rank() + axis] =
        arg::structure({arg::divisor(s.places[axis]), arg::divisor(s.taps[axis]), arg::int32(s.sizes[axis]),
                        arg::int32(s.window.strides[axis]), arg::int32(s.window.dilations[axis]),
                        arg::int32(s.window.before[axis]), arg::int32(s.pitches[axis])});
  }
  members.push_back(arg::divisor(steps_per_tap(tiling)));
  return arg::structure(members);
}

const ProgramCode& TiledProduct::epilogue(int width) {
  if (!epilogues_.contains(width))
    epilogues_.emplace(width, print_epilogue(product_.epilogue, problem_, width));
  return epilogues_.at(width);
}

/// How many runs' loads are issued before the products, and how many more as each run is finished: the most
/// that fit in the registers that are free by then.
std::vector<Setting> TiledProduct::fetching(const Tiling& tiling) const {
  const int width = run_width(tiling);
  const int runs = tiling.sums_per_thread() / width;
  const int sharing = runs_per_column(tiling);
  const LoadedRegisters loaded(product_.epilogue, width);
  const int spare = tiling.registers - tiling.sums_per_thread() - kWorkingRegisters;
  const auto growth = [&](bool late) {
    return loaded.by_run + (late ? 0 : loaded.by_column / sharing) <= width ? 2 : 1;
  };
  const auto fits = [&](int ahead, bool late) {
    return std::ranges::all_of(std::views::iota(0, runs), [&](int done) {
      const int fetched = std::min(ahead + done * growth(late), runs);
      // Late columns can use most of the working registers, and are loaded only as far as there is room.
      const int columns =
          late ? loaded.by_column / 2 : (ceil_div(fetched, sharing) - done / sharing) * loaded.by_column;
      return (fetched - done) * loaded.by_run + columns <= spare + done * width;
    });
  };
  // Many loads for columns would keep a residual from being fetched in time.
  const bool crowds_rows =
      loaded.by_run > 1 && loaded.by_column > 16 && tiling.split == 1 && !fits(runs, false);
  const bool late = loaded.may_part && crowds_rows;
  int ahead = runs;
  while (ahead > 1 && !fits(ahead, late)) --ahead;
  return {{"kFetchAhead", ahead}, {"kFetchGrowth", growth(late)}, {"kLateColumns", late}};
}

int TiledProduct::loaded_registers(const Tiling& tiling) const {
  const LoadedRegisters loaded(product_.epilogue, run_width(tiling));
  const int runs = tiling.sums_per_thread() / run_width(tiling);
  return runs * loaded.by_run + runs / runs_per_column(tiling) * loaded.by_column;
}

std::vector<Setting> TiledProduct::settings(const Tiling& tiling, int threads) const {
  std::vector<Setting> all{{"Element", product_.dtype},
                           {"RightElement", product_.right_dtype},
                           {"kThreads", threads},
                           {"kBlocksPerSm", tiling.blocks_per_sm},
                           {"kWarpsDown", tiling.warps_down},
                           {"kWarpsAcross", tiling.warps_across},
                           {"kRowBlocks", tiling.row_blocks},
                           {"kColumns", tiling.columns},
                           {"kRowBytes", tiling.row_bytes},
                           {"kColumnBytes", tiling.column_bytes},
                           {"kColumnMultiple", layout(tiling).column_multiple()},
                           {"kStageBytes", tiling.stage_bytes()},
                           {"kStages", tiling.stages},
                           {"kSplit", tiling.split},
                           {"kSpatialRank", product_.sliding ? product_.sliding->rank() : 0},
                           {"kPacked", product_.weights.has_value()},
                           {"kTransposed", product_.transposed},
                           {"kGated", product_.gate.has_value()},
                           {"kChecksGated", problem_.anchor().attrs.flag("checked")},
                           {"kSplitBytes", split_bytes(tiling)},
                           {"kNormalized", product_.normalized},
                           {"kCentered", product_.centered},
                           {"kSparse", tiling.form == WeightForm::Sparse},
                           {"kWholeColumns", proves_multiple(product_.n, tiling.columns)}};
  std::ranges::copy(coding_settings(product_.coding.value_or(Coding{.scaled = false})),
                    std::back_inserter(all));
  std::ranges::copy(fetching(tiling), std::back_inserter(all));
  return all;
}

TileLayout TiledProduct::layout(const Tiling& tiling) const {
  return {tiling.form, tiling.row_bytes, tiling.column_bytes, run_width(tiling)};
}

std::function<Tensor(const Region&)> TiledProduct::packer(const TileLayout& layout) const {
  return [layout, matrices = WeightMatrices::of(product_)](const Region& region) {
    return pack_tiles(region, matrices, layout);
  };
}

Proposal TiledProduct::propose(std::string name, double seconds, const Tiling& tiling,
                               std::vector<Setting> own_settings, KernelCall call) {
  const ProgramCode& code = epilogue(run_width(tiling));
  std::ranges::copy(settings(tiling, call.threads), std::back_inserter(own_settings));
  call.types.insert(call.types.begin(), {cuda::settings(own_settings), code.text});
  const Argument gates =
      arg::structure({matrices_argument(product_.gate.value_or(*product_.a)), arg::fault_word()});
  call.arguments.insert(call.arguments.end(),
                        {gates, shape_argument(tiling), filter_argument(tiling), code.arguments});
  call.cluster[0] = tiling.split * (tiling.paired ? 2 : 1);
  const Dim most_clusters = problem_.target.sm_count * tiling.blocks_per_sm / call.cluster[0];
  call.grid[0] = (tiling.teams > 0 ? min(tiles(tiling), most_clusters) : tiles(tiling)) * call.cluster[0];

  Proposal proposal{std::move(name), seconds,
                    product_.guard * code.guard * is_less(tiles(tiling) * call.cluster[0], kMaxNarrowIndex) *
                        is_less_equal(tiling.split, steps(tiling))};
  if (product_.weights) proposal.packed.push_back(packer(layout(tiling)));
  proposal.calls.emplace_back(std::move(call));
  return proposal;
}

}  // namespace kiln::cuda
