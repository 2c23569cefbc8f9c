#pragma once

#include <optional>

#include "ir/graph.h"

namespace kiln {

/// A recurrent node of the usual kind, for which back ends have kernels: several steps of sigmoids and
/// hyperbolic tangents, computed in f32, without peepholes, clipping or coupled gates.
struct RecurrentLayer {
  /// The gates lie in ONNX's order: input, output, forget, cell for an LSTM; update, reset, hidden for a GRU.
  enum class Cell : u8 {
    Rnn,
    Gru,        ///< the reset gate scales the state, before the hidden gate's product
    LinearGru,  ///< it scales that product
    Lstm,
  };

  // Positions among the operands.
  static constexpr int kProjected = 0, kWeights = 1, kState = 2;
  /// An LSTM's first cell, or a linear GRU's bias.
  static constexpr int kExtra = 3;

  static std::optional<RecurrentLayer> of(const Node& node);

  int gates() const { return cell == Cell::Lstm ? 4 : cell == Cell::Rnn ? 1 : 3; }
  bool has_extra() const { return cell == Cell::Lstm || cell == Cell::LinearGru; }

  Cell cell;
  bool reverse;
  bool has_lengths;  ///< they are the last operand
  i64 hidden;
};

}  // namespace kiln
