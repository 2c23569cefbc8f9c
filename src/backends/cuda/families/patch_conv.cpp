// Proposes forms of kernels/patch_conv.cuh.
#include <algorithm>

#include "backends/cuda/families/tiled_conv.h"

namespace kiln::cuda {
namespace {

constexpr i64 kTileWidth = 16;
constexpr i64 kSlabBytes = 32;
constexpr i64 kWarp = 32;
constexpr i64 kRegistersPerSm = 65536;

struct Form {
  TiledConv conv;
  i64 warp_channels, warp_rows;
  i64 channel_groups, row_groups;  ///< warps across the block's channels, and down its rows

  i64 threads() const { return channel_groups * row_groups * kWarp; }
  i64 channels() const { return channel_groups * warp_channels; }
  i64 channel_blocks() const { return ceil_div(conv.outputs, channels()); }
  i64 slabs() const { return ceil_div(conv.pixel_bytes(), kSlabBytes); }
  i64 height() const { return row_groups * warp_rows; }
  i64 patch_width() const { return kTileWidth + (conv.tap_columns - 1) * conv.column_dilation; }
  i64 patch_height() const { return height() + (conv.tap_rows - 1) * conv.row_dilation; }
  /// Half a round of the banks apart, so that writing both planes at once meets no conflict.
  i64 plane_bytes() const { return round_up(patch_width() * patch_height() * 16, 128) + 64; }
  i64 filter_bytes() const { return conv.tap_rows * conv.tap_columns * channels() * kSlabBytes; }
  i64 stage_bytes() const { return 2 * plane_bytes() + filter_bytes(); }
  Dim tiles() const { return conv.tile_count(height(), kTileWidth) * channel_blocks(); }

