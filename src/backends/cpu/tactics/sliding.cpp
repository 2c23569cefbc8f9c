#include "backends/cpu/tactics/sliding.h"

#include <utility>

#include "backends/cpu/tactics/tactic.h"
#include "ir/builder.h"

namespace kiln::cpu {

Range SlidingAxis::inside(Range among, i64 tap) const {
  const auto first_to_reach = [&](i64 place) {
    return std::clamp(ceil_div(std::max<i64>(place - source(0, tap), 0), stride), among.begin, among.end);
  };
  return {first_to_reach(0), first_to_reach(size)};
}

i64 Sliding::pixels() const {
  i64 count = batch;
  for (const SlidingAxis& axis : axes) count *= axis.positions;
  return count;
}

i64 Sliding::taps() const {
  i64 count = 1;
  for (const SlidingAxis& axis : axes) count *= axis.taps;
  return count;
}

std::optional<i64> Sliding::source_line(i64 line, i64 outer_tap) const {
  i64 offset = 0;
  for (auto axis = axes.rbegin() + 1; axis != axes.rend(); ++axis) {
    const i64 place = axis->source(line % axis->positions, outer_tap % axis->taps);
    if (!axis->is_inside(place)) return std::nullopt;
    offset += place * axis->input_stride;
    line /= axis->positions;
    outer_tap /= axis->taps;
  }
  return offset + line * input.strides[0];
}

SlidingShape::SlidingShape(const Region& region)
    : input_(array_of(region, 0)),
      input_shape_(region.operands[0].shape),
      result_shape_(region.anchor->types[0].shape),
      window_(Window::of(*region.anchor)) {
  if (region.anchor->is(ops::kPool)) {
    taps_ = region.anchor->attrs.dims("taps");
  } else {
    taps_.assign(region.operands[1].shape.begin() + 2, region.operands[1].shape.end());
  }
}

void SlidingShape::read_padded_copy(Shape strides) {
  input_ = {.strides = std::move(strides)};
  for (int axis = 0; axis < taps_.size(); ++axis) {
    input_shape_[axis + 2] += std::exchange(window_.before[axis], 0) + std::exchange(window_.after[axis], 0);
  }
}

Sliding SlidingShape::bind(const Bindings& sizes) const {
  Sliding result{{input_, sizes}, input_shape_[0].evaluate(sizes), input_shape_[1].evaluate(sizes)};
  for (int axis = 0; axis < taps_.size(); ++axis) {
    result.axes.push_back({.size = input_shape_[axis + 2].evaluate(sizes),
                           .positions = result_shape_[axis + 2].evaluate(sizes),
                           .taps = taps_[axis].evaluate(sizes),
                           .stride = window_.strides[axis],
                           .dilation = window_.dilations[axis],
                           .before = window_.before[axis].evaluate(sizes),
                           .input_stride = result.input.strides[axis + 2]});
  }
  return result;
}

Extents channels_last(const Node& node) {
  Extents order = axis_range(1, node.result().rank());
  order[0] = 0;
  order.push_back(1);
  return order;
}

MatrixAxes pixels_by_channels(const Region& region) {
  Extents pixels = channels_last(*region.anchor);
  pixels.pop_back();
  return {pixels, {1}};
}

Extents tap_offsets(const Extents& shape, const Extents& strides) {
  Extents offsets{0};
  for (int axis = 2; axis < shape.size(); ++axis) {
    Extents finer;
    for (const i64 offset : offsets) {
      for (i64 tap = 0; tap < shape[axis]; ++tap) finer.push_back(offset + tap * strides[axis]);
    }
    offsets = std::move(finer);
  }
  return offsets;
}

}  // namespace kiln::cpu
