// What is known of the values in a growing graph before it runs.
#pragma once

#include <optional>
#include <vector>

#include "ir/graph.h"
#include "network/lowering/fraction.h"

namespace kiln::network {

/// Tensors of up to this many elements may hold sizes, and are followed element by element.
inline constexpr i64 kMostTrackedElements = 64;

/// A number known in terms of sizes, or else the place where the device will have it.
struct Element {
  std::optional<Fraction> known;
  Value source;
  i64 position = 0;
};

class Contents {
 public:
  explicit Contents(const Graph& graph) : graph_(graph) {}

  /// Whether the value depends on no input and no symbol.
  bool is_constant(Value value);
  /// The value, if it is constant and computing it takes no more than `budget` elements of work.
  std::optional<Tensor> constant(Value value, i64 budget);
  /// Those of a value of static shape.
  std::vector<Element> elements(Value value);
  /// The elements, if the value is small and all of them are known integers.
  std::optional<Shape> integers(Value value);
  /// Records the elements of an input.
  void assume(Value value, const Shape& integers);

  KnownSizes& sizes() { return sizes_; }

 private:
  struct Knowledge {
    bool constant = false;
    i64 cost = 0;  ///< of computing a constant; 0 once `tensors` holds it
    std::vector<Tensor> tensors;
    std::vector<Element> elements;  ///< empty unless they say more than that the value holds them
  };

  /// Studies the nodes added since the last call, in order, so that nothing recurses.
  Knowledge& of(Value value);
  Knowledge study(const Node& node);
  void evaluate(const Node& node);
  std::vector<Element> track(const Node& node);
  std::vector<Element> track_arithmetic(const Node& node);
  std::vector<Element> track_reduction(const Node& node);
  std::vector<Element> track_gather(const Node& node);
  std::vector<Element> track_view(const Node& node);

  const Graph& graph_;
  std::vector<Knowledge> nodes_;
  KnownSizes sizes_;
};

}  // namespace kiln::network
