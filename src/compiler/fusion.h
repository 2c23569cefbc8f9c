// Which values are stored, and which are computed inside the kernels that use them.
#pragma once

#include <unordered_map>

#include "compiler/placement.h"

namespace kiln {

/// An anchor whose result goes straight on to compute a stored value.
struct FusedAnchor {
  const Node* anchor;
  /// The views on the way, from the anchor to the stored value. All else on the way is elementwise.
  std::vector<const Node*> views;
};

/// By the node of the stored value.
using FusedAnchors = std::unordered_map<const Node*, FusedAnchor>;

/// Walks the graph backward. A value is computed inside its reader if it has only one, which reads each
/// element once, or if computing it again costs less than storing it. Every other value gets a home in
/// `placement`.
FusedAnchors fuse(const Boundaries& boundaries, const FusionPolicy& policy, Placement& placement);

}  // namespace kiln
