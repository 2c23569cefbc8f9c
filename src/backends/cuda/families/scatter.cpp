#include <algorithm>

#include "backends/cuda/families/lines.h"
#include "backends/cuda/families/map.h"
#include "backends/cuda/families/programs.h"
#include "backends/cuda/families/sort.h"
#include "compiler/index_map.h"
#include "ir/builder.h"

namespace kiln::cuda {
namespace {

using Kind = Instruction::Kind;

constexpr int kThreads = 256;
/// A warp takes no longer over such a column than the general way does over its launches.
constexpr i64 kShortColumn = 1024;

/// The axes of the updates and of the data, as those of matrices with the same columns.
struct Matrices {
  std::vector<Extents> updates{{}, {}}, data{{}, {}};

  /// The columns are the axes along which an update keeps its own index. With `shared_targets`, they are only
  /// the last of those, along which no other index changes.
  Matrices(const Region& region, bool shared_targets) {
    const Shape& extents = region.operands[0].shape;
    const std::span indices = std::span(region.operands).subspan(2);
    const auto changes = [](const Program& index, i64 axis) -> bool {
      return index.varies_along(axis)[index.result];
    };
    updates[0] = axis_range(0, std::ssize(region.operands[1].shape));
    for (auto axis = std::ssize(extents) - 1; axis >= 0; --axis) {
      const Program& index = indices[axis];
      const auto is_kept = [&](i64 own) {
        const Instruction& result = index.code[index.result];
        return result.kind == Kind::Index && result.expression == index.index[own] &&
               index.shape[own] == extents[axis] &&
               (!shared_targets ||
                std::ranges::count_if(indices, [&](const Program& each) { return changes(each, own); }) == 1);
      };
      const auto kept = std::ranges::find_if(updates[0], is_kept);
      if (kept == updates[0].end() || (shared_targets && !data[0].empty())) {
        data[0].insert(data[0].begin(), axis);
        continue;
      }
      data[1].insert(data[1].begin(), axis);
      updates[1].insert(updates[1].begin(), *kept);
      updates[0].erase(kept);
    }
  }
};

/// Over the updates: the row-major position among some of the data's axes to which each goes.
Program targets_of(const Region& region, const Extents& axes, const CallBuilder& builder) {
  Program targets = Program::over(region.operands[1].shape);
  Shape place, extents;
  for (const i64 axis : axes) {
    const Dim& extent = extents.emplace_back(region.operands[0].shape[axis]);
    const int index = add_program(targets, region.operands[axis + 2]);
    const std::string name = fmt::format("#to{}", axis);
    place.push_back(extent.bounds().high > 1 ? Dim::index(name, extent) : Dim::symbol(name, {0, 1}));
    add_instruction(targets, {.kind = Kind::Lookup,
                              .dtype = DType::I64,
                              .args = {index},
                              .expression = extent,
                              .symbol = place.back()});
  }
  const int position = add_instruction(
      targets, {.kind = Kind::Index, .dtype = DType::I64, .expression = linearize(place, extents)});
  targets.result = add_instruction(targets, {.kind = Kind::Scalar,
                                             .dtype = builder.wide() ? DType::U64 : DType::U32,
                                             .op = ScalarOp::Cast,
                                             .args = {position}});
  return targets;
}

void add_copy(CallBuilder& builder, const Problem& problem) {
  add_map_call(builder, problem, storing(problem.region.operands[0], problem.region));
}

void add_updates(CallBuilder& builder, const Problem& problem) {
  const Region& region = problem.region;
  const Matrices axes(region, /*shared_targets=*/true);
  const Program updates = region.operands[1].regrouped(axes.updates);
  const Program write = result_writer(region).regrouped(axes.data);
  const Dim& columns = updates.shape[1];
  // Without columns there are no targets to read.
  const Dim count = updates.shape[0] * min(columns, 1);
  const Program targets = targets_of(region, axes.data[0], builder)
                              .regrouped(axes.updates)
                              .reindexed({1, count}, [](const Shape& index) { return Shape{index[1], 0}; });
  std::vector<Setting> members = sort_item_settings(builder, targets, false);
  members.emplace_back("kThreads", kThreads);
  const auto add_call = [&](std::string function, const std::vector<ProgramCode>& programs,
                            const Dim& threads, const std::vector<Argument>& arguments) {
    KernelCall& call = builder.add_call("scatter.cuh", std::move(function), members, programs);
    call.arguments.push_back(builder.index(count));
    call.arguments.insert(call.arguments.end(), arguments.begin(), arguments.end());
    call.grid[0] = ceil_div(threads, kThreads);
    call.threads = kThreads;
  };

  if (const ScalarOp combiner = combiner_of(problem.anchor()); combiner != ScalarOp::None) {
    const Address sorted = add_sort_calls(builder, targets, false, count);
    members.emplace_back("kCombiner", Statistic::fold(combiner).kind);
    add_call("combine_sorted",
             {builder.print(region.operands[0].regrouped(axes.data), 1, 1), builder.print(updates, 1, 1),
              builder.print(write, 1, 1)},
             count * columns, {builder.divisor(columns), arg::pointer(sorted)});
    return;
  }
  const ProgramCode target_code = builder.print(targets, 1, 1);
  const Argument claims = arg::pointer(Address::workspace());
  builder.proposal.workspace_bytes = write.shape[0] * (builder.wide() ? 8 : 4);
  for (const int clear : {1, 0}) add_call("claim_targets", {target_code}, count, {claims, arg::int32(clear)});
  const int width = columns == 1 ? 1 : builder.useful_width(write, 1, full_width(write, 1));
  const Dim vectors = ceil_div(columns, width);
  add_call("replace_claimed", {target_code, builder.print(updates, 1, width), builder.print(write, 1, width)},
           count * vectors, {builder.divisor(vectors), claims});
}

std::vector<Proposal> scatter(const Problem& problem) {
  return propose_variants(problem, true, [&](CallBuilder& builder) {
    builder.proposal = {"scatter", 4 * problem.estimate(0.8)};
    add_copy(builder, problem);
    add_updates(builder, problem);
  });
}

/// A scatter like ScatterElements, in which the general way would claim or sort each element.
struct ColumnScatter {
  Matrices axes;
  Program updates;
  Dim count, columns;
  bool side_by_side;  ///< in memory

