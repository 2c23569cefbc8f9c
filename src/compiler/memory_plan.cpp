#include "compiler/memory_plan.h"

#include <algorithm>
#include <bitset>
#include <numeric>
#include <unordered_map>

#include "compiler/device_memory.h"
#include "ir/ops.h"

namespace kiln::compiler {
namespace {

/// Independent launches may overlap only if they are fewer than this many places apart. That bounds how much
/// longer than in list order a buffer lives, however wide the graph.
constexpr int kOverlapWindow = 8;

/// The order among a segment's launches, built by adding them one by one.
class LaunchOrder {
 public:
  /// Returns the fewest launches that the new one must wait for, if it needs the results of `needed`.
  std::vector<int> add(const std::vector<int>& needed) {
    const int launch = static_cast<int>(ancestors_.size());
    Ancestors& ancestors = ancestors_.emplace_back();
    std::vector<int> after;
    for (int distance = 1; distance < ancestors.size() && distance <= launch; ++distance) {
      const int earlier = launch - distance;
      if (ancestors[distance] || (distance < kOverlapWindow && std::ranges::count(needed, earlier) == 0))
        continue;
      after.push_back(earlier);
      ancestors.set(distance) |= ancestors_[earlier] << distance;
    }
    return after;
  }

  bool precedes(int earlier, int later) const {
    return later - earlier >= kOverlapWindow || (later > earlier && ancestors_[later][later - earlier]);
  }

