// Convolution as a product of patches and filters, in which the patches are only tables of offsets.
#include "backends/cpu/tactics/conv.h"
#include "backends/cpu/tactics/product.h"
#include "backends/cpu/tactics/sliding.h"

namespace kiln::cpu {
namespace {

/// Where the patches of a tile are read from. Without padding that is the input. With it, a tile first copies
/// what it needs into a band: for each outer tap, its pieces of input lines laid end to end, zeros included.
struct Patches {
  Sliding sliding;
  i64 channels;  ///< of a group
  bool padded;
  i64 band_size = 0;
  i64 outer_stride = 0;
  simd::Strides strides;  ///< of a pixel along a line, and of a channel
  Extents depth_offsets;

  Patches(Sliding geometry, i64 groups, i64 most_rows)
      : sliding(std::move(geometry)), channels(sliding.channels / groups), padded(sliding.is_padded()) {
    const SlidingAxis& last = sliding.axes.back();
    strides = {last.input_stride, sliding.input.strides[1]};
    if (sliding.pixels() == 0) return;
    if (padded) {
      const i64 lines = std::min(most_rows, most_rows / last.positions + 2);
      const i64 length = most_rows * last.stride + lines * std::max<i64>(last.reach() - last.stride, 0);
      strides = strides.column == 1 ? simd::Strides{channels, 1} : simd::Strides{1, length};
      outer_stride = length * channels;
      band_size = outer_stride * sliding.outer_taps();
    }
    for (i64 outer = 0; outer < sliding.outer_taps(); ++outer) {
      const i64 line = padded ? outer * outer_stride : sliding.source_line(0, outer).value();
      for (i64 tap = 0; tap < last.taps; ++tap) {
        for (i64 channel = 0; channel < channels; ++channel) {
          depth_offsets.push_back(line + tap * last.dilation * strides.row + channel * strides.column);
        }
      }
    }
  }
};

class PatchReader {
 public:
  PatchReader(const Patches& patches, const Call& call, i64 most_rows)
      : patches_(patches),
        input_(patches.sliding.input.floats(call)),
        row_offsets_(most_rows * sizeof(i64)),
        band_(patches.band_size * sizeof(f32)) {}

  simd::LeftMatrix read(i64 group, Range pixels) const {
    const Sliding& sliding = patches_.sliding;
    const SlidingAxis& last = sliding.axes.back();
    const f32* input = input_ + group * patches_.channels * sliding.input.strides[1];
    const i64 step = last.stride * patches_.strides.row;
    auto* const row_offsets = reinterpret_cast<i64*>(row_offsets_.data());
    i64* next_row = row_offsets;
    i64 band_used = 0;
    sliding.for_each_line(pixels, [&](i64 line, Range positions) {
      const i64 first =
          patches_.padded ? band_used : sliding.source_line(line, 0).value() + positions.begin * step;
      simd::ramp(next_row, first, 0, step, 1, positions.size());
      next_row += positions.size();
      if (!patches_.padded) return;
      const Range places{last.source(positions.begin, 0), last.source(positions.end - 1, last.taps - 1) + 1};
      fill_band(band_.floats() + band_used, input, line, places);
      band_used += places.size() * patches_.strides.row;
    });
    return {patches_.padded ? band_.floats() : input, 0, row_offsets, patches_.depth_offsets.data()};
  }

 private:
  void fill_band(f32* band, const f32* input, i64 line, Range places) const {
    static constexpr f32 kZero = 0;
    const Sliding& sliding = patches_.sliding;
    const SlidingAxis& last = sliding.axes.back();
    const auto copy = [&](Range part, const f32* from, simd::Strides strides) {
      simd::copy(band + (part.begin - places.begin) * patches_.strides.row, patches_.strides, from, strides,
                 part.size(), patches_.channels);
    };
    const Range inside{std::max<i64>(places.begin, 0), std::min(places.end, last.size)};
    for (i64 outer = 0, taps = sliding.outer_taps(); outer < taps; ++outer, band += patches_.outer_stride) {
      const std::optional<i64> source = sliding.source_line(line, outer);
      if (source && inside.size() > 0) {
        copy({places.begin, inside.begin}, &kZero, {});
        copy(inside, input + *source + inside.begin * last.input_stride,
             {last.input_stride, sliding.input.strides[1]});
        copy({inside.end, places.end}, &kZero, {});
      } else {
        copy(places, &kZero, {});
      }
    }
  }

  const Patches& patches_;
  const f32* input_;
  Scratch row_offsets_, band_;
};

RightOperand filters(const Extents& shape, const Extents& strides, i64 groups) {
  const Extents taps = tap_offsets(shape, strides);
  return {.panels = Panels(std::ssize(taps) * shape[1], shape[0] / groups),
          .batches = groups,
          .batch_extents = {groups},
          .batch_strides = {shape[0] / groups * strides[0]},
          .run_offsets = taps,
          .strides = {strides[1], strides[0]}};
}

class DirectConvKernel : public HostKernel {
 public:
  DirectConvKernel(const Region& region, const Bindings& typical)
      : shape_(region),
        groups_(region.anchor->attrs.integer("groups")),
        filter_shape_(region.operands[1].shape),
        filter_(array_of(region, 1)),
        epilogue_(region.epilogue, pixels_by_channels(region), typical) {
    if (const f32* weights = weights_of(region, 1)) {
      packed_ = filters(evaluate(filter_shape_), evaluate(filter_.strides), groups_).packed(weights);
      if (has_buffer_to_itself(region, 1)) unread_buffer_ = filter_.buffer;
    }
  }

  bool reads(int buffer) const override { return buffer != unread_buffer_; }

  Task bind(const Bindings& sizes) const override {
    Sliding sliding = shape_.bind(sizes);
    const Array filter(filter_, sizes);
    TiledProduct product(sliding.pixels(), filters(evaluate(filter_shape_, sizes), filter.strides, groups_),
                         packed_.elements<f32>().data(), {epilogue_, sizes});
    Patches patches(std::move(sliding), groups_, product.most_tile_rows());
    return [patches = std::move(patches), filter, product = std::move(product)](const Call& call) {
      product.run<PatchReader>(call, patches, filter.floats(call));
    };
  }

 private:
  SlidingShape shape_;
  i64 groups_;
  Shape filter_shape_;
  Strided filter_;
  Epilogue epilogue_;
  Tensor packed_;
  int unread_buffer_ = -1;
};

}  // namespace

Choice direct_conv() { return choice_of<DirectConvKernel>("conv direct"); }

}  // namespace kiln::cpu
