#pragma once

#include <map>
#include <string>
#include <vector>

#include "runtime/workspace.h"

namespace kiln::runtime {

/// A small value that the host has to see. One that follows from sizes and constants alone is computed on the
/// host, so that nothing waits for the device.
class HostValue {
 public:
  explicit HostValue(Value value);

  /// `address` is where the device puts it.
  Tensor read(const Bindings& sizes, const void* address, Workspace& workspace) const;

 private:
  Value value_;
  /// The nodes that compute it, in order; empty if only the device can.
  std::vector<const Node*> recipe_;
};

/// Adds to `sizes` the symbols that follow from them, from constants and from those small inputs alone.
void bind_known_sizes(const Graph& graph, const std::map<std::string, Tensor>& inputs, Bindings& sizes);

}  // namespace kiln::runtime
