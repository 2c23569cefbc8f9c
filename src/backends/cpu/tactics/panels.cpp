#include "backends/cpu/tactics/panels.h"

#include <algorithm>

#include "ir/dim.h"

namespace kiln::cpu {

Panels::Panels(i64 depth, i64 columns) : depth_(depth), columns_(columns) {
  const i64 lanes = simd::vector_lanes();
  padded_columns_ = round_up(columns, lanes);
  // Even widths: a narrow last panel would run slowly.
  if (columns > 0) width_ = round_up(ceil_div(columns, ceil_div(columns, simd::widest_panel())), lanes);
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
  for (i64 column = 0; column < columns_; column += width_) {
    const i64 width = std::min(width_, padded_columns_ - column);
    const i64 real = std::min(width_, columns_ - column);
    f32* to = packed + column * depth_ + rows.begin * width;
    if (real < width) simd::copy(to, {width, 1}, &kZero, {}, rows.size(), width);
    simd::copy(to, {width, 1}, from + column * strides.column, strides, rows.size(), real);
  }
}

void Panels::multiply(const simd::LeftMatrix& left, i64 rows, const f32* packed,
                      const simd::Output& output) const {
  // A slice of the left operand stays in cache while it meets each panel.
  const i64 slices = std::max<i64>(ceil_div(depth_, simd::kDeepestPanel), 1);
  const i64 slice = slices == 1 ? depth_ : round_up(ceil_div(depth_, slices), 16);
  i64 k = 0;
  do {
    const i64 depth = std::min(slice, depth_ - k);
    simd::LeftMatrix part = left;
    if (left.depth_offsets) {
      part.depth_offsets += k;
    } else {
      part.data += k;
    }
    // The first slice takes the additions. Later ones add to it, and the last ends with the activation.
    simd::Output stage = k + depth == depth_ ? output : simd::Output{output.data, output.pitch};
    stage.bias = k == 0 ? output.bias : nullptr;
    stage.addend = k == 0 ? output.addend : output.data;
    stage.addend_pitch = k == 0 ? output.addend_pitch : output.pitch;
    for (i64 column = 0; column < columns_; column += width_) {
      const i64 width = std::min(width_, padded_columns_ - column);
      const f32* panel = packed + column * depth_ + k * width;
      const f32* next = column + width_ < columns_ ? panel + width_ * depth_
                        : k + depth < depth_       ? packed + (k + depth) * width_
                                                   : packed + size();
      simd::multiply_panel({part, panel, rows, depth, std::min(width, columns_ - column), next},
                           stage.from(0, column));
    }
    k += depth;
  } while (k < depth_);
}

double product_cycles(double multiply_adds) {
  return multiply_adds / (2 * static_cast<double>(simd::vector_lanes()));
}

}  // namespace kiln::cpu
