#include "backends/cuda/families/sort.h"

#include <algorithm>

#include "backends/cuda/families/lines.h"
#include "ir/ops.h"
#include "ir/selection.h"

namespace kiln::cuda {
namespace {

constexpr int kThreads = 256;
/// As in sort.cuh.
constexpr int kItemsInThread = 8;
/// An odd number keeps neighbouring threads on different banks.
constexpr int kMergedInThread = 7;
constexpr i64 kTileBytes = 32 << 10;
/// Picking more items one by one takes longer than sorting them all.
constexpr i64 kMostPicked = 16;

bool has_wide_keys(const Program& values) { return bytes_of(values.code[values.result].dtype) == 8; }

i64 item_bytes(const CallBuilder& builder, const Program& values) {
  return builder.wide() || has_wide_keys(values) ? 16 : 8;
}

int largest_tile(const CallBuilder& builder, const Program& values) {
  return static_cast<int>(kTileBytes / item_bytes(builder, values));
}

std::vector<Setting> with_threads(std::vector<Setting> members, int threads) {
  members.emplace_back("kThreads", threads);
  return members;
}

/// `programs` starts with the values.
KernelCall& add_tile_call(CallBuilder& builder, std::string function,
                          const std::vector<const Program*>& programs, bool descending, const Dim& wanted) {
  const Shape& shape = programs[0]->shape;
  const int tile =
      power_of_two_for(shape[1].bounds().high, kItemsInThread, largest_tile(builder, *programs[0]));
  const int threads = std::max(tile / kItemsInThread, 64);
  std::vector<Setting> members = with_threads(sort_item_settings(builder, *programs[0], descending), threads);
  members.insert(members.end(), {{"kTile", tile},
                                 {"kPicks", wanted.bounds().high <= kMostPicked},
                                 {"kTeamSize", tile / kItemsInThread},
                                 {"kColumns", false}});
  std::vector<ProgramCode> codes;
  for (const Program* program : programs) codes.push_back(builder.print(*program, 1, 1));

  KernelCall& call = builder.add_call("sort.cuh", std::move(function), members, codes);
  const Dim tiles = ceil_div(shape[1], tile);
  call.arguments.push_back(arg::structure(
      {builder.index(shape[0]), builder.index(shape[1]), builder.index(wanted), builder.divisor(tiles)}));
  call.grid[0] = ceil_div(shape[0] * tiles, kItemsInThread * threads / tile);
  call.threads = threads;
  return call;
}

std::vector<Proposal> argsort(const Problem& problem) {
  const Lines lines(problem, problem.region.operands[0], {problem.anchor().attrs.integer("axis")});
  const Program epilogue = problem.region.epilogue.regrouped({lines.across, lines.along});
  const bool descending = problem.anchor().attrs.flag("descending");
  const Dim& wanted = epilogue.shape[1];
  return propose_variants(problem, true, [&](CallBuilder& builder) {
    builder.proposal = {"sort", problem.estimate(0.02)};
    if (lines.length().bounds().high <= largest_tile(builder, lines.operand)) {
      add_tile_call(builder, "argsort", {&lines.operand, &epilogue}, descending, wanted);
      return;
    }
    const Address sorted = add_sort_calls(builder, lines.operand, descending, wanted);
    const Dim count = lines.count() * wanted;
    KernelCall& call =
        builder.add_call("sort.cuh", "emit_positions",
                         with_threads(sort_item_settings(builder, lines.operand, descending), kThreads),
                         {builder.print(epilogue, 1, 1)});
    call.arguments.insert(call.arguments.end(), {builder.index(count), builder.divisor(wanted),
                                                 builder.index(lines.length()), arg::pointer(sorted)});
    call.grid[0] = ceil_div(count, kThreads);
    call.threads = kThreads;
  });
}

const FamilyRegistration kSorts({.op = &ops::kArgsort, .tactics = {argsort}});
const FamilyRegistration kPartialSorts({.op = &ops::kPartialArgsort, .tactics = {argsort}});

}  // namespace

std::vector<Setting> sort_item_settings(const CallBuilder& builder, const Program& values, bool descending) {
  return {{"Key", has_wide_keys(values) ? DType::U64 : DType::U32},
          {"Index", builder.wide() ? DType::I64 : DType::I32},
          {"kDescending", descending}};
}

// There is a pass for every length that can occur. Those that the actual length does not need have empty
// grids.
Address add_sort_calls(CallBuilder& builder, const Program& values, bool descending, const Dim& wanted) {
  const Dim& length = values.shape[1];
  const Dim count = values.shape[0] * length;
  const Dim half_bytes = count * item_bytes(builder, values);
  const int tile = largest_tile(builder, values);
  builder.proposal.workspace_bytes = half_bytes * (length.bounds().high > tile ? 2 : 1);
  add_tile_call(builder, "sort_tiles", {&values}, descending, wanted)
      .arguments.push_back(arg::pointer(Address::workspace()));

  std::vector<Setting> members = with_threads(sort_item_settings(builder, values, descending), kThreads);
  members.emplace_back("kItems", kMergedInThread);
  Dim passes;
  int from = 0;
  const i64 longest = std::min(length.bounds().high, builder.wide() ? kMaxExtent : kMaxNarrowIndex);
  for (i64 run = tile; run < longest; run *= 2, from ^= 1) {
    KernelCall& call = builder.add_call("sort.cuh", "merge_runs", members, {});
    const Dim pairs = ceil_div(length, 2 * run);
    const Dim pieces = ceil_div(min(wanted, 2 * run), kMergedInThread * kThreads);
    call.arguments = {arg::structure({builder.index(length), builder.index(run), builder.index(wanted),
                                      builder.divisor(pairs), builder.divisor(pieces)}),
                      arg::pointer(Address::workspace(half_bytes * from)),
                      arg::pointer(Address::workspace(half_bytes * (from ^ 1)))};
    call.grid[0] = values.shape[0] * pairs * pieces * is_less(run, length);
    call.threads = kThreads;
    passes += is_less(run, length);
  }
  return Address::workspace(passes % 2 * half_bytes);
}

}  // namespace kiln::cuda
