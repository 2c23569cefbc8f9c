#include "backends/cpu/simd/copy.h"

#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/copy.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::cpu::simd::HWY_NAMESPACE {
namespace {

template <class T>
void copy_elements(T* to, Strides to_strides, const T* from, Strides from_strides, i64 rows, i64 columns) {
  if (columns < 8 && rows > columns) {
    std::swap(rows, columns);
    std::swap(to_strides.row, to_strides.column);
    std::swap(from_strides.row, from_strides.column);
  }
  for (i64 r = 0; r < rows; ++r, to += to_strides.row, from += from_strides.row) {
#pragma GCC unroll 4
    for (i64 c = 0; c < columns; ++c) to[c * to_strides.column] = from[c * from_strides.column];
  }
}

/// to[r * to_pitch + c] = from[c * from_pitch + r], in squares of at most 8 that are shuffled in registers.
void transpose(u32* to, i64 to_pitch, const u32* from, i64 from_pitch, i64 rows, i64 columns) {
  const hn::CappedTag<u32, 8> tag;
  constexpr int kSide = hn::MaxLanes(tag);
  const i64 whole_rows = rows / kSide * kSide;
  const i64 whole_columns = columns / kSide * kSide;
  for (i64 r = 0; r < whole_rows; r += kSide) {
    for (i64 c = 0; c < whole_columns; c += kSide) {
      hn::Vec<decltype(tag)> lines[kSide];
#pragma GCC unroll 8
      for (int i = 0; i < kSide; ++i) lines[i] = hn::LoadU(tag, from + (c + i) * from_pitch + r);
      // Each round zips the first half of the lines with the second, which rotates the bits of a position.
#pragma GCC unroll 3
      for (int round = 1; round < kSide; round *= 2) {
        hn::Vec<decltype(tag)> zipped[kSide];
#pragma GCC unroll 4
        for (int i = 0; i < kSide / 2; ++i) {
          zipped[2 * i] = hn::InterleaveWholeLower(tag, lines[i], lines[i + kSide / 2]);
          zipped[2 * i + 1] = hn::InterleaveWholeUpper(tag, lines[i], lines[i + kSide / 2]);
        }
#pragma GCC unroll 8
        for (int i = 0; i < kSide; ++i) lines[i] = zipped[i];
      }
#pragma GCC unroll 8
      for (int i = 0; i < kSide; ++i) hn::StoreU(lines[i], tag, to + (r + i) * to_pitch + c);
    }
  }
  copy_elements(to + whole_columns, {to_pitch, 1}, from + whole_columns * from_pitch, {1, from_pitch},
                whole_rows, columns - whole_columns);
  copy_elements(to + whole_rows * to_pitch, {to_pitch, 1}, from + whole_rows, {1, from_pitch},
                rows - whole_rows, columns);
}

template <class T>
void copy_matrix(T* to, Strides to_strides, const T* from, Strides from_strides, i64 rows, i64 columns) {
  if (columns == 1 || (to_strides.column != 1 && to_strides.row == 1 && rows > 1)) {
    std::swap(rows, columns);
    std::swap(to_strides.row, to_strides.column);
    std::swap(from_strides.row, from_strides.column);
  }
  if (to_strides.row == columns * to_strides.column && from_strides.row == columns * from_strides.column) {
    columns *= std::exchange(rows, 1);
  }
  const hn::ScalableTag<T> tag;
  if (to_strides.column == 1 && from_strides.column == 1) {
    for (i64 r = 0; r < rows; ++r, to += to_strides.row, from += from_strides.row) {
      for_each_vector<T>(
          columns, [&](i64 c, auto lanes) HWY_ATTR { lanes.store(tag, to + c, lanes.load(tag, from + c)); });
    }
    return;
  }
  if (to_strides.column == 1 && from_strides.column == 0) {
    for (i64 r = 0; r < rows; ++r, to += to_strides.row, from += from_strides.row) {
      const auto value = hn::Set(tag, *from);
      for_each_vector<T>(columns, [&](i64 c, auto lanes) HWY_ATTR { lanes.store(tag, to + c, value); });
    }
    return;
  }
  if constexpr (sizeof(T) == 4) {
    if (to_strides.column == 1 && from_strides.row == 1) {
      return transpose(to, to_strides.row, from, from_strides.column, rows, columns);
    }
  }
  copy_elements(to, to_strides, from, from_strides, rows, columns);
}

}  // namespace

void copy(void* to, Strides to_strides, const void* from, Strides from_strides, i64 rows, i64 columns,
          int bytes) {
  if (rows == 0 || columns == 0) return;
  dispatch_width(bytes, [&]<class T>(T) HWY_ATTR {
    copy_matrix(static_cast<T*>(to), to_strides, static_cast<const T*>(from), from_strides, rows, columns);
  });
}

void ramp(i64* out, i64 first, i64 row_step, i64 column_step, i64 rows, i64 columns) {
  if (columns == 1) {
    std::swap(rows, columns);
    std::swap(row_step, column_step);
  }
  const hn::ScalableTag<i64> tag;
  const auto steps = hn::Mul(hn::Iota(tag, 0), hn::Set(tag, column_step));
  for (i64 r = 0; r < rows; ++r, out += columns, first += row_step) {
    for_each_vector<i64>(columns, [&](i64 c, auto lanes) HWY_ATTR {
      lanes.store(tag, out + c, hn::Add(steps, hn::Set(tag, first + c * column_step)));
    });
  }
}

}  // namespace kiln::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln::cpu::simd {

HWY_EXPORT(copy);
HWY_EXPORT(ramp);

void copy(void* to, Strides to_strides, const void* from, Strides from_strides, i64 rows, i64 columns,
          int bytes) {
  HWY_DYNAMIC_DISPATCH(copy)(to, to_strides, from, from_strides, rows, columns, bytes);
}

void ramp(i64* out, i64 first, i64 row_step, i64 column_step, i64 rows, i64 columns) {
  HWY_DYNAMIC_DISPATCH(ramp)(out, first, row_step, column_step, rows, columns);
}

}  // namespace kiln::cpu::simd
#endif
