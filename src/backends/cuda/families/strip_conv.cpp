// Proposes forms of kernels/strip_conv.cuh.
#include <algorithm>
#include <map>

#include "backends/cuda/codegen/scalar_code.h"
#include "backends/cuda/codegen/split_epilogue.h"
#include "backends/cuda/families/programs.h"
#include "backends/cuda/families/tiled_conv.h"
#include "backends/cuda/kernels/swizzle.cuh"
#include "backends/cuda/multiprocessor.h"
#include "backends/cuda/tile_copies.h"

namespace kiln::cuda {
namespace {

constexpr i64 kStripWidth = 8;
constexpr i64 kProductRows = 64;
constexpr i64 kStepBytes = 32;
constexpr i64 kWarpgroup = 128;
constexpr i64 kStagingBytes = 16384;
constexpr i64 kBarrierBytes = 1024;
constexpr i64 kMostBoxExtent = 256;

enum class Filters : u8 { Registers, Resident, Streamed };

/// Of one piece of input, through its program.
struct InputCost {
  i64 instructions, registers;
  i64 shared_registers = 0;  ///< for what all of a thread's pieces have in common
};

struct Form {
  TiledConv conv;
  std::optional<InputCost> computed;  ///< the input comes through its program, not by TMA
  i64 rows_packed;                    ///< output rows that share wgmma's 64 rows
  i64 slab_bytes;                     ///< of each pixel, in one stage
  i64 pixels;                         ///< wgmma's columns
  Filters filters;
  i64 patch_stages = 0, filter_stages = 0;

  i64 row_channels() const { return kProductRows / rows_packed; }
  i64 channel_blocks() const { return ceil_div(conv.outputs, row_channels()); }
  i64 tap_rows() const { return conv.tap_rows + rows_packed - 1; }
  i64 slabs() const { return ceil_div(conv.pixel_bytes(), slab_bytes); }
  i64 steps() const { return slabs() * tap_rows() * conv.tap_columns * slab_bytes / kStepBytes; }
  i64 height() const { return pixels / kStripWidth * rows_packed; }
  i64 patch_width() const { return kStripWidth + conv.halo_columns(); }
  i64 patch_height() const { return height() + conv.halo_rows(); }
  i64 patch_pitch() const { return round_up(patch_width() * patch_height() * slab_bytes, 1024); }
  i64 filter_bytes() const { return conv.tap_columns * kProductRows * slab_bytes; }
  Dim tiles() const { return conv.tile_count(height(), kStripWidth) * channel_blocks(); }

  i64 filters_at() const { return patch_stages * patch_pitch(); }
  i64 staging_at() const { return filters_at() + filter_stages * filter_bytes(); }
  i64 barriers_at() const { return staging_at() + 2 * kStagingBytes; }
  i64 shared_bytes() const { return barriers_at() + kBarrierBytes; }

  i64 loaders() const { return computed ? 2 : 1; }
  i64 loader_registers() const { return computed ? 88 : filters == Filters::Registers ? 24 : 40; }
  i64 consumer_registers() const { return computed ? 168 : (504 - loader_registers()) / 2; }
  /// The pieces of a slab that one loading thread computes.
  i64 computed_pieces() const {
    const i64 threads = filters == Filters::Streamed ? kWarpgroup * 3 / 4 : kWarpgroup;
    return ceil_div(
        patch_width() * patch_height() * std::min(slab_bytes, round_up(conv.pixel_bytes(), 16)) / 16,
        threads);
  }
  i64 loaded_registers() const {
    return computed ? computed_pieces() * computed->registers + computed->shared_registers : 0;
  }
  /// What the sums and held filters leave for the epilogue.
  i64 spare_registers() const {
    return consumer_registers() - pixels / 2 - (filters == Filters::Registers ? 4 * steps() : 0);
  }

