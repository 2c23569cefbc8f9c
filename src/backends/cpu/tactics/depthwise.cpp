// Filters that keep channels apart: depthwise convolution and pooling.
#include "backends/cpu/executor/executor.h"
#include "backends/cpu/simd/copy.h"
#include "backends/cpu/simd/taps.h"
#include "backends/cpu/tactics/conv.h"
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
           const BoundProgram& epilogue, const Call& call) {
  const SlidingAxis& last = sliding.axes.back();
  const i64 channels = sliding.channels;
  if (channels == 0) return;
  const i64 outer_taps = sliding.outer_taps();
  const i64 tile_pixels = round_up(ceil_div(kTileElements, channels), kPixelsTogether);
  const Range interior = last.interior();
  const double cycles =
      product_cycles(2 * static_cast<double>(sliding.pixels() * channels * outer_taps * last.taps));

  parallel_for(sliding.pixels(), cycles + epilogue.cycles(), [&](Range share) {
    Executor writer(epilogue, call);
    const Scratch tile(tile_pixels * channels * sizeof(f32));
    const Scratch tap_memory(outer_taps * (last.taps + 1) * sizeof(simd::Tap));
    auto* const lines = reinterpret_cast<simd::Tap*>(tap_memory.data());
    simd::Tap* const taps = lines + outer_taps;

    for_each_piece(share, tile_pixels, [&](Range pixels) {
      f32* result = tile.floats();
      sliding.for_each_line(pixels, [&](i64 line, Range positions) {
        simd::Tap* lines_end = lines;
        for (i64 outer = 0; outer < outer_taps; ++outer) {
          if (const auto source = sliding.source_line(line, outer)) {
            *lines_end++ = {*source, outer * last.taps * weights_pitch};
          }
        }
        // The interior is one run. Each pixel outside it has its own taps.
        for (i64 x = positions.begin, count = 0; x < positions.end; x += count, result += count * channels) {
          count = x >= interior.begin && x < interior.end ? std::min(interior.end, positions.end) - x : 1;
          simd::Tap* taps_end = taps;
          for (const simd::Tap& start : std::span(lines, lines_end)) {
            for (i64 tap = 0; tap < last.taps; ++tap) {
              const i64 place = last.source(x, tap);
              if (!last.is_inside(place)) continue;
              *taps_end++ = {start.input + place * last.input_stride, start.weights + tap * weights_pitch};
            }
          }
          simd::combine_taps({combiner,
                              {taps, taps_end},
                              sliding.input.floats(call),
                              last.stride * last.input_stride,
                              weights,
                              result,
                              count,
                              channels});
        }
      });
      writer.run(pixels, {0, channels}, tile.data(), channels);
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
            epilogue = BoundProgram(epilogue_, sizes)](const Call& call) {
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
  CompiledProgram epilogue_;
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
    return [this, sliding, weights, epilogue = BoundProgram(epilogue_, sizes)](const Call& call) {
      slide(sliding, combiner_, weights.data(), 0, epilogue, call);
    };
  }

 private:
  SlidingShape shape_;
  TapCombiner combiner_;
  CompiledProgram epilogue_;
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
