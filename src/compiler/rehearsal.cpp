#include "compiler/rehearsal.h"

#include <algorithm>
#include <map>

#include "base/log.h"
#include "compiler/launches.h"

namespace kiln::compiler {
namespace {

constexpr int kRounds = 3;
/// A round runs each lineup for about this long, and its median run counts.
constexpr double kRoundSeconds = 2e-3;
constexpr double kFewestRuns = 3;
constexpr double kMostRuns = 15;

double median_seconds(Queue& queue, Batch& batch, int runs) {
  std::vector<double> seconds = queue.time(runs, [&] { batch.run(); });
  std::ranges::sort(seconds);
  return seconds[seconds.size() / 2];
}

}  // namespace

std::size_t fastest_batch(Queue& queue, const std::vector<std::unique_ptr<Batch>>& batches) {
  for (const std::unique_ptr<Batch>& batch : batches) batch->run();
  const double rough = median_seconds(queue, *batches.front(), 1);
  const int runs =
      static_cast<int>(std::clamp(kRoundSeconds / std::max(rough, 1e-9), kFewestRuns, kMostRuns));

  std::vector<std::vector<double>> seconds(batches.size());
  for (int round = 0; round < kRounds; ++round) {
    for (std::size_t i = 0; i < batches.size(); ++i)
      seconds[i].push_back(median_seconds(queue, *batches[i], runs));
  }
  for (std::vector<double>& rounds : seconds) std::ranges::sort(rounds);
  const auto middle = [](const std::vector<double>& rounds) { return rounds[kRounds / 2]; };
  std::string report;
  for (const std::vector<double>& rounds : seconds) report += fmt::format(" {:.2f}", middle(rounds) * 1e6);
  log(LogLevel::Debug, "  the whole plan takes{} us", report);

  const auto best = std::ranges::min_element(seconds, {}, middle);
  return best->back() < seconds.front().front() ? best - seconds.begin() : 0;
}

Rehearsal::Rehearsal(const GraphPlan& graph, const Backend& backend, TestRig& rig)
    : graph_(graph),
      segment_(graph.memory.segments.front()),
      backend_(backend),
      rig_(rig),
      addresses_(graph.schedule.buffers.size()),
      filled_(addresses_.size()) {
  std::map<int, i64> offsets;
  i64 total = 0;
  for (const int step : segment_.launches) {
    for (const int index : graph.schedule.steps[step].buffers) {
      if (std::ranges::binary_search(segment_.locals, index) || !offsets.emplace(index, total).second)
        continue;
      const Buffer& buffer = graph.schedule.buffers[index];
      total +=
          round_up(bytes_for(buffer.dtype, buffer.size.evaluate(graph.typical)) + 1, kAllocationAlignment);
    }
  }
  void* base = buffers_.reserve(backend, rig.queue(), total);
  for (const auto& [index, offset] : offsets) addresses_[index] = offset_by(base, offset);
}

std::vector<std::unique_ptr<Batch>> Rehearsal::batches_of(const std::vector<Lineup>& lineups) {
  std::vector<SizedSegment> sized;
  for (const Lineup& lineup : lineups) {
    fill_what_is_read(lineup);
    arena_.reserve(backend_, rig_.queue(),
                   sized.emplace_back(size_segment(graph_, segment_, graph_.typical, lineup)).arena.bytes);
  }
  rig_.queue().wait();
  std::vector<std::unique_ptr<Batch>> batches;
  for (const SizedSegment& each : sized) {
    std::vector<Launch> launches;
    list_launches(graph_, segment_, each, launches);
    address_launches(graph_, segment_, each, arena_.address(), addresses_, launches);
    batches.emplace_back(rig_.queue().new_batch())->bind(launches, graph_.typical);
  }
  return batches;
}

void Rehearsal::fill_what_is_read(const Lineup& lineup) {
  for (std::size_t launch = 0; launch < lineup.size(); ++launch) {
    const Step& step = graph_.schedule.steps[segment_.launches[launch]];
    for (int i = 0; i < step.buffers.size(); ++i) {
      const int index = step.buffers[i];
      const Buffer& buffer = graph_.schedule.buffers[index];
      const bool given = buffer.role == Buffer::Role::Input ||
                         (buffer.role == Buffer::Role::Constant && lineup[launch].kernel->reads(i));
      if (!given || filled_[index]) continue;
      rig_.fill(addresses_[index], {buffer.dtype, buffer.size, buffer.constant, true}, graph_.typical, index);
      filled_[index] = true;
    }
  }
}

}  // namespace kiln::compiler
