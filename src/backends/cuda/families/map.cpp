#include "backends/cuda/families/map.h"

#include <algorithm>

#include "backends/cuda/families/programs.h"
#include "compiler/dependence.h"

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

bool has(const Program& program, Kind kind) {
  return std::ranges::count(program.code, kind, &Instruction::kind) > 0;
}

/// The time of a map that reaches that share of the bandwidth, and runs that share of its program for each
/// element.
double estimate(const Problem& problem, double bandwidth_share, double instruction_share = 1) {
  const Program& program = problem.region.epilogue;
  const double instructions = instruction_share * static_cast<double>(program.code.size());
  return problem.estimate(bandwidth_share) +
         problem.region.flops(problem.typical) * instructions / problem.target.f32_flops;
}

/// Whether each lane of a vector would fetch from a place of its own. Neighbouring threads are then better
/// off with neighbouring elements.
bool gathers_along(const Program& program, i64 axis) {
  return looks_up_by(program, [&](const Instruction& i) { return i.mentions(program.index[axis]); });
}

std::vector<Proposal> flat_map(const Problem& problem) {
  return propose_variants(problem, true, [&](CallBuilder& builder) {
    builder.proposal = {"map", estimate(problem, 0.8)};
    add_map_call(builder, problem, problem.region.epilogue);
  });
}

/// A short axis on which the program branches, or along which much of it stays the same, or which only one
/// side of a copy has innermost.
struct PixelAxis {
  i64 axis, channels;
  double instruction_share;
};

std::optional<PixelAxis> find_pixel_axis(const Problem& problem) {
  constexpr i64 kMostChannels = 32;
  constexpr double kMostInstructions = 3000;
  const Program& program = problem.region.epilogue;
  const std::optional<int> load = largest_load(problem, program);
  if (program.shape.size() < 2) return std::nullopt;
  const i64 stored_fastest = program.memory_order(problem.typical).back();
  const i64 read_fastest =
      load ? Program{program.shape, program.index, {program.code[*load]}}.memory_order(problem.typical).back()
           : stored_fastest;

  std::optional<PixelAxis> best;
  for (int axis = 0; axis < program.shape.size(); ++axis) {
    if (!program.shape[axis].is_static() || program.shape[axis].value() < 2) continue;
    const i64 extent = program.shape[axis].value();
    // Fewer planes at once stay in the cache, however far a warp scatters its loads.
    const i64 slab =
        kBufferAlignment / static_cast<i64>(std::max<std::size_t>(bytes_of(program.code.back().dtype), 2));
    const bool in_slabs = extent > slab && extent % slab == 0 && axis != stored_fastest &&
                          has(program, Kind::Lookup) &&
                          (extent > kMostChannels || !has(program, Kind::Inside));
    const bool whole = !in_slabs;
    if (whole && extent > kMostChannels) continue;
    const std::vector<bool> varies = program.varies_along(axis);
    double varying = 0;
    double branches = 0;
    for (std::size_t i = 0; i < varies.size(); ++i) {
      varying += varies[i] ? 1 : 0;
      branches += whole && varies[i] && program.code[i].kind == Kind::Inside ? 1 : 0;
    }
    const i64 channels = whole ? extent : slab;
    const auto all = static_cast<double>(varies.size());
    const double each = varying / std::max(branches, 1.0) + (all - varying) / static_cast<double>(channels);
    const bool turns = read_fastest != stored_fastest && (axis == read_fastest || axis == stored_fastest);
    const bool helps = turns || branches > 1 || (has(program, Kind::Lookup) && !gathers_along(program, axis));
    if (helps && each * static_cast<double>(channels) <= kMostInstructions &&
        (!best || each / all < best->instruction_share)) {
      best = {axis, channels, each / all};
    }
  }
  return best;
}

