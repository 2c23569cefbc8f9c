// Convolution as a sum of one product for each tap, over only the pixels at which that tap is inside the
// input. It is for wide dilations, where most of the direct kernel's terms would be padding.
#include "backends/cpu/tactics/conv.h"
#include "backends/cpu/tactics/epilogue.h"
#include "backends/cpu/tactics/panels.h"
#include "backends/cpu/tactics/sliding.h"

namespace kiln::cpu {
namespace {

constexpr i64 kTilePixels = 256;

/// The share of all terms that are not padding.
double share_inside(const Sliding& sliding) {
  double share = 1;
  for (const SlidingAxis& axis : sliding.axes) {
    i64 inside = 0;
    for (i64 tap = 0; tap < axis.taps; ++tap) inside += axis.inside({0, axis.positions}, tap).size();
    share *= static_cast<double>(inside) / static_cast<double>(std::max<i64>(axis.taps * axis.positions, 1));
  }
  return share;
}

struct TapsTask {
  Sliding sliding;
  Panels panels;  ///< of one tap
  const f32* filters;
  BoundEpilogue epilogue;
  double cycles;

  void operator()(const Call& call) const {
    const i64 tiles = ceil_div(sliding.pixels(), kTilePixels);
    parallel_for(tiles * panels.count(), cycles, [&](Range jobs) {
      TileWriter writer(epilogue, call);
      const Scratch sums(kTilePixels * panels.width() * sizeof(f32));
      for (i64 job = jobs.begin; job < jobs.end; ++job) {
        const Range pixels = share(sliding.pixels(), tiles, job / panels.count());
        const i64 panel = job % panels.count();
        const Range columns = panels.columns_of({panel, panel + 1});
        std::fill_n(sums.floats(), pixels.size() * columns.size(), 0);
        for (i64 tap = 0; tap < sliding.taps(); ++tap)
          add_tap(sliding.input.floats(call), tap, pixels, panel, sums.floats());
        const simd::Output output = writer.output(pixels, columns, sums.floats());
        simd::write_matrix(sums.floats(), pixels.size(), columns.size(), output);
        writer.finish(pixels, columns, output);
      }
    });
  }

  void add_tap(const f32* input, i64 tap, Range pixels, i64 panel, f32* sums) const {
    const SlidingAxis& last = sliding.axes.back();
    const Panels part = panels.part({panel, panel + 1});
    const f32* const weights = filters + tap * panels.size() + panels.offset_of(panel);
    sliding.for_each_line(pixels, [&](i64 line, Range positions) {
      const std::optional<i64> source = sliding.source_line(line, tap / last.taps);
      const Range inside = last.inside(positions, tap % last.taps);
      if (!source || inside.size() == 0) return;
      const f32* const first =
          input + *source + last.source(inside.begin, tap % last.taps) * last.input_stride;
      f32* const totals = sums + (line * last.positions + inside.begin - pixels.begin) * part.columns();
      part.multiply(
          {first, last.stride * last.input_stride}, inside.size(), weights,
          {.data = totals, .pitch = part.columns(), .addend = totals, .addend_pitch = part.columns()});
    });
  }
};

class TapsKernel : public HostKernel {
 public:
  TapsKernel(const Region& region, const Bindings& typical)
      : shape_(region), epilogue_(region.epilogue, pixels_by_channels(region), typical) {
    const Extents shape = evaluate(region.operands[1].shape);
    const Extents strides = evaluate(array_of(region, 1).strides);
    const Extents offsets = tap_offsets(shape, strides);
    panels_ = Panels(shape[1], shape[0]);
    filters_ = allocate_floats(std::ssize(offsets) * panels_.size());
    for (f32* packed = filters_.elements<f32>().data(); const i64 offset : offsets) {
      panels_.pack(packed, {0, shape[1]}, weights_of(region, 1) + offset, {strides[1], strides[0]});
      packed += panels_.size();
    }
    unread_buffer_ = unshared_buffer_of(region, 1);
  }

  Task bind(const Bindings& sizes) const override {
    const Sliding sliding = shape_.bind(sizes);
    const double terms = static_cast<double>(sliding.pixels()) * static_cast<double>(filters_.size());
    return TapsTask{sliding,
                    panels_,
                    filters_.elements<f32>().data(),
                    {epilogue_, sizes},
                    product_cycles(terms * share_inside(sliding))};
  }

 private:
  SlidingShape shape_;
  Epilogue epilogue_;
  Panels panels_;
  Tensor filters_;
};

}  // namespace

Choice conv_by_taps() { return choice_of<TapsKernel>("conv by taps"); }

bool taps_pay(const Region& region, const Bindings& typical) {
  // Each product must be long and deep enough to hide the reading of its weights and of its sums.
  constexpr i64 kShortestLine = 12;
  constexpr i64 kFewestChannels = 32;
  constexpr double kGreatestShare = 0.7;
  const Sliding sliding = SlidingShape(region).bind(typical);
  return sliding.axes.back().positions >= kShortestLine && sliding.channels >= kFewestChannels &&
         share_inside(sliding) <= kGreatestShare;
}

}  // namespace kiln::cpu
