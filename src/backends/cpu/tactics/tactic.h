// Which anchors the CPU takes whole, how it wants their operands, and the kernels for them.
#pragma once

#include "backends/cpu/kernel.h"

namespace kiln::cpu {

/// One way to run a region.
struct Choice {
  std::string name;
  KernelPtr (*load)(const Region& region, const Bindings& typical);
  Dim workspace_bytes = 0;
};

template <class ConcreteKernel>
Choice choice_of(std::string name) {
  return {std::move(name), [](const Region& region, const Bindings& typical) -> KernelPtr {
            return std::make_shared<ConcreteKernel>(region, typical);
          }};
}

/// All that the back end knows of one op. Members may be null.
struct Tactic {
  /// Null takes every node. A named op that is not taken is replaced by its definition.
  bool (*takes)(const Node& node) = nullptr;
  /// Null fuses anything into the reading of the operands.
  OperandNeed (*need)(const Node& node, int operand) = nullptr;
  Extents (*result_order)(const Node& node) = nullptr;
  Choice (*choose)(const Region& region, const Bindings& typical) = nullptr;
  bool takes_epilogue = true;
  /// Its kernels read f32 and nothing narrower.
  bool needs_f32 = false;
};

extern const Tactic kMapTactic, kWidenTactic, kReduceTactic, kScanTactic, kArgsortTactic, kScatterTactic,
    kSoftmaxTactic, kNormalizeTactic, kMatmulTactic, kPlanesTactic, kConvTactic, kPoolTactic, kCodePoolTactic,
    kAttentionTactic, kNmsTactic, kRecurrentTactic;

/// The tactic that takes an anchor, or null.
const Tactic* tactic_for(const Node& node);

/// (x): x as f32, after it has been stored in its own narrow type.
extern const OpDef kWiden;

/// Whether all of a node's operands and results are computed in f32.
bool computes_in_f32(const Node& node);
/// In memory, at any strides.
OperandNeed any_array(const Value& operand);
/// In memory, with the last axis of `order` contiguous.
OperandNeed contiguous_along_last(const Value& operand, Extents order);
/// Where an operand that was asked for in memory is.
Strided array_of(const Region& region, int operand);
/// The first element of an operand, if it is weights that can be packed now, and else null.
const f32* weights_of(const Region& region, int operand);
/// An operand's buffer if nothing else in the region reads it, and else -1.
int unshared_buffer_of(const Region& region, int operand);

}  // namespace kiln::cpu
