// How arrays lie in memory.
#pragma once

#include <optional>
#include <unordered_map>

#include "compiler/schedule.h"

namespace kiln {

struct Layout {
  Extents order;  ///< the axes, slowest first
  i64 pitch_multiple = 1;

  /// An array of that shape at the start of a buffer that is yet to be named.
  Strided place(const Shape& shape) const;
  /// The elements that it spans.
  Dim size(const Shape& shape) const;
};

Dim offset_at(const Strided& array, const Shape& index);

/// `view` as an array, given where `base` is, if the simple views between them are affine.
std::optional<Strided> view_as_array(Value view, Value base, const Strided& base_array);

/// For each value, the axis order that it inherits from the anchors and inputs before it. Storing it so
/// transposes nothing, which keeps activations channels-last from one convolution to the next.
class NaturalOrders {
 public:
  /// `anchor_order` is the policy's result_order() for an anchor of this graph.
  NaturalOrders(const Graph& graph, const std::function<Extents(const Node&)>& anchor_order);
  const Extents& of(Value value) const { return orders_.at(value).order; }

 private:
  struct Order {
    Extents order;
    double weight;  ///< roughly, how many stored elements stand behind it: the heaviest operand decides
  };
  Order inherit(const Node& node) const;

  std::unordered_map<Value, Order> orders_;
};

}  // namespace kiln
