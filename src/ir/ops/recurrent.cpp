// Recurrent layers. Their states stay wide from step to step, so that rounding does not build up.
#include "base/dispatch.h"
#include "ir/layer_ops.h"
#include "ir/loops.h"
#include "ir/ops/infer.h"
#include "ir/recurrent_layer.h"

namespace kiln::ops {
namespace {

bool is_cell(const Node& node, std::string_view cell) { return node.attrs.text("cell") == cell; }

std::vector<Type> infer_recurrent(const Node& node) {
  const bool lstm = is_cell(node, "lstm");
  require(lstm || is_cell(node, "gru") || is_cell(node, "rnn"), "'{}' is not a cell",
          node.attrs.text("cell"));
  require(node.inputs.size() >= 3 && node.inputs[0].rank() == 3 && node.inputs[1].rank() == 2,
          "a recurrent layer needs inputs of rank 3 and weights of rank 2");
  const Value projected = node.inputs[0];
  const Dim hidden = node.inputs[1].dim(1);
  const Dim width = hidden * (lstm ? 4 : is_cell(node, "gru") ? 3 : 1);
  const Shape state{projected.dim(1), hidden};
  std::vector<Shape> shapes{{projected.dim(0), projected.dim(1), width}, {width, hidden}, state};
  if (lstm) shapes.push_back(state);
  if (node.attrs.flag("peepholes")) shapes.push_back({3, hidden});
  if (node.attrs.flag("linear_before_reset")) shapes.push_back({hidden});
  if (node.attrs.flag("lengths")) shapes.push_back({projected.dim(1)});
  require_operands(node, shapes.size());
  for (std::size_t i = 0; i < shapes.size(); ++i) {
    require(node.inputs[i].shape() == shapes[i], "expected shape {}, not {}", shapes[i],
            node.inputs[i].shape());
  }
  std::vector<Type> types(lstm ? 3 : 2, {projected.dtype(), state});
  types[0].shape.insert(types[0].shape.begin(), projected.dim(0));
  return types;
}

/// One step of a layer. `extra` is the peepholes or the reset gate's bias, where there are any.
struct Step {
  Builder& b;
  const Attrs& attrs;
  Value input, weights, extra;

  Value gate(Value gates, int first, int count = 1) const {
    return b.slice_axis(gates, -1, weights.dim(0) * first, weights.dim(0) * count);
  }
  Value times(Value state, Value matrix) const {
    Attrs product{{"dtype", state.dtype()}};
    if (attrs.flag("tf32")) product.set({"tf32", true});
    return b.emit(kMatmul, {b.cast(state, matrix.dtype()), matrix}, product).result();
  }
  Value clipped(Value x) const {
    return attrs.has("clip") ? b.clamp(x, -attrs.real("clip"), attrs.real("clip")) : x;
  }
  Value apply(const std::string& which, Value x) const {
    const auto parameter = [&](const std::string& name) {
      return attrs.has(name) ? std::optional(attrs.real(name)) : std::nullopt;
    };
    return activate(b, attrs.text(which), x, parameter(which + "_alpha"), parameter(which + "_beta"));
  }

  Value rnn(Value state) const { return apply("f", clipped(b.add(input, times(state, weights)))); }

  Value gru(Value state) const {
    const bool linear_first = attrs.flag("linear_before_reset");
    const Value recurrent = times(state, linear_first ? weights : gate(weights, 0, 2));
    const Value update = apply("f", clipped(b.add(gate(input, 0), gate(recurrent, 0))));
    const Value reset = apply("f", clipped(b.add(gate(input, 1), gate(recurrent, 1))));
    const Value memory = linear_first ? b.mul(reset, b.add(gate(recurrent, 2), extra))
                                      : times(b.mul(reset, state), gate(weights, 2));
    const Value candidate = apply("g", clipped(b.add(gate(input, 2), memory)));
    return b.add(b.mul(b.sub(1, update), candidate), b.mul(update, state));
  }

