#include "compiler/launch_timer.h"

#include <algorithm>

namespace kiln::compiler {
namespace {

constexpr double kBatchSeconds = 200e-6;
constexpr double kMostRepeats = 16;
/// Beside a launch this long, starting from an idle device costs nothing.
constexpr double kLongSeconds = 2e-3;

}  // namespace

LaunchTimer::LaunchTimer(Queue& queue, Launch launch, const Bindings& sizes, double expected_seconds)
    : queue_(&queue),
      batch_(queue.new_batch()),
      repeats_(
          static_cast<int>(std::clamp(kBatchSeconds / std::max(expected_seconds, 1e-9), 1.0, kMostRepeats))),
      runs_(expected_seconds < kLongSeconds ? 2 : 1) {
  launch.after.clear();
  std::vector<Launch> chain(repeats_, launch);
  for (int i = 1; i < repeats_; ++i) chain[i].after = {i - 1};
  batch_->bind(chain, sizes);
}

double LaunchTimer::measure() {
  return std::ranges::min(queue_->time(runs_, [&] { batch_->run(); })) / repeats_;
}

}  // namespace kiln::compiler
