#pragma once

#include <string_view>
#include <unordered_set>

#include "network/lowering/frame.h"

namespace kiln::network {

/// Follows something that must be static, and is not, back to whatever decides it.
class Tracer {
 public:
  void add(Frame& frame, Value value);
  void add(Frame& frame, const Dim& size);
  /// Throws Undecided with what was found, or Unsupported if that is the model's data.
  [[noreturn]] void demand(std::string_view what);

 private:
  void follow(Frame& frame, const Node& node);
  void follow_input(Frame& frame, const Node& input);
  void follow_symbol(Frame& frame, const Dim& symbol);

  std::vector<std::pair<Frame*, const Node*>> pending_;
  std::unordered_set<const Node*> seen_nodes_;
  std::unordered_set<Dim> seen_symbols_;
  Needs needs_;
  std::string data_;  ///< something that changes with every run, if any was reached
};

}  // namespace kiln::network
