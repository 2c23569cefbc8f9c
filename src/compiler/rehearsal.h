#pragma once

#include <vector>

#include "compiler/plan.h"
#include "compiler/test_rig.h"

namespace kiln::compiler {

/// A winner for each launch of a segment.
using Lineup = std::vector<Winner>;

/// The position of the fastest batch. That is the first, unless another beats it in every round.
std::size_t fastest_batch(Queue& queue, const std::vector<std::unique_ptr<Batch>>& batches);

/// Runs a graph's first segment on made-up inputs. A short kernel that is timed alone finds its weights in
/// cache and overlaps only with itself, so the fastest alone need not be the fastest among its neighbours.
class Rehearsal {
 public:
  /// The segment's checks must hold at the typical sizes.
  Rehearsal(const GraphPlan& graph, const Backend& backend, TestRig& rig);

  /// A batch for each lineup. They may run until the next call.
  std::vector<std::unique_ptr<Batch>> batches_of(const std::vector<Lineup>& lineups);

 private:
  void fill_what_is_read(const Lineup& lineup);

  const GraphPlan& graph_;
  const Segment& segment_;
  const Backend& backend_;
  TestRig& rig_;
  DeviceMemory buffers_;
  DeviceMemory arena_;
  std::vector<void*> addresses_;  ///< by buffer
  std::vector<bool> filled_;
};

}  // namespace kiln::compiler
