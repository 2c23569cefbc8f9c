// What engines and contexts tell of themselves.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "kiln/tensor.h"

namespace kiln {

/// In a shape, a size that is not known yet.
inline constexpr std::int64_t kUnknownExtent = -1;

/// An input or output.
struct PortInfo {
  std::string name;
  DType dtype = DType::F32;
  Extents shape;                        ///< kUnknownExtent where it varies
  std::vector<std::string> size_names;  ///< for each axis, its size as text: "3", "batch", "4 * height"
  /// An output whose shape is known only after a run.
  bool data_dependent = false;
  /// A list of such tensors. It travels as "name[0]", "name[1]" and so on, or as one empty tensor "name[]".
  bool sequence = false;
  /// It may be absent.
  bool optional = false;
};

/// One kernel of the plan, or one thing that the host does, at the sizes that the engine is tuned for.
struct LayerInfo {
  std::string op;      ///< the anchor's op, "map", or a control op
  std::string tactic;  ///< the chosen candidate's name; empty for a control op
  std::vector<std::string> origins;
  double flops = 0;
  double bytes = 0;
  DType dtype = DType::F32;  ///< of the op's first operand, or else of the result
  Extents shape;             ///< of the result
  std::vector<int> sources;  ///< in Engine::layers(), the earlier ones whose results it reads
};

struct LayerTime {
  LayerInfo layer;  ///< at the sizes of the run
  double seconds = 0;
  /// What the device's ceilings allow for its arithmetic and memory traffic.
  double floor_seconds = 0;
  int position = 0;  ///< in Engine::layers()
};

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

}  // namespace kiln
