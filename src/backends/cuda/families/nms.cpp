// Non-maximum suppression: a sort of the scores, and one kernel that walks down them.
#include <limits>

#include "backends/cuda/families/programs.h"
#include "backends/cuda/families/sort.h"
#include "ir/box.h"
#include "ir/layer_ops.h"
#include "ir/selection.h"

namespace kiln::cuda {
namespace {

using Kind = Instruction::Kind;

constexpr int kThreads = 512;

/// Over [line, box]. In rising order the best scores come first, and the boxes that take no part, as NaN,
/// last.
Program sort_keys(const Region& region) {
  Program keys = region.operands[1];
  const auto apply = [&](ScalarOp op, std::vector<int> args) {
    return add_scalar(keys, op, DType::F32, std::move(args));
  };
  const int negated = apply(ScalarOp::Neg, {apply(ScalarOp::Cast, {keys.result})});
  const int eligible = add_program(keys, region.operands[2]);
  const Tensor nan = Tensor::of(DType::F32, {}, {std::numeric_limits<double>::quiet_NaN()});
  const int last = add_instruction(keys, {.kind = Kind::Constant, .dtype = DType::F32, .constant = nan});
  keys.result = apply(ScalarOp::Select, {eligible, negated, last});
  return keys.regrouped({{0, 1}, {2}});
}

std::vector<Proposal> nms(const Problem& problem) {
  const Region& region = problem.region;
  const Program keys = sort_keys(region);
  const Dim& lines = keys.shape[0];
  const Dim& count = keys.shape[1];
  return propose_variants(problem, true, [&](CallBuilder& builder) {
    builder.proposal = {"nms", problem.estimate(0.01)};
    const Address sorted = add_sort_calls(builder, keys, false, count);
    constexpr i64 kBoxBytes = sizeof(math::Box);
    Dim& workspace = builder.proposal.workspace_bytes;
    const Dim kept_boxes = ceil_div(workspace, kBoxBytes) * kBoxBytes;
    workspace = kept_boxes + lines * count * kBoxBytes;

    std::vector<Setting> members = sort_item_settings(builder, keys, false);
    members.emplace_back("kThreads", kThreads);
    const auto scalar = [&](int operand) {
      return builder.print(region.operands[operand].regrouped({{}}), 0, 1);
    };
    KernelCall& call = builder.add_call("nms.cuh", "suppress", members,
                                        {builder.print(region.operands[0], 2, 1), scalar(3), scalar(4),
                                         builder.print(region.epilogue.regrouped({{0, 1}, {2}}), 1, 1)});
    call.arguments.insert(call.arguments.end(),
                          {builder.index(count), builder.divisor(region.operands[1].shape[1]),
                           arg::pointer(sorted), arg::pointer(Address::workspace(kept_boxes))});
    call.grid[0] = lines;
    call.threads = kThreads;
  });
}

const FamilyRegistration kNms({.op = &ops::kNms,
                               .takes = [](const Node& node, const Target&) { return is_usual_nms(node); },
                               .tactics = {nms}});

}  // namespace
}  // namespace kiln::cuda
