#include "backends/cpu/tactics/conv.h"

#include "backends/cpu/tactics/depthwise.h"

namespace kiln::cpu {
namespace {

/// The direct kernel reads so few channels as well from planes, which saves converting a picture.
constexpr i64 kMostPlanarChannels = 4;

OperandNeed need(const Node& node, int operand) {
  const Value value = node.inputs[operand];
  if (operand == 1 || (value.dim(1).bounds().high <= kMostPlanarChannels && !is_depthwise(node))) {
    return any_array(value);
  }
  return contiguous_along_last(value, channels_last(node));
}

Choice choose(const Region& region, const Bindings& typical) {
  if (is_depthwise(*region.anchor)) return depthwise_conv();
  return winograd_pays(region, typical) ? winograd_conv() : direct_conv(region, typical);
}

}  // namespace

const Tactic kConvTactic{.takes = computes_in_f32,
                         .need = need,
                         .result_order = channels_last,
                         .choose = choose,
                         .needs_f32 = true};

}  // namespace kiln::cpu
