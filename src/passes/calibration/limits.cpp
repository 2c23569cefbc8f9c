#include <algorithm>
#include <cmath>
#include <numeric>

#include "passes/calibration/ranges.h"

namespace kiln::passes {
namespace {

constexpr int kBins = 2048;
constexpr int kLevels = 128;

std::vector<float> magnitudes_of(std::span<const float> values) {
  std::vector<float> magnitudes(values.size());
  std::ranges::transform(values, magnitudes.begin(), [](float x) { return std::abs(x); });
  return magnitudes;
}

/// Between the histogram clipped to `kept` bins, and those bins as the levels render them: each level spreads
/// what it holds evenly over its bins that are not empty.
double divergence(const std::vector<double>& counts, int kept) {
  const double inside = std::reduce(counts.begin(), counts.begin() + kept);
  const double outside = std::reduce(counts.begin() + kept, counts.end());
  double sum = 0;
  for (int level = 0; level < kLevels; ++level) {
    const int first = level * kept / kLevels, end = (level + 1) * kept / kLevels;
    const auto clipped = [&](int bin) { return counts[bin] + (bin == kept - 1 ? outside : 0); };
    double held = 0, used = 0;
    for (int bin = first; bin < end; ++bin) {
      held += counts[bin];
      used += clipped(bin) > 0 ? 1 : 0;
    }
    for (int bin = first; bin < end; ++bin) {
      const double p = clipped(bin) / (inside + outside);
      if (p > 0 && held == 0) return HUGE_VAL;
      if (p > 0) sum += p * std::log(p / (held / used / inside));
    }
  }
  return sum;
}

}  // namespace

float percentile_limit(std::span<const float> values, double percent) {
  std::vector<float> magnitudes = magnitudes_of(values);
  if (magnitudes.empty()) return 0;
  const auto within = std::lround(std::ceil(percent / 100 * static_cast<double>(magnitudes.size())));
  const auto last = magnitudes.begin() + std::clamp(within - 1, 0L, std::ssize(magnitudes) - 1);
  std::ranges::nth_element(magnitudes, last);
  return *last;
}

float entropy_limit(std::span<const float> values) {
  std::vector<float> magnitudes = magnitudes_of(values);
  std::erase(magnitudes, 0);  // any limit keeps them exactly, and a ReLU makes half of all values so
  if (magnitudes.empty()) return 0;
  const double width = static_cast<double>(std::ranges::max(magnitudes)) / kBins;
  std::vector<double> counts(kBins);
  for (const float x : magnitudes) ++counts[std::min(static_cast<int>(x / width), kBins - 1)];

  // With no more bins than levels, a few distinct values would seem to lose nothing by being clipped.
  constexpr double kMostClipped = 0.01;
  constexpr int kStep = 8;
  int best = kBins;
  double least = HUGE_VAL, clipped = 0;
  for (int kept = kBins; kept >= kLevels && clipped <= kMostClipped * static_cast<double>(magnitudes.size());
       kept -= kStep) {
    if (const double loss = divergence(counts, kept); loss < least) {
      least = loss;
      best = kept;
    }
    clipped += std::reduce(counts.begin() + kept - kStep, counts.begin() + kept);
  }
  return static_cast<float>(best * width);
}

}  // namespace kiln::passes
