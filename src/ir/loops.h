// Loops whose carried values keep their shapes, for the definitions of ops.
#pragma once

#include <functional>
#include <vector>

#include "ir/builder.h"

namespace kiln {

/// What one trip is given, as values of the body's graph.
struct Trip {
  Value number;
  std::vector<Value> carried;
  std::vector<Value> arguments;
};

using LoopBody = std::function<std::vector<Value>(Builder& b, const Trip& trip)>;

/// The body gives the next carried values, then any rows. The results are the last carried values, then the
/// rows stacked.
std::vector<Value> counted_loop(Builder& b, const Dim& trips, const std::vector<Value>& carried,
                                const std::vector<Value>& arguments, const LoopBody& body);

/// The body gives whether to go on, then the next carried values. The results are the last of those.
std::vector<Value> conditional_loop(Builder& b, Value limit, Value condition,
                                    const std::vector<Value>& carried, const std::vector<Value>& arguments,
                                    const LoopBody& body);

}  // namespace kiln
