#pragma once

#include <chrono>
#include <vector>

#include "kiln/context.h"

namespace kiln::tools {

class Stopwatch {
 public:
  /// Since it was made.
  double seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

double median(std::vector<double> values);
/// The sample at or just above which `percent` of them lie, not interpolated.
double percentile(std::vector<double> values, double percent);

/// Times back-to-back runs on the inputs that are set, in three rounds of at least `round_seconds` each, and
/// returns the seconds of each run in the round with the least median.
std::vector<double> best_of_three_rounds(Context& context, double round_seconds);

}  // namespace kiln::tools
