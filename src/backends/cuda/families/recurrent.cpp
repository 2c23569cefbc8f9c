// Recurrent layers whose weights are few enough for a block, a cluster or the whole grid to go through in
// every step. Others run as a loop, in which the host launches each step.
#include <algorithm>
#include <bit>

#include "backends/cuda/families/call_builder.h"
#include "backends/cuda/families/programs.h"
#include "ir/layer_ops.h"
#include "ir/recurrent_layer.h"

namespace kiln::cuda {
namespace {

constexpr int kMostClusterBlocks = 8;
constexpr int kMostThreads = 512;
constexpr int kMostLanes = 32;
/// With fewer, a thread spends its time on adding its sums to the others'.
constexpr i64 kFewestColumns = 8;
/// A block reads this much from the L2 cache in about the time that the host takes to launch a step.
constexpr i64 kMostBytesInBlock = 768 << 10;
/// What a step of the loop takes at least. It has tensor cores, so many sequences add little.
constexpr double kLoopStepSeconds = 16e-6;
constexpr i64 kMostTogether = 8;
constexpr i64 kStaticSharedBytes = 48 << 10;

/// How the work on a few sequences is shared out.
struct Spread {
  RecurrentLayer layer;
  bool whole_grid;
  i64 blocks, lanes = 1, threads, sequences = 1;

  Spread(const RecurrentLayer& recurrent, i64 most_blocks, bool is_grid)
      : layer(recurrent), whole_grid(is_grid) {
    const i64 units = ceil_div(layer.hidden, most_blocks);
    while (lanes < kMostLanes && 2 * lanes * units <= kMostThreads &&
           2 * lanes * kFewestColumns <= layer.hidden)
      lanes *= 2;
    // Whole vectors of units keep each sequence's state aligned.
    threads = round_up(round_up(units, whole_grid ? 4 : 1) * lanes, kMostLanes);
    blocks = whole_grid ? ceil_div(layer.hidden * lanes, threads) : most_blocks;
  }

  /// On the fewest blocks whose registers hold the weights, or else on the most.
  static Spread in_cluster(const RecurrentLayer& layer, const Target& target) {
    for (int blocks = 1;; blocks *= 2) {
      const Spread spread(layer, blocks, false);
      if (spread.in_registers() || blocks == kMostClusterBlocks || !target.has_clusters()) return spread;
    }
  }

  static Spread in_grid(const RecurrentLayer& layer, const Target& target, i64 sequences) {
    Spread spread(layer, target.sm_count, true);
    const i64 most = std::min({kMostTogether, spread.lanes, kStaticSharedBytes / (spread.slots() * 4)});
    spread.sequences =
        power_of_two_for(sequences, 1, static_cast<int>(std::bit_floor<u64>(std::max<i64>(most, 1))));
    return spread;
  }

