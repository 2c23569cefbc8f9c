// Recurrent layers whose weights are few enough for one block or cluster to go through in every step. Others
// run as a loop, in which the host launches each step.
#include "backends/cuda/families/call_builder.h"
#include "backends/cuda/families/programs.h"
#include "ir/layer_ops.h"
#include "ir/recurrent_layer.h"

namespace kiln::cuda {
namespace {

constexpr int kMostBlocks = 8;
constexpr int kMostThreads = 512;
constexpr int kMostLanes = 32;
/// Of the 128 registers that each of so many threads can have.
constexpr i64 kMostHeldWeights = 80;
/// With fewer, a thread spends its time on adding its sums to the others'.
constexpr i64 kFewestColumns = 8;
/// A block reads this much from the L2 cache in about the time that the host takes to launch a step.
constexpr i64 kMostBytesInBlock = 768 << 10;
/// With more sequences, the loop's tensor cores win.
constexpr i64 kMostSequences = 128;

/// How a sequence's work is shared out.
struct Spread {
  int blocks = 1, threads = 0, lanes = 0;
  bool in_registers = false;

  /// On the fewest blocks whose registers hold the weights, or else on the most.
  Spread(const RecurrentLayer& layer, const Target& target) {
    for (;; blocks *= 2) {
      const i64 units = ceil_div(layer.hidden, blocks);
      lanes = 1;
      while (lanes < kMostLanes && 2 * lanes * units <= kMostThreads &&
             2 * lanes * kFewestColumns <= layer.hidden)
        lanes *= 2;
      threads = static_cast<int>(round_up(units * lanes, kMostLanes));
      in_registers = layer.gates() * ceil_div(layer.hidden, lanes) <= kMostHeldWeights;
      if (in_registers || blocks == kMostBlocks || !target.has_clusters()) return;
    }
  }
};

bool takes(const Node& node, const Target& target) {
  const std::optional<RecurrentLayer> layer = RecurrentLayer::of(node);
  if (!layer || node.inputs[RecurrentLayer::kState].dim(0).bounds().low > kMostSequences) return false;
  const Spread spread(*layer, target);
  const auto element = static_cast<i64>(bytes_of(node.inputs[RecurrentLayer::kWeights].dtype()));
  return spread.threads <= kMostThreads &&
         layer->gates() * layer->hidden * layer->hidden * element <= spread.blocks * kMostBytesInBlock;
}

OperandNeed need(const Node& node, int operand, const Target& /*target*/) {
  // They may be read in every step.
  if (operand != RecurrentLayer::kWeights) return {};
  return OperandNeed::dense(node.inputs[operand].shape(), {0, 1});
}

std::vector<Proposal> recurrent(const Problem& problem) {
  const Region& region = problem.region;
  const RecurrentLayer layer = *RecurrentLayer::of(problem.anchor());
  const Spread spread(layer, problem.target);
  const Program& projected = region.operands[RecurrentLayer::kProjected];
  const Program& state = region.operands[RecurrentLayer::kState];
  const auto repeated = [&](const Program& vector, int axis) {
    return vector.reindexed(state.shape, [&](const Shape& index) { return Shape{index[axis]}; });
  };
  Program extra = layer.has_extra() ? region.operands[RecurrentLayer::kExtra] : state;
  if (layer.cell == RecurrentLayer::Cell::LinearGru) extra = repeated(extra, 1);
  const Program lengths = layer.has_lengths ? repeated(region.operands.back(), 0) : state;

  return propose_variants(problem, true, [&](CallBuilder& builder) {
    constexpr double kStepSeconds = 1e-6;
    builder.proposal = {
        "recurrent",
        problem.estimate(1) + kStepSeconds * static_cast<double>(problem.typical_value(projected.shape[0]))};
    const auto scalar = [&](const Program& program) { return builder.print(program, -1, 1); };
    const int width = layer.hidden % 4 == 0 ? 4 : layer.hidden % 2 == 0 ? 2 : 1;
    KernelCall& call = builder.add_call(
        "recurrent.cuh", "recurrent",
        {{"kCell", static_cast<int>(layer.cell)},
         {"kGates", layer.gates()},
         {"kHidden", layer.hidden},
         {"kReverse", layer.reverse},
         {"kHasLengths", layer.has_lengths},
         {"kBlocks", spread.blocks},
         {"kThreads", spread.threads},
         {"kLanes", spread.lanes},
         {"kInRegisters", spread.in_registers}},
        {scalar(projected), builder.print(region.operands[RecurrentLayer::kWeights], 1, width), scalar(state),
         scalar(extra), scalar(lengths), scalar(result_writer(region, 0)), scalar(result_writer(region, 1)),
         scalar(result_writer(region, static_cast<int>(region.results.size()) - 1))});
    call.arguments.push_back(builder.index(projected.shape[0]));
    call.grid[0] = state.shape[0] * spread.blocks;
    call.threads = spread.threads;
    call.cluster[0] = spread.blocks;
  });
}

const FamilyRegistration kRecurrentLayers(
    {.op = &ops::kRecurrent, .takes = takes, .need = need, .takes_epilogue = false, .tactics = {recurrent}});

}  // namespace
}  // namespace kiln::cuda
