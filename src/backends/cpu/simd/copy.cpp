#include "backends/cpu/simd/copy.h"

#include <cstdlib>
#include <span>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/copy.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::cpu::simd::HWY_NAMESPACE {
namespace {

template <class T>
HWY_INLINE void copy_row(T* to, const T* from, i64 count) {
  const hn::ScalableTag<T> tag;
  for_each_vector<T>(
      count, [=](i64 i, auto lanes) HWY_ATTR { lanes.store(tag, to + i, lanes.load(tag, from + i)); });
}

/// to[i] = from[2 * i]
template <class T>
HWY_INLINE void copy_evens(T* to, const T* from, i64 count) {
  const hn::ScalableTag<T> tag;
  constexpr i64 kStep = hn::MaxLanes(tag);
  i64 i = 0;
  for (; i + kStep < count; i += kStep)
    hn::StoreU(hn::ConcatEven(tag, hn::LoadU(tag, from + 2 * i + kStep), hn::LoadU(tag, from + 2 * i)), tag,
               to + i);
  // The element after the last may not exist.
  const i64 left = 2 * (count - i) - 1;
  const auto high = left > kStep ? hn::LoadN(tag, from + 2 * i + kStep, left - kStep) : hn::Zero(tag);
  hn::StoreN(hn::ConcatEven(tag, high, hn::LoadN(tag, from + 2 * i, HWY_MIN(left, kStep))), tag, to + i,
             count - i);
}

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

/// to[r * to_pitch + c] = from[c * from_pitch + r], in squares that are shuffled in registers. What is left
/// over goes in smaller ones.
template <int kSide>
void transpose(u32* to, i64 to_pitch, const u32* from, i64 from_pitch, i64 rows, i64 columns) {
  const hn::FixedTag<u32, kSide> tag;
  const i64 whole_rows = rows / kSide * kSide;
  const i64 whole_columns = columns / kSide * kSide;
  for (i64 r = 0; r < whole_rows; r += kSide) {
    for (i64 c = 0; c < whole_columns; c += kSide) {
      hn::Vec<decltype(tag)> lines[kSide];
#pragma GCC unroll 16
      for (int i = 0; i < kSide; ++i) lines[i] = hn::LoadU(tag, from + (c + i) * from_pitch + r);
      // Each round zips the first half of the lines with the second, which rotates the bits of a position.
#pragma GCC unroll 4
      for (int round = 1; round < kSide; round *= 2) {
        hn::Vec<decltype(tag)> zipped[kSide];
#pragma GCC unroll 8
        for (int i = 0; i < kSide / 2; ++i) {
          zipped[2 * i] = hn::InterleaveWholeLower(tag, lines[i], lines[i + kSide / 2]);
          zipped[2 * i + 1] = hn::InterleaveWholeUpper(tag, lines[i], lines[i + kSide / 2]);
        }
#pragma GCC unroll 16
        for (int i = 0; i < kSide; ++i) lines[i] = zipped[i];
      }
#pragma GCC unroll 16
      for (int i = 0; i < kSide; ++i) hn::StoreU(lines[i], tag, to + (r + i) * to_pitch + c);
    }
  }
  const auto finish = [&](i64 r, i64 c, i64 height, i64 width) HWY_ATTR {
    if (height == 0 || width == 0) return;
    if constexpr (kSide > 4) {
      transpose<kSide / 2>(to + r * to_pitch + c, to_pitch, from + c * from_pitch + r, from_pitch, height,
                           width);
    } else {
      copy_elements(to + r * to_pitch + c, {to_pitch, 1}, from + c * from_pitch + r, {1, from_pitch}, height,
                    width);
    }
  };
  finish(0, whole_columns, whole_rows, columns - whole_columns);
  finish(whole_rows, 0, rows - whole_rows, columns);
}

/// Between dense pixels of a few channels and planes that lie `pitch` apart. Says whether they were enough to
/// fill a vector of 16 bytes; if not, it does nothing.
template <int kChannels, bool kToPlanes, class T, i64 kStep = hn::MaxLanes(hn::ScalableTag<T>())>
bool convert_pixels(T* to, const T* from, i64 pitch, i64 pixels) {
  const hn::FixedTag<T, kStep> tag;
  if (pixels < kStep) {
    if constexpr (kStep * sizeof(T) > 16)
      return convert_pixels<kChannels, kToPlanes, T, kStep / 2>(to, from, pitch, pixels);
    return false;
  }
  for (i64 next = 0; next < pixels; next += kStep) {
    // The last vector overlaps the one before it.
    const i64 p = HWY_MIN(next, pixels - kStep);
    hn::Vec<decltype(tag)> x[kChannels];
    if constexpr (kToPlanes) {
      const T* first = from + p * kChannels;
      if constexpr (kChannels == 2) hn::LoadInterleaved2(tag, first, x[0], x[1]);
      if constexpr (kChannels == 3) hn::LoadInterleaved3(tag, first, x[0], x[1], x[2]);
      if constexpr (kChannels == 4) hn::LoadInterleaved4(tag, first, x[0], x[1], x[2], x[3]);
#pragma GCC unroll 4
      for (int c = 0; c < kChannels; ++c) hn::StoreU(x[c], tag, to + c * pitch + p);
    } else {
#pragma GCC unroll 4
      for (int c = 0; c < kChannels; ++c) x[c] = hn::LoadU(tag, from + c * pitch + p);
      T* first = to + p * kChannels;
      if constexpr (kChannels == 2) hn::StoreInterleaved2(x[0], x[1], tag, first);
      if constexpr (kChannels == 3) hn::StoreInterleaved3(x[0], x[1], x[2], tag, first);
      if constexpr (kChannels == 4) hn::StoreInterleaved4(x[0], x[1], x[2], x[3], tag, first);
    }
  }
  return true;
}

template <bool kToPlanes, class T>
bool convert_pixels(T* to, const T* from, i64 pitch, i64 pixels, i64 channels) {
  switch (channels) {
    case 2: return convert_pixels<2, kToPlanes>(to, from, pitch, pixels);
    case 3: return convert_pixels<3, kToPlanes>(to, from, pitch, pixels);
    case 4: return convert_pixels<4, kToPlanes>(to, from, pitch, pixels);
    default: return false;
  }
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
      copy_row(to, from, columns);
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
  if (to_strides.column == 1 && from_strides.row == 1) {
    if constexpr (sizeof(T) == 1 || sizeof(T) == 4) {
      if (from_strides.column == rows && convert_pixels<true>(to, from, to_strides.row, columns, rows))
        return;
      if (to_strides.row == columns && convert_pixels<false>(to, from, from_strides.column, rows, columns))
        return;
    }
    if constexpr (sizeof(T) == 4)
      return transpose<kLanes>(to, to_strides.row, from, from_strides.column, rows, columns);
  }
  if (to_strides.column == 1 && from_strides.column == 2 && columns >= 4) {
    for (i64 r = 0; r < rows; ++r) copy_evens(to + r * to_strides.row, from + r * from_strides.row, columns);
    return;
  }
  copy_elements(to, to_strides, from, from_strides, rows, columns);
}

/// Gathers a vector of elements that lie within two vectors of a row, or copies any number that lie in order.
struct Shuffle {
  u32 places[kLanes];
  i64 lowest;
  i32 column;
  i16 span;
  bool in_order;

