// The family of convolutions that run on tensor cores. Their activations are channels-last.
#include <algorithm>

#include "backends/cuda/families/conv_rules.h"
#include "backends/cuda/families/plain_product.h"
#include "backends/cuda/families/tiled_conv.h"
#include "backends/cuda/libraries/library_tactic.h"
#include "backends/cuda/products/tactics.h"
#include "compiler/boundaries.h"
#include "ir/ops.h"

namespace kiln::cuda {
namespace {

/// Whether a few views and elementwise ops make `value` from the graph's inputs.
bool is_near_inputs(Value value, int& budget) {
  const Node& node = *value.node;
  if (--budget < 0 || is_anchor(node) || node.op->op_class == OpClass::Control) return false;
  return std::ranges::all_of(node.inputs, [&](Value input) { return is_near_inputs(input, budget); });
}

/// A first layer reads the caller's picture where it lies, and converts it on the way to shared memory.
bool computes_its_input(const Node& conv, const Target& target) {
  constexpr i64 kMostChannels = 16;
  int budget = 48;
  const std::optional<TiledConv> tiled = TiledConv::of(conv, target);
  return tiled && tiled->inputs <= kMostChannels && conv.inputs[1].made_by(ops::kConstant) &&
         is_near_inputs(conv.inputs[0], budget);
}

OperandNeed need(const Node& conv, int operand, const Target& target) {
  if (operand == 0 && computes_its_input(conv, target)) return {};
  const Type& type = conv.inputs[operand].type();
  const i64 piece = kBufferAlignment / static_cast<i64>(bytes_of(type.dtype));
  const bool packed_by_tactics = operand == 1 && conv.inputs[1].made_by(ops::kConstant);
  return {true, [=](const Strided& array) { return packed_by_tactics || are_aligned_pixels(array, type); },
          channels_last(conv), piece};
}

const FamilyRegistration kDenseConv({
    .op = &ops::kConv,
    .takes = suits_tensor_cores,
    .rules = {strides_to_channels, absorb_upsampling},
    .need = need,
    .result_order = channels_last,
    .tactics = {plain_conv, strip_conv, patch_conv, wgmma_product, mma_product, few_rows_product, cudnn_conv},
});

}  // namespace
}  // namespace kiln::cuda