  /// Each column is one block's or one warp's work, so there must be many, or they must be short.
  static std::optional<ColumnScatter> of(const Problem& problem) {
    constexpr i64 kManyColumns = 256;
    const Region& region = problem.region;
    const Matrices axes(region, /*shared_targets=*/false);
    const Program updates = region.operands[1].regrouped(axes.updates);
    if (!Matrices(region, /*shared_targets=*/true).data[1].empty() ||
        (problem.typical_value(updates.shape[0]) > kShortColumn &&
         problem.typical_value(updates.shape[1]) < kManyColumns)) {
      return std::nullopt;
    }
    const bool side_by_side =
        !axes.data[1].empty() && axes.data[1].back() + 1 == region.operands[0].shape.size();
    return ColumnScatter{axes, updates, updates.shape[0], updates.shape[1], side_by_side};
  }

  /// Starts a proposal, for columns not far longer than those tuned for.
  void propose(CallBuilder& builder, const Problem& problem) const {
    builder.proposal = {"scatter columns", 2 * problem.estimate(0.8)};
    builder.assume(is_less_equal(count, std::max<i64>(4 * problem.typical_value(count), kShortColumn)));
  }
};

std::vector<Proposal> replace_in_columns(const Problem& problem) {
  const Region& region = problem.region;
  const std::optional<ColumnScatter> scatter = ColumnScatter::of(problem);
  if (!scatter || combiner_of(problem.anchor()) != ScalarOp::None) return {};
  const Program write = result_writer(region).regrouped(scatter->axes.data);
  const Dim& rows = write.shape[0];
  const Dim column_bytes = max(rows, 1) * sizeof(i32);
  // Several blocks then fit an SM.
  const i64 room = std::min<i64>(64 << 10, problem.target.shared_bytes_per_block);
  int together = scatter->side_by_side ? 8 : 1;
  while (together > 1 && together * problem.typical_value(column_bytes) > room) together /= 2;
  if (problem.typical_value(column_bytes) > room) return {};

  return propose_variants(problem, false, [&](CallBuilder& builder) {
    scatter->propose(builder, problem);
    builder.assume(is_less_equal(column_bytes * together, room));
    const int threads = power_of_two_for(problem.typical_value(rows) * together / 4, 64, 512);
    const auto print = [&](const Program& program) { return builder.print(program, 1, 1); };
    KernelCall& call = builder.add_call(
        "scatter.cuh", "replace_in_columns", {{"kThreads", threads}, {"kTogether", together}},
        {print(targets_of(region, scatter->axes.data[0], builder).regrouped(scatter->axes.updates)),
         print(region.operands[0].regrouped(scatter->axes.data)), print(scatter->updates), print(write)});
    call.arguments.insert(call.arguments.end(),
                          {arg::int32(scatter->count), arg::int32(scatter->columns), arg::int32(rows)});
    call.grid[0] = ceil_div(scatter->columns, together);
    call.threads = threads;
    call.shared_bytes = column_bytes * together;
  });
}

std::vector<Proposal> add_to_columns(const Problem& problem) {
  constexpr int kWarps = 4;
  constexpr i64 kLeastWarpsInSm = 7;
  const Region& region = problem.region;
  const std::optional<ColumnScatter> scatter = ColumnScatter::of(problem);
  if (!scatter || combiner_of(problem.anchor()) != ScalarOp::Add ||
      problem.anchor().types[0].dtype != DType::F32)
    return {};
  // The tuner's made-up indices nearly all collide, so it could not choose this.
  int together = scatter->side_by_side ? 8 : 1;
  while (together > 1 &&
         problem.typical_value(scatter->columns) < together * kLeastWarpsInSm * problem.target.sm_count)
    together /= 2;

  return propose_variants(problem, false, [&](CallBuilder& builder) {
    scatter->propose(builder, problem);
    add_copy(builder, problem);
    const Program targets = targets_of(region, axis_range(0, std::ssize(region.operands[0].shape)), builder);
    KernelCall& call = builder.add_call("scatter.cuh", "add_to_columns",
                                        {{"kThreads", kWarps * 32}, {"kTogether", together}},
                                        {builder.print(targets.regrouped(scatter->axes.updates), 1, 1),
                                         builder.print(scatter->updates, 1, 1)});
    call.arguments.insert(call.arguments.end(), {arg::int32(scatter->count), arg::int32(scatter->columns),
                                                 arg::pointer(Address::of(region, region.results[0]))});
    call.grid[0] = ceil_div(scatter->columns, together * kWarps);
    call.threads = kWarps * 32;
  });
}

const FamilyRegistration kScatters({.op = &ops::kScatter,
                                    .takes_epilogue = false,
                                    .tactics = {scatter, replace_in_columns, add_to_columns}});

}  // namespace
}  // namespace kiln::cuda
