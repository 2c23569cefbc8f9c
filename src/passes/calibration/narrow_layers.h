// Quantising and pruning a float graph; see docs/quantization.md.
#pragma once

#include <functional>

#include "kiln/quantization.h"
#include "passes/calibration/layers.h"
#include "passes/calibration/ranges.h"

namespace kiln::passes {

struct Narrowing {
  Quantization format = Quantization::None;
  bool prune = false;
  RangeTable ranges;
  /// Layers to leave as they are.
  std::function<bool(const Node& product)> stays_wide;

  bool needs_ranges() const { return format == Quantization::Int8 || format == Quantization::Fp8; }
};

/// The layers that narrow_layers() changes.
std::vector<WeightedLayer> narrowed_layers(const Graph& graph, const Narrowing& narrowing);

/// Gives a simplified graph the quantize and dequantize nodes that a quantised model would have.
Graph narrow_layers(const Graph& graph, const Narrowing& narrowing);

/// Computes each layer both ways. A further input of this name, a bool for each of narrowed_layers(), says
/// which take the narrow result.
inline constexpr const char* kSwitches = "narrow layers";
Graph with_switched_layers(const Graph& graph, const Narrowing& narrowing);

}  // namespace kiln::passes