 private:
  /// By distance. Anything further back precedes the launch that is one window away.
  using Ancestors = std::bitset<std::size_t{2} * kOverlapWindow>;
  std::vector<Ancestors> ancestors_;
};

std::vector<Segment> split_at_controls(const Schedule& schedule) {
  std::vector<Segment> segments(1);
  for (int step = 0; step < schedule.steps.size(); ++step) {
    const Node* control = schedule.steps[step].control;
    if (!control) {
      segments.back().launches.push_back(step);
    } else if (control->is(ops::kCheck)) {
      segments.back().checks.push_back(step);
    } else {
      segments.back().control = step;
      segments.emplace_back();
    }
  }
  return segments;
}

/// The segments in which a buffer is used. What a control step uses lasts into the segment after it.
struct Span {
  int first = -1;
  int last = -1;
};

std::vector<Span> spans_of(const Schedule& schedule, const std::vector<Segment>& segments) {
  std::vector<Span> spans(schedule.buffers.size());
  const auto use = [&](int step, int segment) {
    for (const int buffer : schedule.steps[step].buffers) {
      spans[buffer] = {spans[buffer].first < 0 ? segment : spans[buffer].first, segment};
    }
  };
  for (int segment = 0; segment < segments.size(); ++segment) {
    for (const int step : segments[segment].launches) use(step, segment);
    if (const int step = segments[segment].control; step >= 0) {
      use(step, segment);
      use(step, segment + 1);
    }
  }
  return spans;
}

/// The launches that use each buffer, in order.
using Users = std::unordered_map<int, std::vector<int>>;

/// Writers of one buffer keep their order even where their parts differ, since a region does not say which
/// part it writes.
LaunchOrder order_launches(const Schedule& schedule, Segment& segment, Users& users) {
  LaunchOrder order;
  std::unordered_map<int, int> last_writer;
  for (int launch = 0; launch < segment.launches.size(); ++launch) {
    const Step& step = schedule.steps[segment.launches[launch]];
    std::vector<int> needed;
    for (int i = 0; i < step.buffers.size(); ++i) {
      const int buffer = step.buffers[i];
      std::vector<int>& earlier = users[buffer];
      if (step.region.buffers[i].written) {
        needed.insert(needed.end(), earlier.end() - std::min<i64>(earlier.size(), kOverlapWindow),
                      earlier.end());
        last_writer[buffer] = launch;
      } else if (const auto writer = last_writer.find(buffer); writer != last_writer.end()) {
        needed.push_back(writer->second);
      }
      earlier.push_back(launch);
    }
    segment.after.push_back(order.add(needed));
  }
  return order;
}

/// A block may take over another's memory only if its first writer follows all of the other's users.
std::vector<std::vector<int>> find_conflicts(const std::vector<std::vector<int>>& users,
                                             const LaunchOrder& order) {
  std::vector<int> by_birth(users.size());
  std::iota(by_birth.begin(), by_birth.end(), 0);
  std::ranges::stable_sort(by_birth, {}, [&](int block) { return users[block].front(); });

  std::vector<std::vector<int>> conflicts(users.size());
  for (auto older = by_birth.begin(); older != by_birth.end(); ++older) {
    const std::vector<int>& its_users = users[*older];
    for (auto younger = older + 1; younger != by_birth.end(); ++younger) {
      const int birth = users[*younger].front();
      if (birth >= its_users.back() + kOverlapWindow) break;
      if (std::all_of(its_users.rbegin(), its_users.rend(),
                      [&](int user) { return order.precedes(user, birth); }))
        continue;
      conflicts[*older].push_back(*younger);
      conflicts[*younger].push_back(*older);
    }
  }
  return conflicts;
}

void plan_segment(const Schedule& schedule, const std::vector<int>& slot_of, Segment& segment) {
  Users users;
  const LaunchOrder order = order_launches(schedule, segment, users);
  for (const auto& [buffer, launches] : users) {
    const Buffer::Role role = schedule.buffers[buffer].role;
    if (role == Buffer::Role::Constant) continue;
    (role == Buffer::Role::Temporary && slot_of[buffer] < 0 ? segment.locals : segment.external)
        .push_back(buffer);
  }
  std::ranges::sort(segment.locals);

  std::vector<std::vector<int>> block_users;
  for (const int buffer : segment.locals) block_users.push_back(std::move(users[buffer]));
  for (int launch = 0; launch < segment.launches.size(); ++launch) block_users.push_back({launch});
  segment.conflicts = find_conflicts(block_users, order);
}

/// Their sizes are known only once it has run.
void leave_results_to_control(const Schedule& schedule, Segment& segment) {
  if (segment.control < 0) return;
  const Step& step = schedule.steps[segment.control];
  for (const int result : std::span(step.buffers).subspan(step.control->inputs.size())) {
    std::erase(segment.first_used, result);
  }
}

}  // namespace

MemoryPlan plan_memory(const Schedule& schedule) {
  MemoryPlan plan{split_at_controls(schedule), std::vector<int>(schedule.buffers.size(), -1)};
  const std::vector<Span> spans = spans_of(schedule, plan.segments);
  for (int buffer = 0; buffer < spans.size(); ++buffer) {
    const auto [first, last] = spans[buffer];
    const Buffer::Role role = schedule.buffers[buffer].role;
    if (role == Buffer::Role::Output || (role == Buffer::Role::Temporary && first != last)) {
      (first < 0 ? plan.segments.back() : plan.segments[first]).first_used.push_back(buffer);
    }
  }

  std::vector<int> slot_busy_until;
  for (int index = 0; index < plan.segments.size(); ++index) {
    for (const int buffer : plan.segments[index].first_used) {
      if (schedule.buffers[buffer].role == Buffer::Role::Output) continue;
      auto slot = std::ranges::find_if(slot_busy_until, [&](int last) { return last < index; });
      if (slot == slot_busy_until.end()) slot = slot_busy_until.emplace(slot);
      *slot = spans[buffer].last;
      plan.slot_of[buffer] = static_cast<int>(slot - slot_busy_until.begin());
    }
    plan_segment(schedule, plan.slot_of, plan.segments[index]);
    leave_results_to_control(schedule, plan.segments[index]);
  }
  plan.slot_count = static_cast<int>(slot_busy_until.size());
  return plan;
}

// The largest blocks go first, each to the lowest place that its conflicts leave free.
ArenaLayout lay_out_arena(const Segment& segment, std::span<const i64> bytes) {
  std::vector<int> largest_first;
  for (int block = 0; block < bytes.size(); ++block) {
    if (bytes[block] > 0) largest_first.push_back(block);
  }
  std::ranges::stable_sort(largest_first, std::greater(), [&](int block) { return bytes[block]; });

  ArenaLayout layout{std::vector<i64>(bytes.size())};
  std::vector<i64> ends(bytes.size());  // 0 until a block is placed
  std::vector<std::pair<i64, i64>> taken;
  for (const int block : largest_first) {
    taken.clear();
    for (const int other : segment.conflicts[block]) {
      if (ends[other] > 0) taken.emplace_back(layout.offsets[other], ends[other]);
    }
    std::ranges::sort(taken);
    i64 offset = 0;
    for (const auto& [start, end] : taken) {
      if (offset + bytes[block] <= start) break;
      offset = std::max(offset, end);
    }
    layout.offsets[block] = offset;
    ends[block] = round_up(offset + bytes[block], kAllocationAlignment);
    layout.bytes = std::max(layout.bytes, ends[block]);
  }
  return layout;
}

}  // namespace kiln::compiler
