// The types of a network's values, found while it is being written.
#pragma once

#include <memory>

#include "network/lower.h"

namespace kiln::network {

/// Lowers a network bit by bit, so that each new layer costs only its own lowering.
class Inference {
 public:
  Inference();
  ~Inference();

  /// The outputs of the network's last layer; a sequence or an absent one has no value. Since the last call
  /// the network may only have gained weights and layers at its end. Throws Error if any of its layers cannot
  /// be lowered, and is then of no more use.
  std::vector<Port> last_outputs(const Network& network);

  /// The graph that those values lie in.
  const Graph& graph() const;

 private:
  struct Progress;

  LowerOptions options_;
  std::unique_ptr<Progress> progress_;
};

}  // namespace kiln::network
