#include "backends/cpu/simd/panel_product.h"

#include <array>
#include <numeric>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/panel_product.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/output-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::cpu::simd::HWY_NAMESPACE {
namespace {

constexpr bool kManyRegisters = HWY_REGISTERS >= 32;
constexpr int kMostVectors = kManyRegisters ? 4 : 2;
constexpr int kMostPairedVectors = kManyRegisters ? 3 : 2;

constexpr auto kConsecutive = [] {
  std::array<i64, kDeepestPanel> offsets{};
  std::iota(offsets.begin(), offsets.end(), 0);
  return offsets;
}();

constexpr i64 kBytesAhead = 4096;
/// After its elements, a scaled row has the sum of the products of its pairs, and what it was divided by.
constexpr i64 kRowSum = kDeepestPanel;
constexpr i64 kRowFactor = kDeepestPanel + 1;

struct Prefetch {
  const char* next;
  i64 step;  ///< in bytes, for each row of a panel

  HWY_INLINE void advance() {
    __builtin_prefetch(next, 0, 2);
    next += step;
  }
};

HWY_INLINE const f32* row_of(const LeftMatrix& left, i64 row) {
  return left.data + (left.row_offsets ? left.row_offsets[row] : row * left.pitch);
}

template <int kRows, int kVectors>
HWY_INLINE void write_rows(Floats (&sums)[kRows][kVectors], const Output& output, i64 first_row,
                           i64 columns) {
  if (const auto last = static_cast<std::size_t>(columns - (kVectors - 1) * kLanes); last < kLanes) {
    write_sums(sums, output, first_row, 0, kRows, Part{last});
  } else {
    write_sums(sums, output, first_row, 0, kRows, Whole());
  }
}

/// kGroup neighbouring floats, over and over.
template <int kGroup>
HWY_INLINE Floats repeat(const f32* from) {
  if constexpr (kGroup == 1) return splat(*from);
  if constexpr (kGroup == 4) return hn::LoadDup128(kFloats, from);
  if constexpr (kGroup > 4) return hn::LoadU(kFloats, from);
  if constexpr (kGroup == 2) {
    f64 both = 0;
    hwy::CopyBytes<sizeof(both)>(from, &both);
    return hn::BitCast(kFloats, hn::Set(hn::ScalableTag<f64>(), both));
  }
}

HWY_INLINE Floats add_neighbours(Floats low, Floats high) {
  return hn::Add(hn::ConcatEven(kFloats, high, low), hn::ConcatOdd(kFloats, high, low));
}

/// The sum of each kGroup neighbours, through all the vectors.
template <int kGroup, int kVectors>
HWY_INLINE Floats add_groups(const Floats (&sums)[kVectors]) {
  Floats totals = add_neighbours(sums[0], sums[kVectors > 1 ? 1 : 0]);
  if constexpr (kVectors > 2) totals = add_neighbours(totals, add_neighbours(sums[2], sums[2]));
#pragma GCC unroll 4
  for (int added = kVectors > 2 ? 4 : 2; added < kGroup; added *= 2) totals = add_neighbours(totals, totals);
  return totals;
}

template <int kVectors, int kGroup>
struct Plain {
  /// Beyond 8 rows there are no registers left for their addresses.
  static constexpr int kMostRows = kVectors == kMostVectors ? 6 : 8;
  static constexpr int kDepthStep = kGroup;
  static constexpr int kStepBytes = kVectors * kLanes * sizeof(f32);

  template <int kRows>
  static void multiply(const PanelProduct& product, const Output& output, i64 first_row, Prefetch prefetch) {
    const LeftMatrix& left = product.left;
    const f32* rows[kRows];
    Floats sums[kRows][kVectors];
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
      rows[r] = row_of(left, first_row + r);
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) sums[r][v] = hn::Zero(kFloats);
    }

    if (left.streams)
      prefetch = {reinterpret_cast<const char*>(rows[0]) + kBytesAhead, kRows * kGroup * sizeof(f32)};
    const f32* panel = product.panel;
    const i64* offset = left.depth_offsets ? left.depth_offsets : kConsecutive.data();
    for (const i64* end = offset + product.depth; offset != end;
         offset += kGroup, panel += kVectors * kLanes) {
      prefetch.advance();
      Floats right[kVectors];
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) right[v] = hn::Load(kFloats, panel + v * kLanes);
#pragma GCC unroll 8
      for (int r = 0; r < kRows; ++r) {
        const Floats factor = repeat<kGroup>(rows[r] + *offset);
#pragma GCC unroll 4
        for (int v = 0; v < kVectors; ++v) sums[r][v] = hn::MulAdd(factor, right[v], sums[r][v]);
      }
    }

    if constexpr (kGroup == 1) {
      write_rows(sums, output, first_row, product.columns);
    } else {
      Floats totals[kRows][1];
#pragma GCC unroll 8
      for (int r = 0; r < kRows; ++r) totals[r][0] = add_groups<kGroup>(sums[r]);
      write_rows(totals, output, first_row, product.columns);
    }
  }
};