  std::vector<Value> lstm(Value state, Value cell) const {
    const Value gates = b.add(input, times(state, weights));
    const auto opening = [&](int which, Value seen) {
      const Value sum = gate(gates, which);
      return apply("f", clipped(extra ? b.add(sum, b.mul(b.slice_axis(extra, 0, which, 1), seen)) : sum));
    };
    const Value in = opening(0, cell);
    const Value forget = attrs.flag("input_forget") ? b.sub(1, in) : opening(2, cell);
    const Value next = b.add(b.mul(forget, cell), b.mul(in, apply("g", clipped(gate(gates, 3)))));
    return {b.mul(opening(1, next), apply("h", next)), next};
  }
};

std::vector<Value> define_recurrent(Builder& outer, const Node& node) {
  const DType dtype = node.types[0].dtype;
  const DType wide = compute_type(dtype);
  const Dim steps = node.inputs[0].dim(0);
  const bool reverse = node.attrs.flag("reverse");
  const bool has_extra = node.attrs.flag("peepholes") || node.attrs.flag("linear_before_reset");
  const int state_count = is_cell(node, "lstm") ? 2 : 1;

  std::vector<Value> states;
  for (int i = 0; i < state_count; ++i) states.push_back(outer.cast(node.inputs[2 + i], wide));
  std::vector<Value> arguments{node.inputs[0], node.inputs[1]};
  arguments.insert(arguments.end(), node.inputs.begin() + 2 + state_count, node.inputs.end());

  const auto body = [&](Builder& b, const Trip& trip) {
    const Value time = reverse ? b.sub(steps - 1, trip.number) : trip.number;
    const Value input = steps == 1 ? b.squeeze(trip.arguments[0], 0) : b.take(trip.arguments[0], time, 0);
    const Step step{b, node.attrs, b.cast(input, wide), b.transpose(trip.arguments[1], {1, 0}),
                    has_extra ? b.cast(trip.arguments[2], wide) : Value()};
    const Value state = trip.carried[0];
    std::vector<Value> next = state_count == 2
                                  ? step.lstm(state, trip.carried[1])
                                  : std::vector{is_cell(node, "gru") ? step.gru(state) : step.rnn(state)};
    Value row = next[0];
    if (node.attrs.flag("lengths")) {
      const Value active = b.unsqueeze(b.less(time, trip.arguments.back()), 1);
      for (int i = 0; i < state_count; ++i) next[i] = b.select(active, next[i], trip.carried[i]);
      row = b.select(active, row, 0);
    }
    next.push_back(b.cast(row, dtype));
    return next;
  };
  const std::vector<Value> last = counted_loop(outer, steps, states, arguments, body);
  std::vector<Value> results{reverse ? outer.flip(last.back(), 0) : last.back()};
  for (int i = 0; i < state_count; ++i) results.push_back(outer.cast(last[i], dtype));
  return results;
}

}  // namespace

const OpDef kRecurrent{"recurrent", OpClass::Named, infer_recurrent, define_recurrent};
const OpRegistration kRecurrence{&kRecurrent};

}  // namespace kiln::ops

namespace kiln {

std::optional<RecurrentLayer> RecurrentLayer::of(const Node& node) {
  const Attrs& attrs = node.attrs;
  const std::string& name = attrs.text("cell");
  const Cell gru = attrs.flag("linear_before_reset") ? Cell::LinearGru : Cell::Gru;
  const Cell cell = name == "lstm" ? Cell::Lstm : name == "gru" ? gru : Cell::Rnn;
  const auto applies = [&](const char* role, std::string_view usual) {
    return !attrs.has(role) || attrs.text(role) == usual;
  };
  const bool usual = applies("f", cell == Cell::Rnn ? "tanh" : "sigmoid") && applies("g", "tanh") &&
                     applies("h", "tanh") && !attrs.has("clip") && !attrs.flag("peepholes") &&
                     !attrs.flag("input_forget") && (name == "gru" || gru == Cell::Gru);
  const Dim hidden = node.inputs[kWeights].dim(1);
  // One step is a product and a map, which fuse with the work around them.
  if (!usual || compute_type(node.types[0].dtype) != DType::F32 || !hidden.is_static() || hidden == 0 ||
      node.inputs[kProjected].dim(0) == 1) {
    return std::nullopt;
  }
  return RecurrentLayer{cell, attrs.flag("reverse"), attrs.flag("lengths"), hidden.value()};
}

}  // namespace kiln
