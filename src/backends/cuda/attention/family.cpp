// Attention that tensor cores may run. Any other is expanded into products and a softmax.
#include "backends/cuda/attention/attention.h"
#include "backends/cuda/products/product.h"
#include "ir/ops.h"

namespace kiln::cuda {
namespace {

constexpr i64 kLargestHeadBytes = 512;

bool takes(const Node& node, const Target& target) {
  const auto suits = [&](const Dim& size) {
    return size.is_static() && size != 0 && size.value() % 2 == 0 &&
           size.value() * static_cast<i64>(bytes_of(node.inputs[0].dtype())) <= kLargestHeadBytes;
  };
  return runs_on_tensor_cores(node, target) && suits(node.inputs[0].dim(3)) && suits(node.inputs[2].dim(3)) &&
         node.attrs.real("scale") > 0;
}

OperandNeed need(const Node& node, int operand, const Target& /*target*/) {
  if (operand == Attention::kBias) return {};
  const auto accepts = [type = node.inputs[operand].type()](const Strided& array) {
    return has_aligned_lines(array, type.shape, 3, type.dtype);
  };
  return {true, accepts, {0, 1, 2, 3}, kPieceBytes / static_cast<i64>(bytes_of(node.inputs[0].dtype()))};
}

/// The heads of a query side by side, as the projection that follows reads them.
Extents result_order(const Node& /*node*/) { return {0, 2, 1, 3}; }

std::vector<Proposal> plain_attention(const Problem& problem) {
  constexpr int kThreads = 128;
  const Region& region = problem.region;
  const Attention attention(problem);
  const Node& node = problem.anchor();
  const Value q = node.inputs[0];
  const Value k = node.inputs[1];
  const Dim rows = q.dim(0) * q.dim(1) * q.dim(2);
  std::vector<Setting> config = attention.settings();
  config.emplace_back("kThreads", kThreads);
  KernelCall call{
      .header = "attention_plain.cuh",
      .function = "attention_plain",
      .types = {settings(config)},
      .arguments = {arg::structure({arg::int64(rows), arg::int64(q.dim(1)), arg::int64(q.dim(1) / k.dim(1)),
                                    arg::int64(q.dim(2)), arg::int64(k.dim(2)), attention.scale()})},
      .grid = {ceil_div(rows, Dim(kThreads / 32)), 1, 1},
      .threads = kThreads};
  const auto print = [&](const Program& program) { return print_program(program, region, {.wide = true}); };
  for (const ProgramCode& code :
       {print(region.operands[0]), print(region.operands[1]), print(region.operands[2]),
        attention.bias_code({.wide = true}), print(region.epilogue)}) {
    call.types.push_back(code.text);
    call.arguments.push_back(code.arguments);
  }
  const double seconds = problem.estimate(0.1, problem.target.f32_flops / 20) +
                         2e-7 * static_cast<double>(problem.typical_value(k.dim(2)));
  return {
      {.name = "attention-plain", .estimated_seconds = seconds, .plain = true, .calls = {std::move(call)}}};
}

const FamilyRegistration kAttention({.op = &ops::kAttention,
                                     .takes = takes,
                                     .rules = {pad_heads, store_table_bias},
                                     .need = need,
                                     .result_order = result_order,
                                     .tactics = {plain_attention, wgmma_attention, mma_attention}});

}  // namespace
}  // namespace kiln::cuda
