// The geometry of a filter that slides over an input, for convolution and pooling.
#pragma once

#include <algorithm>

#include "backends/cpu/executor/loop_nest.h"
#include "backends/cpu/kernel.h"
#include "backends/cpu/simd/taps.h"
#include "backends/cpu/threads.h"
#include "ir/ops.h"

namespace kiln::cpu {

struct SlidingAxis {
  i64 size, positions, taps, stride, dilation, before;
  i64 input_stride;

  /// Where in the input a tap falls; outside 0..size-1 is padding.
  i64 source(i64 position, i64 tap) const { return position * stride + tap * dilation - before; }
  simd::TapWindow window_from(i64 position) const {
    return {taps, stride, dilation, source(position, 0), size};
  }
  bool is_inside(i64 place) const { return place >= 0 && place < size; }
  /// Those of some positions at which a tap is inside.
  Range inside(Range among, i64 tap) const;
};

/// Results are numbered row-major over the batch and the spatial axes. A line of them runs along the last
/// axis.
struct Sliding {
  Array input;
  i64 batch, channels;
  std::vector<SlidingAxis> axes;

  i64 pixels() const;
  i64 taps() const;

  /// An outer tap counts through the taps of all axes but the last. Gives the offset of the input line that
  /// it reads for a line of results, unless that is padding.
  std::optional<i64> source_line(i64 line, i64 outer_tap) const;

  /// Calls visit(line, positions) for the part of each line that is among `pixels`.
  template <class Visit>
  void for_each_line(Range pixels, const Visit& visit) const {
    const i64 length = axes.back().positions;
    for (i64 line = pixels.begin / length; line * length < pixels.end; ++line) {
      visit(line, Range{std::max<i64>(pixels.begin - line * length, 0),
                        std::min(pixels.end - line * length, length)});
    }
  }
};

/// The same before sizes are known.
class SlidingShape {
 public:
  explicit SlidingShape(const Region& region);
  /// Makes the input a copy that includes the padding, and has those strides.
  void read_padded_copy(Shape strides);
  Sliding bind(const Bindings& sizes) const;

 private:
  Strided input_;
  Shape input_shape_, result_shape_, taps_;
  Window window_;
};

/// The order n, space..., c.
Extents channels_last(const Node& node);
/// A row for each pixel and a column for each channel.
MatrixAxes pixels_by_channels(const Region& region);
/// The offset of each tap of a filter [k, c, taps...], in row-major order.
Extents tap_offsets(const Extents& shape, const Extents& strides);

}  // namespace kiln::cpu
