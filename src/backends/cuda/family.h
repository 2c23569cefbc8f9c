// The table of op families. Each file in families/ says how this back end runs some ops, and registers
// itself.
#pragma once

#include <optional>
#include <vector>

#include "backends/cuda/launch.h"
#include "backends/cuda/target.h"
#include "compiler/schedule.h"
#include "passes/rewriter.h"

namespace kiln::cuda {

/// What a tactic proposes for.
struct Problem {
  const Region& region;
  const Bindings& typical;
  const Target& target;

  const Node& anchor() const { return *region.anchor; }
  i64 typical_value(const Dim& size) const { return size.evaluate(typical); }
  /// The time of one launch that reaches these shares of the device's memory bandwidth and of `flops` a
  /// second.
  double estimate(double bandwidth_share, double flops = 0) const;
};

/// An empty list means that the tactic does not apply.
using Tactic = std::vector<Proposal> (*)(const Problem& problem);

/// Gives a value to replace the result of `node`, whose operands are values of the builder's graph. Rules run
/// until none applies.
using DeviceRule =
    std::function<std::optional<Value>(passes::Rewriter& rw, const Node& node, const Target& target)>;

struct Family {
  /// Null for maps, which have no anchor.
  const OpDef* op = nullptr;
  /// Which nodes of that op it runs; null for all. Of the families that take a node, the one of the highest
  /// priority gets it. A named op that none takes is expanded through its definition.
  bool (*takes)(const Node& node, const Target& target) = nullptr;
  int priority = 0;
  /// Tried on each node that the family gets.
  std::vector<DeviceRule> rules;
  /// As in FusionPolicy. Null fuses anything into every operand, and leaves the order to the scheduler.
  OperandNeed (*need)(const Node& node, int operand, const Target& target) = nullptr;
  Extents (*result_order)(const Node& node) = nullptr;
  bool takes_epilogue = true;
  /// For an op of this back end's own: whether an operand is among FusionPolicy::batched_operands().
  bool (*is_batched)(int operand) = nullptr;
  /// Between them they make exactly one plain proposal for any region.
  std::vector<Tactic> tactics;
};

/// The axis order of a result [n, c, space...] that has the channels of each pixel side by side.
Extents channels_last(const Node& node);

/// Whether only a few views and elementwise ops lie between a value and the graph's inputs. The caller's
/// pictures are planar.
bool reads_only_sources(Value value, int budget = 8);

inline bool only_first(int operand) { return operand == 0; }

/// A static one of these adds a family to the table.
struct FamilyRegistration {
  explicit FamilyRegistration(Family family);
};

/// Null if no family takes the node. A null anchor gives the family of maps.
const Family* family_of(const Node* anchor, const Target& target);

}  // namespace kiln::cuda