  /// The units, and the spare places in the last blocks.
  i64 slots() const { return blocks * threads / lanes; }
  i64 weights_of_thread() const { return layer.gates() * ceil_div(layer.hidden, lanes); }
  bool in_registers() const {
    const i64 free_registers = threads <= kMostThreads / 2 ? 176 : 80;  // of 255 and 128
    return weights_of_thread() + layer.gates() * (sequences - 1) <= free_registers;
  }
  bool fits(const Node& node) const {
    const auto element = static_cast<i64>(bytes_of(node.inputs[RecurrentLayer::kWeights].dtype()));
    return threads <= kMostThreads &&
           layer.gates() * layer.hidden * layer.hidden * element <= blocks * kMostBytesInBlock;
  }
  double step_seconds(i64 all_sequences, const Target& target) const {
    const i64 teams = whole_grid ? 1 : std::max<i64>(target.sm_count / blocks, 1);
    const double exchange = whole_grid ? 1.2e-6 : 0.5e-6;
    const auto products =
        static_cast<double>(weights_of_thread() * threads * (sequences + (in_registers() ? 0 : 4)));
    return static_cast<double>(ceil_div(std::max<i64>(all_sequences, 1), teams * sequences)) *
           (exchange + 1e-11 * products);
  }
};

bool takes(const Node& node, const Target& target) {
  const std::optional<RecurrentLayer> layer = RecurrentLayer::of(node);
  if (!layer) return false;
  const Bounds sequences = node.inputs[RecurrentLayer::kState].dim(0).bounds();
  const i64 expected = sequences.high < kMaxExtent ? (sequences.low + sequences.high) / 2 : sequences.low;
  const auto beats_loop = [&](const Spread& spread) {
    return spread.fits(node) && spread.step_seconds(expected, target) <= kLoopStepSeconds;
  };
  return beats_loop(Spread::in_cluster(*layer, target)) ||
         beats_loop(Spread::in_grid(*layer, target, expected));
}

OperandNeed need(const Node& node, int operand, const Target& /*target*/) {
  // They may be read in every step.
  if (operand != RecurrentLayer::kWeights) return {};
  return OperandNeed::dense(node.inputs[operand].shape(), {0, 1});
}

void add_board(Proposal& proposal, const Spread& spread) {
  const i64 words = 2 * spread.sequences * spread.slots();
  proposal.workspace_bytes = 8 * words;
  proposal.calls.emplace_back(KernelCall{.header = "recurrent_exchange.cuh",
                                         .function = "clear_board",
                                         .types = {settings({{"kWords", words}})},
                                         .arguments = {arg::pointer(Address::workspace())},
                                         .threads = kMostThreads});
}

std::vector<Proposal> propose(const Problem& problem, const Spread& spread, bool plain) {
  const Region& region = problem.region;
  const RecurrentLayer& layer = spread.layer;
  const Program& projected = region.operands[RecurrentLayer::kProjected];
  const Program& state = region.operands[RecurrentLayer::kState];
  const auto repeated = [&](const Program& vector, int axis) {
    return vector.reindexed(state.shape, [&](const Shape& index) { return Shape{index[axis]}; });
  };
  Program extra = layer.has_extra() ? region.operands[RecurrentLayer::kExtra] : state;
  if (layer.cell == RecurrentLayer::Cell::LinearGru) extra = repeated(extra, 1);
  const Program lengths = layer.has_lengths ? repeated(region.operands.back(), 0) : state;

  const double seconds = spread.step_seconds(problem.typical_value(state.shape[0]), problem.target) *
                         static_cast<double>(problem.typical_value(projected.shape[0]));

  return propose_variants(problem, plain, [&](CallBuilder& builder) {
    builder.proposal = {spread.whole_grid ? fmt::format("recurrent-grid-{}", spread.sequences) : "recurrent",
                        problem.estimate(1) + seconds};
    if (spread.whole_grid) add_board(builder.proposal, spread);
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
         {"kSlots", spread.slots()},
         {"kSequences", spread.sequences},
         {"kWholeGrid", spread.whole_grid},
         {"kInRegisters", spread.in_registers()}},
        {scalar(projected), builder.print(region.operands[RecurrentLayer::kWeights], 1, width), scalar(state),
         scalar(extra), scalar(lengths), scalar(result_writer(region, 0)), scalar(result_writer(region, 1)),
         scalar(result_writer(region, static_cast<int>(region.results.size()) - 1))});
    call.arguments.insert(call.arguments.end(),
                          {builder.index(projected.shape[0]), builder.index(state.shape[0]),
                           arg::pointer(Address::workspace())});
    call.threads = static_cast<int>(spread.threads);
    call.cooperative = spread.whole_grid;
    call.grid[0] = spread.whole_grid ? Dim(spread.blocks) : state.shape[0] * spread.blocks;
    if (!spread.whole_grid) call.cluster[0] = static_cast<int>(spread.blocks);
  });
}

std::vector<Proposal> recurrent(const Problem& problem) {
  const Node& node = problem.anchor();
  const RecurrentLayer layer = *RecurrentLayer::of(node);
  const Spread cluster = Spread::in_cluster(layer, problem.target);
  const Spread grid = Spread::in_grid(layer, problem.target,
                                      problem.typical_value(node.inputs[RecurrentLayer::kState].dim(0)));
  if (!cluster.fits(node)) return propose(problem, grid, true);
  std::vector<Proposal> proposals = propose(problem, cluster, true);
  if (!cluster.in_registers() && grid.fits(node)) append(proposals, propose(problem, grid, false));
  return proposals;
}

const FamilyRegistration kRecurrentLayers(
    {.op = &ops::kRecurrent, .takes = takes, .need = need, .takes_epilogue = false, .tactics = {recurrent}});

}  // namespace
}  // namespace kiln::cuda
