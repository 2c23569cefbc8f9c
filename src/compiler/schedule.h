// Layout and fusion: which values of a graph are stored, where and how, and which kernels compute them.
#pragma once

#include <vector>

#include "compiler/region.h"
#include "ir/graph.h"

namespace kiln {

/// How an anchor wants an operand.
struct OperandNeed {
  /// False lets any elementwise work and views be fused into the reading of it.
  bool in_memory = false;
  /// Whether an array that exists anyway will do, given its offset and strides in elements.
  std::function<bool(const Strided&)> accepts;
  /// Otherwise it is stored with its axes in this order, slowest first, and the pitch of the fastest axis
  /// rounded up to a multiple. The elements that this adds hold anything, NaN included.
  Extents order;
  i64 pitch_multiple = 1;
  /// Waives all that where storing the operand would take a kernel of its own, and little work makes it: the
  /// anchor then gets it as any program.
  bool may_compute = false;

  /// In memory, with exactly the strides that `order` gives a value of that shape.
  static OperandNeed dense(const Shape& shape, Extents order);
};

/// The price of storing a value, in elementwise operations on one element.
struct StorageCosts {
  double byte = 1;  ///< written or read
  double kernel = 4000;
};

/// What a back end tells the scheduler of the anchors that its prepare() left in the graph.
class FusionPolicy {
 public:
  virtual ~FusionPolicy() = default;
  virtual OperandNeed need(const Node& anchor, int operand) const = 0;
  /// The axis order, slowest first, in which results are cheapest to write. Empty: that of the first operand,
  /// for an anchor that takes an epilogue and keeps the rank, and otherwise row-major.
  virtual Extents result_order(const Node& anchor) const = 0;
  /// An anchor that takes an epilogue must take any: its stores may be strided, scattered or conditional.
  virtual bool takes_epilogue(const Node& anchor) const = 0;
  virtual StorageCosts storage_costs() const { return {}; }
  /// For an op of the back end's own: the operands that share the first axis of the result, if each position
  /// along it is computed from that position alone.
  virtual std::vector<int> batched_operands(const Node& /*anchor*/) const { return {}; }
};

struct Buffer {
  enum class Role : u8 { Input, Output, Constant, Temporary };
  Role role;
  DType dtype;
  Dim size;  ///< in elements
  int port =
      -1;  ///< the position among the graph's inputs or outputs; each port has a dense buffer of its own
  Tensor constant;
};

struct Step {
  /// A check, bind, if or loop, which the host runs; null for a region.
  const Node* control = nullptr;
  Region region;
  /// Positions in Schedule::buffers: one for each of the region's buffers, or for each operand and then each
  /// result of the control node. Those are row-major from the buffer's start, and the results are
  /// temporaries.
  std::vector<int> buffers;
  /// Of a slice of a region: the byte in each of those at which the region's buffer starts. Otherwise empty.
  Shape offsets;
};

/// The steps are in an order in which they can run. Several may write parts of one buffer. The sizes of a
/// step's buffers use only symbols that have values when it runs (for a control node's results, when it has
/// run).
struct Schedule {
  GraphPtr graph;  ///< owns the nodes that the steps point to
  std::vector<Buffer> buffers;
  std::vector<Step> steps;
  /// Owns the anchors of slices. Their operands and results have fewer rows than the graph's.
  std::vector<std::shared_ptr<const Node>> sliced_nodes;
};

/// Schedules one graph; those nested in it are left to calls of their own. The result depends only on the
/// arguments.
Schedule schedule(const Graph& graph, const FusionPolicy& policy);

/// For reading, and for golden tests.
std::string format_as(const Schedule& schedule);

}  // namespace kiln
