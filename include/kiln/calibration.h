// Choosing a precision by name, and what a quantised build found; see docs/quantization.md.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "kiln/build.h"

namespace kiln {

/// Sets `precision` and the format of `quantization` from "fp32", "fp16", "bf16", "int8", "fp8",
/// "int8-weights" or "int4-weights". The last four permit fp16 for the rest. Throws Error for any other name.
void set_precision(BuilderConfig& config, std::string_view name);

/// Reads "minmax", "percentile" or "entropy", and throws Error for anything else.
RangeMethod parse_range_method(std::string_view name);

/// Whether the network has quantised layers, which bring their own scales.
bool is_quantized(const Network& network);

struct QuantizationReport {
  /// Convolutions and matrix products, and those of them whose weights are quantised. Both are 0 for an
  /// engine that is specialised at its first run.
  int layers = 0;
  int quantized_layers = 0;
  /// The largest relative error of an output on the samples; none if there were none.
  std::optional<double> error;
  /// The ranges, as the text of a calibration cache; empty if only weights were changed.
  std::string cache;
};

/// None unless the engine's build quantised or pruned it.
std::optional<QuantizationReport> quantization_report(const Engine& engine);

}  // namespace kiln
