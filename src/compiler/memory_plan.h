// Where a schedule's values live, and which of its kernels must wait for which.
#pragma once

#include <span>
#include <vector>

#include "compiler/schedule.h"

namespace kiln::compiler {

/// Steps that run with no host in between. Steps and buffers go by their positions in the schedule.
struct Segment {
  std::vector<int> checks;    ///< the host evaluates these first
  std::vector<int> launches;  ///< the steps that are regions
  int control = -1;           ///< the bind, if or loop that follows; none after the last segment

  /// For each launch, the positions in `launches` of those that it waits for directly. No size changes them.
  std::vector<std::vector<int>> after;

  /// The temporaries that no other segment uses. They and then a workspace for each launch are the blocks of
  /// the arena, which all segments share.
  std::vector<int> locals;
  /// For each block, the others that may be in use at the same time, in whatever order the launches run.
  std::vector<std::vector<int>> conflicts;

  /// The inputs, outputs and slots that the launches use.
  std::vector<int> external;
  /// The outputs and slots that the launches or the control step's operands are the first to use.
  std::vector<int> first_used;
};

struct MemoryPlan {
  std::vector<Segment> segments;
  /// A temporary that outlives its segment is held in a slot: an allocation of its own, which others take
  /// over later. By buffer; -1 for the rest.
  std::vector<int> slot_of;
  int slot_count = 0;
};

MemoryPlan plan_memory(const Schedule& schedule);

struct ArenaLayout {
  std::vector<i64> offsets;
  i64 bytes = 0;
};

/// Packs a segment's blocks, given the bytes of each.
ArenaLayout lay_out_arena(const Segment& segment, std::span<const i64> bytes);

}  // namespace kiln::compiler