  /// For sums and taps, for pieces on their way where there is no cp.async, and for all else.
  i64 registers(const Target& target) const {
    const i64 in_flight = target.has_async_copy() ? 0 : 5 * ceil_div(stage_bytes(), 16 * threads());
    return warp_rows * warp_channels / (adds_halves(target) ? 4 : 2) + conv.tap_rows * warp_channels / 4 +
           in_flight + 64;
  }
  bool adds_halves(const Target& target) const { return target.half_sums && conv.dtype == DType::F16; }
  i64 blocks_per_sm(const Target& target) const {
    constexpr i64 kReservedBytes = 1024;
    if (2 * stage_bytes() > target.shared_bytes_per_block || registers(target) > 255) return 0;
    return std::clamp<i64>(std::min(target.shared_bytes_per_sm / (2 * stage_bytes() + kReservedBytes),
                                    kRegistersPerSm / (round_up(registers(target), 8) * threads())),
                           1, 4);
  }
};

double estimate_seconds(const Form& form, const Problem& problem) {
  const Target& target = problem.target;
  const auto real = [](i64 number) { return static_cast<double>(number); };
  // In the time of one mma instruction of one warp.
  const i64 fragments = form.warp_channels / 8;
  const i64 products = form.conv.tap_rows * form.warp_rows * fragments;
  const double shared_reads =
      real(form.warp_rows + form.conv.tap_rows - 1) + real(form.conv.tap_rows * fragments) / 2;
  const double slab = real(form.conv.tap_columns) * (real(products) + shared_reads) +
                      real(form.stage_bytes() / 4 / form.threads()) + 30;
  const double warp_tile = real(form.slabs()) * slab + 3 * real(form.warp_rows * fragments);

  const i64 tiles_per_sm = ceil_div(problem.typical_value(form.tiles()), target.sm_count);
  const i64 warps = form.threads() / kWarp;
  const i64 resident_warps = std::min(tiles_per_sm, form.blocks_per_sm(target)) * warps;
  const double busy = std::min(1.0, 0.4 + real(resident_warps) / 14);
  const double peak = target.narrow_flops * (target.has_wgmma() ? 0.85 : 1);
  const double working = real(tiles_per_sm * warps) * warp_tile * 4096 * target.sm_count / (peak * busy);
  const double moving = problem.estimate(0.8);
  return std::max(working, moving) + 0.2 * std::min(working, moving);
}

/// As [channel block, slab, tap column, tap row, fragment of 8 outputs, lane, two words].
Tensor pack_filters(const Form& form, const Region& region) {
  const FilterReader filter(region);
  const i64 warp_fragments = form.warp_channels / 8;
  Tensor packed = Tensor::zeros(DType::U8, {form.channel_blocks() * form.slabs() * form.filter_bytes()});
  std::byte* next = packed.elements<std::byte>().data();
  for (i64 stage = 0; stage < form.channel_blocks() * form.slabs(); ++stage) {
    for (i64 tap = 0; tap < form.conv.tap_columns * form.conv.tap_rows; ++tap) {
      for (i64 fragment = 0; fragment < form.channels() / 8; ++fragment) {
        const i64 warp_first =
            stage / form.slabs() * form.channels() + fragment / warp_fragments * form.warp_channels;
        for (i64 word = 0; word < 2 * kWarp; ++word, next += 4) {
          // Columns 2t and 2t + 1 of all of a warp's fragments, which one thread gets, are neighbouring
          // outputs.
          const i64 column = word / 8;
          const i64 output =
              warp_first + (column / 2 * warp_fragments + fragment % warp_fragments) * 2 + column % 2;
          const i64 byte = stage % form.slabs() * kSlabBytes + word % 2 * 16 + word / 2 % 4 * 4;
          filter.copy(next, output, tap % form.conv.tap_rows, tap / form.conv.tap_rows, byte, 4);
        }
      }
    }
  }
  return packed;
}

std::string settings_of(const Form& form, const ProgramCode& epilogue, const Problem& problem) {
  std::vector<Setting> all = form.conv.settings(problem.region);
  all.insert(all.end(), {{"kTapRows", form.conv.tap_rows},
                         {"kWarpChannels", form.warp_channels},
                         {"kWarpRows", form.warp_rows},
                         {"kChannelGroups", form.channel_groups},
                         {"kChannelBlocks", form.channel_blocks()},
                         {"kThreads", form.threads()},
                         {"kBlocksPerSm", form.blocks_per_sm(problem.target)},
                         {"kSlabBytes", kSlabBytes},
                         {"kSlabs", form.slabs()},
                         {"kTileWidth", kTileWidth},
                         {"kTileHeight", form.height()},
                         {"kPatchWidth", form.patch_width()},
                         {"kPatchHeight", form.patch_height()},
                         {"kPlaneBytes", form.plane_bytes()},
                         {"kFilterBytes", form.filter_bytes()},
                         {"kStageBytes", form.stage_bytes()},
                         {"kHalfSums", form.adds_halves(problem.target)},
                         {"kBatch", std::min<i64>(2 * form.warp_rows, epilogue.loaded_bytes <= 64 ? 8 : 4)}});
  return settings(all);
}

/// The kernel's first argument and what it assumes; with text, if the input comes through its program.
ProgramCode input_code(const TiledConv& conv, const Region& region) {
  const std::optional<Strided> array = aligned_pixels(region);
  if (!array) {
    ProgramCode code = print_channel_vectors(region.operands[0], region, 16 / conv.element_bytes());
    code.guard *= is_less(0, product(region.operands[0].shape));
    return code;
  }
  const Shape& strides = array->strides;
  return {.arguments = arg::structure({arg::pointer(Address::of(region, *array)), arg::int64(strides[0]),
                                       arg::int64(strides[2]), arg::int32(strides[3])}),
          .guard = is_less(strides[3], kMaxNarrowIndex)};
}

}  // namespace

std::vector<Proposal> patch_conv(const Problem& problem) {
  constexpr std::size_t kMostForms = 5;
  const Region& region = problem.region;
  const Target& target = problem.target;
  const std::optional<TiledConv> conv = TiledConv::of(problem.anchor(), target);
  if (!conv || !FilterReader::can_read(region)) return {};

  std::vector<std::pair<double, Form>> ranked;
  const i64 warp_channels = conv->outputs <= 8 ? 8 : conv->outputs <= 16 ? 16 : 32;
  for (const i64 warp_rows : {8, 4, 2}) {
    for (const i64 warps : {8, 4}) {
      for (i64 channel_groups = 1; channel_groups <= std::min<i64>(4, ceil_div(conv->outputs, warp_channels));
           channel_groups *= 2) {
        const Form form{*conv, warp_channels, warp_rows, channel_groups, warps / channel_groups};
        if (form.blocks_per_sm(target) > 0) ranked.emplace_back(estimate_seconds(form, problem), form);
      }
    }
  }

  const ProgramCode input = input_code(*conv, region);
  const ProgramCode epilogue = print_channel_vectors(region.epilogue, region, warp_channels / 4);
  std::vector<Proposal> proposals;
  for (const Form& form : cheapest(std::move(ranked), kMostForms)) {
    KernelCall call{.header = "patch_conv.cuh",
                    .function = input.text.empty() ? "patch_conv" : "patch_conv_computed",
                    .types = {settings_of(form, epilogue, problem), epilogue.text},
                    .arguments = {input.arguments, arg::pointer(Address::packed(0)),
                                  conv->tiles(form.height(), kTileWidth, form.channel_blocks()),
                                  epilogue.arguments, arg::fault_word()},
                    .grid = {min(form.tiles(), form.blocks_per_sm(target) * target.sm_count), 1, 1},
                    .threads = static_cast<int>(form.threads()),
                    .shared_bytes = 2 * form.stage_bytes()};
    if (!input.text.empty()) call.types.push_back(input.text);
    proposals.push_back(
        {.name = fmt::format("patch-{}x{}-warps{}", form.height(), form.channels(), form.threads() / kWarp),
         .estimated_seconds = estimate_seconds(form, problem),
         .guard = conv->coordinates_fit() * input.guard * epilogue.guard,
         .packed = {[form](const Region& loaded) { return pack_filters(form, loaded); }},
         .calls = {std::move(call)}});
  }
  return proposals;
}

}  // namespace kiln::cuda
