// The portable passes, in the order in which a build runs them. Each keeps the graph's inputs and outputs,
// with their names and order.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace kiln::passes {

/// Folds small constants, merges views, moves scales into weights, recognises norms, GELU, softmax and
/// attention, and merges products that share an input. Arithmetic on large weights stays as nodes.
Graph simplify(const Graph& graph);

/// The float type of the layers whose name matches `pattern`, in which * and ? are wildcards. F32 also rules
/// out TF32.
struct LayerPrecision {
  std::string pattern;
  DType dtype = DType::F32;
};

struct PrecisionOptions {
  /// F16 or BF16 permits that type wherever it is safe. F32 keeps the model's own types.
  DType dtype = DType::F32;
  /// Permits TF32 in large f32 products.
  bool tf32 = true;
  /// The new type of the graph's f32 inputs and outputs.
  std::optional<DType> io_type;
  /// These win over the rules, and later ones over earlier ones. One that matches no layer is an Error.
  std::vector<LayerPrecision> layers;
};

/// Chooses the type of every float value of a simplified graph, by the rules in docs/precision.md.
Graph assign_precision(const Graph& graph, const PrecisionOptions& options);

/// Evaluates what depends on constants alone, on all cores. Broadcasts, iotas and quantisation stay as nodes.
Graph fold_weights(const Graph& graph);

/// Replaces the named ops that `selects` picks by their definitions, and then those among the new nodes.
Graph expand(const Graph& graph, const std::function<bool(const Node&)>& selects);

}  // namespace kiln::passes
