#include <algorithm>
#include <cctype>

#include "network/operators/common.h"

namespace kiln::network {
namespace {

enum Input : u8 { kX, kWeights, kRecurrence, kBias, kLengths, kInitialState, kInitialCell, kPeepholes };

std::string lower_case(std::string text) {
  std::ranges::transform(text, text.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return text;
}

/// The settings of each direction. Activations take their parameters from the lists in turn, if they have
/// any.
std::vector<Attrs> settings_of(const Call& c, const std::string& cell, int directions) {
  std::vector<std::string> defaults{"Sigmoid", "Tanh", "Tanh"};
  if (cell != "lstm") defaults.pop_back();
  if (cell == "rnn") defaults = {"Tanh"};
  const std::vector<std::string> given = c.texts("activations");
  require(given.empty() || given.size() >= defaults.size() * directions, "activations {} are too few", given);
  std::vector<double> alphas = c.reals("activation_alpha");
  std::vector<double> betas = c.reals("activation_beta");

  std::vector<Attrs> settings(directions, {{"cell", cell}});
  for (int direction = 0; direction < directions; ++direction) {
    Attrs& attrs = settings[direction];
    const auto take = [&](std::vector<double>& list, const std::string& name) {
      if (list.empty()) return;
      attrs.set({name, list.front()});
      list.erase(list.begin());
    };
    for (std::size_t i = 0; i < defaults.size(); ++i) {
      const std::string role(1, "fgh"[i]);
      const std::string name =
          lower_case(given.empty() ? defaults[i] : given[direction * defaults.size() + i]);
      const bool has_beta = name == "affine" || name == "scaledtanh" || name == "hardsigmoid";
      attrs.set({role, name});
      if (has_beta || name == "leakyrelu" || name == "thresholdedrelu" || name == "elu")
        take(alphas, role + "_alpha");
      if (has_beta) take(betas, role + "_beta");
    }
    if (c.has("clip")) attrs.set({"clip", c.real("clip")});
    for (const char* name : {"input_forget", "linear_before_reset"}) {
      if (c.flag(name)) attrs.set({name, true});
    }
    if (c.has(kPeepholes)) attrs.set({"peepholes", true});
    if (c.has(kLengths)) attrs.set({"lengths", true});
  }
  return settings;
}

/// Everything that does not depend on the state is computed for all steps at once.
std::vector<Value> run_direction(Builder& b, const Call& c, Value x, int direction, const Attrs& attrs) {
  const auto own = [&](Input input) { return pick(b, c[input], 0, direction); };
  const Dim hidden = c[kRecurrence].dim(2);
  const Dim width = hidden * (attrs.text("cell") == "lstm" ? 4 : attrs.text("cell") == "gru" ? 3 : 1);
  const Value recurrence = b.assume_shape(own(kRecurrence), {width, hidden});
  const Value weights = b.assume_shape(own(kWeights), {width, c[kWeights].dim(2)});
  const bool linear_first = attrs.flag("linear_before_reset");

  Value projected = b.matmul(x, b.transpose(weights, {1, 0}));
  Value reset_bias = b.full({hidden}, 0, x.dtype());
  if (c.has(kBias)) {
    std::vector<Value> biases = split(b, own(kBias), 0, {width, width});
    if (linear_first) {
      reset_bias = b.slice_axis(biases[1], 0, width - hidden, hidden);
      biases[1] =
          b.pad_axis(b.slice_axis(biases[1], 0, 0, width - hidden), 0, 0, hidden, b.scalar(0, x.dtype()));
    }
    projected = b.add(projected, b.add(biases[0], biases[1]));
  }

  const auto initial = [&](Input input) {
    if (!c.has(input)) return b.full({x.dim(1), hidden}, 0, x.dtype());
    return b.assume_shape(pick(b, c[input], c.flag("layout") ? 1 : 0, direction), {x.dim(1), hidden});
  };
  std::vector<Value> operands{projected, recurrence, initial(kInitialState)};
  if (attrs.text("cell") == "lstm") operands.push_back(initial(kInitialCell));
  if (c.has(kPeepholes)) operands.push_back(b.reshape(own(kPeepholes), {3, hidden}));
  if (linear_first) operands.push_back(reset_bias);
  if (c.has(kLengths)) operands.push_back(b.assume_shape(b.cast(c[kLengths], DType::I64), {x.dim(1)}));
  return b.emit(ops::kRecurrent, operands, attrs).results();
}

Results recurrent(Builder& b, const Call& c) {
  const std::string order = c.choice("direction", {"forward", "reverse", "bidirectional"});
  const int directions = order == "bidirectional" ? 2 : 1;
  const bool batch_first = c.flag("layout");
  const Value x = move_axis(b, c.ranked(kX, 3), batch_first ? 1 : 0, 0);
  const std::vector<Attrs> settings = settings_of(c, lower_case(c.layer().op_type), directions);

  std::vector<std::vector<Value>> parts;
  for (int direction = 0; direction < directions; ++direction) {
    const Attrs attrs = settings[direction].with({"reverse", order == "reverse" || direction == 1});
    const std::vector<Value> results = run_direction(b, c, x, direction, attrs);
    parts.resize(results.size());
    for (std::size_t i = 0; i < results.size(); ++i) parts[i].push_back(b.unsqueeze(results[i], -3));
  }
  Results outputs;
  for (const std::vector<Value>& both : parts) {
    const Value output = b.concat(both, -3);
    outputs.emplace_back(batch_first ? move_axis(b, output, -2, 0) : output);
  }
  return outputs;
}

const Family kRecurrent(
    "Recurrent layers",
    {
        {"GRU", recurrent, 6,
         "activation_alpha activation_beta activations clip direction hidden_size layout "
         "linear_before_reset"},
        {"LSTM", recurrent, 8,
         "activation_alpha activation_beta activations clip direction hidden_size input_forget layout"},
        {"RNN", recurrent, 6,
         "activation_alpha activation_beta activations clip direction hidden_size layout"},
    });

}  // namespace
}  // namespace kiln::network
