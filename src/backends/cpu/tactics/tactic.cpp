#include "backends/cpu/tactics/tactic.h"

#include <algorithm>

#include "backends/cpu/tactics/interpolate.h"
#include "backends/cpu/tactics/line_chain.h"
#include "backends/cpu/tactics/log_softmax.h"
#include "backends/cpu/tactics/map.h"
#include "backends/cpu/tactics/onednn.h"
#include "base/dispatch.h"
#include "ir/layer_ops.h"
#include "ir/selection.h"

namespace kiln::cpu {

const Tactic* tactic_for(const Node& node) {
  if (node.attrs.has(kOnOnednn)) return &kOnednnTactic;
  static constexpr std::pair<const OpDef*, const Tactic*> kTactics[] = {
      {&ops::kReduce, &kReduceTactic},
      {&ops::kScan, &kScanTactic},
      {&ops::kArgsort, &kArgsortTactic},
      {&ops::kScatter, &kScatterTactic},
      {&ops::kSoftmax, &kSoftmaxTactic},
      {&ops::kNormalize, &kNormalizeTactic},
      {&ops::kMatmul, &kMatmulTactic},
      {&ops::kConv, &kPlanesTactic},
      {&ops::kConv, &kConvTactic},
      {&ops::kPool, &kPlanesTactic},
      {&ops::kPool, &kPoolTactic},
      {&ops::kPool, &kCodePoolTactic},
      {&ops::kAttention, &kAttentionTactic},
      {&ops::kNms, &kNmsTactic},
      {&ops::kRecurrent, &kRecurrentTactic},
      {&ops::kPartialArgsort, &kArgsortTactic},
      {&kLineChain, &kLineChainTactic},
      {&kLogSoftmax, &kLogSoftmaxTactic},
      {&kInterpolate, &kInterpolateTactic},
      {&kSeparate, &kMapTactic},
      {&kWiden, &kWidenTactic},
  };
  for (const auto& [op, tactic] : kTactics) {
    if (node.op == op && (!tactic->takes || tactic->takes(node))) return tactic;
  }
  return nullptr;
}

bool computes_in_f32(const Node& node) {
  const auto is_f32 = [](Value value) { return compute_type(value.dtype()) == DType::F32; };
  return std::ranges::all_of(node.inputs, is_f32) && is_f32(node.result());
}

OperandNeed any_array(const Value& operand) {
  return {true, [](const Strided&) { return true; }, axis_range(0, operand.rank())};
}

OperandNeed contiguous_along_last(const Value& operand, Extents order) {
  const auto accepts = [axis = order.back(), extent = operand.dim(order.back())](const Strided& array) {
    return extent.bounds().high <= 1 || array.strides[axis] == 1;
  };
  return {true, accepts, std::move(order)};
}

Strided array_of(const Region& region, int operand) {
  const std::optional<Strided> array = region.operands[operand].as_array();
  ensure(array.has_value(), "operand {} of {} is not in memory", operand, describe(*region.anchor));
  return *array;
}

const f32* weights_of(const Region& region, int operand) {
  const Strided array = array_of(region, operand);
  const RegionBuffer& buffer = region.buffers[array.buffer];
  const bool is_fixed =
      array.offset.is_static() && is_static(array.strides) && is_static(region.operands[operand].shape);
  return buffer.is_constant() && is_fixed ? buffer.constant.elements<f32>().data() + array.offset.value()
                                          : nullptr;
}

int unshared_buffer_of(const Region& region, int operand) {
  const int buffer = array_of(region, operand).buffer;
  i64 readers = std::ranges::count(region.epilogue.code, buffer, &Instruction::buffer);
  for (const Program& program : region.operands) {
    readers += std::ranges::count(program.code, buffer, &Instruction::buffer);
  }
  return readers == 1 ? buffer : -1;
}

}  // namespace kiln::cpu
