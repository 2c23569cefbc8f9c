// The identities that simplify() applies, by subject.
#pragma once

#include "passes/match.h"
#include "passes/rewriter.h"

namespace kiln::passes {

using Rules = std::vector<Rule>;

/// Small constants, and the control flow and sizes that they decide.
Rules constant_rules();
/// One of those: a branch or a loop body holds its own weights, so that they can be folded and packed.
Replacement sink_constant_arguments(Rewriter& rw, const Node& node);
Rules view_rules();
/// Exact identities of elementwise ops. The other rules rely on their putting constants on the right.
Rules arithmetic_rules();
/// Recognise norms, softmax and GELU.
Rules activation_rules();
Rules attention_rules();
/// Move scales, shifts and padding into the products beside them.
Rules product_rules();

/// Turns products of one input with several weights into slices of one product.
Graph merge_products(Graph graph);
/// Splits a gated layer in two, and orders a layer's filters for the pixel shuffle after it. It tidies up by
/// `canonical`.
Graph move_views_into_weights(Graph graph, const Rules& canonical);
/// Moves a slice of one position before the row-wise layers that nothing else reads, and tidies up by
/// `canonical`.
Graph compute_only_read_rows(Graph graph, const Rules& canonical);

}  // namespace kiln::passes
