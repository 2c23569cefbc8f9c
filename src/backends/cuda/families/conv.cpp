// The family of convolutions that run on tensor cores. Their activations are channels-last.
#include "backends/cuda/families/conv_rules.h"
#include "backends/cuda/families/plain_product.h"
#include "backends/cuda/families/tiled_conv.h"
#include "backends/cuda/families/workspace_arrays.h"
#include "backends/cuda/libraries/library_tactic.h"
#include "backends/cuda/products/fused_ops.h"
#include "backends/cuda/products/product.h"
#include "backends/cuda/products/tactics.h"
#include "ir/ops.h"

namespace kiln::cuda {
namespace {

/// The tiled kernels read each pixel once for all taps, so they can afford to convert, pad or gate it on the
/// way. A first layer reads the caller's picture where it lies.
bool may_compute_input(const Node& conv, const Target& target) {
  constexpr i64 kFewChannels = 16;
  const std::optional<TiledConv> tiled = TiledConv::of(conv, target);
  return tiled && conv.inputs[1].made_by(ops::kConstant) &&
         (tiled->tap_rows * tiled->tap_columns > 1 || tiled->inputs <= kFewChannels);
}

OperandNeed need(const Node& conv, int operand, const Target& target) {
  const Type& type = conv.inputs[operand].type();
  const bool packed_by_tactics = operand == 1 && conv.inputs[1].made_by(ops::kConstant);
  const Layout layout = pixel_layout(conv, operand);
  return {
      .in_memory = true,
      .accepts = [=](const Strided& array) { return packed_by_tactics || are_aligned_pixels(array, type); },
      .order = layout.order,
      .pitch_multiple = layout.pitch_multiple,
      .may_compute = operand == 0 && may_compute_input(conv, target)};
}

/// Whether computing the input inside the convolution pays is left to the tuner.
std::vector<Proposal> conv_of_stored_input(const Problem& problem) {
  if (aligned_pixels(problem.region)) return {};
  return with_stored_operand(problem, pixel_layout(problem.anchor(), 0),
                             {strip_conv, patch_conv, wgmma_product, mma_product});
}

const FamilyRegistration kDenseConv({
    .op = &ops::kConv,
    .takes = runs_on_tensor_cores,
    .rules = {take_in_squeeze, take_in_gate, strides_to_channels, volume_as_pictures, absorb_upsampling},
    .need = need,
    .result_order = channels_last,
    .tactics = {plain_conv, strip_conv, patch_conv, wgmma_product, mma_product, few_rows_product, cudnn_conv,
                conv_of_stored_input, product_then_map},
});

}  // namespace
}  // namespace kiln::cuda
