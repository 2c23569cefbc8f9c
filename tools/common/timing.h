#pragma once

#include <vector>

#include "kiln/context.h"

namespace kiln::tools {

double median(std::vector<double> values);
/// The sample at or just above which `percent` of them lie, not interpolated.
double percentile(std::vector<double> values, double percent);

/// Times back-to-back runs on the inputs that are set, in three rounds of at least `round_seconds` each, and
/// returns the seconds of each run in the round with the least median.
std::vector<double> best_of_three_rounds(Context& context, double round_seconds);

}  // namespace kiln::tools
