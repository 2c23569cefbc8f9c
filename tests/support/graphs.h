// Writing graphs in tests, and judging them by the interpreter.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "ir/text.h"
#include "support/tensors.h"

namespace kiln::test {

/// The graph with each input whose name starts with "w" turned into a constant of seeded random values.
Graph with_weights(const Graph& graph);
inline Graph parse_with_weights(std::string_view text) { return with_weights(parse_graph(text)); }

/// The outputs as nested calls, one to a line.
std::string expressions_of(const Graph& graph);

/// How many nodes apply the op of that name, those of nested graphs included.
int count_ops(const Graph& graph, std::string_view name);

/// Whether both graphs give the same results for seeded random inputs.
testing::AssertionResult interpreter_agrees(const Graph& original, const Graph& changed,
                                            const Sizes& sizes = {}, Tolerance tolerance = {});

/// The values that these inputs give to the symbols in their shapes.
Bindings sizes_of(const Graph& graph, const std::vector<Tensor>& inputs);

/// The message of the Error that `action` throws, or "no error".
std::string error_of(const std::function<void()>& action);

}  // namespace kiln::test
