#include "runtime/control.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "ir/ops.h"
#include "ir/plugin_op.h"
#include "runtime/graph_runner.h"
#include "runtime/host_value.h"
#include "runtime/plugin_runner.h"

namespace kiln::runtime {
namespace {

using compiler::GraphPlan;
using Shapes = std::vector<Extents>;

void define(const Node& node, const Dim& symbol, i64 value, Bindings& sizes) {
  const auto [low, high] = symbol.bounds();
  if (value < low || value > high) {
    fail("{}: size '{}' is {}, outside its range of {} to {}", describe(node), symbol, value, low, high);
  }
  sizes.set(symbol, value);
}

bool defines(const Node& node, const Dim& dim) {
  return std::ranges::count(node.attrs.dims("defines"), dim) > 0;
}

i64 bytes_for(DType dtype, const Extents& shape) {
  return compiler::bytes_for(dtype, std::accumulate(shape.begin(), shape.end(), i64{1}, std::multiplies()));
}

/// Gives each bare symbol of `shape` that `is_open` its extent. The other sizes must agree already.
void match(const Node& node, const Shape& shape, const Extents& extents, Bindings& sizes,
           const std::function<bool(const Dim&)>& is_open) {
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis].as_symbol() && is_open(shape[axis])) define(node, shape[axis], extents[axis], sizes);
  }
  if (evaluate(shape, sizes) != extents) {
    fail("{}: a value of shape {} is passed where {} is needed", describe(node), extents,
         evaluate(shape, sizes));
  }
}

/// The sizes within a nested graph whose inputs have those shapes.
Bindings sizes_within(const Node& node, const GraphPlan& nested, const Shapes& shapes, Bindings sizes) {
  for (std::size_t i = 0; i < shapes.size(); ++i) {
    match(node, nested.schedule.graph->inputs()[i].value.shape(), shapes[i], sizes,
          [](const Dim&) { return true; });
  }
  return sizes;
}

void define_result_sizes(const Node& node, const Shapes& shapes, Bindings& sizes) {
  for (std::size_t i = 0; i < shapes.size(); ++i) {
    match(node, node.types[i].shape, shapes[i], sizes,
          [&](const Dim& symbol) { return defines(node, symbol); });
  }
}

/// Of all operands but the first, which is how they line up with a nested graph's inputs.
Shapes argument_shapes(const Node& node, const Bindings& sizes) {
  Shapes shapes;
  for (const Value operand : std::span(node.inputs).subspan(1))
    shapes.push_back(evaluate(operand.shape(), sizes));
  return shapes;
}

Shapes output_shapes(const GraphPlan& nested, const Bindings& sizes) {
  Shapes shapes;
  for (const Port& output : nested.schedule.graph->outputs())
    shapes.push_back(evaluate(output.value.shape(), sizes));
  return shapes;
}

bool is_true(const Tensor& flag) { return flag.elements<const u8>().front() != 0; }

class BindRunner : public ControlRunner {
 public:
  BindRunner(const Node& node, Workspace& workspace)
      : node_(node), workspace_(workspace), values_(node.inputs[0]) {}

  void run(Bindings& sizes, std::span<void* const> operands, const PlaceResult& /*place*/) override {
    const Tensor values = values_.read(sizes, operands[0], workspace_);
    const Shape& symbols = node_.attrs.dims("defines");
    for (std::size_t i = 0; i < symbols.size(); ++i)
      define(node_, symbols[i], values.elements<const i64>()[i], sizes);
  }

 private:
  const Node& node_;
  Workspace& workspace_;
  HostValue values_;
};

class IfRunner : public ControlRunner {
 public:
  IfRunner(const Node& node, const std::vector<GraphPlan>& branches, Workspace& workspace)
      : node_(node),
        branches_(branches),
        workspace_(workspace),
        condition_(node.inputs[0]),
        runners_{{{branches[0], workspace}, {branches[1], workspace}}} {}

  void run(Bindings& sizes, std::span<void* const> operands, const PlaceResult& place) override {
    const int taken = is_true(condition_.read(sizes, operands[0], workspace_)) ? 0 : 1;
    Bindings inner = sizes_within(node_, branches_[taken], argument_shapes(node_, sizes), sizes);
    runners_[taken].run(inner, operands.subspan(1),
                        [&](int output, i64 bytes) { return place(output, bytes, 0); });
    define_result_sizes(node_, output_shapes(branches_[taken], inner), sizes);
  }

 private:
  const Node& node_;
  const std::vector<GraphPlan>& branches_;
  Workspace& workspace_;
  HostValue condition_;
  std::array<GraphRunner, 2> runners_;
};

/// Even and odd trips have a runner each, and each reads the carried values that the other wrote. So nothing
/// is copied between trips, and while sizes stay the same neither runner's addresses change.
class LoopRunner : public ControlRunner {
 public:
  LoopRunner(const Node& node, const GraphPlan& body, Workspace& workspace)
      : node_(node),
        body_(body),
        workspace_(workspace),
        carried_(static_cast<int>(node.attrs.integer("carried"))),
        limit_(node.inputs[0]),
        first_condition_(node.inputs[1]),
        next_condition_(body.schedule.graph->outputs().front().value),
        sides_{{{{body, workspace}}, {{body, workspace}}}} {
    for (Side& side : sides_) side.outputs.resize(node.types.size() + 1);
    reads_trip_ = std::ranges::any_of(body.schedule.steps, [&](const Step& step) {
      return std::ranges::any_of(step.buffers, [&](int index) {
        const Buffer& buffer = body.schedule.buffers[index];
        return buffer.role == Buffer::Role::Input && buffer.port == 0;
      });
    });
  }

