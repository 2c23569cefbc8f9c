// The graph's inputs, from the network's declarations and what the options and a run add to them.
#pragma once

#include "network/lower.h"
#include "network/lowering/scope.h"

namespace kiln::network {

inline constexpr Bounds kAnySize{0, kMaxExtent};

/// The flattened name of one tensor of a sequence.
inline std::string element_name(std::string_view sequence, std::size_t index) {
  return fmt::format("{}[{}]", sequence, index);
}
inline std::string empty_sequence_name(std::string_view sequence) { return fmt::format("{}[]", sequence); }

/// A tensor that the graph takes, or that is folded into it.
struct FlatInput {
  std::string name;
  const Declaration* declaration;
};

/// The tensors that `network` takes in a run that has those named. Throws Error if they cannot be its inputs.
std::vector<FlatInput> flatten_inputs(const Network& network, const LowerOptions& options,
                                      const std::set<std::string>& names);

/// Throws Error unless the tensor fits the declaration.
void check_input(const FlatInput& input, const Tensor& tensor);

/// Adds the inputs to the scope's graph, and gives one item for each declaration. Without `assumptions`,
/// throws NeedsInputs for an input whose form only a run tells.
std::vector<Item> add_inputs(Scope& scope, const Network& network, const LowerOptions& options,
                             const Assumptions* assumptions);

/// Gives a least size of 1 to the input axes without a range along which a filter slides. False if there are
/// none. Allowing for empty pictures would leave a minimum in the size of every row or column cut from one.
bool rule_out_empty_pictures(const Network& network, const Graph& graph, LowerOptions& options,
                             std::size_t first_node = 0);

}  // namespace kiln::network
