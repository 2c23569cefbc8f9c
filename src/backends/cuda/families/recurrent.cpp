// Recurrent layers whose weights are few enough for a block, a cluster or the whole grid to go through in
// every step. Others run as a loop, in which the host launches each step.
#include <algorithm>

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

/// How a team of blocks shares the work on a few sequences.
struct Spread {
  RecurrentLayer layer;
  bool in_grid = false;  ///< the team is a part of a cooperative grid, and not a cluster
  i64 blocks = 1, lanes = 1, threads = 0;
  i64 teams = 1;      ///< that run at once
  i64 sequences = 1;  ///< that each takes at a time

  void deal_units(i64 most_threads) {
    // Whole vectors of units keep each sequence's state aligned.
    const i64 units = round_up(ceil_div(layer.hidden, blocks), i64{in_grid ? 4 : 1});
    while (lanes < kMostLanes && 2 * lanes * units <= most_threads &&
           2 * lanes * kFewestColumns <= layer.hidden)
      lanes *= 2;
    threads = round_up(units * lanes, kMostLanes);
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
  /// Reading a weight from the L2 cache takes as long as four products with it.
  double step_seconds(i64 all_sequences) const {
    constexpr double kProductSeconds = 1e-11;
    const double exchange = in_grid ? 1.2e-6 : blocks > 1 ? 0.8e-6 : 0.5e-6;
    const i64 products = weights_of_thread() * std::max<i64>(threads, kMostThreads / 2) *
                         (sequences + (in_registers() ? 0 : 4));
    return static_cast<double>(ceil_div(all_sequences, teams * sequences)) *
           (exchange + kProductSeconds * static_cast<double>(products));
  }
};

/// The fewest blocks whose registers hold the weights, or else the most.
Spread in_cluster(const RecurrentLayer& layer, const Target& target) {
  for (i64 blocks = 1;; blocks *= 2) {
    Spread spread{.layer = layer, .blocks = blocks, .teams = std::max<i64>(target.sm_count / blocks, 1)};
    spread.deal_units(kMostThreads);
    if (spread.in_registers() || blocks == kMostClusterBlocks || !target.has_clusters()) return spread;
  }
}

Spread in_grid(const RecurrentLayer& layer, const Target& target, i64 teams, i64 most_threads,
               i64 all_sequences) {
  Spread spread{.layer = layer, .in_grid = true, .blocks = target.sm_count / teams, .teams = teams};
  spread.deal_units(most_threads);
  spread.blocks = ceil_div(layer.hidden * spread.lanes, spread.threads);
  const i64 most = std::min({kMostTogether, spread.lanes, kStaticSharedBytes / (spread.slots() * 4)});
  while (2 * spread.sequences <= most && teams * spread.sequences < all_sequences) spread.sequences *= 2;
  return spread;
}

/// A cluster if one will do, and then the best grid if there is any.
std::vector<Spread> spreads_for(const Node& node, const Target& target, i64 sequences) {
  const std::optional<RecurrentLayer> layer = RecurrentLayer::of(node);
  if (!layer) return {};
  std::vector<Spread> spreads;
  if (const Spread cluster = in_cluster(*layer, target); cluster.fits(node)) spreads.push_back(cluster);
  if (!target.has_cooperative_launch) return spreads;
  std::optional<Spread> best;
  for (i64 teams = 1; teams <= std::min<i64>(sequences, target.sm_count); teams *= 2) {
    for (const i64 most_threads : {kMostThreads, kMostThreads / 2}) {
      const Spread grid = in_grid(*layer, target, teams, most_threads, sequences);
      if (grid.fits(node) && (!best || grid.step_seconds(sequences) < best->step_seconds(sequences)))
        best = grid;
    }
  }
  if (best) spreads.push_back(*best);
  return spreads;
}

bool takes(const Node& node, const Target& target) {
  const auto [low, high] = node.inputs[RecurrentLayer::kState].dim(0).bounds();
  const i64 expected = std::max<i64>(high < kMaxExtent ? (low + high) / 2 : low, 1);
  const auto beats_loop = [&](const Spread& spread) {
    return spread.step_seconds(expected) <= kLoopStepSeconds;
  };
  return std::ranges::any_of(spreads_for(node, target, expected), beats_loop);
}

OperandNeed need(const Node& node, int operand, const Target& /*target*/) {
  // They may be read in every step.
  if (operand != RecurrentLayer::kWeights) return {};
  return OperandNeed::dense(node.inputs[operand].shape(), {0, 1});
}

void add_board(Proposal& proposal, const Spread& spread) {
  const i64 words = 2 * spread.teams * spread.sequences * spread.slots();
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

  const double seconds = spread.step_seconds(problem.typical_value(state.shape[0])) *
                         static_cast<double>(problem.typical_value(projected.shape[0]));

  return propose_variants(problem, plain, [&](CallBuilder& builder) {
    builder.proposal = {
        spread.in_grid ? fmt::format("recurrent-grid-{}x{}", spread.teams, spread.sequences) : "recurrent",
        problem.estimate(1) + seconds};
    if (spread.in_grid) add_board(builder.proposal, spread);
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
         {"kInGrid", spread.in_grid},
         {"kInRegisters", spread.in_registers()}},
        {scalar(projected), builder.print(region.operands[RecurrentLayer::kWeights], 1, width), scalar(state),
         scalar(extra), scalar(lengths), scalar(result_writer(region, 0)), scalar(result_writer(region, 1)),
         scalar(result_writer(region, static_cast<int>(region.results.size()) - 1))});
    call.arguments.insert(call.arguments.end(),
                          {builder.index(projected.shape[0]), builder.index(state.shape[0]),
                           arg::pointer(Address::workspace())});
    call.threads = static_cast<int>(spread.threads);
    call.cooperative = spread.in_grid;
    call.grid[0] = spread.in_grid ? Dim(spread.teams * spread.blocks) : state.shape[0] * spread.blocks;
    if (!spread.in_grid) call.cluster[0] = static_cast<int>(spread.blocks);
  });
}

std::vector<Proposal> recurrent(const Problem& problem) {
  const Node& node = problem.anchor();
  const i64 sequences = std::max<i64>(problem.typical_value(node.inputs[RecurrentLayer::kState].dim(0)), 1);
  const std::vector<Spread> spreads = spreads_for(node, problem.target, sequences);
  std::vector<Proposal> proposals = propose(problem, spreads.at(0), true);
  if (spreads.size() > 1 && spreads[1].step_seconds(sequences) < spreads[0].step_seconds(sequences))
    append(proposals, propose(problem, spreads[1], false));
  return proposals;
}

const FamilyRegistration kRecurrentLayers(
    {.op = &ops::kRecurrent, .takes = takes, .need = need, .takes_epilogue = false, .tactics = {recurrent}});

}  // namespace
}  // namespace kiln::cuda
