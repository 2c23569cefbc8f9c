// What is known of values before any input is.
#pragma once

#include <unordered_map>
#include <vector>

#include "ir/builder.h"

namespace kiln::passes {

/// Whether the node's results depend on nothing but its operands: on no input and no symbol.
bool is_pure(const Node& node);

/// By node: whether it depends on constants alone.
std::vector<bool> constant_nodes(const Graph& graph);

/// Whether to keep the results of a constant node that is computed from `stored` elements of data. Repeats
/// and positions are cheaper to compute than to load, and a quantised weight stays quantised.
bool worth_storing(const Node& node, i64 stored);

using KnownResults = std::unordered_map<const Node*, std::vector<Tensor>>;

/// The results of a node that depends on constants alone; none if running it is an error.
std::vector<Tensor> evaluate_constant(const Node& node, const KnownResults& known = {});

/// Adds the nodes that make a constant of another graph.
Value copy_constant(Builder& b, Value constant);

/// The greatest magnitude among the finite elements.
double largest_magnitude(const Tensor& tensor);

}  // namespace kiln::passes
