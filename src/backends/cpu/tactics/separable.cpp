#include "backends/cpu/tactics/separable.h"

#include <cmath>
#include <utility>

#include "backends/cpu/simd/elementwise.h"
#include "backends/cpu/tactics/depthwise.h"
#include "backends/cpu/tactics/panels.h"
#include "passes/match.h"

namespace kiln::cpu {
namespace {

/// In floats: a smaller image stays in cache anyway, and larger weights would not between one line and the
/// next.
constexpr i64 kLeastImage = 128 << 10;
constexpr i64 kMostWeights = 16 << 10;

const Window kPointwise{{1, 1}, {1, 1}, {0, 0}, {0, 0}};

std::vector<Type> infer_separable(const Node& node) {
  const Window window = Window::of(node);
  const Value x = node.inputs.at(0);
  const Value filter = node.inputs.at(1);
  return {{DType::F32,
           {x.dim(0), filter.dim(0), window.positions(0, x.dim(2), filter.dim(2)),
            window.positions(1, x.dim(3), filter.dim(3))}}};
}

std::vector<Value> define_separable(Builder& b, const Node& node) {
  const Value biased = b.add(b.conv(node.inputs[0], node.inputs[2], kPointwise), node.inputs[3]);
  Value between = b.clamp(biased, node.attrs.real("low"), node.attrs.real("high"));
  if (node.attrs.flag("silu")) between = b.mul(between, b.sigmoid(between));
  return {b.conv(between, node.inputs[1], Window::of(node), node.attrs.integer("groups"))};
}

const OpRegistration kOwnOps{&kSeparableConv};

class SeparableKernel : public HostKernel {
 public:
  SeparableKernel(const Region& region, const Bindings& typical)
      : shape_(region),
        panels_(region.operands[2].shape[1].value(), region.operands[2].shape[0].value()),
        pointwise_(allocate_floats(panels_.size())),
        depthwise_(allocate_floats(product(region.operands[1].shape).value())),
        bias_(array_of(region, 3)),
        limits_{.low = static_cast<f32>(region.anchor->attrs.real("low")),
                .high = static_cast<f32>(region.anchor->attrs.real("high"))},
        activation_(region.anchor->attrs.flag("silu") ? simd::silu_loop() : nullptr),
        epilogue_(region.epilogue, pixels_by_channels(region), typical) {
    const auto strides_of = [&](int operand) { return evaluate(array_of(region, operand).strides); };
    pack_channel_filter(depthwise_.elements<f32>().data(), weights_of(region, 1),
                        evaluate(region.operands[1].shape), strides_of(1));
    panels_.pack(pointwise_.elements<f32>().data(), {0, panels_.depth()}, weights_of(region, 2),
                 {strides_of(2)[1], strides_of(2)[0]});
  }

  Task bind(const Bindings& sizes) const override {
    // The image between has strides that make the offset of a line its number.
    const Sliding input = shape_.bind(sizes);
    Sliding between = input;
    between.channels = panels_.columns();
    between.input.strides[0] = input.axes[0].size;
    between.axes[0].input_stride = 1;
    between.axes[1].input_stride = between.channels;
    const auto pixels_between = static_cast<double>(input.batch * input.axes[0].size * input.axes[1].size);
    const double cycles =
        sliding_cycles(between) + product_cycles(pixels_between * static_cast<double>(panels_.size()));

    return [=, this, bias = Array(bias_, sizes),
            epilogue = BoundEpilogue(epilogue_, sizes)](const Call& call) {
      parallel_for(between.pixels(), cycles + epilogue.cycles(), [&](Range pixels) {
        const SlidingAxis& down = input.axes[0];
        const i64 line_size = input.axes[1].size * between.channels;
        const i64 ring_lines = (down.taps - 1) * down.dilation + 1;
        const Scratch ring(ring_lines * line_size * sizeof(f32));
        const Scratch numbers(ring_lines * sizeof(i64));
        auto* const held = reinterpret_cast<i64*>(numbers.data());
        std::fill_n(held, ring_lines, -1);
        const auto line_at = [&](i64 line) {
          f32* place = ring.floats() + line % ring_lines * line_size;
          if (std::exchange(held[line % ring_lines], line) != line)
            compute_line(input, call, line, bias.floats(call), place);
          return place;
        };
        TileWriter writer(epilogue, call);
        slide(between, {simd::TapCombiner::WeightedSum, depthwise_.elements<f32>().data(), between.channels},
              pixels, writer, std::cref(line_at));
      });
    };
  }

