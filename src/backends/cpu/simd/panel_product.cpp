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

constexpr int kMostVectors = HWY_REGISTERS >= 32 ? 4 : 2;
/// Beyond 8 rows there are no registers left for their addresses.
constexpr int most_rows(int vectors) { return vectors == kMostVectors ? 6 : 8; }

constexpr auto kConsecutive = [] {
  std::array<i64, kDeepestPanel> offsets{};
  std::iota(offsets.begin(), offsets.end(), 0);
  return offsets;
}();

constexpr i64 kBytesAhead = 4096;

struct Prefetch {
  const char* next;
  i64 step;  ///< in bytes, for each step in depth
};

template <int kRows, int kVectors>
void multiply_rows(const PanelProduct& product, const Output& output, i64 first_row, Prefetch prefetch) {
  const LeftMatrix& left = product.left;
  const f32* rows[kRows];
  Floats sums[kRows][kVectors];
#pragma GCC unroll 8
  for (int r = 0; r < kRows; ++r) {
    rows[r] = left.data + (left.row_offsets ? left.row_offsets[first_row + r] : (first_row + r) * left.pitch);
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) sums[r][v] = hn::Zero(kFloats);
  }

  if (left.streams) prefetch = {reinterpret_cast<const char*>(rows[0]) + kBytesAhead, kRows * sizeof(f32)};
  const f32* panel = product.panel;
  const i64* offset = left.depth_offsets ? left.depth_offsets : kConsecutive.data();
  for (const i64* end = offset + product.depth; offset != end; ++offset, panel += kVectors * kLanes) {
    __builtin_prefetch(prefetch.next, 0, 2);
    prefetch.next += prefetch.step;
    Floats right[kVectors];
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) right[v] = hn::Load(kFloats, panel + v * kLanes);
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
      const Floats factor = splat(rows[r][*offset]);
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) sums[r][v] = hn::MulAdd(factor, right[v], sums[r][v]);
    }
  }

  if (const auto last = static_cast<std::size_t>(product.columns - (kVectors - 1) * kLanes); last < kLanes) {
    write_sums(sums, output, first_row, 0, kRows, Part{last});
  } else {
    write_sums(sums, output, first_row, 0, kRows, Whole());
  }
}

template <int kVectors>
void multiply_with(const PanelProduct& product, const Output& output) {
  constexpr int kMostRows = most_rows(kVectors);
  static constexpr auto kByRows = []<int... kLess>(std::integer_sequence<int, kLess...>) {
    return std::array{multiply_rows<kLess + 1, kVectors>...};
  }(std::make_integer_sequence<int, kMostRows>());

  // Passes of even height, since one of a single row would wait for its loads. Each fetches its share.
  const auto passes = static_cast<int>((product.rows + kMostRows - 1) / kMostRows);
  const int height = static_cast<int>(product.rows) / passes;
  const int taller = static_cast<int>(product.rows) % passes;
  constexpr int kRowBytes = kVectors * kLanes * sizeof(f32);
  Prefetch prefetch{reinterpret_cast<const char*>(product.next_panel),
                    HWY_MIN((kRowBytes + passes - 1) / passes, 64)};
  for (int pass = 0, row = 0; pass < passes; ++pass) {
    const int rows = height + (pass < taller ? 1 : 0);
    kByRows[rows - 1](product, output, row, prefetch);
    row += rows;
    prefetch.next += prefetch.step * product.depth;
  }
}

}  // namespace

i64 vector_lanes() { return kLanes; }
i64 widest_panel() { return kMostVectors * kLanes; }

void multiply_panel(const PanelProduct& product, const Output& output) {
  static constexpr auto kByVectors = []<int... kLess>(std::integer_sequence<int, kLess...>) {
    return std::array{multiply_with<kLess + 1>...};
  }(std::make_integer_sequence<int, kMostVectors>());
  kByVectors[(product.columns - 1) / kLanes](product, output);
}

}  // namespace kiln::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln::cpu::simd {

HWY_EXPORT(vector_lanes);
HWY_EXPORT(widest_panel);
HWY_EXPORT(multiply_panel);

i64 vector_lanes() { return HWY_DYNAMIC_DISPATCH(vector_lanes)(); }
i64 widest_panel() { return HWY_DYNAMIC_DISPATCH(widest_panel)(); }
void multiply_panel(const PanelProduct& product, const Output& output) {
  HWY_DYNAMIC_DISPATCH(multiply_panel)(product, output);
}

}  // namespace kiln::cpu::simd
#endif
