#include "backends/cpu/tactics/pairing.h"

#include <algorithm>
#include <cmath>
#include <random>

// These loops go over all the weights whenever an engine is loaded.
#define KILN_WIDE_VECTORS [[gnu::target_clones("avx512f", "default")]]

namespace kiln::cpu {
namespace {

/// Factors beyond these could overflow on the way.
constexpr f32 kLeastSize = 1e-15f;
constexpr f32 kMostSize = 1e15f;

f32 inverse_or_zero(f32 x) { return x == 0 ? 0 : 1 / x; }

/// The mean size in each column of a panel, once its rows have been multiplied by `factors`.
KILN_WIDE_VECTORS std::vector<f32> column_sizes(const Panels& panel, const f32* weights,
                                                const std::vector<f32>& factors) {
  const i64 width = panel.padded_columns();
  std::vector<f32> sizes(width);
  for (i64 k = 0; k < panel.depth(); ++k, weights += width) {
    const f32 factor = std::abs(factors[k]) / static_cast<f32>(panel.depth());
#pragma omp simd
    for (i64 c = 0; c < width; ++c) sizes[c] += std::abs(weights[c]) * factor;
  }
  return sizes;
}

/// The mean size in each row, once every column has been brought to size 1. Empty for unsuitable weights.
KILN_WIDE_VECTORS std::vector<f32> row_sizes(const Panels& panels, const f32* packed) {
  const std::vector<f32> ones(panels.depth(), 1);
  std::vector<f32> sizes(panels.depth());
  i64 nonzero = 0;
  for (i64 index = 0; index < panels.count(); ++index) {
    const Panels panel = panels.part({index, index + 1});
    const f32* weights = packed + panels.offset_of(index);
    std::vector<f32> factors = column_sizes(panel, weights, ones);
    for (f32& size : factors) {
      if (size != 0 && !(size > kLeastSize && size < kMostSize)) return {};
      size = inverse_or_zero(size * static_cast<f32>(panels.columns()));
    }
    const i64 width = panel.padded_columns();
    for (i64 k = 0; k < panels.depth(); ++k, weights += width) {
      f32 total = 0;
      i32 count = 0;
#pragma omp simd reduction(+ : total, count)
      for (i64 c = 0; c < width; ++c) {
        total += std::abs(weights[c]) * factors[c];
        count += weights[c] != 0 ? 1 : 0;
      }
      sizes[k] += total;
      nonzero += count;
    }
  }
  return 4 * nonzero >= 3 * panels.depth() * panels.columns() ? sizes : std::vector<f32>();
}

/// Also adds their products to `sums`.
KILN_WIDE_VECTORS void scale_two_rows(f32* first, f32* second, f32 first_factor, f32 second_factor,
                                      const std::vector<f32>& column_factors, f32* sums) {
  const f32* factors = column_factors.data();
  const auto width = std::ssize(column_factors);
#pragma omp simd
  for (i64 c = 0; c < width; ++c) {
    first[c] = first[c] * factors[c] * first_factor;
    second[c] = second[c] * factors[c] * second_factor;
    sums[c] += first[c] * second[c];
  }
}

}  // namespace

bool pairs_pay(const Node& product, i64 rows, i64 depth, i64 columns, i64 run) {
  // Scaling a row costs about as much as ten columns do, and fewer rows wait for the weights anyway.
  constexpr i64 kLeastRows = 32;
  constexpr i64 kLeastDepth = 96;
  constexpr i64 kLeastColumns = 96;
  const i64 lanes = simd::vector_lanes();
  return product.attrs.flag(kInPairs) && rows >= kLeastRows && depth >= kLeastDepth &&
         columns >= kLeastColumns && depth % (2 * lanes) == 0 && run % lanes == 0;
}

std::optional<Pairing> Pairing::of(const Panels& panels, f32* packed) {
  Pairing pairing;
  pairing.row_factors_ = row_sizes(panels, packed);
  if (pairing.row_factors_.empty()) return std::nullopt;
  // Mixed signs keep the products of a row's pairs from adding up, as they would after a ReLU.
  std::minstd_rand random;
  std::vector<f32> inverses;
  for (f32& factor : pairing.row_factors_) {
    if (factor != 0)
      factor = std::max(factor, kLeastSize) * (random() > std::minstd_rand::max() / 2 ? 1.f : -1.f);
    inverses.push_back(inverse_or_zero(factor));
  }
  pairing.column_factors_.resize(panels.padded_columns());
  pairing.column_sums_.resize(ceil_div(panels.depth(), panels.slice_depth()) * panels.padded_columns());
  for (i64 index = 0; index < panels.count(); ++index) {
    pairing.scale_panel(panels.part({index, index + 1}), packed + panels.offset_of(index),
                        index * panels.width(), inverses);
  }
  return pairing;
}

void Pairing::scale_panel(const Panels& panel, f32* weights, i64 first_column,
                          const std::vector<f32>& inverses) {
  const i64 width = panel.padded_columns();
  std::vector<f32> factors = column_sizes(panel, weights, inverses);
  std::ranges::copy(factors, column_factors_.begin() + first_column);
  std::ranges::transform(factors, factors.begin(), inverse_or_zero);
  f32* sums = column_sums_.data() + first_column;
  for_each_piece({0, panel.depth()}, panel.slice_depth(), [&](Range slice) {
    for (i64 k = slice.begin; k < slice.end; k += 2) {
      scale_two_rows(weights + k * width, weights + (k + 1) * width, inverses[k], inverses[k + 1], factors,
                     sums);
    }
    sums += column_factors_.size();
  });
}

PairScales Pairing::scales_from(i64 column) const {
  return {row_factors_.data(), column_factors_.data() + column, column_sums_.data() + column,
          std::ssize(column_factors_)};
}

}  // namespace kiln::cpu
