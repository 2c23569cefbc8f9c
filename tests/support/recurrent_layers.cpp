#include "support/recurrent_layers.h"

#include <fmt/format.h>

#include <cmath>

namespace kiln::test {

std::string RecurrentText::graph() const {
  const bool lstm = cell == "lstm";
  const bool linear = cell == "linear gru";
  const i64 gates = lstm ? 4 : cell == "rnn" ? 1 : 3;
  const char* weights = constant_weights ? "w" : "r";
  // Small weights keep rounding errors from growing from step to step.
  std::string inputs = fmt::format("input %x: {0}[t, b, {1}] input %{3}: {0}[{1}, {2}] input %h: {0}[b, {2}]",
                                   dtype, gates * hidden, hidden, weights);
  std::string operands =
      fmt::format("%x, mul(%{}, {}), %h", weights, 1 / std::sqrt(static_cast<double>(hidden)));
  if (lstm || linear) {
    inputs += fmt::format(" input %extra: {}[{}{}]", dtype, lstm ? "b, " : "", hidden);
    operands += ", %extra";
  }
  if (lengths) {
    inputs += " input %n: u8[b]";
    operands += ", cast(%n, dtype=i64)";
  }
  const char* activations = lstm ? "f=sigmoid, g=tanh, h=tanh" : gates == 3 ? "f=sigmoid, g=tanh" : "f=tanh";
  return fmt::format(
      "{} %all, %last{} = recurrent({}, cell={}, {}, reverse={:d}, lengths={:d}, linear_before_reset={:d})"
      " output %all output %last{}",
      inputs, lstm ? ", %cell" : "", operands, linear ? "gru" : cell, activations, reverse, lengths, linear,
      lstm ? " output %cell" : "");
}

}  // namespace kiln::test
