#pragma once

#include "compiler/schedule.h"

namespace kiln {

/// A FusionPolicy that is also one of these may join finished steps, for kernels that do the work of several
/// anchors.
class StepMerger {
 public:
  virtual ~StepMerger() = default;
  /// `graph` is the schedule's, and takes any anchors that are made.
  virtual void merge_steps(Schedule& schedule, Graph& graph) const = 0;
};

/// Gives `to` the use that `from` makes of its region's buffer `local`, and returns its position in `to`.
int share_buffer(Step& to, const Step& from, int local);

}  // namespace kiln
