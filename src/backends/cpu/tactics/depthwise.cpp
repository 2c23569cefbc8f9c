// Filters that keep channels apart: depthwise convolution and pooling.

#include "backends/cpu/simd/copy.h"
#include "backends/cpu/simd/taps.h"
#include "backends/cpu/tactics/conv.h"
#include "backends/cpu/tactics/epilogue.h"
#include "backends/cpu/tactics/panels.h"
#include "backends/cpu/tactics/sliding.h"

namespace kiln::cpu {
namespace {

using simd::TapCombiner;

constexpr i64 kTileElements = 4096;
/// The inner loop takes this many pixels at once.
constexpr i64 kPixelsTogether = 8;

/// `weights` has a row of channels for each tap, `weights_pitch` apart.
void slide(const Sliding& sliding, TapCombiner combiner, const f32* weights, i64 weights_pitch,
           const BoundEpilogue& epilogue, const Call& call) {
  const SlidingAxis& last = sliding.axes.back();
  const i64 channels = sliding.channels;
  if (channels == 0) return;
  const i64 outer_taps = sliding.outer_taps();
  const i64 tile_pixels = round_up(ceil_div(kTileElements, channels), kPixelsTogether);

  const double cycles =
      product_cycles(2 * static_cast<double>(sliding.pixels() * channels * outer_taps * last.taps));

  parallel_for(sliding.pixels(), cycles + epilogue.cycles(), [&](Range share) {
    TileWriter writer(epilogue, call);
    const Scratch tile(std::min(tile_pixels, last.positions) * channels * sizeof(f32));
    const Scratch line_memory(outer_taps * sizeof(simd::TapLine));
    auto* const lines = reinterpret_cast<simd::TapLine*>(line_memory.data());
    sliding.for_each_line(share, [&](i64 line, Range positions) {
      simd::TapLine* lines_end = lines;
      for (i64 outer = 0; outer < outer_taps; ++outer) {
        if (const auto source = sliding.source_line(line, outer)) {
          *lines_end++ = {sliding.input.floats(call) + *source, weights + outer * last.taps * weights_pitch};
        }
      }
      for_each_piece(positions, tile_pixels, [&](Range piece) {
        const Range pixels = piece + line * last.positions;
        const simd::Output output = writer.output(pixels, {0, channels}, tile.floats());
        simd::combine_taps({.combiner = combiner,
                            .lines = {lines, lines_end},
                            .taps = last.taps,
                            .stride = last.stride,
                            .dilation = last.dilation,
                            .first = last.source(piece.begin, 0),
                            .size = last.size,
                            .input_pitch = last.input_stride,
                            .weights_pitch = weights_pitch,
                            .pixels = piece.size(),
                            .channels = channels},
                           output);
        writer.finish(pixels, {0, channels}, output);
      });
    });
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
      packed_ = Tensor(DType::F32, {product(filter_shape_).value()});
      const Extents strides = evaluate(filter_.strides);
      pack(packed_.elements<f32>().data(), weights, tap_offsets(evaluate(filter_shape_), strides),
           strides[0]);
    }
  }

  Task bind(const Bindings& sizes) const override {
    const Array filter(filter_, sizes);
    return [this, sliding = shape_.bind(sizes), filter,
            taps = tap_offsets(evaluate(filter_shape_, sizes), filter.strides),
            epilogue = BoundEpilogue(epilogue_, sizes)](const Call& call) {
      const f32* weights = packed_.elements<f32>().data();
      const Scratch packed_here(weights ? 0 : taps.size() * sliding.channels * sizeof(f32));
      if (!weights) pack(packed_here.floats(), filter.floats(call), taps, filter.strides[0]);
      slide(sliding, TapCombiner::WeightedSum, weights ? weights : packed_here.floats(), sliding.channels,
            epilogue, call);
    };
  }

 private:
  void pack(f32* to, const f32* filter, const Extents& taps, i64 channel_stride) const {
    const i64 channels = filter_shape_[0].value();
    for (i64 tap = 0; tap < taps.size(); ++tap) {
      simd::copy(to + tap * channels, {0, 1}, filter + taps[tap], {0, channel_stride}, 1, channels);
    }
  }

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
        combiner_(region.anchor->attrs.text("kind") == "max" ? TapCombiner::Max : TapCombiner::WeightedSum),
        epilogue_(region.epilogue, pixels_by_channels(region), typical) {}

  Task bind(const Bindings& sizes) const override {
    const Sliding sliding = shape_.bind(sizes);
    const std::vector<f32> weights(sliding.channels,
                                   1 / static_cast<f32>(sliding.outer_taps() * sliding.axes.back().taps));
    return [this, sliding, weights, epilogue = BoundEpilogue(epilogue_, sizes)](const Call& call) {
      slide(sliding, combiner_, weights.data(), 0, epilogue, call);
    };
  }

 private:
  SlidingShape shape_;
  TapCombiner combiner_;
  Epilogue epilogue_;
};

/// The definition's reduction sums a large window more accurately, and fills its vectors with few channels.
bool takes_pool(const Node& node) {
  constexpr i64 kMostTaps = 256;
  constexpr i64 kLeastChannels = 4;
  return computes_in_f32(node) && product(node.attrs.dims("taps")).bounds().high <= kMostTaps &&
         node.result().dim(1).bounds().high >= kLeastChannels;
}

}  // namespace

Choice depthwise_conv() { return choice_of<DepthwiseKernel>("conv depthwise"); }

const Tactic kPoolTactic{
    .takes = takes_pool,
    .need = [](const Node& node, int) { return contiguous_along_last(node.inputs[0], channels_last(node)); },
    .result_order = channels_last,
    .choose = [](const Region&, const Bindings&) { return choice_of<PoolKernel>("pool"); },
    .needs_f32 = true,
};

}  // namespace kiln::cpu
