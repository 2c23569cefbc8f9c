#include "runtime/graph_runner.h"

#include <algorithm>

#include "compiler/launches.h"
#include "ir/ops.h"
#include "runtime/control.h"

namespace kiln::runtime {

using compiler::Segment;

struct GraphRunner::SegmentState {
  // What follows from the sizes.
  std::optional<Bindings> sizes;
  compiler::SizedSegment sized;
  std::vector<std::pair<int, i64>> to_place;  ///< buffers and their bytes

  // What the batch is bound to.
  bool bound = false;
  void* arena = nullptr;
  std::vector<void*> external;
  std::vector<Launch> launches;
  std::unique_ptr<Batch> batch;

  std::unique_ptr<ControlRunner> control;
};

GraphRunner::GraphRunner(const compiler::GraphPlan& plan, Workspace& workspace)
    : plan_(plan),
      workspace_(workspace),
      addresses_(plan.constants),
      slots_(plan.memory.slot_count),
      segments_(plan.memory.segments.size()) {
  for (int buffer = 0; buffer < addresses_.size(); ++buffer) {
    if (plan.schedule.buffers[buffer].role == Buffer::Role::Input) input_buffers_.push_back(buffer);
  }
}

GraphRunner::~GraphRunner() = default;

void GraphRunner::run(Bindings& sizes, std::span<void* const> inputs, const PlaceOutput& place_output) {
  const std::vector<Buffer>& buffers = plan_.schedule.buffers;
  for (const int buffer : input_buffers_) addresses_[buffer] = inputs[buffers[buffer].port];
  for (std::size_t index = 0; index < segments_.size(); ++index) {
    const Segment& segment = plan_.memory.segments[index];
    SegmentState& state = segments_[index];
    resize(segment, state, sizes);
    for (const auto& [buffer, bytes] : state.to_place) {
      const bool output = buffers[buffer].role == Buffer::Role::Output;
      addresses_[buffer] = output ? place_output(buffers[buffer].port, bytes) : place_in_slot(buffer, bytes);
    }
    launch(segment, state);
    if (segment.control >= 0) run_control(segment.control, state, sizes);
  }
}

i64 GraphRunner::first_arena_bytes(const Bindings& sizes) {
  resize(plan_.memory.segments.front(), segments_.front(), sizes);
  return segments_.front().sized.arena.bytes;
}

void GraphRunner::resize(const Segment& segment, SegmentState& state, const Bindings& sizes) const {
  if (state.sizes == sizes) return;
  const Schedule& schedule = plan_.schedule;
  for (const int step : segment.checks) {
    const Node& check = *schedule.steps[step].control;
    if (check.attrs.dim("condition").evaluate(sizes) == 0) throw failed_check(check, sizes);
  }
  state.sizes.reset();
  state.bound = false;
  state.sized = compiler::size_segment(plan_, segment, sizes);
  compiler::list_launches(plan_, segment, state.sized, state.launches);
  state.to_place.clear();
  for (const int index : segment.first_used) {
    const Buffer& buffer = schedule.buffers[index];
    state.to_place.emplace_back(index, compiler::bytes_for(buffer.dtype, buffer.size.evaluate(sizes)));
  }
  state.sizes = sizes;
}

void GraphRunner::launch(const Segment& segment, SegmentState& state) {
  if (state.launches.empty()) return;
  void* arena = workspace_.arena(state.sized.arena.bytes);
  const auto address_of = [&](int buffer) { return addresses_[buffer]; };
  if (!state.bound || arena != state.arena ||
      !std::ranges::equal(segment.external, state.external, {}, address_of)) {
    bind(segment, state, arena);
  }
  if (workspace_.observer) {
    for (const Launch& launch : state.launches) workspace_.observer(launch, *state.sizes);
  }
  state.batch->run();
}

void GraphRunner::bind(const Segment& segment, SegmentState& state, void* arena) {
  const auto address_of = [&](int buffer) { return addresses_[buffer]; };
  state.bound = false;
  compiler::address_launches(plan_, segment, state.sized, arena, addresses_, state.launches);
  if (!state.batch) state.batch = workspace_.queue().new_batch();
  state.batch->bind(state.launches, *state.sizes);
  state.external.resize(segment.external.size());
  std::ranges::transform(segment.external, state.external.begin(), address_of);
  state.arena = arena;
  state.bound = true;
}

void GraphRunner::run_control(int index, SegmentState& state, Bindings& sizes) {
  const Step& step = plan_.schedule.steps[index];
  if (!state.control)
    state.control = make_control_runner(*step.control, plan_.steps[index].nested, workspace_);
  std::vector<void*> operands(step.control->inputs.size());
  for (std::size_t i = 0; i < operands.size(); ++i) operands[i] = addresses_[step.buffers[i]];
  state.control->run(sizes, operands, [&](int result, i64 bytes, i64 kept) {
    const int buffer = step.buffers[operands.size() + result];
    return addresses_[buffer] = place_in_slot(buffer, bytes, kept);
  });
}

void* GraphRunner::place_in_slot(int buffer, i64 bytes, i64 kept) {
  return workspace_.reserve(slots_[plan_.memory.slot_of[buffer]], bytes, kept);
}

}  // namespace kiln::runtime