/// The last vector is multiplied as usual, which keeps the adders and the multipliers equally busy.
template <int kVectors>
struct InPairs {
  static constexpr int kMostRows = !kManyRegisters ? 4 : kVectors == kMostPairedVectors ? 7 : 8;
  static constexpr int kDepthStep = 1;
  static constexpr int kStepBytes = kVectors * kLanes * sizeof(f32);

  template <int kRows>
  static void multiply(const PanelProduct& product, const Output& output, i64 first_row, Prefetch prefetch) {
    constexpr int kLast = kVectors - 1;
    const f32* const rows = product.left.data + first_row * kScaledPitch;
    Floats sums[kRows][kVectors];
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 4
      for (int v = 0; v < kLast; ++v) {
        sums[r][v] = hn::Neg(hn::Add(splat(rows[r * kScaledPitch + kRowSum]),
                                     hn::LoadU(kFloats, product.column_sums + v * kLanes)));
      }
      sums[r][kLast] = hn::Zero(kFloats);
    }

    const f32* panel = product.panel;
    for (const f32* left = rows; left != rows + product.depth; left += 2, panel += 2 * kVectors * kLanes) {
      prefetch.advance();
      prefetch.advance();
      Floats first[kVectors], second[kVectors];
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        first[v] = hn::Load(kFloats, panel + v * kLanes);
        second[v] = hn::Load(kFloats, panel + (kVectors + v) * kLanes);
      }
#pragma GCC unroll 8
      for (int r = 0; r < kRows; ++r) {
        const Floats a = splat(left[r * kScaledPitch]);
        const Floats b = splat(left[r * kScaledPitch + 1]);
#pragma GCC unroll 4
        for (int v = 0; v < kLast; ++v)
          sums[r][v] = hn::MulAdd(hn::Add(a, second[v]), hn::Add(b, first[v]), sums[r][v]);
        sums[r][kLast] = hn::MulAdd(b, second[kLast], hn::MulAdd(a, first[kLast], sums[r][kLast]));
      }
    }

#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        sums[r][v] = hn::Mul(hn::Mul(sums[r][v], hn::LoadU(kFloats, product.column_factors + v * kLanes)),
                             splat(rows[r * kScaledPitch + kRowFactor]));
      }
    }
    write_rows(sums, output, first_row, product.columns);
  }
};

template <class Form>
void multiply_with(const PanelProduct& product, const Output& output) {
  static constexpr auto kByRows = []<int... kLess>(std::integer_sequence<int, kLess...>) {
    return std::array{Form::template multiply<kLess + 1>...};
  }(std::make_integer_sequence<int, Form::kMostRows>());

  // Passes of even height, since one of a single row would wait for its loads. Each fetches its share.
  const auto passes = static_cast<int>((product.rows + Form::kMostRows - 1) / Form::kMostRows);
  const int height = static_cast<int>(product.rows) / passes;
  const int taller = static_cast<int>(product.rows) % passes;
  Prefetch prefetch{reinterpret_cast<const char*>(product.next_panel),
                    HWY_MIN((Form::kStepBytes + passes - 1) / passes, 64)};
  for (int pass = 0, row = 0; pass < passes; ++pass) {
    const int rows = height + (pass < taller ? 1 : 0);
    kByRows[rows - 1](product, output, row, prefetch);
    row += rows;
    prefetch.next += prefetch.step * product.depth / Form::kDepthStep;
  }
}

template <template <int> class Form, int kMost>
void multiply_by_width(const PanelProduct& product, const Output& output) {
  static constexpr auto kByVectors = []<int... kLess>(std::integer_sequence<int, kLess...>) {
    return std::array{multiply_with<Form<kLess + 1>>...};
  }(std::make_integer_sequence<int, kMost>());
  kByVectors[(product.columns * product.group - 1) / kLanes](product, output);
}

template <int kVectors>
using Single = Plain<kVectors, 1>;
template <int kVectors>
using ByTwos = Plain<kVectors, 2>;
template <int kVectors>
using ByFours = Plain<kVectors, 4>;
template <int kVectors>
using ByVectors = Plain<kVectors, kLanes>;

}  // namespace