 private:
  void compute_line(const Sliding& input, const Call& call, i64 line, const f32* bias, f32* place) const {
    constexpr i64 kPixelsTogether = 48;
    const SlidingAxis& down = input.axes[0];
    const SlidingAxis& across = input.axes[1];
    const f32* source = input.input.floats(call) + line / down.size * input.input.strides[0] +
                        line % down.size * down.input_stride;
    simd::Output output = limits_;
    output.pitch = panels_.columns();
    output.bias = bias;
    for_each_piece({0, across.size}, kPixelsTogether, [&](Range pixels) {
      output.data = place + pixels.begin * output.pitch;
      panels_.multiply({.data = source + pixels.begin * across.input_stride,
                        .pitch = across.input_stride,
                        .streams = true},
                       pixels.size(), pointwise_.elements<f32>().data(), output);
      if (activation_) activation_(output.data, output.data, nullptr, nullptr, pixels.size() * output.pitch);
    });
  }

  SlidingShape shape_;
  Panels panels_;
  Tensor pointwise_, depthwise_;
  Strided bias_;
  simd::Output limits_;
  MapLoop activation_;
  Epilogue epilogue_;
};

bool has_f32_weights(const Node& conv) {
  return conv.inputs[1].made_by(ops::kConstant) && conv.inputs[1].dtype() == DType::F32 &&
         conv.inputs[1].size() != 0 && conv.result().dtype() == DType::F32 && conv.result().rank() == 4;
}

OperandNeed need(const Node& node, int operand) {
  const Value value = node.inputs[operand];
  return operand == 0 || operand == 3 ? contiguous_along_last(value, channels_last(node)) : any_array(value);
}

}  // namespace

constinit const OpDef kSeparableConv{"cpu_separable_conv", OpClass::Named, infer_separable, define_separable};

const Tactic kSeparableConvTactic{
    .need = need,
    .result_order = channels_last,
    .choose = [](const Region&, const Bindings&) { return choice_of<SeparableKernel>("conv separable"); },
};

passes::Replacement fuse_separable_conv(passes::Rewriter& rw, const Node& node) {
  if (!node.is(ops::kConv) || !is_depthwise(node) || !has_f32_weights(node)) return {};
  Value value = node.inputs[0];
  if (value.size().bounds().high < kLeastImage || rw.uses(value) != 1) return {};

  // Steps back over `op` if that is the only reader of its first operand, and gives the second.
  const auto peel = [&](const OpDef& op, int readers, const auto& accepts) {
    const Node* maker = value.made_by(op);
    if (!maker || rw.uses(maker->inputs[0]) != readers || !accepts(maker->inputs[1])) return Value();
    value = maker->inputs[0];
    return maker->inputs[1];
  };
  const auto is_gate = [&](Value gate) {
    return rw.uses(gate) == 1 && passes::operand_of(gate, ops::kSigmoid) == value.node->inputs[0];
  };
  const auto is_limit = [](Value limit) { return !std::isnan(passes::splat(limit).value_or(NAN)); };
  const Shape per_channel{1, value.dim(1), 1, 1};
  const auto is_bias = [&](Value bias) { return passes::unbroadcast(bias).shape() == per_channel; };
  const Value gate = peel(ops::kMul, 2, is_gate);
  const Value high = peel(ops::kMin, 1, is_limit);
  const Value low = peel(ops::kMax, 1, is_limit);
  const Value bias = peel(ops::kAdd, 1, is_bias);

  const Node* first = value.made_by(ops::kConv);
  if (!first || !has_f32_weights(*first) || Window::of(*first).attrs() != kPointwise.attrs()) return {};
  const Value x = first->inputs[0];
  const Value weights = first->inputs[1];
  if (weights.shape() != Shape{value.dim(1), x.dim(1), 1, 1} || weights.size().value() > kMostWeights)
    return {};
  const Attrs attrs = node.attrs.with({"low", low ? *passes::splat(low) : -HUGE_VAL})
                          .with({"high", high ? *passes::splat(high) : HUGE_VAL})
                          .with({"silu", static_cast<bool>(gate)});
  const Value shift =
      bias ? passes::unbroadcast(bias) : rw.constant(Tensor::zeros(DType::F32, evaluate(per_channel)));
  return rw.emit(kSeparableConv, {x, node.inputs[1], weights, shift}, attrs).result();
}

}  // namespace kiln::cpu
