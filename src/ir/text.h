// The text form of a graph. Printing and then parsing gives the same graph, so a dump is also a reproducer,
// and the engine file stores graphs this way.
//
//   symbol n: 1..32                          // without bounds, or first met in an input's type: any size
//   input %x: f32[n, 3]                      // named "x"
//   input %0 "any text": f32[3, 2]
//   %1: f16[n, 3] = narrowed cast(%x, dtype="f16") from("layer", "other layer")
//   %2 = constant(value=f32[2]{0.5, -inf})   // result types are optional
//   %3 = constant(value=f32[64, 3]#0)        // weight number 0
//   %4, %5 = if(%c, %x, then={ input ... output ... }, else={ ... }, shape0=[n], ...)
//   output "y" = %1
//
// An attribute is a Dim (2*n+div(n, 4)), a real number (1.0, real(inf)), a string, a list of Dims, a tensor
// or a graph. For writing by hand: calls nest, a tensor may be an operand, elementwise ops broadcast and take
// numbers, a word needs no quotes, and an output needs no name.
//
//   output max(add(matmul(%x, %0, dtype=f32), f32[2]{1, 2}), 0)
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ir/graph.h"

namespace kiln {

/// Small tensors are written out. Larger ones are appended to `weights` and written as their position there;
/// without `weights` their contents are left out, and the text is only for reading.
std::string print_graph(const Graph& graph, std::vector<Tensor>* weights = nullptr);

/// The value as nested calls, without types or origins. Shared operands are repeated, so it is for small
/// graphs.
std::string print_expression(Value value);

/// Infers and checks every type. Throws Error with the line and column.
Graph parse_graph(std::string_view text, const std::vector<Tensor>& weights = {});

}  // namespace kiln
