// Depthwise convolution and pooling.
#include "backends/cpu/tactics/depthwise.h"

#include "backends/cpu/simd/copy.h"
#include "backends/cpu/tactics/conv.h"
#include "backends/cpu/tactics/panels.h"

namespace kiln::cpu {
namespace {

using simd::TapCombiner;

constexpr i64 kTileElements = 4096;
/// The inner loop takes this many pixels at once.
constexpr i64 kPixelsTogether = 8;

struct ChannelFilter {
  TapCombiner combiner;
  const f32* weights;  ///< a row of channels for each tap
  i64 weights_pitch;
};

void slide(const Sliding& sliding, const ChannelFilter& filter, Range pixels, const f32* input,
           TileWriter& writer) {
  const SlidingAxis& last = sliding.axes.back();
  const Range channels{0, sliding.channels};
  const i64 outer_taps = sliding.taps() / last.taps;
  const i64 tile_pixels = round_up(ceil_div(kTileElements, channels.size()), kPixelsTogether);
  const Scratch tile(std::min(tile_pixels, last.positions) * channels.size() * sizeof(f32));
  const Scratch line_memory(outer_taps * sizeof(simd::TapLine));
  auto* const lines = reinterpret_cast<simd::TapLine*>(line_memory.data());

  sliding.for_each_line(pixels, [&](i64 line, Range positions) {
    simd::TapLine* lines_end = lines;
    for (i64 outer = 0; outer < outer_taps; ++outer) {
      if (const std::optional<i64> source = sliding.source_line(line, outer)) {
        *lines_end++ = {input + *source, filter.weights + outer * last.taps * filter.weights_pitch};
      }
    }
    for_each_piece(positions, tile_pixels, [&](Range piece) {
      const Range rows = piece + line * last.positions;
      const simd::Output output = writer.output(rows, channels, tile.floats());
      simd::combine_taps({.combiner = filter.combiner,
                          .lines = {lines, lines_end},
                          .window = last.window_from(piece.begin),
                          .input_pitch = last.input_stride,
                          .weights_pitch = filter.weights_pitch,
                          .pixels = piece.size(),
                          .channels = channels.size()},
                         output);
      writer.finish(rows, channels, output);
    });
  });
}

void slide_over_input(const Sliding& sliding, const ChannelFilter& filter, const BoundEpilogue& epilogue,
                      const Call& call) {
  if (sliding.channels == 0) return;
  const double cycles =
      product_cycles(2 * static_cast<double>(sliding.pixels() * sliding.channels * sliding.taps()));
  parallel_for(sliding.pixels(), cycles + epilogue.cycles(), [&](Range pixels) {
    TileWriter writer(epilogue, call);
    slide(sliding, filter, pixels, sliding.input.floats(call), writer);
  });
}

class DepthwiseKernel : public HostKernel {
 public:
  DepthwiseKernel(const Region& region, const Bindings& typical)
      : shape_(region),
        filter_shape_(region.operands[1].shape),
        filter_(array_of(region, 1)),
        epilogue_(region.epilogue, pixels_by_channels(region), typical) {
    if (const f32* weights = weights_of(region, 1)) {
      packed_ = allocate_floats(product(filter_shape_).value());
      pack_channel_filter(packed_.elements<f32>().data(), weights, evaluate(filter_shape_),
                          evaluate(filter_.strides));
    }
  }

  Task bind(const Bindings& sizes) const override {
    return [this, sliding = shape_.bind(sizes), filter = Array(filter_, sizes),
            shape = evaluate(filter_shape_, sizes),
            epilogue = BoundEpilogue(epilogue_, sizes)](const Call& call) {
      const f32* packed = packed_.elements<f32>().data();
      const Scratch packed_here(packed ? 0 : sliding.taps() * sliding.channels * sizeof(f32));
      if (!packed) pack_channel_filter(packed_here.floats(), filter.floats(call), shape, filter.strides);
      slide_over_input(sliding,
                       {TapCombiner::WeightedSum, packed ? packed : packed_here.floats(), sliding.channels},
                       epilogue, call);
    };
  }

 private:
  SlidingShape shape_;
  Shape filter_shape_;
  Strided filter_;
  Epilogue epilogue_;
  Tensor packed_;
};

class PoolKernel : public HostKernel {
 public:
  PoolKernel(const Region& region, const Bindings& typical)
      : shape_(region),
        combiner_(tap_combiner_of(*region.anchor)),
        epilogue_(region.epilogue, pixels_by_channels(region), typical) {}

  Task bind(const Bindings& sizes) const override {
    const Sliding sliding = shape_.bind(sizes);
    const std::vector<f32> weights(sliding.channels, 1 / static_cast<f32>(sliding.taps()));
    return [this, sliding, weights, epilogue = BoundEpilogue(epilogue_, sizes)](const Call& call) {
      slide_over_input(sliding, {combiner_, weights.data(), 0}, epilogue, call);
    };
  }

 private:
  SlidingShape shape_;
  TapCombiner combiner_;
  Epilogue epilogue_;
};

/// The definition's reduction fills its vectors with few channels.
bool takes_pool(const Node& node) {
  constexpr i64 kLeastChannels = 4;
  return is_small_pool(node) && node.result().dim(1).bounds().high >= kLeastChannels;
}

}  // namespace

void pack_channel_filter(f32* to, const f32* filter, const Extents& shape, const Extents& strides) {
  for (const i64 tap : tap_offsets(shape, strides)) {
    simd::copy(to, {0, 1}, filter + tap, {0, strides[0]}, 1, shape[0]);
    to += shape[0];
  }
}

bool is_depthwise(const Node& conv) {
  const i64 groups = conv.attrs.integer("groups");
  return groups > 1 && conv.inputs[1].dim(0) == groups && conv.inputs[1].dim(1) == 1;
}

bool is_small_pool(const Node& pool) {
  constexpr i64 kMostTaps = 256;
  return computes_in_f32(pool) && product(pool.attrs.dims("taps")).bounds().high <= kMostTaps;
}

TapCombiner tap_combiner_of(const Node& node) {
  return node.is(ops::kPool) && node.attrs.text("kind") == "max" ? TapCombiner::Max
                                                                 : TapCombiner::WeightedSum;
}

Choice depthwise_conv() { return choice_of<DepthwiseKernel>("conv depthwise"); }

const Tactic kPoolTactic{
    .takes = takes_pool,
    .need = [](const Node& node, int) { return contiguous_along_last(node.inputs[0], channels_last(node)); },
    .result_order = channels_last,
    .choose = [](const Region&, const Bindings&) { return choice_of<PoolKernel>("pool"); },
    .needs_f32 = true,
};

}  // namespace kiln::cpu
