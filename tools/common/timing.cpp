#include "common/timing.h"

#include <algorithm>
#include <cmath>

namespace kiln::tools {
namespace {

constexpr int kWarmUpRuns = 4;
constexpr double kFewestRuns = 7;
constexpr double kMostRunsAtOnce = 4096;  // each needs a device event

std::vector<double> time_round(Context& context, int count, double seconds) {
  const Stopwatch stopwatch;
  std::vector<double> times;
  do {
    const std::vector<double> more = context.time(count);
    times.insert(times.end(), more.begin(), more.end());
  } while (stopwatch.seconds() < seconds);
  return times;
}

}  // namespace

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

double percentile(std::vector<double> values, double percent) {
  std::ranges::sort(values);
  const auto above = static_cast<std::size_t>((100 - percent) * static_cast<double>(values.size()) / 100);
  return values[values.size() - 1 - std::min(above, values.size() - 1)];
}

std::vector<double> best_of_three_rounds(Context& context, double round_seconds) {
  const double estimate = std::max(median(context.time(kWarmUpRuns)), 1e-9);
  const auto count =
      static_cast<int>(std::clamp(std::ceil(1.05 * round_seconds / estimate), kFewestRuns, kMostRunsAtOnce));
  std::vector<std::vector<double>> rounds(3);
  for (std::vector<double>& round : rounds) round = time_round(context, count, round_seconds);
  return *std::ranges::min_element(rounds, {}, median);
}

}  // namespace kiln::tools
