// Proposes forms of kernels/patch_conv.cuh.
#include <algorithm>

#include "backends/cuda/families/patch_form.h"

namespace kiln::cuda {
namespace {

BlockSize block_of(const PatchForm& form, const Target& target) {
  return {form.threads(), form.registers(target), 2 * form.stage_bytes()};
}

double estimate_seconds(const PatchForm& form, const Problem& problem) {
  return estimate_patches(problem, block_of(form, problem.target), form.tiles(), form.warp_time());
}

/// Only a short program hides under the products. A long one is repeated for every halo, by few warps.
double seconds_for_input(const PatchForm& form, const ProgramCode& input, const Problem& problem) {
  constexpr i64 kHiddenInstructions = 64;
  constexpr double kShareOfPeak = 0.125;
  const i64 vectors =
      2 * form.slabs() * form.patch_width() * form.patch_height() * problem.typical_value(form.tiles());
  return static_cast<double>(vectors) *
         static_cast<double>(std::max<i64>(input.instructions - kHiddenInstructions, 0)) /
         (kShareOfPeak * problem.target.f32_flops);
}

std::vector<PatchForm> best_forms(const TiledConv& conv, const Problem& problem) {
  const i64 most_groups = std::min<i64>(4, ceil_div(conv.outputs, PatchForm::warp_channels(conv)));
  std::vector<std::pair<double, PatchForm>> ranked;
  for (const i64 warp_rows : {8, 4, 2}) {
    for (const i64 warps : {8, 4}) {
      for (i64 channel_groups = 1; channel_groups <= most_groups; channel_groups *= 2) {
        const PatchForm form{conv, warp_rows, channel_groups, warps / channel_groups};
        if (block_of(form, problem.target).per_sm(problem.target) > 0)
          ranked.emplace_back(estimate_seconds(form, problem), form);
      }
    }
  }
  return cheapest(std::move(ranked), 5);
}

}  // namespace

std::vector<Proposal> patch_conv(const Problem& problem) {
  const Region& region = problem.region;
  const Target& target = problem.target;
  const std::optional<TiledConv> conv = TiledConv::of(problem.anchor(), target);
  if (!conv || !FilterReader::can_read(region)) return {};

  const ProgramCode input = patch_input(*conv, region);
  const ProgramCode epilogue =
      print_channel_vectors(region.epilogue, region, PatchForm::warp_channels(*conv) / 4);
  std::vector<Proposal> proposals;
  for (const PatchForm& form : best_forms(*conv, problem)) {
    const BlockSize block = block_of(form, target);
    KernelCall call{.header = "patch_conv.cuh",
                    .function = "patch_conv",
                    .types = {form.settings(problem, epilogue, block.per_sm(target)), epilogue.text},
                    .arguments = {input.arguments, arg::pointer(Address::packed(0)),
                                  conv->tiles(form.tile_height(), form.tile_width(), form.channel_blocks()),
                                  epilogue.arguments, arg::fault_word()},
                    .grid = {min(form.tiles(), block.per_sm(target) * target.sm_count), 1, 1},
                    .threads = static_cast<int>(block.threads),
                    .shared_bytes = block.shared_bytes};
    if (!input.text.empty()) call.types.push_back(input.text);
    proposals.push_back(
        {.name = fmt::format("patch-{}x{}-warps{}", form.height(), form.channels(),
                             block.threads / PatchForm::kWarp),
         .estimated_seconds = estimate_seconds(form, problem) + seconds_for_input(form, input, problem),
         .guard = conv->coordinates_fit() * input.guard * epilogue.guard,
         .packed = {[form](const Region& loaded) { return form.pack_filters(loaded); }},
         .calls = {std::move(call)}});
  }
  return proposals;
}

}  // namespace kiln::cuda