  i64 end() const { return column + (in_order ? span : kLanes); }

  /// For the offsets from `first` on. False if they are too far apart.
  HWY_INLINE bool plan(const i64* offsets, i64 first) {
    if (std::abs(offsets[first] - offsets[first + kLanes - 1]) >= 2 * kLanes) return false;
    const hn::ScalableTag<i64> wide;
    const auto low = hn::LoadU(wide, offsets + first);
    const auto high = hn::LoadU(wide, offsets + first + kLanes / 2);
    lowest = hn::ReduceMin(wide, hn::Min(low, high));
    const i64 reach = hn::ReduceMax(wide, hn::Max(low, high)) - lowest + 1;
    const auto distances = [&](auto x) HWY_ATTR KILN_ALWAYS_INLINE {
      return hn::BitCast(hn::ScalableTag<u64>(), hn::Sub(x, hn::Set(wide, lowest)));
    };
    const hn::ScalableTag<u32> tag;
    const auto indices = hn::OrderedTruncate2To(tag, distances(low), distances(high));
    hn::StoreU(indices, tag, places);
    column = static_cast<i32>(first);
    span = static_cast<i16>(reach);
    in_order = hn::AllTrue(tag, hn::Eq(indices, hn::Iota(tag, 0)));
    return reach <= 2 * kLanes;
  }

