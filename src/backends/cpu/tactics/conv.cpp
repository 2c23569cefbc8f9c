#include "backends/cpu/tactics/conv.h"

#include "backends/cpu/tactics/depthwise.h"

namespace kiln::cpu {
namespace {

/// The direct kernel reads so few channels as well from planes, which saves converting a picture.
constexpr i64 kMostPlanarChannels = 4;

bool is_pointwise(const Node& conv) {
  const Window window = Window::of(conv);
  const Shape none(window.strides.size(), 0);
  return conv.attrs.integer("groups") == 1 && product(std::span(conv.inputs[1].shape()).subspan(2)) == 1 &&
         window.strides == Extents(none.size(), 1) && window.before == none && window.after == none;
}

OperandNeed need(const Node& node, int operand) {
  const Value value = node.inputs[operand];
  if (operand == 1 || (value.dim(1).bounds().high <= kMostPlanarChannels && !is_depthwise(node))) {
    return any_array(value);
  }
  OperandNeed pixels = contiguous_along_last(value, channels_last(node));
  pixels.may_compute = is_pointwise(node);
  return pixels;
}

/// Whether it has one group and constant filters, and reads an array whose channels are neighbours.
bool is_plain_conv(const Region& region) {
  return region.anchor->attrs.integer("groups") == 1 && weights_of(region, 1) && !computes_input(region) &&
         array_of(region, 0).strides[1] == 1;
}

Choice choose(const Region& region, const Bindings& typical) {
  if (is_depthwise(*region.anchor)) return depthwise_conv();
  if (is_plain_conv(region)) {
    if (winograd_pays(region, typical)) return winograd_conv();
    if (taps_pay(region, typical)) return conv_by_taps();
  }
  return direct_conv(region, typical);
}

}  // namespace

bool computes_input(const Region& region) {
  const std::optional<Strided> array = region.operands[0].as_array();
  return !array || !need(*region.anchor, 0).accepts(*array);
}

const Tactic kConvTactic{.takes = computes_in_f32,
                         .need = need,
                         .result_order = channels_last,
                         .choose = choose,
                         .needs_f32 = true};

}  // namespace kiln::cpu
