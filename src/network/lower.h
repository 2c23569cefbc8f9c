// From a network to a graph.
//
// A graph has only tensors, so sequences and optionals among the inputs and outputs are flattened:
//   a sequence x           the tensors "x[0]", "x[1]" and so on; if it is empty, one empty tensor "x[]"
//   an optional x          what it holds, under its own name; nothing if it is absent
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "ir/graph.h"
#include "network/network.h"

namespace kiln::network {

/// Random operators read this symbol, to which the runtime gives a new value on each run.
inline constexpr std::string_view kRunCountSymbol = "run_count";

/// Inclusive limits, one pair for each axis or element.
struct Range {
  Extents min, max;
};

/// What is known of an input beyond its declaration.
struct InputOptions {
  /// The limits become the bounds of the graph's symbols. Without them a dynamic axis takes any size, but not
  /// 0 if a filter slides along it.
  std::optional<Range> shape;
  /// For an integer input that gives sizes.
  std::optional<Range> values;
  /// The input always has this value, and the graph does without it.
  std::optional<Tensor> constant;
};

struct LowerOptions {
  std::map<std::string, InputOptions> inputs;
  /// Values of the outermost network that become outputs too, after its own.
  std::vector<std::string> extra_outputs;
};

/// The graph depends on something that only a run's inputs tell: a rank, axes, the length of a sequence.
class NeedsInputs : public Error {
 public:
  using Error::Error;
};

/// Each dynamic size of the graph's inputs is a bare symbol. Throws NeedsInputs, or else one Error that lists
/// every layer that cannot be lowered.
Graph lower(const Network& network, const LowerOptions& options = {});

/// A run's inputs under their flattened names.
using NamedTensors = std::map<std::string, Tensor>;

/// What a specialised graph takes for granted of the inputs.
struct Assumptions {
  std::set<std::string> names;  ///< exactly these inputs are given
  std::map<std::string, std::vector<Bounds>> shapes;
  NamedTensors values;

  /// Reads the elements of only those inputs that are in `values`.
  bool hold_for(const NamedTensors& inputs) const;
};

struct Specialized {
  Graph graph;  ///< lacks the inputs whose values are assumed
  Assumptions assumptions;
};

/// For a network for which lower() throws NeedsInputs. Assumes as little of `inputs` as it can, and copies
/// that.
Specialized lower_for(const Network& network, const LowerOptions& options, const NamedTensors& inputs);

}  // namespace kiln::network
