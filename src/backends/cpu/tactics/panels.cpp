#include "backends/cpu/tactics/panels.h"

#include <algorithm>
#include <optional>
#include <ranges>

#include "backends/cpu/memory.h"
#include "ir/dim.h"

namespace kiln::cpu {

Panels::Panels(i64 depth, i64 columns, PanelForm form) : depth_(depth), columns_(columns) {
  const i64 lanes = simd::vector_lanes();
  padded_columns_ = round_up(columns, lanes);
  // Even widths: a narrow last panel would run slowly.
  const i64 count = std::max(ceil_div(columns, simd::widest_panel(form.in_pairs)),
                             std::min(form.least_count, columns / (2 * lanes)));
  if (columns > 0) width_ = round_up(ceil_div(columns, count), lanes);
  for (const int group : {2, 4}) {
    if (form.run % group == 0 && columns * group <= 2 * lanes) group_ = group;
  }
  // Dot products, where they are long enough to pay for adding up their lanes.
  constexpr i64 kLeastDotVectors = 8;
  if (columns <= simd::kMostDotColumns && columns * lanes <= simd::widest_panel(false) &&
      form.run % lanes == 0 && depth >= kLeastDotVectors * lanes) {
    group_ = static_cast<int>(lanes);
  }
}

i64 Panels::slice_depth() const {
  constexpr i64 kPairOfVectors = 32;
  return depth_ <= simd::kDeepestPanel
             ? depth_
             : round_up(ceil_div(depth_, ceil_div(depth_, simd::kDeepestPanel)), kPairOfVectors);
}

Range Panels::columns_of(Range panels) const {
  return {panels.begin * width_, std::min(panels.end * width_, columns_)};
}

Panels Panels::part(Range panels) const {
  Panels result = *this;
  result.columns_ = columns_of(panels).size();
  result.padded_columns_ = std::min(panels.end * width_, padded_columns_) - panels.begin * width_;
  return result;
}

void Panels::pack(f32* packed, Range rows, const f32* from, simd::Strides strides) const {
  static constexpr f32 kZero = 0;
  if (group_ > 1) {
    const i64 width = grouped_width();
    f32* to = packed + rows.begin / group_ * width;
    simd::copy(to, {width, 1}, &kZero, {}, rows.size() / group_, width);
    for (int k = 0; k < group_; ++k) {
      simd::copy(to + k, {width, group_}, from + k * strides.row, {group_ * strides.row, strides.column},
                 rows.size() / group_, columns_);
    }
    return;
  }
  for (i64 column = 0; column < columns_; column += width_) {
    const i64 width = std::min(width_, padded_columns_ - column);
    const i64 real = std::min(width_, columns_ - column);
    f32* to = packed + column * depth_ + rows.begin * width;
    if (real < width) simd::copy(to, {width, 1}, &kZero, {}, rows.size(), width);
    simd::copy(to, {width, 1}, from + column * strides.column, strides, rows.size(), real);
  }
}

void Panels::pack_taps(f32* packed, std::span<const i64> tap_offsets, const f32* from,
                       simd::Strides strides) const {
  const auto taps = std::ssize(tap_offsets);
  // Where taps are neighbours, as ONNX has them, one transposition is far quicker than one for each tap.
  const bool turns_first =
      taps > 1 && strides.row == taps && std::ranges::equal(tap_offsets, std::views::iota(i64{0}, taps));
  const Scratch turned(turns_first ? depth_ * columns_ * sizeof(f32) : 0);
  if (turns_first) simd::copy(turned.floats(), {columns_, 1}, from, {1, strides.column}, depth_, columns_);
  for (i64 tap = 0; tap < taps; ++tap) {
    pack(packed, share(depth_, taps, tap),
         turns_first ? turned.floats() + tap * columns_ : from + tap_offsets[tap],
         turns_first ? simd::Strides{taps * columns_, 1} : strides);
  }
}

void Panels::multiply(const simd::LeftMatrix& left, i64 rows, const f32* packed, const simd::Output& output,
                      const PairScales& pairs) const {
  // A slice of the left operand stays in cache while it meets each panel.
  const i64 slice = slice_depth();
  std::optional<Scratch> scaled;
  if (pairs.row_factors) scaled.emplace(rows * simd::kScaledPitch * sizeof(f32));
  i64 k = 0;
  do {
    const i64 depth = std::min(slice, depth_ - k);
    simd::LeftMatrix part = left;
    if (left.depth_offsets) {
      part.depth_offsets += k;
    } else {
      part.data += k;
    }
    if (scaled) {
      simd::scale_rows(scaled->floats(), part, rows, depth, pairs.row_factors + k);
      part = {scaled->floats()};
    }
    // The first slice takes the additions. Later ones add to it, and the last ends with the activation.
    simd::Output stage = k + depth == depth_ ? output : simd::Output{output.data, output.pitch};
    stage.bias = k == 0 ? output.bias : nullptr;
    stage.addend = k == 0 ? output.addend : output.data;
    stage.addend_pitch = k == 0 ? output.addend_pitch : output.pitch;
    for (i64 column = 0; column < columns_; column += width_) {
      const i64 width = std::min(width_, padded_columns_ - column);
      const f32* panel = packed + column * depth_ + (group_ == 1 ? k * width : k / group_ * grouped_width());
      const f32* next = column + width_ < columns_ ? panel + width_ * depth_
                        : k + depth < depth_       ? packed + (k + depth) * width_
                                                   : packed + size();
      simd::PanelProduct product{part, panel, rows, depth, std::min(width, columns_ - column), next, group_};
      if (scaled) {
        product.column_factors = pairs.column_factors + column;
        product.column_sums = pairs.column_sums + k / slice * pairs.sums_pitch + column;
      }
      simd::multiply_panel(product, stage.from(0, column));
    }
    k += depth;
  } while (k < depth_);
}

double product_cycles(double multiply_adds) {
  return multiply_adds / (2 * static_cast<double>(simd::vector_lanes()));
}

}  // namespace kiln::cpu