  /// Takes in the next one, if that goes on with the same copy.
  bool absorb(const Shuffle& next) {
    if (!in_order || !next.in_order || next.column != end() || next.lowest != lowest + span) return false;
    span += kLanes;
    return true;
  }

  HWY_INLINE void apply(u32* out, const u32* row) const {
    row += lowest;
    if (in_order) return copy_row(out + column, row, span);
    const hn::ScalableTag<u32> tag;
    const auto indices = hn::IndicesFromVec(tag, hn::LoadU(tag, places));
    const auto picked = span <= kLanes
                            ? hn::TableLookupLanes(hn::LoadN(tag, row, span), indices)
                            : hn::TwoTablesLookupLanes(tag, hn::LoadU(tag, row),
                                                       hn::LoadN(tag, row + kLanes, span - kLanes), indices);
    hn::StoreU(picked, tag, out + column);
  }
};
static_assert(sizeof(Shuffle) <= kLanes * sizeof(i64) &&
              sizeof(i64) + sizeof(Shuffle) <= kShufflesExtraBytes);

}  // namespace

void copy(void* to, Strides to_strides, const void* from, Strides from_strides, i64 rows, i64 columns,
          int bytes) {
  if (rows == 0 || columns == 0) return;
  dispatch_width(bytes, [&]<class T>(T) HWY_ATTR {
    copy_matrix(static_cast<T*>(to), to_strides, static_cast<const T*>(from), from_strides, rows, columns);
  });
}

void copy_stack(void* to, Strides to_strides, const void* from, Strides from_strides, i64 rows, i64 columns,
                int bytes, const Stack& stack) {
  dispatch_width(bytes, [&]<class T>(T) HWY_ATTR {
    for (i64 i = 0; i < stack.count; ++i) {
      copy_matrix(static_cast<T*>(to) + i * stack.to_step, to_strides,
                  static_cast<const T*>(from) + i * stack.from_step, from_strides, rows, columns);
    }
  });
}

void gather_rows(void* to, i64 to_pitch, const void* from, i64 from_pitch, const i64* offsets, i64 rows,
                 i64 columns, int bytes) {
  dispatch_width(bytes, [=]<class T>(T) HWY_ATTR {
    for (i64 r = 0; r < rows; ++r) {
      copy_row(static_cast<T*>(to) + r * to_pitch, static_cast<const T*>(from) + r * from_pitch + offsets[r],
               columns);
    }
  });
}

// A plan is the number of its shuffles, and then those.
void plan_shuffles(i64* plan, const i64* offsets, i64 columns) {
  auto* const shuffles = reinterpret_cast<Shuffle*>(plan + 1);
  i64 count = 0;
  for (i64 column = 0; column < columns && columns >= kLanes; column += kLanes) {
    Shuffle& next = shuffles[count];
    // The last vector overlaps the one before it.
    if (!next.plan(offsets, HWY_MIN(column, columns - kLanes))) continue;
    if (count == 0 || !shuffles[count - 1].absorb(next)) ++count;
  }
  *plan = count;
}