std::vector<Proposal> pixel_map(const Problem& problem) {
  const std::optional<PixelAxis> found = find_pixel_axis(problem);
  if (!found) return {};
  const Program& epilogue = problem.region.epilogue;
  Extents others = epilogue.memory_order(problem.typical);
  std::erase(others, found->axis);
  const Program flat = epilogue.regrouped({others, {found->axis}});
  const Program program =
      flat.reindexed({flat.shape[1] / found->channels, flat.shape[0], found->channels},
                     [&](const Shape& i) { return Shape{i[1], i[0] * found->channels + i[2]}; });
  // A thread that looks places up waits for memory twice, and needs more in flight to hide that.
  const bool plentiful = problem.typical_value(program.shape[1]) >=
                         4 * i64{problem.target.sm_count} * problem.target.threads_per_sm;
  const bool is_short = static_cast<i64>(program.code.size()) * found->channels <= 600;
  std::vector<Proposal> proposals;
  for (int pixels = 1; pixels <= (has(program, Kind::Lookup) && plentiful && is_short ? 4 : 1); pixels *= 2) {
    append(proposals, propose_variants(problem, false, [&](CallBuilder& builder) {
             builder.proposal = {pixels == 1 ? "pixel map" : fmt::format("pixel map {}", pixels),
                                 estimate(problem, 0.7, found->instruction_share)};
             const int width = power_of_two_for(found->channels, 1, full_width(program, 2));
             KernelCall& call = builder.add_call(
                 "map.cuh", "pixel_map",
                 {{"kThreads", kThreads}, {"kChannels", found->channels}, {"kPixels", pixels}},
                 {builder.print(program, 2, width)});
             call.arguments.push_back(builder.index(program.shape[1]));
             call.grid = {ceil_div(program.shape[1], kThreads * pixels), program.shape[0], 1};
             call.threads = kThreads;
           }));
  }
  return proposals;
}

/// Whether some load's place changes along `axis` other than by a fixed step, as in resizing or reflecting.
bool loads_unevenly_along(const Program& program, i64 axis) {
  const Dim& index = program.index[axis];
  const auto is_uneven = [&](const Instruction& i) {
    return i.kind == Kind::Load && (i.expression.substitute(index, index + 1) - i.expression).uses(index);
  };
  return !index.is_static() && (gathers_along(program, axis) || std::ranges::any_of(program.code, is_uneven));
}

/// Whether some place comes from memory or from floats, which hides from the compiler what lanes share.
bool has_opaque_places(const Program& program) {
  return looks_up_by(program, [](const Instruction& i) { return i.kind == Kind::Load || is_float(i.dtype); });
}

std::vector<Proposal> block_map(const Problem& problem) {
  constexpr std::size_t kLongestProgram = 160;
  const Program& epilogue = problem.region.epilogue;
  Extents planes = epilogue.memory_order(problem.typical);
  if (planes.size() < 2 || epilogue.code.size() > kLongestProgram) return {};
  const i64 columns = planes.back();
  const i64 rows = planes.end()[-2];
  planes.resize(planes.size() - 2);
  if (gathers_along(epilogue, columns) && has_opaque_places(epilogue)) return {};

  std::vector<Proposal> proposals;
  const Program picture = epilogue.regrouped({planes, {rows}, {columns}});
  for (const int band_rows : {1, 2, 4}) {
    if (!loads_unevenly_along(epilogue, band_rows == 1 ? columns : rows)) continue;
    const Program program =
        picture.reindexed({picture.shape[0], picture.shape[1] / band_rows, band_rows, picture.shape[2]},
                          [&](const Shape& i) { return Shape{i[0], i[1] * band_rows + i[2], i[3]}; });
    append(proposals, propose_variants(problem, false, [&](CallBuilder& builder) {
             builder.proposal = {fmt::format("block map {}", band_rows),
                                 estimate(problem, 0.8, band_rows == 2 ? 0.4 : 0.5)};
             builder.assume(is_less(picture.shape[1] % band_rows, 1));
             const int width = full_width(program, 3);
             KernelCall& call =
                 builder.add_call("map.cuh", "block_map", {{"kThreads", kThreads}, {"kRows", band_rows}},
                                  {builder.print(program, 3, width)});
             const Dim across = ceil_div(program.shape[3], width);
             const Dim blocks = program.shape[0] * program.shape[1] * across;
             call.arguments.push_back(arg::structure(
                 {builder.index(blocks), builder.divisor(across), builder.divisor(program.shape[1])}));
             call.grid[0] = ceil_div(blocks, kThreads);
             call.threads = kThreads;
           }));
  }
  return proposals;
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
    builder.proposal = {"transposing map", estimate(problem, thin ? 0.65 : 0.85)};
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

const FamilyRegistration kMaps({.tactics = {flat_map, pixel_map, block_map, transposing_map}});

}  // namespace

void add_map_call(CallBuilder& builder, const Problem& problem, const Program& program) {
  const Extents order = program.memory_order(problem.typical);
  const Program flat = program.regrouped({order});
  const int widest = !order.empty() && gathers_along(program, order.back()) ? 2 : kBufferAlignment;
  const int width = builder.useful_width(flat, 0, std::min(widest, full_width(flat, 0)));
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