i64 target_in_use() { return HWY_TARGET; }
i64 vector_lanes() { return kLanes; }
i64 widest_panel(bool in_pairs) { return (in_pairs ? kMostPairedVectors : kMostVectors) * kLanes; }

void multiply_panel(const PanelProduct& product, const Output& output) {
  if (product.column_sums) return multiply_by_width<InPairs, kMostPairedVectors>(product, output);
  if (product.group == 2) return multiply_by_width<ByTwos, 2>(product, output);
  if (product.group == 4) return multiply_by_width<ByFours, 2>(product, output);
  if (product.group > 4)
    return multiply_by_width<ByVectors, HWY_MIN(kMostDotColumns, kMostVectors)>(product, output);
  multiply_by_width<Single, kMostVectors>(product, output);
}

void write_matrix(const f32* sums, i64 rows, i64 columns, const Output& output) {
  for (i64 row = 0; row < rows; ++row) {
    for_each_vector(columns, [&](i64 column, auto lanes) HWY_ATTR {
      Floats block[1][1] = {{lanes.load(sums + row * columns + column)}};
      write_sums(block, output, row, column, 1, lanes);
    });
  }
}

void scale_rows(f32* to, const LeftMatrix& left, i64 rows, i64 depth, const f32* factors) {
  // Its inverse is finite.
  constexpr f32 kLeastSize = 1e-37f;
  const i64* offsets = left.depth_offsets ? left.depth_offsets : kConsecutive.data();
  const Floats share = splat(1 / static_cast<f32>(depth));
  const auto measure = [&](i64 r) HWY_ATTR {
    const f32* from = row_of(left, r);
    f32* row = to + r * kScaledPitch;
    Floats sizes[2] = {hn::Zero(kFloats), hn::Zero(kFloats)};
    for (i64 k = 0; k < depth; k += 2 * kLanes) {
#pragma GCC unroll 2
      for (int v = 0; v < 2; ++v) {
        const i64 place = k + v * kLanes;
        const Floats x =
            hn::Mul(hn::LoadU(kFloats, from + offsets[place]), hn::LoadU(kFloats, factors + place));
        hn::Store(x, kFloats, row + place);
        sizes[v] = hn::MulAdd(hn::Abs(x), share, sizes[v]);
      }
    }
    const f32 size = hn::ReduceSum(kFloats, hn::Add(sizes[0], sizes[1]));
    row[kRowFactor] = size > 0 && size < kLeastSize ? kLeastSize : size;
  };
  // The next row is measured before this one's size is needed.
  measure(0);
  for (i64 r = 0; r < rows; ++r) {
    if (r + 1 < rows) measure(r + 1);
    f32* row = to + r * kScaledPitch;
    const Floats inverse = splat(1 / HWY_MAX(row[kRowFactor], kLeastSize));
    Floats sum = hn::Zero(kFloats);
    for (i64 k = 0; k < depth; k += 2 * kLanes) {
      const Floats low = hn::Mul(hn::Load(kFloats, row + k), inverse);
      const Floats high = hn::Mul(hn::Load(kFloats, row + k + kLanes), inverse);
      hn::Store(low, kFloats, row + k);
      hn::Store(high, kFloats, row + k + kLanes);
      sum = hn::MulAdd(hn::ConcatEven(kFloats, high, low), hn::ConcatOdd(kFloats, high, low), sum);
    }
    row[kRowSum] = hn::ReduceSum(kFloats, sum);
  }
}

}  // namespace kiln::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln::cpu::simd {

HWY_EXPORT(target_in_use);
HWY_EXPORT(vector_lanes);
HWY_EXPORT(widest_panel);
HWY_EXPORT(multiply_panel);
HWY_EXPORT(write_matrix);
HWY_EXPORT(scale_rows);

i64 target_in_use() { return HWY_DYNAMIC_DISPATCH(target_in_use)(); }
i64 vector_lanes() { return HWY_DYNAMIC_DISPATCH(vector_lanes)(); }
i64 widest_panel(bool in_pairs) { return HWY_DYNAMIC_DISPATCH(widest_panel)(in_pairs); }
void scale_rows(f32* to, const LeftMatrix& left, i64 rows, i64 depth, const f32* factors) {
  HWY_DYNAMIC_DISPATCH(scale_rows)(to, left, rows, depth, factors);
}
void multiply_panel(const PanelProduct& product, const Output& output) {
  HWY_DYNAMIC_DISPATCH(multiply_panel)(product, output);
}
void write_matrix(const f32* sums, i64 rows, i64 columns, const Output& output) {
  HWY_DYNAMIC_DISPATCH(write_matrix)(sums, rows, columns, output);
}

}  // namespace kiln::cpu::simd
#endif
