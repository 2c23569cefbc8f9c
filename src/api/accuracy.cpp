#include "kiln/accuracy.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "kiln/suggest.h"

namespace kiln {
namespace {

constexpr std::array<std::string_view, 6> kNames = {"relative", "l0", "l1", "l2", "linf", "cosine"};
constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr std::int64_t kBlock = 1 << 16;  // elements widened at a time

struct Sums {
  double outliers = 0, absolute = 0, squared = 0, largest = 0;
  double dot = 0, got_squared = 0, want_squared = 0;

  void add(double got, double want, double distance, const Comparison& comparison) {
    outliers += distance > comparison.atol + comparison.rtol * std::abs(want) ? 1 : 0;
    absolute += distance;
    squared += distance * distance;
    largest = std::max(largest, distance);
    dot += got * want;
    got_squared += got * got;
    want_squared += want * want;
  }
};

Tensor block_of(const Tensor& tensor, std::int64_t first) {
  char* start = static_cast<char*>(tensor.data()) + first * bytes_of(tensor.dtype());
  return {tensor.dtype(), {std::min(kBlock, tensor.size() - first)}, {tensor.storage(), start}};
}

// False if the loss is infinite.
bool add_block(Sums& sums, const Tensor& got, const Tensor& want, const Comparison& comparison) {
  const std::vector<double> a = got.to_doubles(), b = want.to_doubles();
  // Doubles cannot tell large neighbouring integers apart.
  const bool integers = is_integer(got.dtype()) && is_integer(want.dtype());
  const Extents exact_a = integers ? got.to_integers() : Extents{};
  const Extents exact_b = integers ? want.to_integers() : Extents{};
  for (std::size_t i = 0; i < a.size(); ++i) {
    if (!std::isfinite(a[i]) || !std::isfinite(b[i])) {
      if (a[i] != b[i]) return false;
      continue;
    }
    const double least = integers && exact_a[i] != exact_b[i] ? 1 : 0;
    sums.add(a[i], b[i], std::max(std::abs(a[i] - b[i]), least), comparison);
  }
  return true;
}

double finish(const Sums& sums, double count, Measure measure) {
  if (sums.largest == 0) return 0;
  const double norms = std::sqrt(sums.got_squared) * std::sqrt(sums.want_squared);
  switch (measure) {
    case Measure::Relative: return std::sqrt(sums.squared / sums.want_squared);
    case Measure::L0: return sums.outliers / count;
    case Measure::L1: return sums.absolute / count;
    case Measure::L2: return sums.squared / count;
    case Measure::LInf: return sums.largest;
    case Measure::Cosine: return norms == 0 ? 1 : std::max(1 - sums.dot / norms, 0.0);
  }
  return kInfinity;
}

}  // namespace

std::string_view name_of(Measure measure) { return kNames.at(static_cast<int>(measure)); }

Measure parse_measure(std::string_view name) {
  const auto* found = std::ranges::find(kNames, name);
  if (found != kNames.end()) return static_cast<Measure>(found - kNames.begin());
  throw Error(fmt::format("'{}' is not a measure", name), suggest(name, {kNames.begin(), kNames.end()}));
}

double loss(const Tensor& got, const Tensor& want, const Comparison& comparison) {
  if (got.shape() != want.shape()) return kInfinity;
  Sums sums;
  for (std::int64_t first = 0; first < got.size(); first += kBlock) {
    if (!add_block(sums, block_of(got, first), block_of(want, first), comparison)) return kInfinity;
  }
  const double result = finish(sums, static_cast<double>(got.size()), comparison.measure);
  return std::isnan(result) ? kInfinity : result;
}

}  // namespace kiln
