#include "compiler/launches.h"

#include <algorithm>

#include "compiler/device_memory.h"

namespace kiln::compiler {

SizedSegment size_segment(const GraphPlan& graph, const Segment& segment, const Bindings& sizes,
                          std::span<const Winner> winners) {
  SizedSegment sized;
  std::vector<i64> bytes;
  for (const int local : segment.locals) {
    const Buffer& buffer = graph.schedule.buffers[local];
    bytes.push_back(bytes_for(buffer.dtype, buffer.size.evaluate(sizes)));
  }
  for (std::size_t i = 0; i < segment.launches.size(); ++i) {
    const StepPlan& step = graph.steps[segment.launches[i]];
    const Winner* winner = nullptr;
    if (step.result_count.evaluate(sizes) > 0)
      winner = winners.empty() ? &step.winner_for(sizes) : &winners[i];
    sized.winners.push_back(winner);
    sized.offsets.push_back(evaluate(graph.schedule.steps[segment.launches[i]].offsets, sizes));
    bytes.push_back(winner ? winner->workspace_bytes.evaluate(sizes) : 0);
  }
  sized.arena = lay_out_arena(segment, bytes);
  return sized;
}

void list_launches(const GraphPlan& graph, const Segment& segment, const SizedSegment& sized,
                   std::vector<Launch>& launches) {
  launches.resize(sized.winners.size() - std::ranges::count(sized.winners, nullptr));
  std::vector<int> positions(sized.winners.size());
  std::vector<std::vector<int>> passed_on(sized.winners.size());
  int count = 0;
  for (std::size_t i = 0; i < sized.winners.size(); ++i) {
    std::vector<int>& after = sized.winners[i] ? launches[count].after : passed_on[i];
    after.clear();
    for (const int earlier : segment.after[i]) {
      if (sized.winners[earlier]) after.push_back(positions[earlier]);
      after.insert(after.end(), passed_on[earlier].begin(), passed_on[earlier].end());
    }
    std::ranges::sort(after);
    after.erase(std::ranges::unique(after).begin(), after.end());
    if (!sized.winners[i]) continue;
    launches[count].kernel = sized.winners[i]->kernel.get();
    launches[count].id = graph.steps[segment.launches[i]].id;
    positions[i] = count++;
  }
}

void address_launches(const GraphPlan& graph, const Segment& segment, const SizedSegment& sized, void* arena,
                      std::vector<void*>& addresses, std::vector<Launch>& launches) {
  const auto block = [&](std::size_t index) { return offset_by(arena, sized.arena.offsets[index]); };
  for (std::size_t i = 0; i < segment.locals.size(); ++i) addresses[segment.locals[i]] = block(i);
  auto launch = launches.begin();
  for (std::size_t i = 0; i < segment.launches.size(); ++i) {
    if (!sized.winners[i]) continue;
    const std::vector<int>& buffers = graph.schedule.steps[segment.launches[i]].buffers;
    launch->buffers.resize(buffers.size());
    std::ranges::transform(buffers, launch->buffers.begin(), [&](int buffer) { return addresses[buffer]; });
    for (std::size_t buffer = 0; buffer < sized.offsets[i].size(); ++buffer)
      launch->buffers[buffer] = offset_by(launch->buffers[buffer], sized.offsets[i][buffer]);
    launch->workspace = block(segment.locals.size() + i);
    ++launch;
  }
}

}  // namespace kiln::compiler
