#include "compiler/memory_plan.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <set>

namespace kiln::test {
namespace {

using compiler::Segment;

/// Step i reads those buffers and writes buffer i + 1. Buffer 0 is the input, and the last is the output.
Schedule schedule_of(const std::vector<std::vector<int>>& reads) {
  Schedule schedule{.buffers = {{Buffer::Role::Input, DType::U8}}};
  for (const std::vector<int>& buffers : reads) {
    Step& step = schedule.steps.emplace_back();
    step.buffers = buffers;
    step.buffers.push_back(static_cast<int>(schedule.buffers.size()));
    step.region.buffers.resize(buffers.size(), {.read = true});
    step.region.buffers.push_back({.written = true});
    schedule.buffers.push_back({Buffer::Role::Temporary, DType::U8});
  }
  schedule.buffers.back().role = Buffer::Role::Output;
  return schedule;
}

Segment only_segment(const Schedule& schedule) { return compiler::plan_memory(schedule).segments.at(0); }

i64 arena_bytes(const Segment& segment, std::vector<i64> bytes) {
  bytes.resize(segment.conflicts.size());
  return compiler::lay_out_arena(segment, bytes).bytes;
}

TEST(MemoryPlan, AChainTakesTwoBuffersInTurn) {
  std::vector<std::vector<int>> chain;
  for (int i = 0; i < 18; ++i) chain.push_back({i});
  const Segment segment = only_segment(schedule_of(chain));
  constexpr i64 kActivation = i64{1080} * 1920 * 64 * 2;
  std::vector<i64> bytes(17, kActivation);
  bytes.front() = kActivation / 8;
  EXPECT_EQ(arena_bytes(segment, bytes), 2 * kActivation);
  for (int i = 1; i < 18; ++i) EXPECT_EQ(segment.after[i], std::vector{i - 1});
}

TEST(MemoryPlan, BranchesStayIndependent) {
  const Segment segment = only_segment(schedule_of({{0}, {1}, {2}, {1}, {3, 4}}));
  EXPECT_EQ(segment.after, (std::vector<std::vector<int>>{{}, {0}, {1}, {0}, {3, 2}}));
  EXPECT_EQ(arena_bytes(segment, {256, 256, 256, 256}), 4 * 256);
}

TEST(MemoryPlan, AWideGraphStillReusesMemory) {
  std::vector<std::vector<int>> pairs;
  for (int i = 0; i < 500; ++i) pairs.insert(pairs.end(), {{0}, {2 * i + 1}});
  const Segment segment = only_segment(schedule_of(pairs));
  EXPECT_LE(arena_bytes(segment, std::vector<i64>(999, 256)), 10 * 256);
}

std::vector<std::set<int>> ancestors_in(const Segment& segment) {
  std::vector<std::set<int>> ancestors;
  for (const std::vector<int>& after : segment.after) {
    std::set<int> all(after.begin(), after.end());
    for (const int earlier : after) all.insert(ancestors[earlier].begin(), ancestors[earlier].end());
    ancestors.push_back(std::move(all));
  }
  return ancestors;
}

TEST(MemoryPlan, LaunchesThatShareMemoryAreOrdered) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 100; ++trial) {
    std::vector<std::vector<int>> reads(40);
    for (int i = 0; i < reads.size(); ++i) {
      reads[i] = {static_cast<int>(random() % (i + 1))};
      if (const int recent = std::max<int>(i - random() % 3, 0); trial % 2 && recent != reads[i][0])
        reads[i].push_back(recent);
    }
    const Schedule schedule = schedule_of(reads);
    const Segment segment = only_segment(schedule);
    std::vector<i64> bytes(segment.conflicts.size());
    std::ranges::generate(bytes, [&] { return random() % 4 == 0 ? 0 : random() % 3000; });
    const std::vector<i64> offsets = compiler::lay_out_arena(segment, bytes).offsets;

    // Buffer i is block i - 1, and the workspaces follow.
    struct Use {
      int launch, block;
      bool writes;
    };
    std::vector<Use> uses;
    for (int i = 0; i < reads.size(); ++i) {
      uses.push_back({i, static_cast<int>(segment.locals.size()) + i, true});
      if (i < segment.locals.size()) uses.push_back({i, i, true});
      for (const int buffer : reads[i]) {
        if (buffer > 0) uses.push_back({i, buffer - 1, false});
      }
    }
    const std::vector<std::set<int>> ancestors = ancestors_in(segment);
    const auto birth = [&](int block) { return std::ranges::find(uses, block, &Use::block)->launch; };
    for (const Use& use : uses) {
      if (!use.writes) {
        ASSERT_TRUE(ancestors[use.launch].contains(birth(use.block)));
      }
      for (int other = 0; other < bytes.size(); ++other) {
        const bool overlap = std::max(offsets[other], offsets[use.block]) <
                             std::min(offsets[other] + bytes[other], offsets[use.block] + bytes[use.block]);
        if (other == use.block || !overlap || birth(other) < birth(use.block)) continue;
        ASSERT_TRUE(ancestors[birth(other)].contains(use.launch)) << "trial " << trial;
      }
    }
  }
}

}  // namespace
}  // namespace kiln::test
