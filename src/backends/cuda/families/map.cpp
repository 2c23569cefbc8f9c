#include "backends/cuda/families/map.h"

#include <algorithm>

#include "backends/cuda/families/programs.h"

namespace kiln::cuda {
namespace {

using Kind = Instruction::Kind;

constexpr int kThreads = 256;
/// What a thread should have in flight for the memory system to be busy.
constexpr int kBytesInFlight = 32;
constexpr std::size_t kLongProgram = 40;

/// A map whose largest load runs along other axes than its store, as two programs over [batch, row, column].
struct Transposition {
  Program source, sink;
};

/// The Load that reaches the most bytes, unless it depends on a Lookup.
std::optional<int> largest_load(const Problem& problem, const Program& program) {
  std::optional<int> largest;
  double most = 0;
  for (int i = 0; i < program.code.size() && program.code[i].kind != Kind::Lookup; ++i) {
    if (program.code[i].kind != Kind::Load) continue;
    auto bytes = static_cast<double>(bytes_of(program.code[i].dtype));
    for (std::size_t axis = 0; axis < program.shape.size(); ++axis) {
      if (program.code[i].expression.uses(program.index[axis]))
        bytes *= static_cast<double>(problem.typical_value(program.shape[axis]));
    }
    if (bytes > most) std::tie(largest, most) = std::pair(i, bytes);
  }
  return largest;
}

std::optional<Transposition> find_transposition(const Problem& problem) {
  const Program& program = problem.region.epilogue;
  const std::optional<int> load = largest_load(problem, program);
  if (!load || program.shape.size() < 2) return std::nullopt;
  const Program source{program.shape, program.index, {program.code[*load]}, 0};
  Program sink = program;
  sink.code[*load] = {.kind = Kind::Anchor, .dtype = program.code[*load].dtype};

  const Extents read_order = source.memory_order(problem.typical);
  Extents batch = program.memory_order(problem.typical);
  const Extents columns(std::ranges::find(batch, read_order.back()) + 1, batch.end());
  const auto is_column = [&](i64 axis) { return std::ranges::count(columns, axis) > 0; };
  const auto reads_along = [&](i64 axis) { return source.code[0].expression.uses(program.index[axis]); };
  if (columns.empty() || !reads_along(columns.back())) return std::nullopt;
  const Extents rows(std::find_if(read_order.rbegin(), read_order.rend(), is_column).base(),
                     read_order.end());
  std::erase_if(batch, [&](i64 axis) { return is_column(axis) || std::ranges::count(rows, axis) > 0; });
  return Transposition{source.regrouped({batch, rows, columns}), sink.regrouped({batch, rows, columns})};
}

std::vector<Proposal> flat_map(const Problem& problem) {
  return propose_variants(problem, true, [&](CallBuilder& builder) {
    builder.proposal = {"map", problem.estimate(0.8)};
    add_map_call(builder, problem, problem.region.epilogue);
  });
}

std::vector<Proposal> transposing_map(const Problem& problem) {
  constexpr int kTileElements = 4096;
  constexpr int kTileSide = 64;
  const std::optional<Transposition> programs = find_transposition(problem);
  if (!programs) return {};
  const auto& [source, sink] = *programs;
  const Extents typical = evaluate(sink.shape, problem.typical);
  if (typical[0] * typical[1] * typical[2] < kTileElements) return {};
  // A short side leaves its share of the tile to the other.
  int rows = power_of_two_for(typical[1], 4, kTileSide);
  const int columns = power_of_two_for(typical[2], 4, kTileElements / rows);
  rows = kTileElements / columns;

  return propose_variants(problem, false, [&](CallBuilder& builder) {
    const bool thin = std::min(typical[1], typical[2]) < 8;
    builder.proposal = {"transposing map", problem.estimate(thin ? 0.7 : 0.85)};
    const int read_width = builder.useful_width(source, 1, std::min(rows, full_width(source, 1)));
    const int write_width = builder.useful_width(sink, 2, std::min(columns, full_width(sink, 2)));
    KernelCall& call = builder.add_call(
        "map.cuh", "transposing_map", {{"kThreads", kThreads}, {"kRows", rows}, {"kColumns", columns}},
        {builder.print(source, 1, read_width), builder.print(sink, 2, write_width)});
    const Dim row_tiles = ceil_div(sink.shape[1], rows);
    const Dim column_tiles = ceil_div(sink.shape[2], columns);
    call.arguments.push_back(arg::structure({builder.index(sink.shape[1]), builder.index(sink.shape[2]),
                                             builder.divisor(row_tiles), builder.divisor(column_tiles)}));
    call.grid[0] = sink.shape[0] * row_tiles * column_tiles;
    call.threads = kThreads;
  });
}

const FamilyRegistration kMaps({.tactics = {flat_map, transposing_map}});

}  // namespace

void add_map_call(CallBuilder& builder, const Problem& problem, const Program& program) {
  const Program flat = program.regrouped({program.memory_order(problem.typical)});
  const int width = builder.useful_width(flat, 0, full_width(flat, 0));
  const ProgramCode code = builder.print(flat, 0, width);
  // More vectors to a thread only while every SM stays full.
  const i64 resident_threads = i64{problem.target.sm_count} * problem.target.threads_per_sm;
  const bool plentiful = problem.typical_value(flat.shape[0]) >= 2 * width * resident_threads;
  const int vectors = plentiful && flat.code.size() < kLongProgram
                          ? power_of_two_for(kBytesInFlight / std::max(code.loaded_bytes, 1), 1, 4)
                          : 1;
  KernelCall& call =
      builder.add_call("map.cuh", "map", {{"kThreads", kThreads}, {"kVectors", vectors}}, {code});
  call.arguments.push_back(builder.index(flat.shape[0]));
  call.grid[0] = ceil_div(flat.shape[0], kThreads * vectors * width);
  call.threads = kThreads;
}

}  // namespace kiln::cuda
