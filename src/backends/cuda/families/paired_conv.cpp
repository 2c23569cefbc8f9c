// The family of paired convolutions: kernels/paired_conv.cuh, or else a kernel for each.
#include <algorithm>

#include "backends/cuda/families/conv_pair.h"
#include "backends/cuda/families/halves.h"
#include "backends/cuda/families/patch_form.h"

namespace kiln::cuda {
namespace {

/// A region for each convolution, with an array between them.
struct Halves {
  explicit Halves(const Region& pair) : convs(*pair.anchor), between(between_convs(pair)), first(pair) {
    middle = add_scratch_array(first, convs.middle.types[0], pixel_layout(convs.second, 0));
    second = first;
    first.anchor = &convs.first;
    first.operands.resize(2);
    first.epilogue = storing(between, middle);
    second.anchor = &convs.second;
    second.operands = {loading(second, middle, between.shape), pair.operands[2]};
  }

  ConvPair convs;
  Program between;
  Region first, second;
  Strided middle;
};

std::vector<Proposal> convs_apart(const Problem& problem) {
  const Halves halves(problem.region);
  std::vector<Proposal> proposals = one_after_the_other(problem, halves);
  for (Proposal& proposal : proposals) move_to_workspace(proposal, halves.first, halves.middle);
  return proposals;
}

struct PairForm {
  PatchForm first, second;

  BlockSize block(const Target& target) const {
    return {first.threads(), std::max(first.registers(target), second.registers(target)) + 8,
            2 * first.stage_bytes() + second.slabs() * second.stage_bytes()};
  }
  double estimate_seconds(const Problem& problem) const {
    return estimate_patches(problem, block(problem.target), second.tiles(),
                            first.warp_time() + second.warp_time());
  }
};

std::vector<PairForm> best_forms(const TiledConv& first, const TiledConv& second, const Problem& problem) {
  constexpr i64 kMostWarpRows = 8;
  std::vector<std::pair<double, PairForm>> ranked;
  for (const i64 height : {64, 32, 16, 8}) {
    for (const i64 warps : {8, 4}) {
      const auto form_of = [&](const TiledConv& conv) {
        const i64 groups = ceil_div(conv.outputs, PatchForm::warp_channels(conv));
        return PatchForm{conv,           height * groups / warps, groups,
                         warps / groups, second.halo_rows(),      second.halo_columns()};
      };
      const PairForm form{form_of(first), form_of(second)};
      const i64 most_rows = std::max(form.first.warp_rows, form.second.warp_rows);
      if (most_rows <= kMostWarpRows && form.second.tile_height() >= height / 2 &&
          form.block(problem.target).per_sm(problem.target) > 0)
        ranked.emplace_back(form.estimate_seconds(problem), form);
    }
  }
  return cheapest(std::move(ranked), 4);
}

/// A device::ConvTiles for the two as one convolution.
Argument tiles_of(const PairForm& form, const ConvPair& convs) {
  const Shape& outer = convs.first.attrs.dims("before");
  const Shape& inner = convs.second.attrs.dims("before");
  Node both = convs.second;
  both.inputs[0] = convs.first.inputs[0];
  both.attrs.set({"before", Shape{outer[0] + inner[0], outer[1] + inner[1]}});
  TiledConv whole = form.second.conv;
  whole.node = &both;
  return whole.tiles(form.second.tile_height(), form.second.tile_width(), 1);
}

std::vector<Proposal> convs_together(const Problem& problem) {
  const Target& target = problem.target;
  Halves halves(problem.region);
  halves.second.operands[0] = halves.between;
  if (!FilterReader::can_read(halves.first) || !FilterReader::can_read(halves.second)) return {};
  const TiledConv first = TiledConv::of(halves.convs.first, target).value();
  const TiledConv second = TiledConv::of(halves.convs.second, target).value();

  const ProgramCode input = patch_input(first, halves.first);
  const ProgramCode between =
      print_channel_vectors(halves.between, halves.first, PatchForm::warp_channels(first) / 4);
  const ProgramCode epilogue =
      print_channel_vectors(halves.second.epilogue, halves.second, PatchForm::warp_channels(second) / 4);
  const Shape& picture = halves.between.shape;
  const Shape& padding = halves.convs.second.attrs.dims("before");
  const Argument middle = arg::structure(
      {arg::int32(picture[2]), arg::int32(picture[3]), arg::int32(padding[0]), arg::int32(padding[1])});
  const Dim guard = first.coordinates_fit() * second.coordinates_fit() * is_less(0, picture[2] * picture[3]) *
                    input.guard * between.guard * epilogue.guard;

  std::vector<Proposal> proposals;
  for (const PairForm& form : best_forms(first, second, problem)) {
    const BlockSize block = form.block(target);
    KernelCall call{
        .header = "paired_conv.cuh",
        .function = "paired_conv",
        .types = {form.first.settings({halves.first, problem.typical, target}, between, block.per_sm(target)),
                  form.second.settings({halves.second, problem.typical, target}, epilogue,
                                       block.per_sm(target)),
                  between.text, epilogue.text},
        .arguments = {input.arguments, arg::pointer(Address::packed(0)), arg::pointer(Address::packed(1)),
                      tiles_of(form, halves.convs), middle, between.arguments, epilogue.arguments,
                      arg::fault_word()},
        .grid = {min(form.second.tiles(), block.per_sm(target) * target.sm_count), 1, 1},
        .threads = static_cast<int>(block.threads),
        .shared_bytes = block.shared_bytes};
    if (!input.text.empty()) call.types.push_back(input.text);
    proposals.push_back(
        {.name = fmt::format("paired-{}-warps{}", form.first.height(), block.threads / PatchForm::kWarp),
         .estimated_seconds = form.estimate_seconds(problem),
         .guard = guard,
         .packed = {packer_of_half(std::bind_front(&PatchForm::pack_filters, form.first), &Halves::first),
                    packer_of_half(std::bind_front(&PatchForm::pack_filters, form.second), &Halves::second)},
         .calls = {std::move(call)}});
  }
  return proposals;
}

OperandNeed need(const Node& pair, int operand, const Target& target) {
  if (operand > 2) return {};
  const ConvPair convs(pair);
  const Node& conv = operand == 2 ? convs.second : convs.first;
  return family_of(&conv, target)->need(conv, std::min(operand, 1), target);
}

const FamilyRegistration kPairs(
    {.op = &kPairedConv,
     .need = need,
     .result_order = channels_last,
     .is_batched = [](int operand) { return operand == 0 || operand > 2; },  // all but the filters
     .tactics = {convs_apart, convs_together}});

}  // namespace
}  // namespace kiln::cuda
