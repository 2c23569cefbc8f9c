#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "runtime/workspace.h"

namespace kiln::runtime {

class ControlRunner;

/// Gives aligned device memory for an output, once its shape is known.
using PlaceOutput = std::function<void*(int output, i64 bytes)>;

/// Runs one graph of a plan for one context. It remembers the last sizes and addresses of each segment, and
/// redoes only what depends on those that have changed.
class GraphRunner {
 public:
  GraphRunner(const compiler::GraphPlan& plan, Workspace& workspace);
  ~GraphRunner();
  GraphRunner(const GraphRunner&) = delete;
  GraphRunner& operator=(const GraphRunner&) = delete;

  /// `sizes` holds the symbols of the inputs and of the graphs around this one, and gains those that it
  /// defines.
  void run(Bindings& sizes, std::span<void* const> inputs, const PlaceOutput& place_output);

  /// Throws if a check of the first segment fails.
  i64 first_arena_bytes(const Bindings& sizes);

 private:
  struct SegmentState;

  void resize(const compiler::Segment& segment, SegmentState& state, const Bindings& sizes) const;
  void launch(const compiler::Segment& segment, SegmentState& state);
  void bind(const compiler::Segment& segment, SegmentState& state, void* arena);
  void run_control(int step, SegmentState& state, Bindings& sizes);
  void* place_in_slot(int buffer, i64 bytes, i64 kept = 0);

  const compiler::GraphPlan& plan_;
  Workspace& workspace_;
  std::vector<void*> addresses_;  ///< by buffer
  std::vector<int> input_buffers_;
  std::vector<DeviceMemory> slots_;
  std::vector<SegmentState> segments_;
};

}  // namespace kiln::runtime
