#pragma once

#include <string>
#include <vector>

#include "compiler/program.h"
#include "ir/graph.h"

namespace kiln {

/// Every buffer starts at a multiple of this many bytes. The runtime stages a caller's buffer that does not.
inline constexpr i64 kBufferAlignment = 16;

struct RegionBuffer {
  DType dtype;
  Dim size;         ///< in elements
  Tensor constant;  ///< the contents, in host memory, if they are weights
  bool read = false;
  /// A region may write only a part of a buffer, and read another part of it.
  bool written = false;

  bool is_constant() const { return constant.data() != nullptr; }
};

/// The work of one kernel: at most one anchor (a named op, reduction, scan, sort or scatter), with what was
/// fused before and after it. It names no particular memory, so equal regions can share their tuning and
/// code.
struct Region {
  /// Gives the op, the attributes and the types. Null in a map, which is only an epilogue.
  const Node* anchor = nullptr;
  std::vector<RegionBuffer> buffers;
  /// For each operand of the anchor, the program that gives its elements. For one that the back end asked to
  /// have in memory, as_array() succeeds and gives an array that the back end accepted.
  std::vector<Program> operands;
  /// Runs over the anchor's result shape and stores what becomes of it. Empty if the back end takes no
  /// epilogue.
  Program epilogue;
  /// Only without an epilogue: where each of the anchor's results goes, dense in the back end's
  /// result_order().
  std::vector<Strided> results;
  Origin origin;

  /// Everything but origins and the contents of weights, as text: equal for regions that can share a kernel.
  std::string key() const;
  /// The least arithmetic and memory traffic with which it can be done.
  double flops(const Bindings& sizes) const;
  double bytes(const Bindings& sizes) const;
};

}  // namespace kiln
