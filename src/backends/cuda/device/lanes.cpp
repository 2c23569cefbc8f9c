#include "backends/cuda/device/lanes.h"

#include <algorithm>

namespace kiln::cuda {

std::vector<std::vector<int>> limit_to_lanes(const std::vector<std::vector<int>>& after, int lanes) {
  // A lane runs in order, so all that precedes a launch is told by the last such launch of each lane.
  using Frontier = std::vector<int>;
  std::vector<Frontier> reached;  // for each launch, itself included
  Frontier ends(lanes, -1);
  std::vector<std::vector<int>> waits(after.size());

  for (int launch = 0; launch < after.size(); ++launch) {
    Frontier frontier(lanes, -1);
    const auto follow = [&](int earlier) {
      for (int lane = 0; lane < lanes; ++lane)
        frontier[lane] = std::max(frontier[lane], reached[earlier][lane]);
    };
    for (const int earlier : after[launch]) follow(earlier);

    // Best is a lane whose end has to be waited for anyway, and the latest of those; then the longest idle.
    const auto merit = [&](int lane) {
      return frontier[lane] == ends[lane] ? ends[lane] + 1 : -ends[lane] - 1;
    };
    int chosen = 0;
    for (int lane = 1; lane < lanes; ++lane) chosen = merit(lane) > merit(chosen) ? lane : chosen;
    if (ends[chosen] >= 0) follow(ends[chosen]);

    for (int lane = 0; lane < lanes; ++lane) {
      const int last = frontier[lane];
      const auto implies = [&](int other) { return other > last && reached[other][lane] >= last; };
      if (last >= 0 && std::ranges::none_of(frontier, implies)) waits[launch].push_back(last);
    }
    frontier[chosen] = ends[chosen] = launch;
    reached.push_back(std::move(frontier));
  }
  return waits;
}

}  // namespace kiln::cuda