void gather_columns(u32* to, i64 to_pitch, const u32* from, i64 from_pitch, const i64* row_offsets,
                    i64 row_step, const i64* offsets, const i64* plan, i64 rows, i64 columns) {
  const std::span shuffles(reinterpret_cast<const Shuffle*>(plan + 1), *plan);
  for (i64 r = 0; r < rows; ++r, to += to_pitch) {
    const u32* const row = from + r * from_pitch + row_offsets[r * row_step];
    i64 done = 0;
    const auto one_by_one = [&](i64 end) HWY_ATTR KILN_ALWAYS_INLINE {
#pragma GCC unroll 4
      for (; done < end; ++done) to[done] = row[offsets[done]];
    };
    for (const Shuffle& shuffle : shuffles) {
      if (done < shuffle.column) one_by_one(shuffle.column);
      done = shuffle.end();
      shuffle.apply(to, row);
    }
    one_by_one(columns);
  }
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

bool clamp_indices(i64* out, const i64* indices, i64 count, i64 extent, i64 wrap) {
  const hn::ScalableTag<i64> tag;
  const auto last = hn::Set(tag, extent - 1);
  auto changes = hn::Zero(tag);
  for_each_vector<i64>(count, [&](i64 i, auto lanes) HWY_ATTR KILN_ALWAYS_INLINE {
    const auto given = lanes.load(tag, indices + i);
    const auto index = hn::Add(given, hn::And(hn::BroadcastSignBit(given), hn::Set(tag, wrap)));
    const auto clamped = hn::Max(hn::Min(index, last), hn::Zero(tag));
    changes = hn::Or(changes, hn::Xor(index, clamped));
    lanes.store(tag, out + i, clamped);
  });
  return extent > 0 && hn::AllTrue(tag, hn::Eq(changes, hn::Zero(tag)));
}

}  // namespace kiln::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln::cpu::simd {

HWY_EXPORT(copy);
HWY_EXPORT(copy_stack);
HWY_EXPORT(gather_rows);
HWY_EXPORT(plan_shuffles);
HWY_EXPORT(gather_columns);
HWY_EXPORT(ramp);
HWY_EXPORT(clamp_indices);

void copy(void* to, Strides to_strides, const void* from, Strides from_strides, i64 rows, i64 columns,
          int bytes) {
  HWY_DYNAMIC_DISPATCH(copy)(to, to_strides, from, from_strides, rows, columns, bytes);
}

void copy_stack(void* to, Strides to_strides, const void* from, Strides from_strides, i64 rows, i64 columns,
                int bytes, const Stack& stack) {
  HWY_DYNAMIC_DISPATCH(copy_stack)(to, to_strides, from, from_strides, rows, columns, bytes, stack);
}

void ramp(i64* out, i64 first, i64 row_step, i64 column_step, i64 rows, i64 columns) {
  HWY_DYNAMIC_DISPATCH(ramp)(out, first, row_step, column_step, rows, columns);
}

void gather_rows(void* to, i64 to_pitch, const void* from, i64 from_pitch, const i64* offsets, i64 rows,
                 i64 columns, int bytes) {
  HWY_DYNAMIC_DISPATCH(gather_rows)(to, to_pitch, from, from_pitch, offsets, rows, columns, bytes);
}

void gather_columns(u32* to, i64 to_pitch, const u32* from, i64 from_pitch, const i64* row_offsets,
                    i64 row_step, const i64* offsets, const i64* plan, i64 rows, i64 columns) {
  HWY_DYNAMIC_DISPATCH(gather_columns)(to, to_pitch, from, from_pitch, row_offsets, row_step, offsets, plan,
                                       rows, columns);
}

void plan_shuffles(i64* plan, const i64* offsets, i64 columns) {
  HWY_DYNAMIC_DISPATCH(plan_shuffles)(plan, offsets, columns);
}

bool clamp_indices(i64* out, const i64* indices, i64 count, i64 extent, i64 wrap) {
  return HWY_DYNAMIC_DISPATCH(clamp_indices)(out, indices, count, extent, wrap);
}

}  // namespace kiln::cpu::simd
#endif
