#include "backends/cuda/families/patch_form.h"

#include <algorithm>

namespace kiln::cuda {
namespace {

double real(i64 number) { return static_cast<double>(number); }

bool adds_halves(const TiledConv& conv, const Target& target) {
  return target.half_sums && conv.dtype == DType::F16;
}

}  // namespace

// For sums and taps, for the patch's addresses, for pieces on their way where there is no cp.async, and for
// all else.
i64 PatchForm::registers(const Target& target) const {
  const i64 addresses = 2 * ceil_div(2 * patch_width() * patch_height(), threads());
  const i64 in_flight = target.has_async_copy() ? 0 : 5 * ceil_div(stage_bytes(), 16 * threads());
  return warp_rows * warp_channels() / (adds_halves(conv, target) ? 4 : 2) +
         conv.tap_rows * warp_channels() / 4 + addresses + in_flight + 58;
}

double PatchForm::warp_time() const {
  const i64 fragments = warp_channels() / 8;
  const i64 products = conv.tap_rows * warp_rows * fragments;
  const double shared_reads = real(warp_rows + conv.tap_rows - 1) + real(conv.tap_rows * fragments) / 2;
  const double slab =
      real(conv.tap_columns) * (real(products) + shared_reads) + real(stage_bytes() / 4 / threads()) + 30;
  return real(slabs()) * slab + 3 * real(warp_rows * fragments);
}

Tensor PatchForm::pack_filters(const Region& region) const {
  const FilterReader filter(region);
  const i64 warp_fragments = warp_channels() / 8;
  Tensor packed = Tensor::zeros(DType::U8, {channel_blocks() * slabs() * filter_bytes()});
  std::byte* next = packed.elements<std::byte>().data();
  for (i64 stage = 0; stage < channel_blocks() * slabs(); ++stage) {
    for (i64 tap = 0; tap < conv.tap_columns * conv.tap_rows; ++tap) {
      for (i64 fragment = 0; fragment < channels() / 8; ++fragment) {
        const i64 warp_first = stage / slabs() * channels() + fragment / warp_fragments * warp_channels();
        for (i64 word = 0; word < 2 * kWarp; ++word, next += 4) {
          // Columns 2t and 2t + 1 of all of a warp's fragments, which one thread gets, are neighbouring
          // outputs.
          const i64 column = word / 8;
          const i64 output =
              warp_first + (column / 2 * warp_fragments + fragment % warp_fragments) * 2 + column % 2;
          const i64 byte = stage % slabs() * kSlabBytes + word % 2 * 16 + word / 2 % 4 * 4;
          filter.copy(next, output, tap % conv.tap_rows, tap / conv.tap_rows, byte, 4);
        }
      }
    }
  }
  return packed;
}

std::string PatchForm::settings(const Problem& problem, const ProgramCode& results, i64 blocks_per_sm) const {
  std::vector<Setting> all = conv.settings(problem.region);
  all.insert(all.end(), {{"kTapRows", conv.tap_rows},
                         {"kWarpChannels", warp_channels()},
                         {"kWarpRows", warp_rows},
                         {"kChannelGroups", channel_groups},
                         {"kChannelBlocks", channel_blocks()},
                         {"kThreads", threads()},
                         {"kBlocksPerSm", blocks_per_sm},
                         {"kSlabBytes", kSlabBytes},
                         {"kSlabs", slabs()},
                         {"kTileWidth", tile_width()},
                         {"kTileHeight", tile_height()},
                         {"kTileIsTrimmed", dropped_rows + dropped_columns > 0},
                         {"kPatchWidth", patch_width()},
                         {"kPatchHeight", patch_height()},
                         {"kPlaneBytes", plane_bytes()},
                         {"kFilterBytes", filter_bytes()},
                         {"kStageBytes", stage_bytes()},
                         {"kHalfSums", adds_halves(conv, problem.target)},
                         {"kBatch", std::min<i64>(2 * warp_rows, results.loaded_bytes <= 64 ? 8 : 4)}});
  return cuda::settings(all);
}

i64 BlockSize::per_sm(const Target& target) const {
  constexpr i64 kRegistersPerSm = 65536;
  constexpr i64 kReservedBytes = 1024;
  if (shared_bytes > target.shared_bytes_per_block || registers > 255) return 0;
  return std::clamp<i64>(std::min(target.shared_bytes_per_sm / (shared_bytes + kReservedBytes),
                                  kRegistersPerSm / (round_up(registers, 8) * threads)),
                         1, 4);
}

double estimate_patches(const Problem& problem, const BlockSize& block, const Dim& tiles, double warp_time) {
  const Target& target = problem.target;
  const i64 tiles_per_sm = ceil_div(problem.typical_value(tiles), target.sm_count);
  const i64 warps = block.threads / PatchForm::kWarp;
  const i64 resident_warps = std::min(tiles_per_sm, block.per_sm(target)) * warps;
  const double busy = std::min(1.0, 0.4 + real(resident_warps) / 14);
  const double peak = target.narrow_flops * (target.has_wgmma() ? 0.85 : 1);
  const double working = real(tiles_per_sm * warps) * warp_time * 4096 * target.sm_count / (peak * busy);
  const double moving = problem.estimate(0.8);
  return std::max(working, moving) + 0.2 * std::min(working, moving);
}

ProgramCode patch_input(const TiledConv& conv, const Region& region) {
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

}  // namespace kiln::cuda
