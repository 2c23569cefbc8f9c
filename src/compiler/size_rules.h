// Which values of a graph's symbols make sense, for the stages that have to invent some.
#pragma once

#include <vector>

#include "compiler/region.h"

namespace kiln::compiler {

/// Random operators read the symbol of this name, which has a new value on each run.
Dim run_count_symbol();

/// The distinct symbols, in the order in which they first appear.
Shape symbols_in(const Shape& dims);
Shape input_symbols(const Graph& graph);
/// Those of the graph's symbols that a region depends on.
Shape symbols_of(const Region& region);

bool uses_any(const Dim& dim, const Shape& symbols);
bool all_bound(const Dim& dim, const Bindings& sizes);
bool all_hold(const Shape& conditions, const Bindings& sizes);

/// The conditions of the graph's own checks that need no symbol but those in `sizes`.
Shape conditions_of(const Graph& graph, const Bindings& sizes);

/// Changes the `free` symbols, each as little as it can, until the conditions hold or no single change helps.
void satisfy(const Shape& conditions, const Shape& free, Bindings& sizes);

/// `sizes` with the largest of `symbols` about halved, again and again, until they are `small_enough` or the
/// conditions forbid more.
Bindings shrink(Bindings sizes, const Shape& symbols, const Shape& conditions,
                const std::function<bool(const Bindings&)>& small_enough);

}  // namespace kiln::compiler
