// Non-maximum suppression. Boxes are tried from the best down, each against only those already kept.
#include <algorithm>

#include "backends/cpu/executor/executor.h"
#include "backends/cpu/tactics/sort.h"
#include "backends/cpu/tactics/tactic.h"
#include "ir/box.h"
#include "ir/selection.h"

namespace kiln::cpu {
namespace {

using math::Box;

/// Gives each box of one class its place among those kept, or -1. Overwrites the scores.
void suppress(i64* places, std::span<const Box> boxes, f32* scores, const bool* eligible, i64 limit,
              f32 overlap) {
  const Scratch memory(2 * boxes.size() * sizeof(i64));
  auto* const candidates = reinterpret_cast<i64*>(memory.data());
  i64* const order = candidates + boxes.size();
  i64 count = 0;
  for (i64 box = 0; box < boxes.size(); ++box) {
    if (!eligible[box] || math::is_nan(scores[box])) continue;
    scores[count] = scores[box];
    candidates[count++] = box;
  }
  sort_positions(order, count, scores, DType::F32, count, /*descending=*/true);

  std::fill_n(places, boxes.size(), -1);
  const Scratch kept_memory(count * sizeof(Box));
  auto* const kept_boxes = reinterpret_cast<Box*>(kept_memory.data());
  i64 kept = 0;
  for (i64 i = 0; i < count && kept < limit; ++i) {
    const i64 number = candidates[order[i]];
    const Box box = boxes[number];
    const auto covers = [&](const Box& better) { return box.overlaps(better, overlap); };
    if (std::any_of(kept_boxes, kept_boxes + kept, covers)) continue;
    places[number] = kept;
    kept_boxes[kept++] = box;
  }
}

struct NmsTask {
  BoundProgram boxes, scores, eligible, limit, overlap, epilogue;

  void operator()(const Call& call) const {
    constexpr double kCyclesPerBox = 50;
    const i64 count = scores.columns();
    i64 most_kept = 0;
    f32 most_overlap = 0;
    limit.run(call, &most_kept);
    overlap.run(call, &most_overlap);
    const Scratch all_boxes(boxes.rows() * count * sizeof(Box));
    boxes.run(call, all_boxes.data());

    parallel_for(scores.rows(), kCyclesPerBox * static_cast<double>(scores.rows() * count), [&](Range rows) {
      Executor score_reader(scores, call);
      Executor flag_reader(eligible, call);
      Executor writer(epilogue, call);
      const Scratch row_scores(count * sizeof(f32));
      const Scratch flags(count);
      const Scratch places(count * sizeof(i64));
      for_each_piece(rows, 1, [&](Range row) {
        score_reader.run(row, {0, count}, row_scores.data(), count);
        flag_reader.run(row, {0, count}, flags.data(), count);
        const i64 image = row.begin / (scores.rows() / boxes.rows());
        suppress(
            reinterpret_cast<i64*>(places.data()),
            {reinterpret_cast<const Box*>(all_boxes.data()) + image * count, static_cast<std::size_t>(count)},
            row_scores.floats(), reinterpret_cast<const bool*>(flags.data()), most_kept, most_overlap);
        writer.run(row, {0, count}, places.data(), count);
      });
    });
  }
};

class NmsKernel : public HostKernel {
 public:
  NmsKernel(const Region& region, const Bindings& typical)
      : boxes_(region.operands[0], {{0}, {1, 2}}, typical),
        scores_(region.operands[1], {{0, 1}, {2}}, typical),
        eligible_(region.operands[2], {{0, 1}, {2}}, typical),
        limit_(region.operands[3], {}, typical),
        overlap_(region.operands[4], {}, typical),
        epilogue_(region.epilogue, {{0, 1}, {2}}, typical) {}

  Task bind(const Bindings& sizes) const override {
    return NmsTask{{boxes_, sizes}, {scores_, sizes},  {eligible_, sizes},
                   {limit_, sizes}, {overlap_, sizes}, {epilogue_, sizes}};
  }

 private:
  CompiledProgram boxes_, scores_, eligible_, limit_, overlap_, epilogue_;
};

}  // namespace

const Tactic kNmsTactic{.takes = is_usual_nms,
                        .choose = [](const Region&, const Bindings&) { return choice_of<NmsKernel>("nms"); }};

}  // namespace kiln::cpu
