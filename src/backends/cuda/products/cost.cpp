#include "backends/cuda/products/cost.h"

#include <algorithm>
#include <cmath>

namespace kiln::cuda {
namespace {

// Times are counted in cycles of one multiprocessor.
constexpr double kCyclesPerSecond = 1.7e9;
constexpr double kLaunchCycles = 3000;
constexpr double kLoadLatency = 1100;
constexpr double kLoadBytesPerCycle = 48;
constexpr double kStoreBytesPerCycle = 28;
constexpr double kSharedBytesPerCycle = 128;
constexpr std::size_t kMostTilings = 12;

/// The time of two things that overlap, though never perfectly.
double overlapped(double a, double b) { return std::cbrt(a * a * a + b * b * b); }

/// What the epilogue spends on one result.
struct EpilogueWork {
  double instructions = 3, bytes = 0;

  explicit EpilogueWork(const Program& program) {
    const std::vector<bool> by_row = program.varies_along(1);
    for (std::size_t i = 0; i < program.code.size(); ++i) {
      const Instruction& instruction = program.code[i];
      const ScalarOp op = instruction.op;
      if (instruction.buffer >= 0 && by_row[i]) bytes += static_cast<double>(bytes_of(instruction.dtype));
      if (op != ScalarOp::None) instructions += op >= ScalarOp::Sqrt && op <= ScalarOp::Gelu ? 7 : 1.3;
    }
  }
};

double multiplying_cycles(const TiledProduct& tiled, const Tiling& t, MainLoop loop) {
  const Target& target = tiled.problem().target;
  const double flops_per_cycle = target.narrow_flops / target.sm_count / kCyclesPerSecond;
  const double flops = 1.0 * t.rows() * t.columns * t.row_bytes;  // TF32 takes as long for as many bytes
  if (loop == MainLoop::Wgmma) {
    const double shared_bytes = t.rows() / 64.0 * (64 + t.columns) * t.row_bytes;
    return std::max(flops / flops_per_cycle, shared_bytes / kSharedBytesPerCycle) + 20;
  }
  const double rate = flops_per_cycle * (target.has_tma() && target.architecture < 120 ? 0.6 : 1) *
                      std::min(t.warps(), 4) / 4;
  const double shared_bytes =
      t.warps() * (16.0 * t.row_blocks + t.warp_columns()) * t.row_bytes + t.stage_bytes();
  return overlapped(flops / rate, shared_bytes / kSharedBytesPerCycle) + 60;
}

double estimate(const TiledProduct& tiled, const Tiling& t, MainLoop loop, const EpilogueWork& work,
                double memory_cycles) {
  const double turns =
      static_cast<double>(ceil_div(tiled.typical_blocks(t), i64{tiled.problem().target.sm_count}));
  const double steps = static_cast<double>(tiled.typical_steps_per_block(t));
  const double together = std::min<double>(turns, t.blocks_per_sm);

  double weight_share = t.paired ? 0.5 : 1;
  // The first weights arrive while the kernel before still runs.
  if (turns == 1 && t.blocks_per_sm > 1) weight_share *= 1 - 0.6 * std::min(t.stages / steps, 1.0);
  const double loading = (t.rows() + t.columns * weight_share) * t.row_bytes / kLoadBytesPerCycle;
  const double waiting =
      steps > t.stages || t.teams > 0 ? kLoadLatency / (together * std::max(t.stages - 1, 1)) : 0;
  const double products = steps * std::max(overlapped(multiplying_cycles(tiled, t, loop), loading), waiting);

  const double results = 1.0 * t.rows() * t.columns / t.split;
  const double finishing_warps = t.warps() * together * std::clamp<double>(turns, 1, std::max(t.teams, 1));
  double epilogue = overlapped(results * work.instructions / 128 * (1 + 3 / finishing_warps),
                               results * work.bytes / kStoreBytesPerCycle);
  if (t.split > 1) epilogue += 700 + t.rows() * t.columns * 4.0 / 32;

  const bool hides = t.teams > 1 || together > 1;
  double cycles =
      products + epilogue + (turns - 1) * (hides ? overlapped(products, epilogue) : products + epilogue);
  if (t.teams == 0) cycles += (std::ceil(turns / together) - 1) * 1.5 * kLoadLatency;
  // The next kernel cannot start beside a block that fills its multiprocessor.
  if (t.blocks_per_sm == 1) cycles += kLoadLatency;
  return (kLaunchCycles + overlapped(cycles, memory_cycles)) / kCyclesPerSecond;
}

}  // namespace

std::vector<RatedTiling> best_tilings(const TiledProduct& tiled, const std::vector<Tiling>& tilings,
                                      MainLoop loop) {
  const Problem& problem = tiled.problem();
  const EpilogueWork work(tiled.product().epilogue);
  const double memory_cycles =
      problem.region.bytes(problem.typical) / problem.target.bytes_per_second * kCyclesPerSecond;
  std::vector<RatedTiling> rated;
  for (const Tiling& tiling : tilings)
    rated.push_back({tiling, estimate(tiled, tiling, loop, work, memory_cycles)});
  std::ranges::stable_sort(rated, {}, &RatedTiling::seconds);
  rated.resize(std::min(rated.size(), kMostTilings));
  return rated;
}

}  // namespace kiln::cuda