  i64 blocks(const Target& target) const {
    return filters == Filters::Streamed ? target.sm_count
                                        : target.sm_count / channel_blocks() * channel_blocks();
  }
};

/// Deals shared memory out to the two rings. False if the form cannot run.
bool fit(Form& form, const Target& target) {
  constexpr i64 kLeastSpareRegisters = 32;
  constexpr i64 kMostLoadedRegisters = 56;
  constexpr i64 kMostStages = 8;
  constexpr i64 kMostResidentPieces = kBarrierBytes / 16 - kMostStages;
  const bool streamed = form.filters == Filters::Streamed;
  form.patch_stages = 2;
  form.filter_stages = streamed ? 3 : form.filters == Filters::Resident ? form.slabs() * form.tap_rows() : 0;
  if (form.shared_bytes() > target.shared_bytes_per_block || form.spare_registers() < kLeastSpareRegisters ||
      std::max(form.patch_height(), form.patch_width()) > kMostBoxExtent || form.blocks(target) == 0 ||
      form.filter_stages > kMostResidentPieces || form.loaded_registers() > kMostLoadedRegisters) {
    return false;
  }
  // Patches come from device memory and filters from the cache, so the patches run further ahead.
  const auto grow = [&](i64& stages, i64 step, i64 bytes) {
    const bool room =
        stages < kMostStages && form.shared_bytes() + step * bytes <= target.shared_bytes_per_block;
    stages += room ? step : 0;
    return room;
  };
  for (bool grew = true; grew;) {
    grew = grow(form.patch_stages, form.loaders(), form.patch_pitch());
    grew |= streamed && grow(form.filter_stages, 1, form.filter_bytes());
  }
  return true;
}

double estimate_seconds(const Form& form, const Problem& problem) {
  constexpr double kFlopsPerCycle = 4096;
  constexpr double kStripOverhead = 40;
  const auto real = [](i64 number) { return static_cast<double>(number); };

  const i64 step_bytes = (form.pixels + (form.filters == Filters::Registers ? 0 : kProductRows)) * kStepBytes;
  const double products =
      real(form.steps()) *
      std::max(real(form.pixels) / 2, real(step_bytes) / kStripRates.shared_bytes_per_cycle);
  const i64 filter_bytes = form.steps() * kProductRows * kStepBytes;
  // TMA moves narrow rows no faster than rows of 64 bytes.
  const i64 patch_bytes =
      form.slabs() * form.patch_width() * form.patch_height() * std::max<i64>(form.slab_bytes, 64);
  const double loads = real(patch_bytes + (form.filters == Filters::Streamed ? filter_bytes : 0)) /
                       kStripRates.cache_bytes_per_cycle;
  const double slab_wait =
      form.computed
          ? (kStripRates.load_latency + 3 * real(form.computed_pieces() * form.computed->instructions)) / 2
          : kStripRates.load_latency / real(form.patch_stages - 1);
  const double waits = slab_wait * real(form.slabs());
  const double epilogue = real(form.pixels) * 8 + 300;
  // The card is limited by power, so work that hides under the products still costs some time.
  const double strip =
      std::max({products, loads, waits, (products + epilogue) / 2}) + 0.1 * (loads + waits) + kStripOverhead;

  const double rounds = real(ceil_div(problem.typical_value(form.tiles()), form.blocks(problem.target)));
  const double start =
      (form.filters == Filters::Registers ? 2 * real(filter_bytes) / kStripRates.cache_bytes_per_cycle : 0) +
      2 * kStripRates.load_latency;
  const double cycles_per_second = kStripRates.flops_per_second(problem.target) / kFlopsPerCycle;
  const double working = (rounds * strip + epilogue + start) / cycles_per_second;
  const double moving = problem.estimate(0.9);
  return std::max(working, moving) + 0.1 * std::min(working, moving);
}

/// As [channel block, slab, tap row, tap column], then either a swizzled tile of 64 rows or, for each step,
/// each thread's four registers. With `pairs_rows`, the two rows of a thread are neighbouring outputs.
Tensor pack_filters(const Form& form, bool pairs_rows, const Region& region) {
  const FilterReader filter(region);
  const i64 tile_bytes = kProductRows * form.slab_bytes;
  const i64 taps = form.tap_rows() * form.conv.tap_columns;
  const i64 tiles = form.channel_blocks() * form.slabs() * taps;
  const i64 piece_bytes = form.filters == Filters::Registers ? 4 : 16;
  Tensor packed = Tensor::zeros(DType::U8, {tiles * tile_bytes});
  for (i64 tile = 0; tile < tiles; ++tile) {
    const i64 block = tile / taps / form.slabs();
    const i64 slab = tile / taps % form.slabs();
    for (i64 row = 0; row < kProductRows; ++row) {
      const i64 meant = pairs_rows ? row / 16 * 16 + row % 8 * 2 + row / 8 % 2 : row;
      const i64 output = block * form.row_channels() + meant % form.row_channels();
      const i64 tap_row = tile % taps / form.conv.tap_columns - meant / form.row_channels();
      for (i64 byte = 0; byte < form.slab_bytes; byte += piece_bytes) {
        const i64 thread = row / 16 * 32 + row % 8 * 4 + byte % 16 / 4;
        const i64 word = byte % kStepBytes / 16 * 2 + row / 8 % 2;
        const i64 place = form.filters == Filters::Registers
                              ? (byte / kStepBytes * kWarpgroup + thread) * 16 + word * 4
                              : device::swizzled(row * form.slab_bytes + byte, form.slab_bytes);
        filter.copy(&packed.elements<std::byte>()[tile * tile_bytes + place], output, tap_row,
                    tile % form.conv.tap_columns, slab * form.slab_bytes + byte, piece_bytes);
      }
    }
  }
  return packed;
}

Argument input_map(const Form& form, const Region& region, const Strided& array) {
  TensorMap map = picture_map(region, array, region.operands[0].shape, static_cast<int>(form.slab_bytes));
  map.box = {form.slab_bytes / form.conv.element_bytes(), form.patch_width(), form.patch_height(), 1};
  return arg::tensor_map(std::move(map));
}

/// The code that all forms for a region share.
struct Programs {
  SplitEpilogue split;
  i64 late_width;
  ProgramCode early, late;
  std::optional<ProgramCode> input;
};

std::optional<InputCost> input_cost(const Programs& programs, const Region& region) {
  if (!programs.input) return std::nullopt;
  const Program& input = region.operands[0];
  const std::vector<bool> varies = input.varies_along(3);
  const i64 lanes = std::min<i64>(16 / static_cast<i64>(bytes_of(region.anchor->inputs[0].dtype())),
                                  input.shape[1].value());
  const bool vectors = reads_along_channels(region);
  InputCost cost{30, 0};
  for (std::size_t i = 0; i < varies.size(); ++i) {
    const bool load = input.code[i].kind == Instruction::Kind::Load;
    if (varies[i]) cost.instructions += lanes * (load && !vectors ? 4 : 1);
    if (!load) continue;
    const i64 registers = vectors ? lanes * static_cast<i64>(bytes_of(input.code[i].dtype)) / 4 : lanes;
    (varies[i] ? cost.registers : cost.shared_registers) +=
        input.code[i].expression.uses(input.index[1]) ? registers : 1;
  }
  return cost;
}

std::string settings_of(const Form& form, const Programs& programs, const Region& region) {
  const i64 piece_registers = ceil_div(programs.late.loaded_bytes, 4);
  const i64 batch = piece_registers <= 4 ? 4 : piece_registers <= 12 ? 2 : 1;
  std::vector<Setting> all = form.conv.settings(region);
  all.insert(all.end(), {{"Staged", programs.split.staged},
                         {"kChecksStaged", programs.split.narrowed},
                         {"kRowsPacked", form.rows_packed},
                         {"kChannelBlocks", form.channel_blocks()},
                         {"kTapRows", form.tap_rows()},
                         {"kSlabBytes", form.slab_bytes},
                         {"kSlabs", form.slabs()},
                         {"kPixels", form.pixels},
                         {"kTileWidth", kStripWidth},
                         {"kTileHeight", form.height()},
                         {"kPatchWidth", form.patch_width()},
                         {"kPatchHeight", form.patch_height()},
                         {"kPatchPitch", form.patch_pitch()},
                         {"kPatchStages", form.patch_stages},
                         {"kFiltersInRegisters", form.filters == Filters::Registers},
                         {"kFiltersStream", form.filters == Filters::Streamed},
                         {"kFilterBytes", form.filter_bytes()},
                         {"kFilterStages", std::max<i64>(form.filter_stages, 1)},
                         {"kFiltersAt", form.filters_at()},
                         {"kStagingAt", form.staging_at()},
                         {"kBarriersAt", form.barriers_at()},
                         {"kLoaderRegisters", form.loader_registers()},
                         {"kConsumerRegisters", form.consumer_registers()},
                         {"kBatch", batch},
                         {"kFetchesAhead", form.spare_registers() >= 40 + 2 * batch * piece_registers},
                         {"kLanesAlongPixels",
                          programs.late.store_width < std::min<i64>(programs.late_width / 2 + 1, 8)}});
  return settings(all);
}

Proposal propose(const Form& form, const Programs& programs, const Problem& problem) {
  constexpr std::array kFilterNames{"held", "resident", "streamed"};
  const Region& region = problem.region;
  KernelCall call{.header = "strip_conv.cuh",
                  .function = programs.input ? "strip_conv_computed" : "strip_conv",
                  .types = {settings_of(form, programs, region), programs.early.text, programs.late.text},
                  .arguments = {programs.input ? programs.input->arguments
                                               : input_map(form, region, aligned_pixels(region).value()),
                                arg::pointer(Address::packed(0)),
                                form.conv.tiles(form.height(), kStripWidth, form.channel_blocks()),
                                programs.early.arguments, programs.late.arguments, arg::fault_word()},
                  .grid = {min(form.tiles(), form.blocks(problem.target)), 1, 1},
                  .threads = static_cast<int>((2 + form.loaders()) * kWarpgroup),
                  .shared_bytes = form.shared_bytes()};
  if (programs.input) call.types.push_back(programs.input->text);
  const Dim input_guard =
      is_less(0, region.anchor->inputs[0].size()) * (programs.input ? programs.input->guard : 1);
  return {.name = fmt::format("strip-{}-n{}-slab{}-rows{}", kFilterNames.at(static_cast<int>(form.filters)),
                              form.pixels, form.slab_bytes, form.rows_packed),
          .estimated_seconds = estimate_seconds(form, problem),
          .guard = form.conv.coordinates_fit() * programs.early.guard * programs.late.guard * input_guard,
          .packed = {std::bind_front(pack_filters, form, is_code(programs.split.staged))},
          .calls = {std::move(call)}};
}

/// The model cannot tell close forms apart, so it offers the tuner ones that differ: for each way of packing
/// rows, the best with a short strip and with a tall one, and the best with filters in registers.
std::vector<Form> best_forms(const TiledConv& conv, const Programs& programs, const Problem& problem) {
  const std::optional<InputCost> computed = input_cost(programs, problem.region);
  const i64 most_packed = conv.row_dilation == 1 ? std::min<i64>(8, kProductRows / programs.late_width) : 1;
  // No instruction may need more registers than each thread has at launch, which is fewer with two loaders.
  const i64 most_pixels = computed ? 192 : 256;
  std::map<std::pair<i64, int>, std::pair<double, Form>> best_of_kind;
  for (i64 rows_packed = 1; rows_packed <= most_packed; rows_packed *= 2) {
    for (const i64 slab_bytes : {128, 64, 32}) {
      for (const Filters filters : {Filters::Registers, Filters::Resident, Filters::Streamed}) {
        for (i64 pixels = 32; pixels <= most_pixels; pixels += 16) {
          Form form{conv, computed, rows_packed, slab_bytes, pixels, filters};
          if (!fit(form, problem.target)) continue;
          const std::pair entry{estimate_seconds(form, problem), form};
          const int kind = filters == Filters::Registers ? 0 : pixels <= 144 ? 1 : 2;
          auto& best = best_of_kind.try_emplace({rows_packed, kind}, entry).first->second;
          if (entry.first < best.first) best = entry;
        }
      }
    }
  }
  std::vector<std::pair<double, Form>> ranked;
  ranked.reserve(best_of_kind.size());
  for (const auto& [kind, entry] : best_of_kind) ranked.push_back(entry);
  return cheapest(std::move(ranked), 6);
}

}  // namespace

std::vector<Proposal> strip_conv(const Problem& problem) {
  const Region& region = problem.region;
  const std::optional<TiledConv> conv = TiledConv::of(problem.anchor(), problem.target);
  if (!conv || !problem.target.has_wgmma() || !FilterReader::can_read(region)) return {};

  const std::optional<SplitEpilogue> split = split_epilogue(region.epilogue, 1);
  if (!split) return {};

  // Vectors have 16 bytes where they are staged, or else where they are stored.
  Programs programs{
      *split, std::max<i64>(16 / static_cast<i64>(bytes_of(split->staged)), full_width(split->late, 1))};
  programs.early = print_program(split->early, region, {});
  programs.late = print_channel_vectors(split->late, region, programs.late_width);
  if (!aligned_pixels(region))
    programs.input = print_channel_vectors(region.operands[0], region, 16 / conv->element_bytes());

  std::vector<Proposal> proposals;
  for (const Form& form : best_forms(*conv, programs, problem)) {
    proposals.push_back(propose(form, programs, problem));
  }
  return proposals;
}

}  // namespace kiln::cuda