  void run(Bindings& sizes, std::span<void* const> operands, const PlaceResult& place) override {
    const i64 limit = limit_.read(sizes, operands[0], workspace_).elements<const i64>().front();
    bool running = is_true(first_condition_.read(sizes, operands[1], workspace_));

    // The body's inputs and outputs both have the carried values from position 1 on.
    std::vector<void*> inputs(operands.begin() + 1, operands.end());
    Shapes shapes = argument_shapes(node_, sizes);
    inputs[0] = workspace_.reserve(trip_, sizeof(i64));
    for (int i = 1; i <= carried_; ++i) {
      const i64 bytes = bytes_for(node_.types[i - 1].dtype, shapes[i]);
      void* copy = workspace_.reserve(sides_[1].outputs[i], bytes);
      workspace_.copy(copy, std::exchange(inputs[i], copy), bytes);
    }

    Shapes results = empty_stacks(sizes, place);
    for (i64 trip = 0; running && trip < limit; ++trip) {
      Side& side = sides_[trip % 2];
      if (reads_trip_) write_trip(trip);
      Bindings inner = sizes_within(node_, body_, shapes, sizes);
      side.runner.run(inner, inputs,
                      [&](int output, i64 bytes) { return workspace_.reserve(side.outputs[output], bytes); });
      Shapes outputs = output_shapes(body_, inner);
      for (int i = 1; i <= carried_; ++i) {
        inputs[i] = side.outputs[i].address();
        shapes[i] = std::move(outputs[i]);
      }
      for (int i = carried_; i < results.size(); ++i)
        append_row(i, results[i], outputs[i + 1], side.outputs[i + 1].address(), place);
      running =
          trip + 1 < limit && is_true(next_condition_.read(inner, side.outputs[0].address(), workspace_));
    }

    for (int i = 0; i < carried_; ++i) {
      results[i] = shapes[i + 1];
      const i64 bytes = bytes_for(node_.types[i].dtype, results[i]);
      workspace_.copy(place(i, bytes, 0), inputs[i + 1], bytes);
    }
    define_result_sizes(node_, results, sizes);
  }

 private:
  struct Side {
    GraphRunner runner;
    std::vector<DeviceMemory> outputs;
  };

  /// The shapes of the stacked results while they have no rows.
  Shapes empty_stacks(const Bindings& sizes, const PlaceResult& place) const {
    Shapes stacks(node_.types.size());
    for (int i = carried_; i < stacks.size(); ++i) {
      place(i, 0, 0);
      stacks[i] = {0};
      for (const Dim& size : std::span(node_.types[i].shape).subspan(1)) {
        stacks[i].push_back(defines(node_, size) ? 0 : size.evaluate(sizes));
      }
    }
    return stacks;
  }

  void append_row(int result, Extents& stack, const Extents& row, const void* address,
                  const PlaceResult& place) {
    const i64 rows = stack.front()++;
    if (rows == 0) std::ranges::copy(row, stack.begin() + 1);
    if (!std::ranges::equal(std::span(stack).subspan(1), row)) {
      fail("{}: rows of shapes {} and {} cannot be stacked", describe(node_),
           Extents(stack.begin() + 1, stack.end()), row);
    }
    const i64 bytes = bytes_for(node_.types[result].dtype, row);
    void* stacked = place(result, (rows + 1) * bytes, rows * bytes);
    workspace_.copy(compiler::offset_by(stacked, rows * bytes), address, bytes);
  }

  /// A copy from the host would have to be waited for, so the device keeps a table of the numbers.
  void write_trip(i64 trip) {
    constexpr i64 kFewestNumbers = 1024;
    constexpr i64 kWidth = sizeof(i64);
    if (trip >= number_count_) {
      Extents numbers(std::max(2 * trip, kFewestNumbers));
      std::iota(numbers.begin(), numbers.end(), 0);
      number_count_ = 0;
      workspace_.copy(workspace_.reserve(numbers_, std::ssize(numbers) * kWidth), numbers.data(),
                      std::ssize(numbers) * kWidth);
      workspace_.wait();
      number_count_ = std::ssize(numbers);
    }
    workspace_.copy(trip_.address(), compiler::offset_by(numbers_.address(), trip * kWidth), kWidth);
  }

  const Node& node_;
  const GraphPlan& body_;
  Workspace& workspace_;
  int carried_;
  HostValue limit_;
  HostValue first_condition_;
  HostValue next_condition_;
  std::array<Side, 2> sides_;
  bool reads_trip_;
  DeviceMemory trip_;
  DeviceMemory numbers_;
  i64 number_count_ = 0;
};

}  // namespace

std::unique_ptr<ControlRunner> make_control_runner(const Node& node, const std::vector<GraphPlan>& nested,
                                                   Workspace& workspace) {
  if (node.is(ops::kBind)) return std::make_unique<BindRunner>(node, workspace);
  if (node.is(ops::kPlugin)) return make_plugin_runner(node, workspace);
  if (node.is(ops::kIf)) return std::make_unique<IfRunner>(node, nested, workspace);
  return std::make_unique<LoopRunner>(node, nested.front(), workspace);
}

}  // namespace kiln::runtime
