// Attention's kernels have few warps and no registers to spare, so they look numbers up slowly. A bias that
// comes from a table, as relative positions do, is stored by a map instead, once for all layers that share
// it.
#include <algorithm>

#include "backends/cuda/attention/attention.h"
#include "backends/cuda/families/map.h"
#include "backends/cuda/families/programs.h"
#include "passes/match.h"

namespace kiln::cuda {
namespace {

constexpr int kLongestWay = 6;
/// Attention's memory must not grow with the square of any length.
constexpr i64 kMostStoredElements = 64 << 20;

const OpDef kStoredBias{"stored_bias", OpClass::Named,
                        [](const Node& node) { return std::vector{node.inputs[0].type()}; }};

/// Whether weights are gathered on the way to `value`, and are not repeated by a broadcast.
bool is_from_table(Value value, int budget = kLongestWay) {
  const Node& node = *value.node;
  if (!is_float(value.dtype()) || node.is(ops::kBroadcast)) return false;
  if (node.is(ops::kGather))
    return passes::viewed(passes::uncast(node.inputs[0])).made_by(ops::kConstant) != nullptr;
  const bool fuses = node.op->op_class == OpClass::Elementwise || node.op->op_class == OpClass::View;
  return fuses && budget > 0 &&
         std::ranges::any_of(node.inputs, [&](Value input) { return is_from_table(input, budget - 1); });
}

Value with_tables_stored(Builder& b, Value bias, int budget = kLongestWay) {
  const Value base = passes::unbroadcast(bias);
  // A bias for each key alone is read once for many queries.
  if (base.dim(-2) == 1 || base.dim(-1) == 1 || budget == 0) return bias;
  if (base.size().bounds().high <= kMostStoredElements && is_from_table(base))
    return passes::stretch(b, b.emit(kStoredBias, {base}).result(), bias.shape());
  if (base.node->op->op_class != OpClass::Elementwise) return bias;
  std::vector<Value> inputs = base.node->inputs;
  for (Value& input : inputs) input = with_tables_stored(b, input, budget - 1);
  if (inputs == base.node->inputs) return bias;
  const Builder::Scope scope(b, *base.node);
  return passes::stretch(b, b.emit(*base.node->op, inputs, base.node->attrs).result(), bias.shape());
}

std::vector<Proposal> store_bias(const Problem& problem) {
  return propose_variants(problem, true, [&](CallBuilder& builder) {
    builder.proposal = {"map", problem.estimate(0.5)};
    add_map_call(builder, problem, storing(problem.region.operands[0], problem.region));
  });
}

const FamilyRegistration kStoredBiases({.op = &kStoredBias,
                                        .takes_epilogue = false,
                                        .tactics = {store_bias}});

}  // namespace

std::optional<Value> store_table_bias(passes::Rewriter& rw, const Node& node, const Target& /*target*/) {
  if (node.inputs.size() <= Attention::kBias) return std::nullopt;
  std::vector<Value> operands = node.inputs;
  operands[Attention::kBias] = with_tables_stored(rw, operands[Attention::kBias]);
  if (operands == node.inputs) return std::nullopt;
  return rw.emit(*node.op, operands, node.attrs).result();
}

}  // namespace kiln::cuda
